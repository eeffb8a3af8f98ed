// The daemon's connections to its keepers.
#ifndef PEERMAP_DAEMON_KEEPER_KEEPERS_H_
#define PEERMAP_DAEMON_KEEPER_KEEPERS_H_

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "daemon/keeper/protocol.h"
#include "daemon/keeper/slurm_step.h"
#include "daemon/runtime/event_loop.h"
#include "daemon/store/folder.h"
#include "daemon/store/inheritance.h"

namespace peermap::internal {

// Sends every keeper in <socket>.keepers a copy of the descriptors, and starts a keeper when there
// is none. Not thread-safe.
class Keepers {
 public:
  // How a keeper is started, and how it restarts the daemon.
  struct Terms {
    std::string main_socket;
    // Whether the daemon may start a keeper.
    bool spawns = true;
    // Whether a keeper needs a step of its own; see slurm_step.h.
    bool needs_slurm_step = false;
    // The settings of a stand-in. Null for no stand-in.
    SharedDescriptor settings;
    // The writing end of kKeeperLifeline, or null.
    SharedDescriptor lifeline;
  };

  // `lost` is called, on any thread, when a keeper has exited or stopped answering.
  Keepers(EventLoop& loop, std::function<void()> lost) : loop_(loop), lost_(std::move(lost)) {}

  // Makes the folder if it is missing. It may be called again, with another socket too.
  Status Open(Terms terms);
  // Whether the creation or removal of `file` needs a Repair.
  bool Matters(const std::string& file) const;

  // Adds to the inheritance the descriptors and settings that the keepers of earlier daemons hold.
  // Returns the PID of a keeper that holds memory, or 0. Call it before the first Put.
  Result<pid_t> Recover(Inheritance* inheritance);
  // No keeper is sent any command before this call.
  void Activate() { active_ = true; }

  bool Has(KeptKey key) const { return wanted_.contains(key); }
  // Fails while a keeper would end with the current Slurm step, and asks Slurm for another step.
  Status CheckLasting();
  // After a failure the descriptors are remembered, and Repair sends them later.
  Status Put(TenantKey tenant, const PersistentDescriptors& descriptors);
  void Drop(TenantKey tenant, std::span<const ObjectId> ids);
  // Connects to keepers that have appeared, and replaces those that have gone.
  Status Repair();
  // Returns how many of the tenant's descriptors no keeper holds.
  size_t CountUnkept(TenantKey tenant) const;
  // Tells the keepers that the daemon is stopping, and how long to wait for a successor. Returns
  // whether there is any keeper.
  bool Stop(std::optional<Deadline::Duration> wait);
  // Dismisses the keepers that were started for a takeover which has then failed.
  void DismissAll();
  // A daemon that exits without running its destructors calls this first.
  void StopAskingSlurm() { slurm_step_ = nullptr; }

 private:
  struct Link {
    std::string name;
    std::unique_ptr<EventLoop::Watch> watch;
    // Whether a daemon has started it, and not an operator.
    bool spawned = false;
  };

  // Sends a verb, in as many frames as it takes. A null descriptor sends its id alone.
  static Status Tell(const Link& link, KeeperVerb verb, uint64_t argument,
                     const PersistentDescriptors& objects = {});
  // Tells every keeper, and moves those that do not answer to `failed_`.
  void TellAll(KeeperVerb verb, uint64_t argument, const PersistentDescriptors& objects = {});
  void Dismiss(const Link& link);
  // Makes that keeper hold exactly the descriptors in `wanted_`.
  Status Adopt(const std::string& name, Descriptor connection, bool is_new);
  Status StartKeeper();

  EventLoop& loop_;
  const std::function<void()> lost_;
  Terms terms_;
  Folder folder_;
  bool active_ = false;
  // Set until the keeper of that step has the memory.
  std::unique_ptr<SlurmStepRequest> slurm_step_;
  std::map<KeptKey, SharedDescriptor> wanted_;
  std::list<Link> links_;
  // Keepers that have failed to answer. They still hold most of the memory, so they are dismissed
  // only once another keeper has all of it.
  std::list<Link> failed_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_KEEPER_KEEPERS_H_
