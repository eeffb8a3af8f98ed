#include "client/sync/region.h"

#include "client/memory/export/buffers.h"
#include "client/memory/import/closer.h"

namespace peermap::internal {

std::shared_ptr<Region> Region::Make(std::shared_ptr<Client> client, size_t size) {
  return {new Region(std::move(client), size), [](Region* region) {
            region->Withdraw();
            Background().Post([region] { delete region; });
          }};
}

Result<std::shared_ptr<Region>> Region::Create(std::shared_ptr<Client> client, size_t size) {
  PEERMAP_LET(Backend * host, PerProcess<Backends>().Load(BackendKind::kHost));
  std::shared_ptr<Region> region = Make(std::move(client), size);
  auto& buffers = PerProcess<Buffers>();
  PEERMAP_LET(region->address_, buffers.Alloc({host, 0}, size, Kind::kHost));
  region->memory_ = buffers.Share(region->address_);
  return region;
}

Result<std::shared_ptr<Region>> Region::Open(std::shared_ptr<Client> client, const Token& token,
                                             Token::Names names, size_t size, Deadline deadline) {
  PEERMAP_TRY(token.CheckFor(client->connection().realm(), names));
  if (token.backend != BackendKind::kHost || token.offset != 0 || token.length < size) {
    return Fail(Code::kInvalidArgument, "the token does not fit what it names");
  }
  const Token plain = token.Naming(Token::Names::kMemory);
  PEERMAP_LET(const auto views, client->importer().Open({&plain, 1}, {}, deadline));
  auto& cache = PerProcess<MappingCache>();
  std::shared_ptr<Region> region = Make(std::move(client), size);
  // The application is not to get notices about it.
  region->view_ = cache.Reissue(views[0].id);
  region->address_ = views[0].address;
  region->token_ = token;
  region->owner_ = cache.MappingOf(region->view_)->owner;
  return region;
}

Region::~Region() {
  for (auto& [key, pin] : pins_) PerProcess<Closer>().Unpin(key.first, std::move(pin), size_);
  PerProcess<MappingCache>().Close(view_);
}

bool Region::Lives() const {
  return created() || PerProcess<MappingCache>().MappingOf(view_)->Lives();
}

Result<Token> Region::Export(Token::Names names, const Access& access, Deadline deadline) const {
  if (!created()) {
    if (!access.empty()) return Fail(Code::kDenied, "only its creator can admit others to it");
    if (Lives()) return token_;
    return Fail(Code::kStale, "cannot export it: its creator has destroyed it, or has exited");
  }
  const Range all{address_, size_};
  PEERMAP_LET(const auto tokens, client_->exporter().ExportRanges({&all, 1}, access, deadline));
  client_->exporter().ExemptFromReclaims(tokens);
  return tokens[0].Naming(names);
}

void Region::Withdraw() const {
  if (memory_ && PerProcess<Buffers>().Free(address_).ok()) {
    client_->exporter().WithdrawAllocation(address_);
  }
}

Result<Location> Region::At(Backend& backend, const DeviceContext& place) {
  const MutexLock lock(mutex_);
  const std::pair key(backend.kind(), place.id);
  auto found = pins_.find(key);
  if (found == pins_.end()) {
    PEERMAP_LET(auto pinned, backend.Pin(place, address_, size_));
    found = pins_.emplace(key, std::move(pinned)).first;
  }
  return Location{address_, found->second->address()};
}

}  // namespace peermap::internal
