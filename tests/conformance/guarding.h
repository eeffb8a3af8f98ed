// What the tests of guards and of sleeps share: a persistent name "w", and its readers and updater.
#ifndef PEERMAP_TESTS_CONFORMANCE_GUARDING_H_
#define PEERMAP_TESTS_CONFORMANCE_GUARDING_H_

#include <future>

#include "tests/conformance/naming.h"

namespace peermap::testing {

class Guards : public DaemonTest {
 protected:
  void SetUp() override {
    RunAlone([] {
      if (!OnHost()) RequireVmm();
      Weights(1).Persist(Attach(), "w");
    });
  }
};

inline Attachment AttachGuarded(const Client& client) {
  return client.Attach("w", {.guarded = true});
}

inline void Overwrite(const Client& client, const Claim& claim, uint32_t seed) {
  const Attachment mine = client.Attach("w", {.writable = true, .update = claim.get()});
  for (const AttachedRange& range : mine.GetRanges()) Fill(range.data, range.size, seed++);
}

inline void UpdateTo(const Client& client, uint32_t seed) {
  const Claim claim = client.BeginUpdate("w", kPatience);
  Overwrite(client, claim, seed);
  claim.CommitWhole();
}

// Whether a thread without a guard would have to wait for one.
inline bool IsPaused(const Attachment& attached) {
  const auto refuses = [&] {
    peermap_guard guard{};
    return peermap_guard_take({attached.get().id}, 0, 0, &guard) == PEERMAP_TIMEOUT ||
           peermap_guard_release(guard, nullptr, 0) != PEERMAP_OK;
  };
  return std::async(std::launch::async, refuses).get();
}

inline std::string PidOf(const Peer& peer) { return "PID " + std::to_string(peer.pid()) + " "; }

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CONFORMANCE_GUARDING_H_
