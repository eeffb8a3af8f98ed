#include "daemon/keeper/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include "common/os/socket_path.h"
#include "common/os/worker.h"
#include "common/protocol/frame.h"
#include "daemon/keeper/keeper_socket.h"
#include "daemon/keeper/protocol.h"
#include "daemon/keeper/spawn.h"
#include "daemon/runtime/log.h"
#include "daemon/service/takeover.h"
#include "daemon/store/runtime_folder.h"

namespace peermap::internal {
namespace {

using std::chrono_literals::operator""s;

// A supervisor or a client usually starts the next daemon sooner than this.
constexpr Deadline::Duration kFirstStandIn = 2s;
constexpr Deadline::Duration kSlowestStandIn = 60s;
// How often a keeper without a daemon checks that a new daemon could find its socket.
constexpr Deadline::Duration kLookInterval = 1s;
constexpr Deadline::Duration kFirstFrameTime = 5s;

class Keeper {
 public:
  Keeper(std::string main_socket, bool spawned, Descriptor stop, Deadline::Duration after_stop,
         Descriptor lifeline)
      : main_socket_(std::move(main_socket)),
        spawned_(spawned),
        stop_(std::move(stop)),
        after_stop_(after_stop),
        lifeline_(std::move(lifeline)) {}
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper() {
    if (socket_.listener) static_cast<void>(folder_.Remove(socket_.name));
  }

  Status Run(KeeperSocket socket) {
    closer_.Start();
    if (!spawned_) PEERMAP_TRY(PrepareSocketPath(main_socket_));
    PEERMAP_TRY(folder_.Open(KeepersFolderOf(main_socket_)));
    socket_ = std::move(socket);
    if (!spawned_) static_cast<void>(StayFindable());
    // The daemon that has started this keeper has connected already.
    do {
      if (Await(socket_.listener, std::min(Deadline::In(kLookInterval), free_at_))) Accept();
      if (end_.empty()) LookAround();
    } while (end_.empty());
    if (!held_.empty())
      Log(Level::kWarning, "the keeper lets go of ", held_.size(), " allocations: ", end_);
    return {};
  }

 private:
  // Waits until `socket` is readable. Returns false if the deadline passes or the keeper must exit.
  bool Await(const Descriptor& socket, Deadline deadline) {
    std::array<pollfd, 3> ready{
        {{socket.get(), POLLIN}, {stop_.get(), POLLIN}, {lifeline_.get(), POLLIN}}};
    if (stop_at_) deadline = std::min(deadline, held_.empty() ? Deadline::In({}) : *stop_at_);
    const timespec left = deadline.remaining_timespec();
    ppoll(ready.data(), ready.size(), deadline.never() ? nullptr : &left, nullptr);
    if (signalfd_siginfo signal{};
        ready[1].revents != 0 && read(stop_.get(), &signal, sizeof signal) > 0) {
      stop_at_ = Deadline::In(std::exchange(after_stop_, {}));
    }
    if (stop_at_ && (held_.empty() || stop_at_->passed())) end_ = "it has been told to stop";
    if (ready[2].revents != 0) end_ = "the service has been stopped";
    return end_.empty() && ready[0].revents != 0;
  }

  void Accept() {
    const Descriptor caller = Descriptor::From([&] {
      return accept4(socket_.listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    });
    Result<ReceivedFrame> first = ReceiveFrame(caller, Deadline::In(kFirstFrameTime));
    if (!first.ok() || PeerOf(caller).uid != geteuid()) return;
    if (first->frame.op == Frame::Op::kKeep) return Follow(caller, std::move(*first));
    if (first->frame.op != Frame::Op::kTakeOver) return;
    Inheritance inheritance{.settings = stand_in_.size() == 2 ? stand_in_[1] : nullptr};
    for (const auto& [key, descriptor] : held_)
      inheritance.kept[key.first][key.second] = descriptor;
    // The daemon does not commit this takeover, so the keeper keeps its copies.
    static_cast<void>(HandOver(caller, first->frame, inheritance));
  }

  // Carries out the daemon's commands until the connection ends.
  void Follow(const Descriptor& daemon, ReceivedFrame first) {
    free_at_ = Deadline::Never();
    fresh_.clear();
    for (Result<ReceivedFrame> next = std::move(first); next.ok();) {
      const Frame::Op answer = Obey(std::move(*next)) ? Frame::Op::kKeep : Frame::Op::kRefuse;
      // Ignore a failure, because a daemon that has stopped waiting for this answer may have sent
      // more commands.
      static_cast<void>(
          SendFrame(daemon, {.op = answer, .count = 1, .keys = {spawned_ ? 1U : 0U}}, {}));
      while (end_.empty() && !Await(daemon, Deadline::Never())) continue;
      if (!end_.empty()) return;
      next = ReceiveFrame(daemon, Deadline::In(kFirstFrameTime));
    }
    stand_in_pause_ = kFirstStandIn;
    stand_in_at_ = Deadline::In(stand_in_pause_);
  }

  bool Obey(ReceivedFrame received) {
    const Frame& frame = received.frame;
    if (received.truncated || frame.count < kKeeperHeadKeys) return false;
    const uint64_t argument = frame.keys[1];
    const std::span ids = frame.used().subspan(kKeeperHeadKeys);
    switch (static_cast<KeeperVerb>(frame.keys[0])) {
      case KeeperVerb::kAdopt:
        stand_in_.clear();
        for (Descriptor& one : received.descriptors)
          stand_in_.push_back(std::make_shared<Descriptor>(std::move(one)));
        return true;
      case KeeperVerb::kPut:
        if (ids.size() != received.descriptors.size()) return false;
        for (size_t i = 0; i < ids.size(); ++i) {
          held_[{argument, ids[i]}] =
              std::make_shared<Descriptor>(std::move(received.descriptors[i]));
          fresh_.emplace(argument, ids[i]);
        }
        return true;
      case KeeperVerb::kDrop:
        for (const ObjectId id : ids) {
          Drop({argument, id});
          fresh_.erase({argument, id});
        }
        return true;
      case KeeperVerb::kSweep:
        for (auto next = held_.begin(); next != held_.end();) {
          const KeptKey key = (next++)->first;
          if (!fresh_.contains(key)) Drop(key);
        }
        return true;
      case KeeperVerb::kStop:
        stand_in_.clear();
        if (spawned_ && argument != UINT64_MAX)
          free_at_ = Deadline::In(std::chrono::milliseconds(argument));
        return true;
      case KeeperVerb::kDismiss:
        held_.clear();
        return true;
    }
    return false;
  }

  // Closes on another thread, because the last close frees the memory, which can take longer than
  // the daemon waits for an answer.
  void Drop(KeptKey key) {
    if (auto dropped = held_.extract(key))
      closer_.Post([descriptor = std::move(dropped.mapped())] {});
  }

  // Runs while no daemon is connected, and decides whether to exit or to start a stand-in.
  void LookAround() {
    if (spawned_ && held_.empty()) {
      end_ = "there is nothing to keep";
    } else if (free_at_.passed()) {
      end_ = "the daemon was stopped, and no other has come";
    } else if (const Status findable = StayFindable(); !findable.ok()) {
      if (findable.code() == Code::kNotFound) end_ = findable.message();
    } else if (spawned_ && stand_in_.size() == 2 && stand_in_at_.passed()) {
      // A daemon that supports keepers adopts them before it serves anyone. So a daemon that is
      // listening and has not connected must be too old to use a keeper.
      if (stand_in_pause_ == kSlowestStandIn && ConnectSocket(main_socket_).ok()) {
        end_ = "the daemon that runs has no use for a keeper";
        return;
      }
      StartStandIn();
    }
  }

  Status StayFindable() {
    const std::string keepers = KeepersFolderOf(main_socket_);
    if (socket_.listener && FileIdentity::At(keepers + "/" + socket_.name)) return {};
    // A daemon that removes the socket first sends kDismiss, on a connection that may still be
    // waiting to be accepted.
    if (socket_.listener && socket_.listener.Await(POLLIN, Deadline::In({}))) return {};
    if (!spawned_) {
      PEERMAP_TRY(PrepareSocketPath(main_socket_));
    } else if (!FileIdentity::At(main_socket_ + ".names")) {
      return Fail(Code::kNotFound, "the daemon and the records of its names are both gone");
    }
    PEERMAP_TRY(folder_.Open(keepers));
    PEERMAP_LET(socket_, KeeperSocket::Listen(folder_));
    return {};
  }

  void StartStandIn() {
    Log(Level::kWarning, "the daemon has died, so its keeper starts another");
    constexpr int kProgram = 3;
    const Status started =
        Spawn(Concat("/proc/self/fd/", kProgram),
              {"peermapd", "--detach", "--stand-in", "--config", "/dev/stdin"},
              {{STDIN_FILENO, stand_in_[1]->get()}, {kProgram, stand_in_[0]->get()}})
            .status();
    if (!started.ok()) Log(Level::kError, started.message());
    stand_in_pause_ = std::min(2 * stand_in_pause_, kSlowestStandIn);
    stand_in_at_ = Deadline::In(stand_in_pause_);
  }

  const std::string main_socket_;
  const bool spawned_;
  const Descriptor stop_;
  // Negative for no limit.
  Deadline::Duration after_stop_;
  const Descriptor lifeline_;
  Folder folder_;
  KeeperSocket socket_;

  std::map<KeptKey, SharedDescriptor> held_;
  // The keys that the present daemon has put. kSweep drops all others.
  std::set<KeptKey> fresh_;
  // The program and the settings of a stand-in, or nothing.
  std::vector<SharedDescriptor> stand_in_;
  Deadline stand_in_at_ = Deadline::Never();
  Deadline::Duration stand_in_pause_ = kFirstStandIn;
  Deadline free_at_ = Deadline::Never();
  // When to exit after a stop signal.
  std::optional<Deadline> stop_at_;
  // Why the keeper is exiting. Empty while it should keep running.
  std::string end_;
  Worker closer_{"peermap-close"};
};

Descriptor TakeInherited(int number) {
  return Descriptor::From([=] { return fcntl(number, F_SETFD, FD_CLOEXEC) == 0 ? number : -1; });
}

}  // namespace

Status RunSpawnedKeeper(const std::string& main_socket, const std::string& socket_name,
                        Descriptor stop) {
  Descriptor lifeline = TakeInherited(kKeeperLifeline);
  // If there is no lifeline, this descriptor is /dev/null, which unlike a pipe can seek.
  if (lseek(lifeline.get(), 0, SEEK_CUR) == 0) lifeline = {};
  // SO_PEERCRED reports the process that last called listen, and that must be the keeper.
  listen(kKeeperListener, SOMAXCONN);
  return Keeper(main_socket, true, std::move(stop), {}, std::move(lifeline))
      .Run({socket_name, TakeInherited(kKeeperListener)});
}

Status RunOwnKeeper(const std::string& main_socket, Descriptor stop,
                    std::optional<Deadline::Duration> after_stop) {
  return Keeper(main_socket, false, std::move(stop), after_stop.value_or(-1s), {}).Run({});
}

}  // namespace peermap::internal
