// Writes processes into a response, with the identity of each only once.
#ifndef PEERMAP_DAEMON_SERVER_WIRE_IDENTITIES_H_
#define PEERMAP_DAEMON_SERVER_WIRE_IDENTITIES_H_

#include <unordered_map>

#include "common/protocol/protocol.h"
#include "daemon/server/wire.h"
#include "peermap/v1/peermap.pb.h"

namespace peermap::internal {

// The processes must outlive it.
class IdentityWriter {
 public:
  template <typename Response>
  explicit IdentityWriter(Response* response) : identities_(response->mutable_identities()) {}

  void Write(const Process& process, v1::Process* wire) {
    ToWire(process, wire);
    const auto [position, added] = positions_.try_emplace(&process, identities_->size() + 1);
    wire->set_identity(position->second);
    if (!added) return;
    v1::Identity* identity = identities_->Add();
    identity->set_tenant(process.tenant);
    identity->set_own_pid(process.own_pid);
    process.facts.ForEach([&](const char* word, const Facts::Fact& fact) {
      v1::Fact* one = identity->add_facts();
      one->set_key(word);
      one->set_value(fact.value);
      one->set_claimed(fact.claimed);
    });
  }

 private:
  google::protobuf::RepeatedPtrField<v1::Identity>* identities_;
  std::unordered_map<const Process*, uint32_t> positions_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_SERVER_WIRE_IDENTITIES_H_
