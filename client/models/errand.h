// What a load, a sleep and a wake have in common.
#ifndef PEERMAP_CLIENT_MODELS_ERRAND_H_
#define PEERMAP_CLIENT_MODELS_ERRAND_H_

#include <functional>
#include <memory>
#include <vector>

#include "client/memory/names/attachment.h"

namespace peermap::internal {

struct Errand {
  // Once the copying has begun the call cannot be continued, so a short timeout no longer applies.
  Errand Committed() const;

  std::shared_ptr<Client> client;
  HandlePolicy policy;
  // Gets the bytes copied and their total, and returns whether to go on.
  std::function<bool(uint64_t, uint64_t)> report;
  Deadline deadline = Deadline::Never();
};

// New memory for a name. The destructor gives up this process's part in it.
class FreshMemory {
 public:
  explicit FreshMemory(const Errand& errand) : errand_(errand) {}
  FreshMemory(const FreshMemory&) = delete;
  FreshMemory& operator=(const FreshMemory&) = delete;
  ~FreshMemory();

  Result<uintptr_t> Alloc(Backends::Device device, size_t size);

 private:
  const Errand& errand_;
  std::vector<uintptr_t> bases_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_MODELS_ERRAND_H_
