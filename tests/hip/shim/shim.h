// What the files of the HIP shims share. All shims run this code, and differ only in release.cc.
//
// Environment, besides the fake GPU's:
//   HIP_VISIBLE_DEVICES  As with ROCm.
//   FAKE_HIP_NO_UUID=1   The devices have no UUID, as some consumer cards.
//   FAKE_HIP_XNACK=1     One endless buffer answers for all memory that HIP did not allocate.
#ifndef PEERMAP_TESTS_HIP_SHIM_SHIM_H_
#define PEERMAP_TESTS_HIP_SHIM_SHIM_H_

#include <bit>
#include <cstdint>

#include "tests/fake_gpu/core.h"
#include "tests/hip/hip_api.h"

// Returns from an entry point unless `call` gives kOk.
#define HIP_TRY(call)                                   \
  do {                                                  \
    if (const int failure = (call); failure != 0) {     \
      return ::peermap::fake_gpu::hip::Finish(failure); \
    }                                                   \
  } while (false)

// Starts an entry point, and with it the runtime.
#define HIP_ENTER() HIP_TRY(::peermap::fake_gpu::hip::Start(__func__))

// The whole of an entry point that is one expression.
#define HIP_FORWARD(call) \
  HIP_ENTER();            \
  return ::peermap::fake_gpu::hip::Finish(call)

namespace peermap::fake_gpu::hip {

// As hipRuntimeGetVersion gives it.
int Version();
inline bool Before(int major, int minor) { return Version() / 100'000 < (major * 100) + minor; }

Code Start(const char* function);
// Makes `code` the thread's last error, by the release's rule, and returns it.
Code Finish(Code code);

// For a call that crashes the real runtime.
[[noreturn]] void Crash(const char* why);

bool IsSet(const char* variable);

// Frees the buffers that the current device's pool keeps for reuse.
void TrimPool();
// For a reset, which has freed them all.
void ForgetPool();

inline uintptr_t Address(const void* pointer) { return std::bit_cast<uintptr_t>(pointer); }

// Gives the address that `produce` writes as a pointer.
template <typename Produce>
Code AsPointer(void** pointer, Produce produce) {
  uintptr_t address = 0;
  const Code code = produce(&address);
  if (code == kOk) *pointer = std::bit_cast<void*>(address);
  return code;
}

// Gives the handle that `produce` writes in HIP's type.
template <typename Produce>
Code AsIpcHandle(hipIpcHandle* handle, Produce produce) {
  Handle bytes{};
  const Code code = produce(&bytes);
  *handle = std::bit_cast<hipIpcHandle>(bytes);
  return code;
}

}  // namespace peermap::fake_gpu::hip

#endif  // PEERMAP_TESTS_HIP_SHIM_SHIM_H_
