#include "python/native/transfer/tensor_batch.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "python/native/tensors/array.h"

namespace peermap::python {
namespace {

// The alignment that frameworks give their own allocations, and that kernels expect.
constexpr size_t kAlignment = 512;
constexpr size_t kLargestElement = 16;

std::string Naming(const std::string& name) { return "cannot share '" + name + "'"; }

template <typename Read>
Source ReadNamed(const std::string& name, Read read) try {
  return read();
} catch (const Failure& failure) {
  throw failure.While(Naming(name));
} catch (const nb::builtin_exception& error) {
  throw nb::builtin_exception(error.type(), (Naming(name) + ": " + error.what()).c_str());
} catch (const nb::python_error& error) {
  const nb::module_ errors = nb::module_::import_("peermap._errors");
  if (error.matches(errors.attr("Error"))) errors.attr("add_context")(error.value(), Naming(name));
  throw;
}

}  // namespace

bool TensorBatch::Block::CanPersist() const {
  const std::shared_ptr<MemoryRef> buffer = MemoryRef::Find(MemoryRef::Kind::kBuffer, data, size);
  return buffer && buffer->view().kind != PEERMAP_MEMORY_LEGACY &&
         buffer->view().kind != PEERMAP_MEMORY_POOL;
}

TensorBatch::TensorBatch(Envelope::Kind kind, nb::handle tensors, nb::handle stream,
                         Envelope::Notes notes)
    : envelope_{.kind = kind, .notes = std::move(notes)} {
  std::vector<Source> sources;
  if (kind == Envelope::Kind::kTensor) {
    envelope_.entries.emplace_back();
    sources.push_back(ReadTensor(tensors, stream));
  } else if (kind == Envelope::Kind::kList) {
    const auto list = nb::cast<nb::list>(tensors);
    envelope_.entries.resize(list.size());
    sources.reserve(list.size());
    for (const nb::handle tensor : list) sources.push_back(ReadTensor(tensor, stream));
  } else {
    if (!nb::hasattr(tensors, "items")) RefuseType("the tensors must be a mapping", tensors);
    sources.reserve(nb::len_hint(tensors));
    envelope_.entries.reserve(sources.capacity());
    for (const nb::handle item : tensors.attr("items")()) {
      const auto [key, tensor] = nb::cast<std::pair<nb::handle, nb::handle>>(item);
      std::string& name = envelope_.entries.emplace_back().name;
      if (!nb::try_cast(key, name)) RefuseType("a tensor's name must be a valid str", key);
      sources.push_back(ReadNamed(name, [&] { return ReadTensor(tensor, stream); }));
    }
  }
  Sort(std::move(sources));
}

void TensorBatch::Sort(std::vector<Source> sources) {
  std::vector<size_t> order(sources.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](size_t i) { return std::pair(sources[i].size == 0, sources[i].data); });
  blocks_.reserve(sources.size());
  for (const size_t i : order) {
    Source& source = sources[i];
    const Block* last = blocks_.empty() ? nullptr : &blocks_.back();
    if (last == nullptr || source.size == 0 || source.data >= last->data + last->size) {
      blocks_.push_back({.data = source.data, .device = source.device, .hold = source.hold});
    }
    Block& block = blocks_.back();
    const ptrdiff_t start = source.data - block.data;
    block.size = std::max(block.size, start + source.size);
    block.read_only |= source.read_only;
    if (block.owners.empty() || !block.owners.back().is(source.owner)) {
      block.owners.push_back(std::move(source.owner));
    }
    for (const StreamRef& stream : source.streams) AddOnce(streams_, stream.Reachable());

    Envelope::Entry& entry = envelope_.entries[i];
    entry.block = blocks_.size() - 1;
    entry.traits = source.traits;
    entry.layout = std::move(source.layout);
    entry.layout.offset += start;
  }
}

void TensorBatch::Gather(const std::function<bool(const Block&)>& pick,
                         const InterruptibleDeadline& deadline) {
  std::vector<Block*> picked;
  for (Block& block : blocks_) {
    if (block.size != 0 && pick(block)) picked.push_back(&block);
  }
  if (picked.empty()) return;
  for (const StreamRef& stream : streams_) Check(Synchronize(stream.stream, deadline));
  streams_.clear();
  GatherNow(std::move(picked));
}

void TensorBatch::GatherNow(std::vector<Block*> picked) {
  while (!picked.empty()) {
    const peermap_device device = picked[0]->device;
    const auto here = std::ranges::stable_partition(
        picked, [&](Block* block) { return block->device != device; });
    GatherOn(device, {here.begin(), here.end()});
    picked.erase(here.begin(), here.end());
  }
}

void TensorBatch::GatherOn(const peermap_device& device, const std::vector<Block*>& moved) {
  std::vector<size_t> offsets;
  size_t total = 0;
  for (const Block* block : moved) {
    offsets.push_back(((total + kAlignment - 1) / kAlignment * kAlignment) +
                      (std::bit_cast<uintptr_t>(block->data) % kLargestElement));
    total = offsets.back() + block->size;
  }
  const Array buffer = Array::Over(MemoryRef::OfBuffer(device, total, PEERMAP_MEMORY_DEFAULT));
  if (IsGpu(device)) {
    const StreamRef stream = NativeStream(0, device);
    buffer.hold->Use(stream);
    for (size_t i = 0; i < moved.size(); ++i) {
      Check(Unlocked([&] {
        return peermap_stream_copy(stream.stream, buffer.base + offsets[i], moved[i]->data,
                                   moved[i]->size);
      }));
    }
    // Ignore the caller's timeout, because the originals must stay alive until the copies end.
    Check(Unlocked([&] { return peermap_stream_synchronize(stream.stream, PEERMAP_FOREVER); }));
  } else {
    const WithoutGil unlocked;
    for (size_t i = 0; i < moved.size(); ++i) {
      std::copy_n(moved[i]->data, moved[i]->size, buffer.base + offsets[i]);
    }
  }
  const nb::object owner = nb::cast(buffer, nb::rv_policy::copy);
  for (size_t i = 0; i < moved.size(); ++i) {
    *moved[i] = {.data = buffer.base + offsets[i],
                 .size = moved[i]->size,
                 .device = device,
                 .owners = {owner}};
  }
}

Failure TensorBatch::Blame(const Failure& failure, size_t block) const {
  if (envelope_.kind == Envelope::Kind::kTensor || envelope_.kind == Envelope::Kind::kList)
    return failure;
  const auto entry = std::ranges::find(envelope_.entries, block, &Envelope::Entry::block);
  return failure.While(Naming(entry->name));
}

Envelope TensorBatch::TakeEnvelope() {
  envelope_.blocks.reserve(blocks_.size());
  for (const Block& block : blocks_) {
    envelope_.blocks.push_back({.size = block.size,
                                .device = UuidOf(block.device),
                                .backend = block.device.backend,
                                .read_only = block.read_only ? 1U : 0U});
  }
  return std::move(envelope_);
}

}  // namespace peermap::python
