// Graph capture, as far as other calls can disturb it.
#include <utility>

#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {
namespace {

thread_local CaptureMode thread_mode = CaptureMode::kGlobal;

bool ForbidsThisThread(const Stream& stream) {
  if (stream.capture == CaptureStatus::kNone || thread_mode == CaptureMode::kRelaxed) return false;
  if (stream.capturer == std::this_thread::get_id()) {
    return stream.capture_mode != CaptureMode::kRelaxed;
  }
  return stream.capture_mode == CaptureMode::kGlobal && thread_mode == CaptureMode::kGlobal;
}

}  // namespace

Code CheckNoCapture() {
  Code code = kOk;
  for (const auto& [handle, stream] : Gpu().streams) {
    if (!ForbidsThisThread(*stream)) continue;
    stream->capture = CaptureStatus::kInvalidated;
    code = kCaptureUnsupported;
  }
  return code;
}

Code CheckNoCapture(Stream& stream) {
  if (stream.capture == CaptureStatus::kNone) return CheckNoCapture();
  stream.capture = CaptureStatus::kInvalidated;
  return kCaptureUnsupported;
}

Code CheckNoImplicitCapture(const Stream& stream) {
  if (&stream != stream.context->default_stream.get()) return kOk;
  for (const auto& other : stream.context->streams) {
    if (other->blocking && other->capture != CaptureStatus::kNone) return kCaptureImplicit;
  }
  return kOk;
}

Code StreamBeginCapture(void* stream, CaptureMode mode) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindStream(&found, stream));
  if (found == found->context->default_stream) return kCaptureUnsupported;
  if (found->capture != CaptureStatus::kNone) return kIllegalState;
  found->capture = CaptureStatus::kActive;
  found->capture_mode = mode;
  found->capturer = std::this_thread::get_id();
  BeginGraph(found);
  return kOk;
}

Code StreamEndCapture(void* stream, void** graph) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindStream(&found, stream));
  const CaptureStatus status = std::exchange(found->capture, CaptureStatus::kNone);
  if (status == CaptureStatus::kNone) return kIllegalState;
  void* handle = found->graph.get();
  for (const auto& [other, joined] : Gpu().streams) {
    if (joined->graph.get() != handle) continue;
    joined->graph = nullptr;
    joined->capture = CaptureStatus::kNone;
  }
  found->graph = nullptr;
  if (status == CaptureStatus::kActive && graph != nullptr) {
    *graph = handle;
  } else {
    Gpu().graphs.erase(handle);
  }
  return status == CaptureStatus::kActive ? kOk : kCaptureInvalidated;
}

Code StreamGetCaptureStatus(CaptureStatus* status, void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindStream(&found, stream));
  FAKE_GPU_TRY(CheckNoImplicitCapture(*found));
  *status = found->capture;
  return kOk;
}

Code ExchangeCaptureMode(CaptureMode* mode) {
  FAKE_GPU_TRY(CheckInitialized());
  if (*mode > CaptureMode::kRelaxed) return kInvalidValue;
  std::swap(*mode, thread_mode);
  return kOk;
}

}  // namespace peermap::fake_gpu
