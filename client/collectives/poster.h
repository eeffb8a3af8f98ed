// Posts one rank's collectives.
#ifndef PEERMAP_CLIENT_COLLECTIVES_POSTER_H_
#define PEERMAP_CLIENT_COLLECTIVES_POSTER_H_

#include "client/channels/post_last_wait.h"
#include "client/collectives/collective.h"
#include "client/connection/timed_lock.h"

namespace peermap::internal {

// Thread-safe.
class Poster {
 public:
  // Every rank must have joined the board.
  Poster(std::shared_ptr<Member> member, const Reach& reach);

  // Call this before the first post.
  Status LoadKernels(Deadline deadline);

  // The deadline bounds the waits for the daemon and for a free round. With `awaited`, somebody may
  // wait for the request.
  Result<std::shared_ptr<Posted>> Post(Arguments arguments, Stream& stream, bool awaited,
                                       Deadline deadline);

 private:
  // What a captured collective needs before it is posted.
  struct Capture {
    std::shared_ptr<Replay> replay;
    std::array<uint16_t, kMostShares> links{};
  };

  // ---- poster.cc ----
  Status CheckKernel(const Signature& signature) const;
  Status AwaitRound(Deadline deadline);
  // Returns the shares that fall to this rank. Fails if this rank finds that the ranks disagree.
  Result<Shares> Arrive(Collective& collective, const Signature& signature, size_t bytes,
                        Work& work, Deadline deadline);
  Result<Shares> AssignShares(Collective& collective, const Signature& signature, Work& work,
                              Deadline deadline);
  // Releases the ranks that wait for shares which nobody will do.
  void Forgo(const Round& round, Shares shares) const;

  // ---- capturing.cc ----
  Result<Capture> BeginCapture(StreamBatch& batch);
  Link LinkOf(const Round& round, int rank, size_t share) const;
  Status EndCapture(const Capture& capture, const Round& round, const Signature& signature,
                    Part part, StreamBatch& batch) const;

  const std::shared_ptr<Member> member_;
  const Board& board_;
  const int rank_;
  const Setting setting_;
  // By module. A kernel that could not be loaded fails only the collectives that need it.
  std::array<Status, kModules.size()> loads_;

  // Held for a whole call, so that the collectives are enqueued in the order of their numbers. It
  // guards the rest.
  TimedLock posting_;
  Offerer offerer_{setting_};
  PostLastWait post_last_;
  std::optional<uintptr_t> to_device_;
  uint64_t posted_ = 0;
  // Every rank is known to have retired this many.
  uint64_t retired_ = 0;
  // How many of its links have ever been used, and where the search for a free one goes on.
  size_t used_links_ = 0;
  size_t next_link_ = 0;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_COLLECTIVES_POSTER_H_
