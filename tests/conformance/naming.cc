#include "tests/conformance/naming.h"

namespace peermap::testing {

Weights::Weights(uint32_t seed, size_t count) {
  if (!OnHost()) RequireVmm();
  for (size_t i = 0; i < count; ++i) {
    buffers_.push_back(Buffer::Alloc((i % 3 * kChunk) + kPage + 100, FirstDevice()));
  }
  Refill(seed);
}

void Weights::Refill(uint32_t seed) const {
  for (const Buffer& buffer : buffers_) Fill(buffer.data(), buffer.size(), seed++);
}

std::vector<Range> Weights::ranges() const {
  std::vector<Range> ranges;
  ranges.reserve(buffers_.size());
  for (const Buffer& buffer : buffers_) ranges.push_back({buffer.data(), buffer.size()});
  return ranges;
}

uint64_t Weights::Publish(const Client& client, const std::string& name,
                          const PublishOptions& options) const {
  return client.Publish(name, ranges(), options);
}

uint64_t Weights::Persist(const Client& client, const std::string& name,
                          PublishOptions options) const {
  options.persistent = true;
  return Publish(client, name, options);
}

void PersistAndDie(const std::string& name, uint32_t seed, size_t count) {
  RunAlone([&] {
    const Weights weights(seed, count);
    weights.Persist(Attach(), name);
    DieNow();
  });
}

bool Holds(const Attachment& attachment, uint32_t seed) {
  const std::vector<AttachedRange> ranges = attachment.GetRanges();
  for (const AttachedRange& range : ranges) {
    if (!Holds(range.data, range.size, seed++)) return false;
  }
  return !ranges.empty();
}

OnNameChange Heard::callback() {
  return [this](const NameInfo& info) {
    const std::scoped_lock lock(mutex_);
    news_.emplace_back(info.state, info.state == PEERMAP_NAME_ABSENT ? 0 : info.generation);
  };
}

Heard::News Heard::news() {
  const std::scoped_lock lock(mutex_);
  return news_;
}

peermap_name_state StateOf(const Client& client, const std::string& name) {
  try {
    return client.GetNameInfo(name).state;
  } catch (const Error& error) {
    if (error.code() != PEERMAP_NOT_FOUND) throw;
    return PEERMAP_NAME_ABSENT;
  }
}

}  // namespace peermap::testing
