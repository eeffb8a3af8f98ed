// Records what HIP cannot report about the legacy memory that peermap itself allocated or opened.
#ifndef PEERMAP_CLIENT_BACKEND_HIP_HIP_LEDGER_H_
#define PEERMAP_CLIENT_BACKEND_HIP_HIP_LEDGER_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <unordered_map>

#include "common/os/mutex.h"

namespace peermap::internal::hip {

// Thread-safe.
class Ledger {
 public:
  enum class Source : uint8_t { kApplication, kAllocated, kOpened, kWitness };

  static Ledger& Get();

  // For memory that has just been allocated or opened on the current device.
  void Add(uintptr_t base, Source source);
  // Call this before the free or close. False if the memory is already gone, in which case the
  // address may now belong to the application.
  bool Remove(uintptr_t base);
  Source SourceOf(uintptr_t base, uint64_t buffer_id);

  // Increases when a device reset has destroyed opened or pinned memory. HIP does not report
  // resets, so one allocation, the witness, is checked instead. Takes no lock while the witness is
  // still valid.
  uint32_t Resets(int device);
  // Gives the current device a witness that lasts until a reset.
  void KeepWitness();

 private:
  struct Entry {
    uint64_t buffer_id;
    int device;
    Source source;
  };
  struct Witness {
    std::atomic<uintptr_t> base = 0;
    std::atomic<uint64_t> buffer_id = 0;
    std::atomic<uint32_t> resets = 0;
    // Whether the device has an allocation that serves only as a witness.
    std::atomic<bool> has_own = false;

    bool Lost() const;
  };

  Witness& WitnessOf(int device);
  void NoticeReset(int device) PEERMAP_REQUIRES(mutex_);
  void ChooseWitness(int device) PEERMAP_REQUIRES(mutex_);

  Mutex mutex_;
  std::unordered_map<uintptr_t, Entry> entries_ PEERMAP_GUARDED_BY(mutex_);
  std::array<Witness, 256> witnesses_;
};

}  // namespace peermap::internal::hip

#endif  // PEERMAP_CLIENT_BACKEND_HIP_HIP_LEDGER_H_
