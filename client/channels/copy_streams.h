// The library's own streams, which run the copies of non-blocking sends and receives.
#ifndef PEERMAP_CLIENT_CHANNELS_COPY_STREAMS_H_
#define PEERMAP_CLIENT_CHANNELS_COPY_STREAMS_H_

#include <deque>
#include <map>
#include <memory>

#include "client/sync/stream_monitor.h"
#include "common/os/mutex.h"

namespace peermap::internal {

class Transfer;

// Thread-safe.
class CopyStreams {
 public:
  struct Choice {
    Stream* stream;
    // Whether the transfer has to queue behind an unrelated one.
    bool shared;
  };

  // Creates the device context's copy streams on the first call. Creating a stream can wait for
  // other streams, so they are all created before anything is queued.
  Status Prepare(Backend& backend, const DeviceContext& place, Deadline deadline);
  // Chooses a copy stream that adds no delay to the transfer, if there is one. `caller` is the
  // stream that the transfer was posted on, and its device context must have been prepared.
  Choice Choose(const std::shared_ptr<Transfer>& transfer, const StreamMonitor::StreamKey& caller);

 private:
  struct CopyStream {
    std::unique_ptr<Stream> stream;
    std::weak_ptr<Transfer> last;
  };
  struct Set {
    std::deque<CopyStream> streams;
    size_t next_shared = 0;
  };

  Status Create(Backend& backend, const DeviceContext& place);

  Mutex mutex_;
  // By backend and device context id.
  std::map<std::pair<BackendKind, uint64_t>, Set> sets_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_CHANNELS_COPY_STREAMS_H_
