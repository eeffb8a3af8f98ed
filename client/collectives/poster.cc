#include "client/collectives/poster.h"

#include <algorithm>
#include <ranges>
#include <thread>

#include "client/sync/context_setup.h"

namespace peermap::internal {
namespace {

constexpr auto kRoundPoll = std::chrono::microseconds(50);
// Once a collective is posted, the call cannot be repeated, so a short timeout no longer applies.
constexpr auto kLeastOpeningTime = std::chrono::seconds(30);
// About what one GPU moves over its links in a nanosecond.
constexpr size_t kBytesPerNanosecond = 100;

Deadline ForOpening(Deadline callers) { return std::max(callers, Deadline::In(kLeastOpeningTime)); }

}  // namespace

Poster::Poster(std::shared_ptr<Member> member, const Reach& reach)
    : member_(std::move(member)),
      board_(member_->board()),
      rank_(member_->rank()),
      setting_(board_, rank_, reach, member_->region().shared_client()) {}

// Loading a kernel waits for the context's queued work, which may itself be waiting for the
// collective that needs the kernel. So all kernels are loaded before the first collective.
Status Poster::LoadKernels(Deadline deadline) {
  Backend& backend = setting_.reach.backend();
  const DeviceContext& place = setting_.reach.place();
  const auto needed = [&] {
    return std::ranges::any_of(std::views::iota(size_t{0}, loads_.size()), [&](size_t module) {
      return backend.NeedsLoad(place, static_cast<Module>(module));
    });
  };
  return PerProcess<ContextSetup>().Run({backend.kind(), place.id}, deadline, needed, [&] {
    for (size_t module = 0; module < loads_.size(); ++module)
      loads_.at(module) = backend.Load(place, static_cast<Module>(module));
    return Status();
  });
}

Result<std::shared_ptr<Posted>> Poster::Post(Arguments arguments, Stream& stream, bool awaited,
                                             Deadline deadline) {
  PEERMAP_LET(const Sizes sizes, Measure(arguments, rank_, board_.ranks()));
  PEERMAP_LET(StreamBatch batch, StreamBatch::For(stream, StreamBatch::Use::kCapturable));
  const bool captured = batch.capture() != 0;
  Signature& signature = arguments.signature;
  signature.captured = captured ? 1 : 0;
  const bool has_shares = captured || signature.verb != Verb::kBarrier;
  // A barrier outside a graph uses no buffer or link, so a stream of any device can wait at it.
  const Status at_home = setting_.reach.CheckStream(stream, "the group");
  if (has_shares) PEERMAP_TRY(at_home);
  Part part;
  if (batch.may_deadlock() && signature.verb != Verb::kBarrier) {
    PEERMAP_LET(part.guard, PerProcess<StreamWords>().Take(stream));
  }
  PEERMAP_TRY(CheckKernel(signature));

  PEERMAP_LET(const TimedLock::Held posting, posting_.Take(deadline, &Background()));
  std::optional<uintptr_t> elsewhere;
  std::optional<uintptr_t>& to_device = at_home.ok() ? to_device_ : elsewhere;
  if (!to_device) {
    Backend& backend = *PerProcess<Backends>().Loaded(stream.backend());
    PEERMAP_LET(const Location board, member_->region().At(backend, stream.place()));
    to_device = board.device - board.host;
  }
  PEERMAP_TRY(AwaitRound(deadline));
  PEERMAP_LET(part.offering, offerer_.Offer(arguments, sizes, rank_, batch, deadline));
  Capture capture;
  if (captured) {
    PEERMAP_LET(capture, BeginCapture(batch));
  }

  const auto collective = std::make_shared<Collective>(
      member_, posted_ + 1, signature, has_shares ? setting_.shares : 0, batch, *to_device);
  if (captured) collective->Dismiss();
  member_->Track(collective);
  const Round& round = collective->round();
  BoardMemory::Entry& entry = round.entry(rank_);
  entry.signature = signature;
  if (has_shares) {
    entry.links = capture.links;
    entry.input = part.offering.input.array;
    entry.output = part.offering.output.array;
    entry.counts = part.offering.counts_token;
  }
  board_.rank(rank_).posted.store(++posted_, std::memory_order_release);
  const Result<Shares> shares =
      Arrive(*collective, signature, sizes.input + sizes.output, part.work, deadline);
  if (!shares.ok()) {
    for (size_t share = 0; captured && share < setting_.shares; ++share)
      *LinkOf(round, rank_, share).state |= Link::kOffererLeft;
    collective->Leave();
    return shares.status();
  }
  part.shares = *shares;
  const Status opened = part.shares == 0 ? Status()
                                         : part.work.Open(setting_, round, signature, rank_,
                                                          part.offering, ForOpening(deadline));
  if (!opened.ok()) {
    round.FailToOpen(rank_, opened);
    Forgo(round, std::exchange(part.shares, 0));
  }

  std::shared_ptr<Posted> request = capture.replay;
  Status status;
  if (captured) {
    status = EndCapture(capture, round, signature, std::move(part), batch);
    collective->Leave();
  } else {
    status = collective->Start(batch, setting_, std::move(part), awaited);
    request = collective;
  }
  // Only now, since the other ranks have been waiting for this post.
  member_->RetireFinished();
  PEERMAP_TRY(std::move(status));
  return request;
}

// Any rank may turn out to be a worker.
Status Poster::CheckKernel(const Signature& signature) const {
  if (!signature.Reduces() || setting_.works_by_call) return {};
  return loads_.at(static_cast<size_t>(ModuleOf(signature.Arithmetic().first)));
}

Status Poster::AwaitRound(Deadline deadline) {
  for (bool last_try = false;; last_try = deadline.passed()) {
    PEERMAP_TRY(member_->LossAt(posted_ + 1));
    if (posted_ < retired_ + board_.rounds()) return {};
    member_->RetireFinished();
    int slowest = 0;
    retired_ = posted_;
    for (int rank = 0; rank < board_.ranks(); ++rank) {
      const uint64_t retired = board_.rank(rank).retired;
      if (retired < retired_) std::tie(slowest, retired_) = std::pair(rank, retired);
    }
    if (posted_ < retired_ + board_.rounds()) return {};
    if (last_try) {
      return Fail(Code::kTimeout, "this rank has posted ", board_.rounds(),
                  " collectives that rank ", slowest, " has not finished");
    }
    std::this_thread::sleep_for(std::min<Deadline::Duration>(deadline.remaining(), kRoundPoll));
  }
}

Result<Shares> Poster::Arrive(Collective& collective, const Signature& signature, size_t bytes,
                              Work& work, Deadline deadline) {
  const Round& round = collective.round();
  const bool captured = signature.captured != 0;
  const size_t share = setting_.share_of[rank_];
  const bool volunteers = setting_.leads && (captured || signature.verb != Verb::kBarrier) &&
                          !round.AwaitsOne() && post_last_.Begin();
  if (volunteers) round.Volunteer(share, rank_);
  if (round.Arrive()) {
    if (volunteers) post_last_.Await({}, [] { return true; });
    return AssignShares(collective, signature, work, deadline);
  }
  if (!volunteers) return 0;
  // With several GPUs, waiting is worth the time that another GPU would need for this share.
  const std::chrono::nanoseconds saved(
      setting_.shares > 1 ? bytes * board_.ranks() / setting_.shares / kBytesPerNanosecond : 0);
  post_last_.Await(PostLastWait::For(captured) + saved, [&] { return !round.IsUndecided(share); });
  return round.Withdraw(share, rank_) ? 1U << share : 0;
}

Result<Shares> Poster::AssignShares(Collective& collective, const Signature& signature, Work& work,
                                    Deadline deadline) {
  const Round& round = collective.round();
  Status agreed = round.FindDissenter() ? Status(Code::kInvalidArgument, {}) : Status();
  if (agreed.ok() && signature.verb == Verb::kUnevenAllToAll) {
    agreed = work.ReadCounts(setting_, round, ForOpening(deadline));
  }
  if (!agreed.ok()) {
    const bool disagreed = agreed.code() == Code::kInvalidArgument;
    collective.Dismiss();
    disagreed ? round.Fail(Round::Fault::kDisagreed, rank_) : round.FailToOpen(rank_, agreed);
    for (size_t share = 0; share < setting_.shares; ++share) round.Cancel(share);
    Forgo(round, (1U << setting_.shares) - 1);
    return Status(disagreed ? Code::kInvalidArgument : Code::kPeerLost, round.Failure().message());
  }
  Shares own = 0;
  if (signature.verb == Verb::kBarrier && signature.captured == 0) return own;
  for (size_t share = 0; share < setting_.shares; ++share) {
    const std::optional<int> worker = round.Assign(share, rank_);
    if (worker == rank_) own |= 1U << share;
    if (!worker) Forgo(round, 1U << share);
  }
  return own;
}

void Poster::Forgo(const Round& round, Shares shares) const {
  for (size_t share = 0; share < setting_.shares; ++share) {
    if ((shares >> share & 1U) == 0) continue;
    StoreCell(round.shared().done.at(share), round.number());
    for (int rank = 0; rank < board_.ranks(); ++rank) {
      if (round.entry(rank).signature.captured != 0) LinkOf(round, rank, share).Refuse();
    }
  }
}

}  // namespace peermap::internal
