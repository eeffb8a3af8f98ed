// The HIP shims' streams, and what goes on them: copies, kernels and events.
#include <bit>
#include <memory>
#include <mutex>
#include <set>

#include "tests/hip/shim/shim.h"

namespace peermap::fake_gpu::hip {
namespace {

using Callback = void (*)(void* stream, int status, void* argument);

struct QueuedCallback {
  Callback callback;
  void* stream;
  void* argument;
};

void RunCallback(void* queued) {
  const std::unique_ptr<QueuedCallback> call(static_cast<QueuedCallback*>(queued));
  call->callback(call->stream, kOk, call->argument);
}

std::mutex stream_mutex;

// ROCm 5.5 to 6.4 never mark an interprocess event as pending.
std::set<void*>& NeverPending() {
  static auto* const kEvents = new std::set<void*>;
  return *kEvents;
}

Code NoteEvent(void* event, bool interprocess) {
  const std::lock_guard lock(stream_mutex);
  NeverPending().erase(event);
  if (interprocess && !Before(5, 5) && Before(7, 0)) NeverPending().insert(event);
  return kOk;
}

bool IsNeverPending(void* event) {
  const std::lock_guard lock(stream_mutex);
  return NeverPending().contains(event);
}

Code CheckKind(int kind) { return kind == hipMemcpyDefault ? kOk : kInvalidValue; }

}  // namespace

extern "C" {

int hipStreamCreateWithFlags(void** stream, unsigned flags) {
  HIP_FORWARD(StreamCreate(stream, flags == hipStreamNonBlocking));
}

int hipStreamDestroy(void* stream) {
  HIP_ENTER();
  StreamSynchronize(stream);
  return Finish(StreamDestroy(stream));
}

int hipStreamWaitValue64(void* stream, void* word, uint64_t value, unsigned flags, uint64_t mask) {
  const WordStep step{Address(word), value, true};
  HIP_FORWARD(flags == 0 && ~mask == 0 ? StreamSteps(stream, &step, 1) : kNotSupported);
}

int hipStreamWriteValue64(void* stream, void* word, uint64_t value, unsigned /*flags*/) {
  const WordStep step{Address(word), value, false};
  HIP_FORWARD(StreamSteps(stream, &step, 1));
}

int hipGetStreamDeviceId(void* stream) {
  if (Address(stream) == 1) Crash("hipGetStreamDeviceId takes hipStreamLegacy for a pointer");
  int device = -1;
  return Start(__func__) == kOk && StreamGetDevice(&device, stream) == kOk ? device : -1;
}

int hipStreamQuery(void* stream) { HIP_FORWARD(StreamQuery(stream)); }

int hipStreamSynchronize(void* stream) { HIP_FORWARD(StreamSynchronize(stream)); }

int hipStreamAddCallback(void* stream, Callback callback, void* argument, unsigned flags) {
  HIP_ENTER();
  HIP_TRY(flags == 0 ? kOk : kInvalidValue);
  auto* queued = new QueuedCallback{callback, stream, argument};
  const Code code = StreamCall(stream, RunCallback, queued);
  if (code != kOk) delete queued;
  return Finish(code);
}

int hipStreamBeginCapture(void* stream, int mode) {
  HIP_FORWARD(StreamBeginCapture(stream, static_cast<CaptureMode>(mode)));
}

int hipStreamEndCapture(void* stream, void** graph) {
  *graph = nullptr;
  HIP_FORWARD(StreamEndCapture(stream));
}

int hipStreamIsCapturing(void* stream, int* status) {
  HIP_ENTER();
  CaptureStatus now{};
  HIP_TRY(StreamGetCaptureStatus(&now, stream));
  *status = static_cast<int>(now);
  return Finish(kOk);
}

int hipThreadExchangeStreamCaptureMode(int* mode) {
  HIP_ENTER();
  auto other = static_cast<CaptureMode>(*mode);
  HIP_TRY(ExchangeCaptureMode(&other));
  *mode = static_cast<int>(other);
  return Finish(kOk);
}

int hipMemcpy(void* to, const void* from, size_t size, int kind) {
  HIP_ENTER();
  HIP_TRY(CheckKind(kind));
  return Finish(Copy(Address(to), Address(from), size));
}

int hipMemcpyAsync(void* to, const void* from, size_t size, int kind, void* stream) {
  HIP_ENTER();
  HIP_TRY(CheckKind(kind));
  return Finish(StreamCopy(stream, Address(to), Address(from), size));
}

int hipMemcpy2DAsync(void* to, size_t to_stride, const void* from, size_t from_stride, size_t bytes,
                     size_t rows, int kind, void* stream) {
  HIP_ENTER();
  HIP_TRY(CheckKind(kind));
  return Finish(
      StreamCopyRows(stream, Address(to), to_stride, Address(from), from_stride, bytes, rows));
}

// Whatever the image, a module holds the fake GPU's kernels.
int hipModuleLoadData(void** module, const void* /*image*/) {
  *module = module;
  HIP_FORWARD(kOk);
}

int hipModuleGetFunction(void** function, void* /*module*/, const char* name) {
  HIP_FORWARD(KernelFind(const_cast<const void**>(function), name));
}

int hipModuleLaunchKernel(void* function, unsigned, unsigned, unsigned, unsigned, unsigned,
                          unsigned, unsigned, void* stream, void** parameters, void**) {
  HIP_FORWARD(KernelLaunch(function, stream, parameters));
}

int hipEventCreateWithFlags(void** event, unsigned flags) {
  HIP_ENTER();
  const bool interprocess = (flags & hipEventInterprocess) != 0;
  HIP_TRY(interprocess && (flags & hipEventDisableTiming) == 0 ? kInvalidValue : kOk);
  HIP_TRY(EventCreate(event, interprocess));
  return Finish(NoteEvent(*event, interprocess));
}

int hipEventDestroy(void* event) { HIP_FORWARD(EventDestroy(event)); }

int hipIpcGetEventHandle(hipIpcHandle* handle, void* event) {
  HIP_FORWARD(AsIpcHandle(handle, [=](Handle* bytes) { return EventExport(bytes, event); }));
}

int hipIpcOpenEventHandle(void** event, hipIpcHandle handle) {
  HIP_ENTER();
  HIP_TRY(EventOpen(event, std::bit_cast<Handle>(handle)));
  return Finish(NoteEvent(*event, /*interprocess=*/true));
}

int hipEventRecord(void* event, void* stream) {
  if (Address(stream) == 1) Crash("hipEventRecord takes hipStreamLegacy for a pointer");
  HIP_FORWARD(IsNeverPending(event) ? kOk : EventRecord(event, stream));
}

int hipEventQuery(void* event) { HIP_FORWARD(EventQuery(event)); }

int hipStreamWaitEvent(void* stream, void* event, unsigned flags) {
  HIP_FORWARD(flags == 0 ? StreamWaitEvent(stream, event) : kInvalidValue);
}

}  // extern "C"
}  // namespace peermap::fake_gpu::hip
