#include "client/memory/names/attachment.h"

#include <map>
#include <set>

namespace peermap::internal {
namespace {

bool LiesOnSeveralGpus(const Contents& contents) {
  std::set<Uuid> gpus;
  for (const Object& piece : contents.pieces) {
    if (piece.backend != BackendKind::kHost) gpus.insert(piece.device_uuid);
  }
  return gpus.size() > 1;
}

}  // namespace

Attachment::~Attachment() {
  // Before the stake goes, which says that nothing is mapped.
  Clear();
  for (const View& view : views_) PerProcess<MappingCache>().Close(view.id);
}

void Attachment::Clear() {
  for (const Area& area : areas_) area.window->Clear();
}

Result<std::shared_ptr<HeldStake>> Attachment::Attach(Deadline deadline) {
  guards_ = std::make_shared<Guards>([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->OnQuiet();
  });
  PEERMAP_LET(const TimedLock::Held busy, busy_.Take(deadline));
  Result<std::shared_ptr<HeldStake>> claim = TakeAndMap(deadline);
  terms_.stake.kind = StakeKind::kAttachment;
  terms_.edition = 0;
  return claim;
}

Result<std::shared_ptr<HeldStake>> Attachment::TakeAndMap(Deadline deadline, EditionId origin) {
  return client_->connection().Persist(deadline, [&]() -> Result<std::shared_ptr<HeldStake>> {
    Stake terms = terms_.stake;
    MutexLock lock(mutex_);
    terms.guarded = guarded_;
    // A reader that follows its name waits in its guard instead, which its own update cannot block.
    terms.unready |= origin != 0;
    lock.unlock();
    PEERMAP_LET(const Grant grant, TakeStake(terms, deadline));
    if (grant.named.taken != StakeKind::kAttachment) return grant.stake;
    if (origin != 0 && origin != grant.named.names[0].origin) {
      return Fail(Code::kStale, "it has been published anew while it slept; attach it again");
    }
    if (terms_.edition != 0 && terms_.edition != grant.named.names[0].edition) {
      return Fail(Code::kStale, Describe(terms_.stake.name),
                  " has been published anew since the update began");
    }
    if (const Status mapped = Map(grant, deadline); !mapped.ok()) {
      Clear();
      if (!layout_) areas_.clear();
      // Its publisher has let go of it just now, and the daemon is about to hear of that.
      const Code code = mapped.code() == Code::kStale ? Code::kUnavailable : mapped.code();
      return Status(code, mapped.message()).While("cannot attach ", Describe(terms_.stake.name));
    }
    lock.lock();
    stake_ = grant.stake;
    if (origin == 0) earlier_metadata_.clear();
    if (origin == 0 || *metadata_ != *grant.named.metadata) {
      Metadata earlier = std::exchange(metadata_, grant.named.metadata);
      if (origin != 0) earlier_metadata_.push_back(std::move(earlier));
    }
    if (guarded_ != terms.guarded) stake_->SetGuarded(guarded_);
    guards_->OnMapped(stake_->info());
    stake_->Inform(guards_);
    return std::shared_ptr<HeldStake>();
  });
}

Result<Grant> Attachment::TakeStake(const Stake& terms, Deadline deadline) const {
  PEERMAP_LET(Grant grant, client_->names().Take(terms, terms_.await_absent, deadline));
  const NameInfo& seen = grant.named.names[0];
  if (terms.guarded || terms.unready || seen.state != NameState::kUpdating || !seen.exclusive) {
    return grant;
  }
  // That updater was told that no reader lacks guards. The first stake keeps the next one out.
  return client_->names().Take(terms, terms_.await_absent, deadline);
}

Status Attachment::Map(const Grant& grant, Deadline deadline) {
  const Contents& contents = *grant.named.contents;
  PEERMAP_LET(Layout layout, Layout::Of(contents));
  spread_ = LiesOnSeveralGpus(contents);
  PEERMAP_TRY(layout_ ? layout.CheckSameAs(*layout_) : Reserve(layout));
  PEERMAP_TRY(Fill(grant, layout, deadline));
  if (layout_) return {};
  PEERMAP_TRY(Locate(contents, layout, deadline));
  layout_ = std::move(layout);
  return {};
}

bool Attachment::StaysOnItsGpu(Backend& backend, int device) const {
  if (backend.kind() == BackendKind::kHost || device == kHiddenDevice) return false;
  if (terms_.at_home || !spread_) return terms_.at_home;
  const Result<DeviceContext> user = ResolvePlace(backend, terms_.request);
  if (!user.ok()) return terms_.request.backend == BackendKind::kNone;
  const Result<bool> reaches = backend.CanAccessPeer(user->device, device);
  return !reaches.ok() || !*reaches ||
         !CheckReach(terms_.request.policy, backend.kind(), *user, device).ok();
}

Status Attachment::Reserve(const Layout& layout) {
  for (const Layout::Area& area : layout.areas) {
    PEERMAP_TRY(terms_.request.policy.Permit(area.backend));
    PEERMAP_LET(Backend * backend, LoadBackendOf(area.backend, area.device));
    PEERMAP_LET(const int device, LocateDevice(*backend, area.device));
    PEERMAP_LET(const DeviceContext place, StaysOnItsGpu(*backend, device)
                                               ? DeviceContext{.device = device}
                                               : ResolvePlace(*backend, terms_.request));
    PEERMAP_TRY(CheckReach(terms_.request.policy, area.backend, place, device));
    PEERMAP_LET(auto window, backend->Reserve(place, device, area.size, terms_.request.read_only));
    const bool hidden = device == kHiddenDevice;
    areas_.push_back(
        {std::move(window), hidden ? place.device : device, hidden ? backend : nullptr});
  }
  return {};
}

Status Attachment::Fill(const Grant& grant, const Layout& layout, Deadline deadline) {
  const std::vector<Object>& pieces = grant.named.contents->pieces;
  KeptDescriptors fetched;
  std::vector<ObjectId> ids;
  for (const Layout::Area& area : layout.areas) {
    for (const Layout::Slot& slot : area.slots) ids.push_back(pieces[slot.piece].id);
  }
  for (size_t first = 0; first < ids.size(); first += kFrameKeys) {
    const auto some = std::span(ids).subspan(first, std::min(ids.size() - first, kFrameKeys));
    PEERMAP_LET(auto descriptors, client_->connection().Get(Frame::Op::kGet, some, deadline));
    for (size_t i = 0; i < some.size(); ++i) {
      if (!descriptors[i]) return Fail(Code::kUnavailable, "the daemon has restarted meanwhile");
      fetched.Add(some[i], std::move(descriptors[i]), ids.size() > kFrameKeys);
    }
  }
  const Descriptor* next = fetched.descriptors.data();
  for (size_t i = 0; i < layout.areas.size(); ++i) {
    std::vector<Window::Pane> panes;
    for (const Layout::Slot& slot : layout.areas[i].slots) {
      panes.push_back({slot.offset, pieces[slot.piece].size, next++});
    }
    const Status mapped = areas_[i].window->Map(panes);
    Backend* hidden_from = areas_[i].hidden_from;
    PEERMAP_TRY(hidden_from != nullptr ? ExplainHidden(*hidden_from, layout.areas[i].device, mapped)
                                       : mapped);
  }
  if (grant.named.names[0].persistent) grant.stake->Keep(std::move(fetched), grant.losses);
  return {};
}

Status Attachment::OpenViews(const Contents& contents, const Layout& layout, Deadline deadline) {
  struct Batch {
    OpenRequest request;
    std::vector<Token> tokens;
    std::vector<size_t> indices;
  };
  // By the GPU that they stay on, if they do.
  std::map<std::optional<Uuid>, Batch> batches;
  size_t count = 0;
  for (const Layout::Spot& spot : layout.spots) {
    if (spot.area) continue;
    const Object& piece = contents.pieces[spot.piece];
    OpenRequest request = terms_.request;
    std::optional<Uuid> home;
    if (spread_) {
      PEERMAP_TRY(request.policy.Permit(piece.backend));
      PEERMAP_LET(Backend * backend, LoadBackendOf(piece.backend, piece.device_uuid));
      PEERMAP_LET(const int device, LocateDevice(*backend, piece.device_uuid));
      if (StaysOnItsGpu(*backend, device)) {
        home = piece.device_uuid;
        request.backend = piece.backend;
        request.device = device;
      }
    }
    Batch& batch = batches.try_emplace(home, Batch{request}).first->second;
    batch.tokens.push_back(
        Token::For(piece, client_->connection().realm(), spot.offset, spot.length));
    batch.indices.push_back(count++);
  }
  std::vector<View> views(count);
  for (const auto& [home, batch] : batches) {
    Result<std::vector<View>> opened =
        client_->importer().Open(batch.tokens, batch.request, deadline);
    if (!opened.ok()) {
      for (const View& view : views) PerProcess<MappingCache>().Close(view.id);
      return opened.status();
    }
    for (size_t i = 0; i < opened->size(); ++i) views[batch.indices[i]] = (*opened)[i];
  }
  views_ = std::move(views);
  return {};
}

Status Attachment::Locate(const Contents& contents, const Layout& layout, Deadline deadline) {
  PEERMAP_TRY(OpenViews(contents, layout, deadline));
  auto view = views_.begin();
  for (const Layout::Spot& spot : layout.spots) {
    const Object& piece = contents.pieces[spot.piece];
    Placed& placed = ranges_.emplace_back(
        Placed{.size = spot.length, .backend = piece.backend, .kind = piece.kind});
    if (spot.area) {
      placed.address = areas_[*spot.area].window->base() + spot.offset;
      placed.device = areas_[*spot.area].device;
      placed.write_protected = terms_.request.read_only;
    } else {
      placed.address = view->address;
      placed.device = (view++)->device;
    }
  }
  return {};
}

Status Attachment::Release() {
  const Result<TimedLock::Held> busy = busy_.Take(Deadline::In({}));
  if (!busy.ok())
    return Fail(Code::kInvalidArgument, "another thread is releasing or remapping it");
  if (!views_.empty()) {
    return Fail(Code::kUnsupported, "only VMM and host memory can be released in place, and ",
                Describe(terms_.stake.name), " has other kinds; allocate them with peermap_alloc");
  }
  guards_->OnReleased();
  Unmap();
  return {};
}

void Attachment::Unmap() {
  Clear();
  const MutexLock lock(mutex_);
  if (stake_) released_ = std::exchange(stake_, nullptr)->info();
}

Attachment::Guard::Guard(std::shared_ptr<Attachment> attachment,
                         std::vector<std::shared_ptr<Guards>> covers)
    : attachment_(std::move(attachment)), covers_(std::move(covers)) {
  for (const auto& cover : covers_) cover->Prolong();
}

Attachment::Guard::~Guard() {
  Close();
  attachment_->guards_->End();
  for (const auto& cover : covers_) cover->End();
}

void Attachment::Guard::Close() {
  if (const auto taker = std::exchange(taker_, std::nullopt)) attachment_->guards_->Close(*taker);
}

auto Attachment::TakeGuard(bool joins, Deadline deadline) -> Result<std::shared_ptr<Guard>> {
  using Right = Guards::Right;
  Stakes& stakes = client_->names().stakes();
  const Right usual = joins ? Right::kAnyGuard : Right::kOwnGuard;
  while (true) {
    std::vector<std::shared_ptr<Guards>> covers = stakes.FindCovers(guards_->edition());
    Result<bool> taken = guards_->Take(covers.empty() ? usual : Right::kCover, Deadline::Passed());
    if (!taken.ok()) {
      const bool updates = stakes.IsUpdatedByThisThread(info());
      taken = guards_->Take(updates ? Right::kOwnUpdate : usual, deadline);
    }
    PEERMAP_TRY(taken.status());
    if (*taken) return std::make_shared<Guard>(shared_from_this(), std::move(covers));
    PEERMAP_LET(const TimedLock::Held busy, busy_.Take(deadline, &Background()));
    if (!guards_->MustLeave()) continue;
    Unmap();
    PEERMAP_TRY(TakeAndMap(deadline, info().origin).status());
    Listen();
  }
}

void Attachment::OnQuiet() {
  if (const uint64_t pause = guards_->QuietPause()) {
    const MutexLock lock(mutex_);
    if (stake_) stake_->AnswerPause(pause);
  }
  if (!guards_->MustLeave()) return;
  if (const MutexLock lock(mutex_); !stake_ || !guarded_) return;
  if (const Result<TimedLock::Held> busy = busy_.Take(Deadline::In({})); busy.ok()) {
    if (guards_->MustLeave()) Unmap();
    return;
  }
  Background().PostAfter(std::chrono::milliseconds(1), [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->OnQuiet();
  });
}

Status Attachment::SetGuarded(bool guarded, Deadline deadline) {
  const auto tell = [&](bool now) {
    MutexLock lock(mutex_);
    if (std::exchange(guarded_, now) != now && stake_) stake_->SetGuarded(now);
    lock.unlock();
    return client_->Ping(deadline);
  };
  if (guarded) return tell(true);
  // The caller is about to use the memory without a guard, so it must be mapped and whole.
  const Result<std::shared_ptr<Guard>> guard = TakeGuard(false, deadline);
  const bool released = guard.status().code() == Code::kInvalidArgument;
  if (!released) PEERMAP_TRY(guard.status());
  Status told = tell(false);
  if (told.ok() && !released && guards_->HasMoved())
    told = Fail(Code::kUnreachable, "the name has just been put to sleep");
  if (!told.ok()) static_cast<void>(tell(true));
  return told;
}

Status Attachment::Remap(Deadline deadline) {
  PEERMAP_LET(const TimedLock::Held busy, busy_.Take(deadline));
  if (const MutexLock lock(mutex_); stake_) {
    return Fail(Code::kInvalidArgument, "the attachment is mapped; release it first");
  }
  PEERMAP_TRY(TakeAndMap(deadline).status());
  Listen();
  return {};
}

void Attachment::Listen() {
  const MutexLock lock(mutex_);
  if (stake_) stake_->Listen(subscriber_);
}

void Attachment::StopListening() {
  if (subscriber_) subscriber_->Cancel();
}

Metadata Attachment::metadata() {
  const MutexLock lock(mutex_);
  return metadata_;
}

NameInfo Attachment::info() {
  const MutexLock lock(mutex_);
  return stake_ ? stake_->info() : released_;
}

}  // namespace peermap::internal
