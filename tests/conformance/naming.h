// What the tests of names share.
#ifndef PEERMAP_TESTS_CONFORMANCE_NAMING_H_
#define PEERMAP_TESTS_CONFORMANCE_NAMING_H_

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tests/conformance/fixture.h"

namespace peermap::testing {

// Memory that can persist, in a few allocations of different sizes. The i-th has pattern seed + i.
class Weights {
 public:
  explicit Weights(uint32_t seed, size_t count = 3);
  void Refill(uint32_t seed) const;
  uint64_t Publish(const Client& client, const std::string& name,
                   const PublishOptions& options = {}) const;
  uint64_t Persist(const Client& client, const std::string& name,
                   PublishOptions options = {}) const;
  std::vector<Range> ranges() const;

 private:
  std::vector<Buffer> buffers_;
};

// In a rank that is then killed.
void PersistAndDie(const std::string& name, uint32_t seed, size_t count = 3);

// Whether it shows what Weights of that seed hold.
bool Holds(const Attachment& attachment, uint32_t seed);

// What a callback has been told.
class Heard {
 public:
  using News = std::vector<std::pair<peermap_name_state, uint64_t>>;
  OnNameChange callback();
  News news();

 private:
  std::mutex mutex_;
  News news_;
};

// PEERMAP_NAME_ABSENT if it is not found.
peermap_name_state StateOf(const Client& client, const std::string& name);

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CONFORMANCE_NAMING_H_
