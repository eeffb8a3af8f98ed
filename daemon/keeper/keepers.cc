#include "daemon/keeper/keepers.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "common/os/socket_path.h"
#include "common/protocol/frame.h"
#include "daemon/keeper/keeper_socket.h"
#include "daemon/keeper/spawn.h"
#include "daemon/runtime/log.h"
#include "daemon/service/takeover.h"

namespace peermap::internal {
namespace {

// How long to wait for a keeper's answer, during which no client is served. The first answer also
// waits for the keeper's program to load.
constexpr auto kAnswerTime = std::chrono::seconds(3);
constexpr auto kFirstAnswerTime = std::chrono::seconds(10);
constexpr int kMostStarts = 3;

Frame KeeperFrame(KeeperVerb verb, uint64_t argument) {
  return {.op = Frame::Op::kKeep,
          .count = kKeeperHeadKeys,
          .keys = {static_cast<uint64_t>(verb), argument}};
}

// Returns whether a daemon has started the keeper.
Result<bool> Exchange(const Descriptor& keeper, const Frame& frame,
                      std::span<const int> descriptors, Deadline::Duration time) {
  PEERMAP_TRY(SendFrame(keeper, frame, descriptors));
  PEERMAP_LET(const ReceivedFrame answer, ReceiveFrame(keeper, Deadline::In(time)));
  if (answer.frame.op == Frame::Op::kKeep) return answer.frame.keys[0] != 0;
  return Fail(Code::kExhausted, "it is out of file descriptors; raise its limit");
}

Descriptor OpenPath(const std::string& path, int flags) {
  return Descriptor::From([&] { return open(path.c_str(), flags | O_CLOEXEC); });
}

}  // namespace

Status Keepers::Open(Terms terms) {
  PEERMAP_TRY(folder_.Open(KeepersFolderOf(terms.main_socket)));
  terms_ = std::move(terms);
  return {};
}

bool Keepers::Matters(const std::string& file) const {
  const bool linked = std::ranges::count(links_, file, &Link::name) != 0;
  return KeeperSocket::IsName(file) && linked != folder_.Has(file);
}

Result<pid_t> Keepers::Recover(Inheritance* inheritance) {
  PEERMAP_LET(const std::set<std::string> files, folder_.List());
  pid_t pid = 0;
  for (const std::string& name : files | std::views::filter(KeeperSocket::IsName)) {
    Result<Descriptor> connection = KeeperSocket::Connect(folder_, name);
    if (connection.status().code() == Code::kUnavailable) continue;
    PEERMAP_TRY(connection.status());
    const pid_t keeper = PeerOf(*connection).pid;
    Inheritance its;
    const Status read =
        Takeover::Begin(std::move(*connection), Concat("the keeper, PID ", keeper), &its).status();
    if (read.code() == Code::kUnavailable) continue;
    // Starting without this keeper's descriptors would lose every name that only it holds.
    if (!read.ok())
      return Fail(Code::kInternal, read.message(), "; resume it, or end it to free its memory");
    if (its.settings) inheritance->settings = its.settings;
    for (const auto& [tenant, kept] : its.kept) {
      pid = keeper;
      for (const auto& [id, descriptor] : kept) {
        wanted_.emplace(KeptKey(tenant, id),
                        inheritance->kept[tenant].emplace(id, descriptor).first->second);
      }
    }
  }
  return pid;
}

Status Keepers::Tell(const Link& link, KeeperVerb verb, uint64_t argument,
                     const PersistentDescriptors& objects) {
  auto next = objects.begin();
  do {
    Frame frame = KeeperFrame(verb, argument);
    std::vector<int> numbers;
    for (; next != objects.end() && frame.count < kFrameKeys; ++next) {
      frame.Add(next->first);
      if (next->second) numbers.push_back(next->second->get());
    }
    PEERMAP_TRY(Exchange(link.watch->descriptor(), frame, numbers, kAnswerTime).status());
  } while (next != objects.end());
  return {};
}

void Keepers::Dismiss(const Link& link) {
  // A keeper that is paused reads this when it runs again.
  static_cast<void>(SendFrame(link.watch->descriptor(), KeeperFrame(KeeperVerb::kDismiss, 0), {}));
  static_cast<void>(folder_.Remove(link.name));
}

void Keepers::TellAll(KeeperVerb verb, uint64_t argument, const PersistentDescriptors& objects) {
  for (auto next = links_.begin(); next != links_.end();) {
    const auto link = next++;
    const Status told = Tell(*link, verb, argument, objects);
    if (told.ok()) continue;
    Log(Level::kWarning, "lost a keeper: ", told.message());
    failed_.splice(failed_.end(), links_, link);
    lost_();
  }
}

Status Keepers::Adopt(const std::string& name, Descriptor connection, bool is_new) {
  Link link{name};
  PEERMAP_LET(link.watch, loop_.Add(std::move(connection), EPOLLRDHUP | EPOLLONESHOT, lost_));
  const auto fill = [&]() -> Status {
    const Descriptor program = OpenPath("/proc/self/exe", O_PATH);
    std::vector<int> stand_in;
    if (terms_.settings && program) stand_in = {program.get(), terms_.settings->get()};
    PEERMAP_LET(link.spawned, Exchange(link.watch->descriptor(), KeeperFrame(KeeperVerb::kAdopt, 0),
                                       stand_in, kFirstAnswerTime));
    std::map<TenantKey, PersistentDescriptors> by_tenant;
    for (const auto& [key, descriptor] : wanted_)
      by_tenant[key.first].emplace(key.second, descriptor);
    for (const auto& [tenant, objects] : by_tenant)
      PEERMAP_TRY(Tell(link, KeeperVerb::kPut, tenant, objects));
    return Tell(link, KeeperVerb::kSweep, 0);
  };
  if (const Status filled = fill(); !filled.ok()) {
    if (is_new) {
      Dismiss(link);
    } else {
      failed_.push_back(std::move(link));
    }
    return Fail(Code::kExhausted, "no second process can keep the memory: ", filled.message());
  }
  if (!link.spawned) StopAskingSlurm();
  links_.push_back(std::move(link));
  return {};
}

Status Keepers::CheckLasting() {
  // A keeper that no daemon has started is in a step of its own already.
  if (!terms_.needs_slurm_step || !terms_.spawns || !std::ranges::all_of(links_, &Link::spawned))
    return {};
  if (!slurm_step_) {
    PEERMAP_LET(slurm_step_, SlurmStepRequest::Start(terms_.main_socket));
  }
  return slurm_step_->Refusal();
}

Status Keepers::StartKeeper() {
  PEERMAP_LET(KeeperSocket socket, KeeperSocket::Listen(folder_));
  Result<Descriptor> connection = KeeperSocket::Connect(folder_, socket.name);
  const Descriptor null = OpenPath("/dev/null", O_RDWR);
  const Descriptor lifeline =
      OpenPath(terms_.lifeline ? Concat("/proc/self/fd/", terms_.lifeline->get()) : "/dev/null",
               O_RDONLY | O_NONBLOCK);
  std::error_code error;
  const std::string main_socket = std::filesystem::absolute(terms_.main_socket, error);
  Status started = connection.status();
  if (started.ok()) {
    // If the keeper inherited the daemon's standard streams, their readers would wait for it to
    // exit.
    started = Spawn("/proc/self/exe", {std::string(kKeeperProgram), main_socket, socket.name},
                    {{STDIN_FILENO, null.get()},
                     {STDOUT_FILENO, null.get()},
                     {STDERR_FILENO, null.get()},
                     {kKeeperListener, socket.listener.get()},
                     {kKeeperLifeline, lifeline.get()}})
                  .status();
  }
  // Close the daemon's copy, so that the connection ends if the keeper dies.
  socket.listener = {};
  if (started.ok()) return Adopt(socket.name, std::move(*connection), true);
  static_cast<void>(folder_.Remove(socket.name));
  return started.While("no second process can keep the memory");
}

Status Keepers::Put(TenantKey tenant, const PersistentDescriptors& descriptors) {
  PersistentDescriptors added;
  for (const auto& [id, descriptor] : descriptors) {
    if (wanted_.insert_or_assign({tenant, id}, descriptor).second) added.emplace(id, descriptor);
  }
  if (descriptors.empty() || !active_) return {};
  if (!added.empty()) TellAll(KeeperVerb::kPut, tenant, added);
  return links_.empty() ? Repair() : Status();
}

void Keepers::Drop(TenantKey tenant, std::span<const ObjectId> ids) {
  PersistentDescriptors dropped;
  for (const ObjectId id : ids) {
    if (wanted_.erase({tenant, id}) != 0) dropped.emplace(id, nullptr);
  }
  if (!dropped.empty()) TellAll(KeeperVerb::kDrop, tenant, dropped);
}

Status Keepers::Repair() {
  if (!active_) return {};
  PEERMAP_LET(const std::set<std::string> files, folder_.List());
  links_.remove_if([](const Link& link) {
    const bool dead = link.watch->descriptor().Await(POLLRDHUP, Deadline::In({}));
    if (dead) Log(Level::kWarning, "a keeper has ended");
    return dead;
  });
  // The next daemon could not find a keeper whose socket file is gone, so that keeper is replaced.
  std::list<Link> replaced;
  for (auto next = links_.begin(); next != links_.end();) {
    const auto link = next++;
    if (!files.contains(link->name)) replaced.splice(replaced.end(), links_, link);
  }

  // Removing a draft is safe, because a keeper that is creating its socket right now tries again.
  for (const std::string& draft : files | std::views::filter(KeeperSocket::IsDraft))
    static_cast<void>(folder_.Remove(draft));

  Status status;
  for (const std::string& name : files | std::views::filter(KeeperSocket::IsName)) {
    const auto has_name = [&](const Link& link) { return link.name == name; };
    if (std::ranges::any_of(links_, has_name) || std::ranges::any_of(failed_, has_name)) continue;
    Result<Descriptor> connection = KeeperSocket::Connect(folder_, name);
    if (connection.status().code() == Code::kUnavailable) {
      static_cast<void>(folder_.Remove(name));
    } else if (!connection.ok()) {
      status = connection.status();
    } else {
      status = Adopt(name, std::move(*connection), false);
    }
  }
  // Names that this daemon has taken over need the step too.
  if (!wanted_.empty()) static_cast<void>(CheckLasting());
  // A keeper may be killed while it starts. One that has kept the daemon waiting is not tried
  // again.
  const Deadline patience = Deadline::In(kAnswerTime);
  for (int starts = 0; links_.empty() && !wanted_.empty() && terms_.spawns; ++starts) {
    if (starts == kMostStarts || (starts > 0 && patience.passed())) break;
    status = StartKeeper();
  }
  // If no new keeper could be started, the old keeper stays. It recreates its socket if the daemon
  // dies.
  if (links_.empty() && !status.ok()) links_.swap(replaced);
  if (!links_.empty() || wanted_.empty() || !terms_.spawns)
    replaced.splice(replaced.end(), failed_);
  // A daemon that died while it replaced a keeper has left two. Each has all the memory by now.
  bool has_spawned = false;
  for (auto next = links_.begin(); next != links_.end();) {
    const auto link = next++;
    if (link->spawned && std::exchange(has_spawned, true))
      replaced.splice(replaced.end(), links_, link);
  }
  for (const Link& link : replaced) Dismiss(link);
  return status;
}

size_t Keepers::CountUnkept(TenantKey tenant) const {
  if (!links_.empty()) return 0;
  return std::distance(wanted_.lower_bound({tenant, 0}),
                       wanted_.upper_bound({tenant, ~ObjectId{0}}));
}

bool Keepers::Stop(std::optional<Deadline::Duration> wait) {
  const uint64_t time =
      wait ? std::chrono::ceil<std::chrono::milliseconds>(*wait).count() : UINT64_MAX;
  // Do not dismiss a keeper that fails to answer. A paused keeper reads this when it runs again.
  links_.splice(links_.end(), failed_);
  for (const Link& link : links_) static_cast<void>(Tell(link, KeeperVerb::kStop, time));
  return !links_.empty();
}

void Keepers::DismissAll() {
  links_.splice(links_.end(), failed_);
  for (const Link& link : std::exchange(links_, {})) Dismiss(link);
}

}  // namespace peermap::internal
