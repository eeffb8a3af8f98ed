#include "client/memory/names/names.h"

#include <chrono>

namespace peermap::internal {
namespace {

constexpr auto kKeepingTime = std::chrono::seconds(2);
// The readers stay paused meanwhile.
constexpr auto kPauseKeepingTime = std::chrono::milliseconds(250);
constexpr size_t kMetadataPerRequest = size_t{1} << 20;

// Whether a caller has too little time to count on an answer.
bool Polls(Deadline deadline) { return deadline.remaining() < std::chrono::milliseconds(10); }

Status CheckMetadata(std::string_view metadata) {
  if (metadata.size() <= kMaxMetadataBytes) return {};
  return Fail(Code::kExhausted, "the metadata has ", metadata.size(),
              " bytes, and may have at most ", HumanSize(kMaxMetadataBytes));
}

size_t Digest(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

template <typename T>
size_t Digest(const std::vector<T>& items) {
  return Digest({reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes()});
}

Status Torn(const NameInfo& info) {
  return Fail(Code::kPeerLost, Describe(info.name), " is torn: an update of generation ",
              info.generation,
              " began and was never committed; publish it anew, or write all of it in an update");
}

Status Asleep(const Name& name) {
  return Fail(Code::kUnreachable, Describe(name), " is asleep; wake it, as with `peermap wake`");
}

Status NotYet(const NameInfo& info) {
  if (info.state == NameState::kAsleep) return {Code::kTimeout, Asleep(info.name).message()};
  if (info.state == NameState::kAbsent) {
    return Fail(Code::kTimeout, Describe(info.name), " has not been published yet");
  }
  if (!info.claimed) {
    return Fail(Code::kTimeout, Describe(info.name), " is still at generation ", info.generation);
  }
  return Fail(Code::kTimeout, Describe(info.name), " is still being ",
              info.state == NameState::kUpdating ? "updated" : "filled",
              info.writer_pid != 0 ? Concat(" by PID ", info.writer_pid) : "");
}

}  // namespace

Names::Asking Names::Resume(const Question& question, Deadline deadline) {
  const MutexLock lock(mutex_);
  auto left = left_.extract(question);
  if (!left) return {.id = stakes_.MintId()};
  // A caller with time to wait gets a fresh answer instead of a saved one.
  const Asking& asking = left.mapped();
  const bool repeatable =
      std::get<bool>(question) || (asking.stake && asking.stake->terms().kind != StakeKind::kPause);
  const bool outdated = repeatable && asking.call && asking.call->done && !Polls(deadline);
  return outdated ? Asking{.id = stakes_.MintId()} : std::move(left.mapped());
}

void Names::Forget(const Name& changed) {
  const MutexLock lock(mutex_);
  std::erase_if(left_, [&](const auto& left) {
    const auto& [reads, name, rest] = left.first;
    return (reads || !left.second.stake) && (name.text == changed.text || name.text.empty());
  });
}

void Names::Leave(const Question& question, Asking asking, const Status& failure) {
  if (failure.code() != Code::kTimeout && failure.code() != Code::kUnavailable) return;
  const bool pauses = asking.stake && asking.stake->terms().kind == StakeKind::kPause;
  asking.kept_until = Deadline::In(pauses ? kPauseKeepingTime : kKeepingTime);
  const MutexLock lock(mutex_);
  left_.emplace(question, std::move(asking));
  ExpireLater();
}

void Names::ExpireLater() {
  if (left_.empty() || std::exchange(expiring_, true)) return;
  Background().PostAfter(kPauseKeepingTime, [this, weak = client_] {
    const std::shared_ptr<void> client = weak.lock();
    if (!client) return;
    const MutexLock lock(mutex_);
    expiring_ = false;
    std::erase_if(left_, [](const auto& left) { return left.second.kept_until.passed(); });
    ExpireLater();
  });
}

Result<Named> Names::Await(Asking& asking, const Start& start, Deadline deadline) {
  return connection_.Persist(deadline, [&]() -> Result<Named> {
    if (!asking.call) {
      asking.losses = connection_.losses();
      // Without this check, only some of the request's messages might be sent.
      if (!connection_.AwaitReady(Deadline::In({})).ok())
        return Fail(Code::kUnavailable, "the daemon was lost");
      if (asking.stake) asking.stake->Unsettle();
      asking.call = start(asking);
    }
    const Status status = connection_.Wait(*asking.call, deadline);
    if (status.code() == Code::kTimeout) return status;
    const std::shared_ptr<Call> call = std::exchange(asking.call, nullptr);
    asking.repeated |= status.code() == Code::kUnavailable && call->serial != 0;
    PEERMAP_TRY(status);
    const auto* named = std::get_if<Named>(&call->response.body);
    if (named == nullptr) return Senseless();
    if (!asking.stake || named->taken == StakeKind::kNone || named->names.empty()) return *named;
    asking.stake->Settle(named->taken, named->names[0]);
    // Otherwise the client may have resumed without declaring it.
    if (asking.losses == connection_.losses()) return *named;
    return Fail(Code::kUnavailable, "the daemon was lost");
  });
}

Result<NameInfo> Names::Ask(const Question& question, const Start& start, Deadline deadline) {
  PEERMAP_TRY(CheckName(std::get<Name>(question).text));
  Asking asking = Resume(question, deadline);
  const Result<Named> named = Await(asking, start, deadline);
  if (named.ok() && !std::get<bool>(question)) Forget(std::get<Name>(question));
  if (named.ok()) return named->names.empty() ? Result<NameInfo>(Senseless()) : named->names[0];
  Leave(question, std::move(asking), named.status());
  return named.status();
}

PutMetadata Names::PutAllButEnd(std::string_view metadata) {
  size_t offset = 0;
  for (; metadata.size() - offset > kMetadataPerRequest; offset += kMetadataPerRequest) {
    connection_.Send(
        PutMetadata{offset, std::string(metadata.substr(offset, kMetadataPerRequest))});
  }
  return {offset, std::string(metadata.substr(offset))};
}

Result<uint64_t> Names::Publish(const Publication& publication, Deadline deadline) {
  PEERMAP_TRY(CheckName(publication.name));
  PEERMAP_TRY(CheckMetadata(publication.metadata));
  if (publication.ranges.size() > kMaxNamedRanges) {
    return Fail(Code::kExhausted, "a name may have at most ", kMaxNamedRanges, " ranges");
  }
  PEERMAP_LET(const std::vector<Token> tokens,
              exporter_.ExportRanges(publication.ranges, publication.access, deadline));
  internal::Publish request{.name = publication.name,
                            .persistent = publication.persistent,
                            .time_to_live = publication.time_to_live,
                            .access = publication.access,
                            .move = publication.move,
                            .claim = publication.claim};
  for (const Token& token : tokens) {
    if (OwnerOf(token.id) != connection_.client()) {
      return Fail(Code::kInvalidArgument, "range ", request.ranges.size(),
                  " lies in a view, and only its owner can publish it");
    }
    request.ranges.push_back({token.id, token.offset, token.length});
  }
  const std::string what =
      Concat("publish ", Digest(request.ranges), " ", Digest(publication.metadata), " ",
             request.persistent ? 1 : 0, " ", request.time_to_live, " ",
             Digest(request.access.users), " ", Digest(request.access.groups), " ", request.claim);
  const auto start = [&](const Asking& asking) {
    const MutexLock lock(sending_);
    request.edition = asking.id;
    request.metadata = PutAllButEnd(publication.metadata);
    return connection_.Start(NameRequest(request));
  };
  PEERMAP_LET(const NameInfo info, Ask({false, {.text = request.name}, what}, start, deadline));
  if (publication.persistent) exporter_.ExemptFromReclaims(tokens);
  return info.generation;
}

Result<uint64_t> Names::Commit(const HeldStake& claim, std::optional<std::string_view> metadata,
                               bool whole, Deadline deadline) {
  PEERMAP_TRY(CheckMetadata(metadata.value_or("")));
  const Stake& terms = claim.terms();
  const auto start = [&](const Asking& /*asking*/) {
    const MutexLock lock(sending_);
    internal::Commit request{.stake = terms.id, .name = terms.name.text, .partial = !whole};
    if (metadata) request.metadata = PutAllButEnd(*metadata);
    return connection_.Start(NameRequest(std::move(request)));
  };
  PEERMAP_LET(const NameInfo info,
              Ask({false, terms.name, Concat("commit ", terms.id)}, start, deadline));
  return info.generation;
}

Status Names::Remove(const Name& name, Deadline deadline) {
  bool repeated = false;
  const auto start = [&](const Asking& asking) {
    repeated = asking.repeated;
    return connection_.Start(NameRequest(RemoveName{name, asking.id}));
  };
  const Status status = Ask({false, name, "remove"}, start, deadline).status();
  return status.code() == Code::kNotFound && repeated ? Status() : status;
}

Result<NameInfo> Names::GetInfo(const Name& name, Deadline deadline) {
  const auto start = [&](const Asking&) { return connection_.Start(NameRequest(GetName{name})); };
  return Ask({true, name, "get"}, start, deadline);
}

Result<std::vector<NameInfo>> Names::List(Deadline deadline) {
  const Question question{true, {}, "list"};
  const auto start = [this](const Asking& asking) {
    return connection_.Start(
        NameRequest(ListNames{asking.listed.empty() ? Name() : asking.listed.back().name}));
  };
  for (Asking asking = Resume(question, deadline);;) {
    const Result<Named> page = Await(asking, start, deadline);
    if (!page.ok()) {
      Leave(question, std::move(asking), page.status());
      return page.status();
    }
    if (page->names.empty()) return std::move(asking.listed);
    asking.listed.insert(asking.listed.end(), page->names.begin(), page->names.end());
  }
}

Result<Grant> Names::TryTake(const Stake& terms, Deadline deadline) {
  PEERMAP_TRY(CheckName(terms.name.text));
  const bool pauses = terms.kind == StakeKind::kPause;
  const bool reads = terms.kind == StakeKind::kAttachment || terms.kind == StakeKind::kWatch;
  const Question question{
      reads, terms.name,
      Concat("take ", static_cast<int>(terms.kind), terms.unready ? "!" : "",
             terms.guarded ? "g" : "", terms.moves ? "m " : " ", static_cast<int>(terms.readers),
             " ", terms.outdated, " ", terms.edition)};
  // A saved update claim that no caller owns would tear its name if the process ended.
  const bool leaves = terms.kind != StakeKind::kUpdate || Polls(deadline);
  Asking asking = Resume(question, deadline);
  const bool resumed = asking.call != nullptr;
  if (!asking.stake) asking.stake = std::make_shared<HeldStake>(stakes_, terms);
  const auto start = [this](const Asking& now) {
    return connection_.Start(NameRequest(now.stake->terms()));
  };
  Result<Named> named = Await(asking, start, deadline);
  if (!named.ok()) {
    if (leaves) Leave(question, std::move(asking), named.status());
    return named.status();
  }
  if (named->names.empty()) return Senseless();
  if ((terms.moves || terms.outdated != 0) && named->names[0].edition != 0 &&
      named->names[0].origin == 0) {
    return Fail(Code::kUnsupported, "the daemon is too old for that; upgrade it");
  }
  if (resumed && !pauses && named->taken != StakeKind::kNone && named->taken != StakeKind::kWatch &&
      !asking.stake->info().StandsAs(named->names[0])) {
    return TryTake(terms, deadline);
  }
  if (!reads && named->taken != StakeKind::kNone) Forget(terms.name);
  return Grant{std::move(asking.stake), std::move(*named), asking.losses};
}

Result<Grant> Names::Take(Stake terms, bool await_absent, Deadline deadline) {
  std::shared_ptr<HeldStake> watch;
  std::optional<uint64_t> first_generation;
  const bool wants_ready = !terms.unready;
  if (terms.kind == StakeKind::kUpdate && stakes_.IsGuardedByThisThread(terms.name)) {
    return Fail(Code::kInvalidArgument, "this thread holds a guard on ", Describe(terms.name));
  }
  // It lasts until the claim has been asked for.
  Grant pause;
  while (true) {
    PEERMAP_LET(Grant grant, TryTake(terms, deadline));
    const NameInfo& seen = grant.named.names[0];
    if (wants_ready && terms.unready && seen.state == NameState::kTorn) {
      // The update that this was going to join has failed meanwhile.
      terms.unready = false;
      first_generation.reset();
      continue;
    }
    if (grant.named.taken != StakeKind::kNone) return grant;
    if (grant.named.must_pause) {
      const Stake pausing{.kind = StakeKind::kPause, .name = terms.name, .readers = terms.readers};
      PEERMAP_LET(pause, TryTake(pausing, deadline));
      continue;
    }
    pause = {};
    if (seen.state == NameState::kAsleep && !seen.claimed && !await_absent)
      return Asleep(seen.name);
    if (seen.state == NameState::kAbsent && !await_absent) return NoSuchName(terms.name);
    if (seen.state == NameState::kTorn && !seen.claimed) return Torn(seen);
    if (!first_generation) first_generation = seen.generation;
    // The name has been ready meanwhile, and an attachment from then would not have held up this
    // update. Waiting again could go on for as long as updates follow each other.
    if (terms.kind != StakeKind::kUpdate && seen.state == NameState::kUpdating &&
        seen.generation > *first_generation && !std::exchange(terms.unready, true)) {
      continue;
    }
    if (deadline.passed()) return NotYet(seen);
    if (!watch) {
      Result<Grant> watching = TryTake({.kind = StakeKind::kWatch, .name = terms.name}, deadline);
      if (watching.status().code() == Code::kTimeout) return NotYet(seen);
      PEERMAP_TRY(watching.status());
      watch = std::move(watching->stake);
      watch->Listen(nullptr);
    }
    if (!watch->AwaitChange(seen, deadline)) return NotYet(seen);
  }
}

Status Names::AwaitReadersGone(const Name& name, Deadline deadline) {
  return TryTake({.kind = StakeKind::kPause, .name = name, .moves = true}, deadline).status();
}

Result<NameInfo> Names::AwaitReady(const Name& name, uint64_t generation, Deadline deadline) {
  PEERMAP_LET(const Grant watching, TryTake({.kind = StakeKind::kWatch, .name = name}, deadline));
  watching.stake->Listen(nullptr);
  while (true) {
    NameInfo info = watching.stake->info();
    if (info.state == NameState::kReady && info.generation >= generation) return info;
    if (info.state == NameState::kTorn && !info.claimed) return Torn(info);
    if (!watching.stake->AwaitChange(info, deadline)) return NotYet(info);
    if (connection_.abandoned()) return connection_.AwaitReady(deadline);
  }
}

}  // namespace peermap::internal
