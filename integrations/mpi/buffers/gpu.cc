#include "integrations/mpi/buffers/gpu.h"

#include <dlfcn.h>

#include <algorithm>

#include "integrations/mpi/base/handle_table.h"
#include "integrations/mpi/buffers/plain_memory.h"

namespace peermap::mpi {
namespace {

using Gpus = HandleTable<std::pair<peermap_backend, int32_t>, const Gpu>;

peermap_pointer_info Inspect(int64_t address) {
  auto info = detail::Sized<peermap_pointer_info>();
  detail::Check(peermap_pointer_get_info(reinterpret_cast<void*>(address), &info));
  return info;
}

template <typename... Arguments>
auto FindInCuda(const char* name) {
  return reinterpret_cast<int (*)(Arguments...)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name));
}

// Like MakeCopiesSynchronous, for every buffer of the current context. It needs CUDA 12.1.
void MakeAllCopiesSynchronous() {
  constexpr unsigned kSyncMemoryOperations = 0x80;
  static const auto kGetFlags = FindInCuda<unsigned*>("cuCtxGetFlags");
  static const auto kSetFlags = FindInCuda<unsigned>("cuCtxSetFlags");
  unsigned flags = 0;
  // Setting the flags waits for other threads' launches, so it is done only once.
  if (kSetFlags != nullptr && kGetFlags(&flags) == 0 && (flags & kSyncMemoryOperations) == 0) {
    kSetFlags(flags | kSyncMemoryOperations);
  }
}

// cudaMemcpy and cudaMemset may return before they have ended, unless the buffer has this
// attribute. GPU-aware MPIs set it on the buffers that they see, and programs count on that.
void MakeCopiesSynchronous(const peermap_pointer_info& info) {
  constexpr int kSyncMemoryOperations = 6;
  static const auto kSetAttribute = FindInCuda<const void*, int, void*>("cuPointerSetAttribute");
  thread_local std::array<uint64_t, 64> marked{};
  if (std::exchange(marked.at(info.buffer_id % marked.size()), info.buffer_id) == info.buffer_id) {
    return;
  }
  // VMM memory refuses the attribute.
  const unsigned yes = 1;
  if (kSetAttribute(&yes, kSyncMemoryOperations, info.base) != 0) MakeAllCopiesSynchronous();
}

void Enqueue(const Stream& stream, const Block& to, const Block& from) {
  if (to.contiguous() && from.contiguous()) return stream.Copy(to.data(), from.data(), to.size());
  stream.CopyStrided(to.data(), to.layout, from.data(), from.layout);
}

}  // namespace

std::optional<Device> GpuAt(int64_t address) {
  if (IsInHeapOrStack(address)) return std::nullopt;
  const peermap_pointer_info info = Inspect(address);
  if (info.device.backend == PEERMAP_BACKEND_HOST) return std::nullopt;
  if (info.device.backend == PEERMAP_BACKEND_CUDA) MakeCopiesSynchronous(info);
  return info.device;
}

size_t BytesLeftInAllocation(int64_t address) {
  const peermap_pointer_info info = Inspect(address);
  return info.size != 0 ? reinterpret_cast<int64_t>(info.base) + info.size - address : 0;
}

size_t SpanInAllocation(const Block& block) {
  const size_t left = BytesLeftInAllocation(block.start);
  // Any two rows of one size form a block, so it may begin in host memory and end on a GPU.
  if (left == 0 && !block.contiguous() && GpuAt(block.start + block.span() - 1)) return 0;
  if (left == 0 || left >= block.span()) return block.span();
  // One copy can cross the chunks of a range.
  const auto in_chunk = [&](size_t offset) {
    return Inspect(block.start + static_cast<int64_t>(offset)).kind == PEERMAP_MEMORY_VMM;
  };
  return in_chunk(0) && in_chunk(left) && in_chunk(block.span() - 1) ? block.span() : left;
}

bool IsOnlyForGpu(int64_t address) {
  const peermap_pointer_info info = Inspect(address);
  return info.device.backend != PEERMAP_BACKEND_HOST && info.kind != PEERMAP_MEMORY_MANAGED;
}

std::shared_ptr<const Gpu> Gpu::Of(Device device) {
  const auto known = PerProcess<Gpus>().Find({device.backend, device.ordinal});
  return known ? known : Renew(device);
}

std::shared_ptr<const Gpu> Gpu::Renew(Device device) {
  const auto gpu = std::make_shared<Gpu>(Stream::Create(device));
  std::ranges::copy(GetDeviceInfo(device).uuid, gpu->uuid.begin());
  PerProcess<Gpus>().Set({device.backend, device.ordinal}, gpu);
  return gpu;
}

Copies::~Copies() {
  for (const auto& gpu : busy_) peermap_stream_synchronize(gpu->stream.get(), PEERMAP_FOREVER);
}

template <typename Call>
void Copies::OnStreamOf(Device device, const Call& call) {
  std::shared_ptr<const Gpu> gpu = Gpu::Of(device);
  try {
    call(gpu->stream);
  } catch (const Error&) {
    gpu = Gpu::Renew(device);
    call(gpu->stream);
  }
  if (std::ranges::count(busy_, gpu) == 0) busy_.push_back(std::move(gpu));
}

void Copies::Add(Device device, const Block& to, const Block& from) {
  OnStreamOf(device, [&](const Stream& stream) { Enqueue(stream, to, from); });
}

void Copies::Scatter(Device device, const std::vector<Range>& to, const void* from) {
  OnStreamOf(device, [&](const Stream& stream) { stream.Scatter(to.data(), to.size(), from); });
}

void Copies::Wait() {
  for (; !busy_.empty(); busy_.pop_back()) busy_.back()->stream.Synchronize();
}

}  // namespace peermap::mpi
