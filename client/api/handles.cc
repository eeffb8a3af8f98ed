#include "client/api/handles.h"

#include "client/api/boundary.h"

namespace peermap::internal {

Status NoSuchHandle(const char* what) {
  return Fail(Code::kInvalidArgument, "the ", what,
              " handle is not valid: it has been closed already, or was made before a fork");
}

Result<peermap_client> ClientHandles::Add(std::shared_ptr<Client> client) {
  for (size_t tries = 0; tries < slots_.size(); ++tries) {
    const uint64_t id = ++last_id_;
    Slot& slot = slots_[id % slots_.size()];
    const std::scoped_lock lock(slot.lock);
    if (slot.client) continue;
    slot.realm = client->connection().realm();
    slot.number = client->connection().client();
    slot.client = std::move(client);
    slot.id = id;
    return peermap_client{id};
  }
  return Fail(Code::kExhausted, "a process may have at most ", slots_.size(),
              " client handles; disconnect some");
}

std::shared_ptr<Client> ClientHandles::Find(peermap_client handle) {
  Slot& slot = slots_[handle.id % slots_.size()];
  const std::scoped_lock lock(slot.lock);
  return slot.id.load(std::memory_order_relaxed) == handle.id ? slot.client : nullptr;
}

std::shared_ptr<Client> ClientHandles::Remove(peermap_client handle) {
  Slot& slot = slots_[handle.id % slots_.size()];
  const std::scoped_lock lock(slot.lock);
  if (slot.id != handle.id) return nullptr;
  slot.id = 0;
  slot.number = 0;
  return std::move(slot.client);
}

Result<std::shared_ptr<Client>> ReadClient(peermap_client handle) {
  if (auto client = PerProcess<ClientHandles>().Find(handle)) return client;
  return NoSuchHandle("client");
}

Result<std::vector<Range>> ReadRanges(const peermap_range* ranges, size_t count) {
  if (count != 0 && ranges == nullptr) return CheckGiven(nullptr, "the array of ranges");
  std::vector<Range> read(count);
  for (size_t i = 0; i < count; ++i) {
    read[i] = {reinterpret_cast<uintptr_t>(ranges[i].data), ranges[i].size};
  }
  return read;
}

Result<std::shared_ptr<Stream>> ReadStream(const peermap_stream& handle) {
  if (handle.id != 0) return ReadHandle<Stream>(handle.id, "stream");
  PEERMAP_LET(const BackendKind kind, ReadBackend(handle.backend));
  if (kind == BackendKind::kNone) {
    return Fail(Code::kInvalidArgument,
                "the stream handle is empty; use peermap_stream_create or peermap_native_stream");
  }
  PEERMAP_LET(Backend * backend, PerProcess<Backends>().Load(kind));
  PEERMAP_LET(auto borrowed, backend->BorrowStream(handle.native));
  return borrowed;
}

}  // namespace peermap::internal
