// A connection, and the envelopes that it has sent.
#ifndef PEERMAP_PYTHON_NATIVE_BINDING_CLIENT_H_
#define PEERMAP_PYTHON_NATIVE_BINDING_CLIENT_H_

#include <map>
#include <memory>

#include "python/native/binding/handle.h"
#include "python/native/transfer/ready_fence.h"

namespace peermap::python {

struct Shipment;

// Bound as _native.Client.
struct Client {
  peermap_client id() const { return handle.As<peermap_client>(); }

  Handle handle;
  Clocks clocks;
  std::shared_ptr<void> reclaimable;
  uint64_t sender = 0;
  uint64_t last_serial = 0;
  // The shipments that still have an unreturned loan, by serial. Each shipment removes itself.
  std::map<uint64_t, std::weak_ptr<Shipment>> shipments;
};

// Takes over the request, and keeps the object, if there is one, until the request is complete.
Handle KeepUntilComplete(peermap_request posted, const nb::object& kept);

void BindClient(nb::module_& module);
void BindMemory(nb::module_& module);
void BindSending(nb::module_& module);
void BindReceiving(nb::module_& module);
void BindOrdering(nb::module_& module);
void BindChannels(nb::module_& module);
void BindGroups(nb::module_& module);
void BindCollectives(nb::module_& module);
void BindNames(nb::module_& module);

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_BINDING_CLIENT_H_
