#include "daemon/registry/quotas.h"

#include <array>

namespace peermap::internal {
namespace {

struct Rule {
  size_t Limits::* limit;
  const char* what;
  const char* flag;
};

// By Resource.
constexpr std::array<Rule, 9> kRules{
    {{&Limits::connections, "silent connections", "connections"},
     {&Limits::connections, "connections", "connections"},
     {&Limits::connections, "clients", "connections"},
     {&Limits::objects, "objects", "objects"},
     {&Limits::holds, "holds", "holds"},
     {&Limits::descriptors, "descriptors", "descriptors"},
     {&Limits::notices, "unread notices", "notices"},
     {&Limits::persistent_bytes, "bytes of persistent memory", "persistent-bytes"},
     {&Limits::metadata_bytes, "bytes of metadata", "metadata-bytes"}}};

}  // namespace

Status Quotas::Check(uint32_t uid, Resource resource, size_t amount) {
  const Rule& rule = kRules.at(static_cast<size_t>(resource));
  const std::scoped_lock lock(mutex_);
  const auto found = used_.find({uid, resource});
  const auto used = found == used_.end() ? nullptr : found->second.lock();
  if (amount == 0 || (used ? used->load() : 0) + amount <= limits_.*rule.limit) return {};
  return Fail(Code::kExhausted, "user ", uid, " would pass its quota of ", limits_.*rule.limit, " ",
              rule.what, "; free some, or raise peermapd's --max-", rule.flag, "-per-user");
}

Charge Quotas::Use(uint32_t uid, Resource resource, size_t amount) {
  const std::scoped_lock lock(mutex_);
  if (used_.size() > sweep_at_) {
    std::erase_if(used_, [](const auto& counter) { return counter.second.expired(); });
    sweep_at_ = (2 * used_.size()) + kRules.size();
  }
  auto& known = used_[{uid, resource}];
  auto used = known.lock();
  if (!used) known = used = std::make_shared<std::atomic<size_t>>(0);
  return {std::move(used), amount};
}

}  // namespace peermap::internal
