#include "client/sync/graphs.h"

#include <algorithm>

#include "client/sync/replay.h"

namespace peermap::internal {
namespace {

bool IsOver(const std::shared_ptr<Replay>& replay) {
  return replay->failed() || replay->destroyed();
}

}  // namespace

void Graphs::Add(const ContextKey& context, const DeviceContext& place,
                 std::shared_ptr<Replay> replay) {
  contexts_[context].place = place;
  contexts_[context].replays.push_back(std::move(replay));
}

std::vector<std::pair<ContextKey, DeviceContext>> Graphs::InUse() const {
  std::vector<std::pair<ContextKey, DeviceContext>> found;
  for (const auto& [key, context] : contexts_) {
    if (!std::ranges::all_of(context.replays, IsOver)) found.emplace_back(key, context.place);
  }
  return found;
}

void Graphs::Retire() {
  for (auto& [key, context] : contexts_) {
    std::erase_if(context.replays, [](const std::shared_ptr<Replay>& replay) {
      if (!replay->destroyed()) return false;
      replay->Retire();
      return true;
    });
  }
}

std::vector<std::pair<ContextKey, Status>> Graphs::Check() {
  std::vector<std::pair<ContextKey, Status>> failures;
  for (auto& [key, context] : contexts_) {
    for (const std::shared_ptr<Replay>& replay : context.replays) {
      Status why = IsOver(replay) ? Status() : replay->Check();
      if (why.ok()) continue;
      failures.emplace_back(key, std::move(why));
      break;
    }
  }
  return failures;
}

bool Graphs::Silence(const ContextKey& context) {
  const auto found = contexts_.find(context);
  if (found == contexts_.end() || std::ranges::all_of(found->second.replays, IsOver)) return false;
  for (const std::shared_ptr<Replay>& replay : found->second.replays) {
    if (!IsOver(replay)) replay->Silence();
  }
  return true;
}

void Graphs::Fail(const ContextKey& context, const Status& why) {
  auto& [replays, loss, acknowledged, place] = contexts_.at(context);
  for (const std::shared_ptr<Replay>& replay : replays) {
    if (!IsOver(replay)) replay->Fail();
  }
  loss = internal::Fail(Code::kPeerLost,
                        "the operations in this GPU's graphs have failed: ", why.message(),
                        "; destroy the graphs");
  acknowledged.clear();
  ++losses_;
}

void Graphs::Release() {
  for (auto& [key, context] : contexts_) {
    for (const std::shared_ptr<Replay>& replay : context.replays) {
      if (replay->failed()) replay->Release();
    }
  }
}

Status Graphs::LossOf(const ContextKey& context, uint64_t stream) const {
  const auto found = contexts_.find(context);
  if (found == contexts_.end() || found->second.acknowledged.contains(stream)) return {};
  return found->second.loss;
}

bool Graphs::Acknowledge(const ContextKey& context, uint64_t stream) {
  const auto found = contexts_.find(context);
  if (found == contexts_.end() || found->second.loss.ok()) return true;
  const auto can_run = [](const auto& replay) { return replay->failed() && !replay->destroyed(); };
  if (std::ranges::any_of(found->second.replays, can_run)) return false;
  found->second.acknowledged.insert(stream);
  return true;
}

}  // namespace peermap::internal
