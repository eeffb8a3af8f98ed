#include "integrations/mpi/streams/send_buffers.h"

#include <algorithm>

#include "integrations/mpi/buffers/gpu.h"

namespace peermap::mpi {
namespace {

peermap_status StatusOf(const peermap::Request& send) {
  return send ? peermap_request_synchronize(send.get(), 0, nullptr) : PEERMAP_OK;
}

}  // namespace

bool SendBuffers::TryToSend(const Block& block, const Channel& channel, int tag, StreamRef stream) {
  const size_t size = block.size();
  const std::optional<size_t> index = size <= kBytes ? FindFree() : std::nullopt;
  if (!index) return false;
  Slot& slot = slots_.at(*index);
  void* copy = nullptr;
  if (const std::optional<Device> gpu = size != 0 ? GpuAt(block.start) : std::nullopt) {
    if (!on_gpu_) on_gpu_ = Buffer::Alloc(kCount * kBytes, *gpu);
    copy = static_cast<char*>(on_gpu_.data()) + (*index * kBytes);
    block.contiguous() ? stream.Copy(copy, block.data(), size)
                       : stream.CopyStrided(copy, Contiguous(size), block.data(), block.layout);
  } else if (size != 0) {
    slot.source = block;
    slot.on_host.resize(size);
    copy = slot.on_host.data();
    stream.Call(CopyOnHost, &slot);
  }
  slot.send = channel.StartSend(copy, size, tag, stream, kForever);
  return true;
}

bool SendBuffers::IsIdle() const {
  return std::ranges::none_of(
      slots_, [](const Slot& slot) { return StatusOf(slot.send) == PEERMAP_TIMEOUT; });
}

void SendBuffers::CopyOnHost(void* slot) {
  auto& [send, source, on_host] = *static_cast<Slot*>(slot);
  source.ForEachRow([to = on_host.data()](int64_t row, size_t bytes) mutable {
    to = std::copy_n(reinterpret_cast<const char*>(row), bytes, to);
  });
}

std::optional<size_t> SendBuffers::FindFree() {
  for (size_t tried = 0; tried < kCount; ++tried) {
    const size_t index = next_++ % kCount;
    peermap::Request& send = slots_.at(index).send;
    const peermap_status status = StatusOf(send);
    if (status == PEERMAP_TIMEOUT) continue;
    const peermap::Request ended = std::move(send);
    detail::Check(status);
    return index;
  }
  return std::nullopt;
}

}  // namespace peermap::mpi
