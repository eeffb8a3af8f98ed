// What a peermap_request stands for: a transfer or a collective that has been posted.
#ifndef PEERMAP_CLIENT_SYNC_POSTED_H_
#define PEERMAP_CLIENT_SYNC_POSTED_H_

#include <memory>
#include <vector>

#include "client/sync/stream_batch.h"

namespace peermap::internal {

// What a finished transfer moved.
struct Outcome {
  int32_t tag = 0;
  size_t size = 0;
  size_t message_size = 0;
  bool staged = false;
};

// Thread-safe.
class Posted {
 public:
  Posted(ContextKey context, uint64_t capture) : context_(std::move(context)), capture_(capture) {}
  virtual ~Posted() = default;

  // Holds the stream's later work until all are complete, also if one has failed.
  static Status MakeWait(Stream& stream, std::vector<std::shared_ptr<Posted>> requests);
  // Returns the index of the first that is complete.
  static Result<size_t> WaitAny(std::span<const std::shared_ptr<Posted>> requests,
                                Deadline deadline);
  Result<Outcome> Synchronize(Deadline deadline) const;

 protected:
  virtual void EnqueueWait(StreamBatch& batch) = 0;
  virtual void NoteAwaitedBy(const StreamMonitor::StreamKey& /*stream*/) {}

  // ---- Only for a request that has not been captured ----

  // Whether the caller's buffers are free again.
  virtual bool AwaitEnd(Deadline /*deadline*/) const { return false; }
  virtual Outcome GetOutcome() const { return {}; }
  // These four are as in Operation.
  virtual Status Failure() const { return {}; }
  virtual std::string Describe() const { return {}; }
  virtual uint64_t AwaitsLabel() const { return 0; }
  virtual bool CopiesLater() const { return false; }

 private:
  struct Awaiting;

  Status CheckNotCaptured() const;

  const ContextKey context_;
  // The id of the graph capture that it was posted in, or 0.
  const uint64_t capture_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_POSTED_H_
