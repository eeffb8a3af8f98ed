// A client's requests about names.
#ifndef PEERMAP_CLIENT_MEMORY_NAMES_NAMES_H_
#define PEERMAP_CLIENT_MEMORY_NAMES_NAMES_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/memory/export/exporter.h"
#include "client/memory/names/stakes.h"
#include "common/os/mutex.h"

namespace peermap::internal {

struct Publication {
  std::string name;
  std::vector<Range> ranges;
  std::string_view metadata;
  bool persistent = false;
  int64_t time_to_live = 0;
  Access access;
  Publish::Move move = Publish::Move::kNone;
  // For a move: the claim under which the memory was copied.
  StakeId claim = 0;
};

// A stake that the daemon has granted.
struct Grant {
  std::shared_ptr<HeldStake> stake;
  Named named;
  // Connection::losses() from before the stake was requested.
  uint64_t losses = 0;
};

// Thread-safe. After a call times out, the next identical call continues it.
class Names {
 public:
  // `client` is the object that owns this, the connection and the exporter.
  Names(Connection& connection, Exporter& exporter, const std::weak_ptr<void>& client)
      : connection_(connection),
        exporter_(exporter),
        client_(client),
        stakes_(connection, client) {}

  Stakes& stakes() { return stakes_; }

  // Both give the generation.
  Result<uint64_t> Publish(const Publication& publication, Deadline deadline);
  Result<uint64_t> Commit(const HeldStake& claim, std::optional<std::string_view> metadata,
                          bool whole, Deadline deadline);
  Status Remove(const Name& name, Deadline deadline);
  Result<NameInfo> GetInfo(const Name& name, Deadline deadline);
  Result<NameInfo> AwaitReady(const Name& name, uint64_t generation, Deadline deadline);
  Result<std::vector<NameInfo>> List(Deadline deadline);
  // Waits while another process fills or updates the name, and with `await_absent` for it to exist
  // and be awake. An update also waits for the guards.
  Result<Grant> Take(Stake terms, bool await_absent, Deadline deadline);
  // For a name that is asleep: waits until no reader maps its earlier memory.
  Status AwaitReadersGone(const Name& name, Deadline deadline);

 private:
  // One question and, once it has come, its answer.
  struct Asking {
    uint64_t id = 0;
    std::shared_ptr<HeldStake> stake;
    std::shared_ptr<Call> call;
    uint64_t losses = 0;
    // Whether an earlier try may have taken effect.
    bool repeated = false;
    // The pages of a listing so far.
    std::vector<NameInfo> listed;
    Deadline kept_until = Deadline::Never();
  };
  // Identifies a request: whether it only reads, the name, and a summary of its other arguments.
  using Question = std::tuple<bool, Name, std::string>;
  using Start = std::function<std::shared_ptr<Call>(Asking&)>;

  // Returns the state that an earlier call left for this question, or a fresh state.
  Asking Resume(const Question& question, Deadline deadline);
  // Discards saved answers about a name that this process has just changed, since they are out of
  // date.
  void Forget(const Name& changed);
  // Saves the state for the next call, unless the failure is final.
  void Leave(const Question& question, Asking asking, const Status& failure);
  void ExpireLater() PEERMAP_REQUIRES(mutex_);
  Result<Named> Await(Asking& asking, const Start& start, Deadline deadline);
  // Resumes, awaits and leaves a question whose answer is one name.
  Result<NameInfo> Ask(const Question& question, const Start& start, Deadline deadline);
  Result<Grant> TryTake(const Stake& terms, Deadline deadline);
  // Sends all of the metadata except its last piece, and returns that piece.
  PutMetadata PutAllButEnd(std::string_view metadata) PEERMAP_REQUIRES(sending_);

  Connection& connection_;
  Exporter& exporter_;
  const std::weak_ptr<void>& client_;
  Stakes stakes_;
  // Keeps a request and the start of its metadata together.
  Mutex sending_;
  Mutex mutex_;
  std::multimap<Question, Asking> left_ PEERMAP_GUARDED_BY(mutex_);
  bool expiring_ PEERMAP_GUARDED_BY(mutex_) = false;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MEMORY_NAMES_NAMES_H_
