#include "tests/conformance/holding.h"

#include <algorithm>
#include <optional>

namespace peermap::testing {

std::vector<Memory> OneOfEachKind() {
  std::vector<Memory> memory;
  for (const peermap_memory_kind kind : Kinds()) {
    const uint32_t seed = memory.size();
    Fill(memory.emplace_back(kChunk, kind).data(), kChunk, seed);
  }
  return memory;
}

std::vector<Token> ExportAll(const Client& client, const std::vector<Memory>& memory) {
  std::vector<Range> ranges;
  ranges.reserve(memory.size());
  for (const Memory& one : memory) ranges.push_back({one.data(), one.size()});
  return client.ExportBatch(ranges);
}

void ServeEachKind(Peer& importer) {
  const Client client = Attach();
  const std::vector<Memory> memory = OneOfEachKind();
  importer.SendVector(ExportAll(client, memory));
  importer.AwaitExit();
}

bool HoldTheirPatterns(const std::vector<View>& views) {
  uint32_t seed = 0;
  return std::ranges::all_of(views, [&](const View& view) { return Holds(view, seed++); });
}

std::string ExpectHeldBy(const Client& client, const Range& range, pid_t holder) {
  peermap_status status = PEERMAP_OK;
  std::string message;
  const bool ended = Eventually([&] {
    status = peermap_retire(client.get(), range.data, range.size, Timeout(kMoment).count());
    message = status == PEERMAP_OK ? "it is said to be safe to free" : peermap_last_error();
    return status == PEERMAP_OK || message.find(Named(holder)) != std::string::npos;
  });
  EXPECT_TRUE(ended && status == PEERMAP_TIMEOUT) << "PID " << holder << " holds it: " << message;
  return message;
}

size_t CountConnected(const Daemon& daemon) {
  return std::ranges::count_if(daemon.Dump()["clients"].items(),
                               [](const Json& client) { return client["connected"].boolean(); });
}

ProgramResult Revoke(const std::string& id) { return RunProgram({CliProgram(), "revoke", id}); }

ConnectOptions Inbox::options() {
  return {.on_notice = [this](const Notice& notice) {
    const std::scoped_lock lock(mutex_);
    notices_.push_back(notice);
  }};
}

size_t Inbox::size() const {
  const std::scoped_lock lock(mutex_);
  return notices_.size();
}

void Inbox::Expect(const View& view, peermap_reason reason) {
  std::optional<Notice> taken;
  const auto take = [&] {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(notices_, [&](const Notice& notice) {
      return notice.base <= view.data() &&
             At(view.data(), view.size()) <= At(notice.base, notice.size);
    });
    if (found == notices_.end()) return false;
    taken = *found;
    notices_.erase(found);
    return true;
  };
  if (!Eventually(take) || !taken) FAIL() << "no notice came for a view of kind " << view.kind();
  EXPECT_EQ(taken->reason, reason);
  EXPECT_EQ(taken->device.backend, view.device().backend);
  EXPECT_EQ(view.GetReason(), reason);
}

}  // namespace peermap::testing
