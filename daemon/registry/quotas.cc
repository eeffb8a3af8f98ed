#include "daemon/registry/quotas.h"

#include <algorithm>
#include <array>

namespace peermap::internal {
namespace {

struct Rule {
  constexpr Rule(size_t Limits::* limit, const char* words) : what(words) {
    while (kQuotas.at(quota).limit != limit) ++quota;
  }

  // An index into kQuotas.
  size_t quota = 0;
  const char* what;
};

// Indexed by Resource.
constexpr std::array<Rule, 11> kRules{
    {{&Limits::connections, "silent connections"},
     {&Limits::connections, "connections"},
     {&Limits::connections, "clients"},
     {&Limits::objects, "objects"},
     {&Limits::holds, "holds"},
     {&Limits::descriptors, "descriptors"},
     {&Limits::notices, "unread notices"},
     {&Limits::persistent_bytes, "bytes of persistent memory"},
     {&Limits::persistent_host_bytes, "bytes of persistent host memory"},
     {&Limits::metadata_bytes, "bytes of metadata"},
     {&Limits::reports, "watches and reports at once"}}};

const Rule& RuleOf(Resource resource) { return kRules.at(static_cast<size_t>(resource)); }
const Quota& QuotaOf(Resource resource) { return kQuotas.at(RuleOf(resource).quota); }

}  // namespace

Status Quotas::CheckLocked(uint32_t uid, Resource resource, size_t amount) {
  if (amount == 0) return {};
  const auto refuse = [&](const std::string& who, size_t limit, const char* per) {
    mutex_.AssertHeld();
    ++refusals_[resource];
    return Fail(Code::kExhausted, who, " would pass its quota of ", limit, " ",
                RuleOf(resource).what, "; free some, or raise peermapd's --max-",
                QuotaOf(resource).name, "-per-", per);
  };
  const auto found = used_.find({uid, resource});
  const auto own = found == used_.end() ? nullptr : found->second.lock();
  const size_t limit = limits_.*QuotaOf(resource).limit;
  if ((own ? own->used.load() : 0) + amount > limit)
    return refuse(Concat("user ", uid), limit, "user");

  const std::optional<size_t> total = totals_.limits.at(RuleOf(resource).quota);
  if (!total) return {};
  const auto all = used_by_all_.find(resource);
  if ((all == used_by_all_.end() ? 0 : all->second->used.load()) + amount <= *total) return {};
  return refuse("the tenant", *total, "tenant");
}

Status Quotas::CheckGpu(const Uuid& gpu, size_t used, size_t amount) {
  const std::optional<size_t> limit = totals_.persistent_bytes_per_gpu;
  if (!limit || amount == 0 || used + amount <= *limit) return {};
  const MutexLock lock(mutex_);
  ++refusals_[Resource::kPersistentBytes];
  return Fail(Code::kExhausted, "the tenant would pass its quota of ", *limit,
              " bytes of persistent memory on ", UuidText(gpu),
              "; free some, or raise peermapd's --max-persistent-bytes-per-gpu");
}

Charge Quotas::UseLocked(uint32_t uid, Resource resource, size_t amount) {
  if (used_.size() > sweep_at_) {
    std::erase_if(used_, [](const auto& counter) { return counter.second.expired(); });
    sweep_at_ = (2 * used_.size()) + kRules.size();
  }
  auto& known = used_[{uid, resource}];
  auto used = known.lock();
  if (!used) {
    known = used = std::make_shared<Counter>();
    if (totals_.limits.at(RuleOf(resource).quota)) {
      used->total = used_by_all_.try_emplace(resource, std::make_shared<Counter>()).first->second;
    }
  }
  return {std::move(used), amount};
}

Status Quotas::Check(uint32_t uid, Resource resource, size_t amount) {
  const MutexLock lock(mutex_);
  return CheckLocked(uid, resource, amount);
}

Charge Quotas::Use(uint32_t uid, Resource resource, size_t amount) {
  const MutexLock lock(mutex_);
  return UseLocked(uid, resource, amount);
}

Result<Charge> Quotas::Take(uint32_t uid, Resource resource) {
  const MutexLock lock(mutex_);
  PEERMAP_TRY(CheckLocked(uid, resource, 1));
  return UseLocked(uid, resource, 1);
}

std::shared_ptr<const Descriptor> Quotas::Charged(uint32_t uid,
                                                  std::shared_ptr<const Descriptor> descriptor) {
  const auto charged = std::make_shared<std::pair<std::shared_ptr<const Descriptor>, Charge>>(
      std::move(descriptor), Use(uid, Resource::kDescriptors, 1));
  return {charged, charged->first.get()};
}

std::map<std::string, QuotaUse> Quotas::Report() {
  std::map<std::string, QuotaUse> report;
  for (const Quota& quota : kQuotas) report.try_emplace(quota.name);
  const auto note = [&](Resource resource, const Counter& counter, size_t limit) {
    double& share = report[QuotaOf(resource).name].share;
    if (limit != 0)
      share = std::max(share, static_cast<double>(counter.used) / static_cast<double>(limit));
  };
  const MutexLock lock(mutex_);
  for (const auto& [resource, count] : refusals_) report[QuotaOf(resource).name].refusals += count;
  for (const auto& [key, counter] : used_) {
    if (const auto used = counter.lock())
      note(key.second, *used, limits_.*QuotaOf(key.second).limit);
  }
  for (const auto& [resource, counter] : used_by_all_) {
    note(resource, *counter, totals_.limits.at(RuleOf(resource).quota).value_or(0));
  }
  return report;
}

}  // namespace peermap::internal
