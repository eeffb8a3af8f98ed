// The streams, other than the default ones, that the program has made current in PyTorch.
//
// When a tensor from PyTorch's own sharing is dropped, closing its mapping waits for the whole GPU.
// So programs use such tensors on side streams without record_stream. peermap keeps the mapping,
// and instead waits for every stream that was current at some time during the tensor's life.
#ifndef PEERMAP_PYTHON_NATIVE_TENSORS_SIDE_STREAMS_H_
#define PEERMAP_PYTHON_NATIVE_TENSORS_SIDE_STREAMS_H_

#include <cstdint>
#include <vector>

#include "python/native/tensors/streams.h"

namespace peermap::python {

struct UsedStreams {
  // PyTorch's own streams.
  std::vector<StreamRef> own;
  bool any_external = false;
};

// Increases whenever a side stream stops being current.
uint64_t SideStreamTime();
// Returns the side streams that are current on any thread, or that have been since `time`.
UsedStreams SideStreamsSince(uint64_t time);

void BindSideStreams(nb::module_& module);

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TENSORS_SIDE_STREAMS_H_
