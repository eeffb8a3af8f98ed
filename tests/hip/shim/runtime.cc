// The HIP shims' start, errors and devices.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "tests/hip/shim/shim.h"

namespace peermap::fake_gpu::hip {
namespace {

thread_local Code last_error = kOk;

Code WriteUuid(char* uuid, int device) {
  DeviceInfo info{};
  if (const Code code = DeviceDescribe(&info, device)) return code;
  if (IsSet("FAKE_HIP_PARTITIONS")) info.uuid.fill(0xf0);
  std::string text;
  for (size_t i = 0; i < 8; ++i) {
    text += "0123456789abcdef"[info.uuid[i] / 16];
    text += "0123456789abcdef"[info.uuid[i] % 16];
  }
  if (IsSet("FAKE_HIP_NO_UUID")) text = "XX" + std::string(14, '\0');
  std::ranges::copy(text, uuid);
  return kOk;
}

}  // namespace

Code Start(const char* function) {
  if (const Code injected = Enter(function)) return injected;
  return Init({.visible_devices_variable = "HIP_VISIBLE_DEVICES",
               .queues_variable = "GPU_MAX_HW_QUEUES",
               .default_queues = 4,
               .waiting_blocks_enqueues = false,
               .opens_hidden_legacy = false,
               .implicit_contexts = true,
               .legacy_open_is_counted = false,
               .legacy_open_is_process_wide = true,
               .legacy_handles_vary = true,
               .legacy_export_pins = !Before(7, 0),
               .access_needs_open_descriptor = !Before(7, 14) && Before(7, 15),
               .max_event_records = Before(7, 0) ? 0U : 32U,
               .foreign_event_reads_complete = true,
               .event_destroy_waits = true,
               .event_close_spoils = !Before(7, 0),
               .query_touches_stream = !Before(6, 2),
               .mapping_waits = true,
               .checks_streams = true});
}

Code Finish(Code code) {
  if (Before(7, 0) || (code != kOk && code != kNotReady)) last_error = code;
  return code;
}

void Crash(const char* why) {
  std::fprintf(stderr, "HIP shim: the real runtime would crash: %s\n", why);
  std::abort();
}

bool IsSet(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

extern "C" {

int hipRuntimeGetVersion(int* version) {
  HIP_TRY(Enter(__func__));
  *version = Version();
  return Finish(kOk);
}

int hipGetLastError() { return std::exchange(last_error, kOk); }

int hipPeekAtLastError() { return last_error; }

const char* hipGetErrorName(int code) {
  static constexpr std::pair<Code, const char*> kNames[] = {
      {kOk, "hipSuccess"},
      {kInvalidValue, "hipErrorInvalidValue"},
      {kOutOfMemory, "hipErrorOutOfMemory"},
      {kNotInitialized, "hipErrorNotInitialized"},
      {kNoDevice, "hipErrorNoDevice"},
      {kInvalidDevice, "hipErrorInvalidDevice"},
      {kInvalidContext, "hipErrorInvalidContext"},
      {kMapFailed, "hipErrorMapFailed"},
      {kPeerAccessUnsupported, "hipErrorPeerAccessUnsupported"},
      {kInvalidHandle, "hipErrorInvalidHandle"},
      {kNotReady, "hipErrorNotReady"},
      {kIllegalAddress, "hipErrorIllegalAddress"},
      {kNotSupported, "hipErrorNotSupported"},
  };
  const auto* found = std::ranges::find(kNames, code, &std::pair<Code, const char*>::first);
  return found != std::end(kNames) ? found->second : "hipErrorUnknown";
}

int hipGetDeviceCount(int* count) {
  *count = 0;
  HIP_FORWARD(DeviceCount(count));
}

int hipGetDevice(int* device) { HIP_FORWARD(GetDevice(device)); }

int hipSetDevice(int device) { HIP_FORWARD(SetDevice(device)); }

int hipDeviceGetUuid(char* uuid, int device) { HIP_FORWARD(WriteUuid(uuid, device)); }

int hipDeviceGetPCIBusId(char* text, int size, int device) {
  HIP_ENTER();
  DeviceInfo info{};
  HIP_TRY(DeviceDescribe(&info, device));
  // As partitions, the devices are functions of one card.
  const unsigned function = IsSet("FAKE_HIP_PARTITIONS") ? info.uuid[0] - 0xf0 : 0;
  std::snprintf(text, size, "0000:%02x:00.%x", info.uuid[0] - function, function);
  return Finish(kOk);
}

int hipDeviceGetName(char* name, int size, int device) {
  HIP_ENTER();
  DeviceInfo info{};
  HIP_TRY(DeviceDescribe(&info, device));
  std::snprintf(name, size, "%s", info.name);
  return Finish(kOk);
}

int hipDeviceCanAccessPeer(int* can, int device, int peer) {
  HIP_ENTER();
  bool answer = false;
  HIP_TRY(DeviceCanAccessPeer(&answer, device, peer));
  *can = answer ? 1 : 0;
  return Finish(kOk);
}

int hipDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  HIP_FORWARD(ContextEnablePeerAccess(peer));
}

int hipDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  HIP_ENTER();
  bool answer = false;
  HIP_TRY(PrimaryIsActive(&answer, device));
  *flags = 0;
  *active = answer ? 1 : 0;
  return Finish(kOk);
}

int hipDeviceReset() {
  HIP_ENTER();
  int device = 0;
  HIP_TRY(GetDevice(&device));
  ForgetPool();
  return Finish(PrimaryReset(device));
}

int hipDeviceSynchronize() {
  HIP_ENTER();
  HIP_TRY(ContextSynchronize());
  TrimPool();
  return Finish(kOk);
}

}  // extern "C"
}  // namespace peermap::fake_gpu::hip
