// What a load, a sleep and a wake have in common.
#ifndef PEERMAP_CLIENT_MODELS_COPY_JOB_H_
#define PEERMAP_CLIENT_MODELS_COPY_JOB_H_

#include <functional>
#include <memory>
#include <vector>

#include "client/memory/names/attachment.h"

namespace peermap::internal {

struct CopyJob {
  // Once the copying has begun the call cannot be continued, so a short timeout no longer applies.
  CopyJob Committed() const;

  std::shared_ptr<Client> client;
  HandlePolicy policy;
  // Gets the bytes copied and their total, and returns whether to go on.
  std::function<bool(uint64_t, uint64_t)> report;
  Deadline deadline = Deadline::Never();
};

// New memory for a name. The destructor gives up this process's part in it.
class FreshMemory {
 public:
  explicit FreshMemory(const CopyJob& job) : job_(job) {}
  FreshMemory(const FreshMemory&) = delete;
  FreshMemory& operator=(const FreshMemory&) = delete;
  ~FreshMemory();

  Result<uintptr_t> Alloc(Backends::Device device, size_t size);

 private:
  const CopyJob& job_;
  std::vector<uintptr_t> bases_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MODELS_COPY_JOB_H_
