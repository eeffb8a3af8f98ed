#include "integrations/mpi/node/team_streams.h"

#include <algorithm>

namespace peermap::mpi {

void TeamStreams::MakeInAdvance(Device gpu) {
  constexpr size_t kCount = 8;
  const internal::MutexLock lock(mutex_);
  Streams& streams = made_[{gpu.backend, gpu.ordinal}];
  while (streams.size() < kCount) streams.push_back(std::make_shared<Stream>(Stream::Create(gpu)));
}

std::shared_ptr<const Stream> TeamStreams::Take(Device gpu) {
  internal::MutexLock lock(mutex_);
  const auto made = made_.find({gpu.backend, gpu.ordinal});
  if (made == made_.end()) {
    lock.unlock();
    return std::make_shared<Stream>(Stream::Create(gpu));
  }
  // A stream fails this query if the program has reset the device.
  const auto idle = std::ranges::find_if(made->second, [](const auto& stream) {
    return stream.use_count() == 1 && peermap_stream_synchronize(stream->get(), 0) == PEERMAP_OK;
  });
  return idle != made->second.end() ? *idle : nullptr;
}

}  // namespace peermap::mpi
