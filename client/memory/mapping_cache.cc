#include "client/memory/mapping_cache.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <new>

#include "common/random.h"

namespace peermap::internal {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
// So that the warm path seldom has to grow a shard's table of views.
constexpr size_t kSpareSlots = 64;

// Orders closes across shards without a shared counter.
uint64_t Ticks() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return Deadline::Clock::now().time_since_epoch().count();
#endif
}

void Add(std::atomic<uint64_t>& locked, uint64_t amount) {
  locked.store(locked.load(kRelaxed) + amount, kRelaxed);
}

const Mapping::Site* FindSite(const Mapping& mapping, uint64_t place, bool read_only) {
  for (const Mapping::Site& site : mapping.sites) {
    if (site.place == place && site.read_only == read_only) return &site;
  }
  return nullptr;
}

std::optional<Tickets> TicketsOf(const Mapping& mapping, uint64_t loan) {
  const auto code = std::bit_cast<LoanCode>(loan);
  return Tickets::At(mapping.page ? mapping.page->ledger(code.ledger()) : nullptr, code);
}

}  // namespace

Status NoSuchView() {
  return Fail(Code::kInvalidArgument,
              "the view is not open: it has been closed already, or was opened before a fork");
}

void MappingCache::Shard::MakeIdle(Mapping& mapping, uint64_t now) {
  mapping.idle_since = now;
  mapping.older = newest;
  mapping.newer = nullptr;
  (newest != nullptr ? newest->newer : oldest) = &mapping;
  newest = &mapping;
  oldest_since.store(oldest->idle_since, kRelaxed);
  Add(idle_count, 1);
  Add(idle_bytes, mapping.object.size);
}

void MappingCache::Shard::MakeBusy(Mapping& mapping) {
  (mapping.older != nullptr ? mapping.older->newer : oldest) = mapping.newer;
  (mapping.newer != nullptr ? mapping.newer->older : newest) = mapping.older;
  if (oldest != nullptr) oldest_since.store(oldest->idle_since, kRelaxed);
  Add(idle_count, -uint64_t{1});
  Add(idle_bytes, -mapping.object.size);
}

// A ViewId is its slot's generation, its slot and its shard.
MappingCache::Slot* MappingCache::Shard::Find(ViewId id) {
  const uint32_t index = static_cast<uint32_t>(id) >> kShardBits;
  if (index >= slots.size()) return nullptr;
  Slot& slot = slots[index];
  return slot.generation == id >> 32 && slot.mapping != nullptr ? &slot : nullptr;
}

// Generations are odd, so that no id is 0, and start at random, so that a parent's ids are not
// ours.
MappingCache::MappingCache() : first_generation_(Random<uint32_t>() | 1) {}

void MappingCache::SetLimits(std::optional<uint64_t> count, std::optional<uint64_t> bytes) {
  if (count) max_count_ = *count;
  if (bytes) max_bytes_ = *bytes;
  EvictOverLimits();
}

MappingCache::Shard& MappingCache::ShardOf(ObjectId id) {
  std::atomic<uint8_t>& entry = dealt_[id % dealt_.size()];
  uint8_t number = entry.load(kRelaxed);
  if (number == 0) [[unlikely]] {
    const uint8_t next = (deals_++ % shards_.size()) + 1;
    if (entry.compare_exchange_strong(number, next, kRelaxed)) number = next;
  }
  return shards_[number - 1];
}

uint64_t MappingCache::Now() const {
  const bool roomy = count_.load(kRelaxed) < max_count_.load(kRelaxed) / 2 &&
                     max_bytes_.load(kRelaxed) == std::numeric_limits<uint64_t>::max();
  return roomy ? last_added_.load(kRelaxed) : Ticks();
}

bool MappingCache::Contains(ObjectId id) {
  Shard& shard = ShardOf(id);
  const std::scoped_lock lock(shard.lock);
  return shard.mappings.contains(id);
}

[[gnu::flatten]] bool MappingCache::TryOpen(const Token& token, uint64_t place, bool read_only,
                                            View* view) {
  Shard& shard = ShardOf(token.id);
  const std::scoped_lock lock(shard.lock);
  if (shard.latest == nullptr || shard.latest->id != token.id) {
    const auto found = shard.mappings.find(token.id);
    if (found == shard.mappings.end()) return false;
    shard.latest = found->second.get();
  }
  Mapping& mapping = *shard.latest;
  const Mapping::Site* site = FindSite(mapping, place, read_only);
  if (site == nullptr || !token.Fits(mapping.object) || !mapping.Lives() ||
      !AddView(shard, mapping, *site, token, view)) {
    return false;
  }
  ++shard.hits;
  Add(mapping.view_count->hits, 1);
  return true;
}

Result<View> MappingCache::Open(const std::shared_ptr<Mapping>& mapping, const Mapping::Site& site,
                                const Token& token) {
  Shard& shard = ShardOf(mapping->id);
  std::unique_lock lock(shard.lock);
  if (shard.slots.capacity() < shard.slots.size() + kSpareSlots) {
    shard.slots.reserve(2 * (shard.slots.size() + kSpareSlots));
  }
  if (FindSite(*mapping, site.place, site.read_only) == nullptr) mapping->sites.push_back(site);
  if (shard.mappings.emplace(mapping->id, mapping).second) {
    mapping->keep_idle = true;
    shard.MakeIdle(*mapping, last_added_ = Ticks());
    ++count_;
    bytes_ += mapping->object.size;
  }
  if (View view; AddView(shard, *mapping, site, token, &view)) {
    Add(mapping->view_count->misses, 1);
    return view;
  }
  lock.unlock();
  if (!mapping->Lives()) DropIfIdle(mapping->id);
  EvictOverLimits();
  if (!TicketsOf(*mapping, token.loan)) {
    return Fail(
        Code::kDenied,
        "the loan is for its owner's user alone; its owner can admit you in the loan's options");
  }
  return Fail(Code::kStale,
              "the token is stale: its loan has been withdrawn or has lapsed, or all ",
              "its opens have been used; ask for a new one");
}

bool MappingCache::AddView(Shard& shard, Mapping& mapping, const Mapping::Site& site,
                           const Token& token, View* view) const {
  if (shard.free_slot == 0) [[unlikely]] {
    if (shard.slots.size() >> (32 - kShardBits) != 0) throw std::bad_alloc();
    shard.slots.push_back({.generation = first_generation_});
    shard.free_slot = shard.slots.size();
  }
  Tickets::Ticket* ticket = nullptr;
  if (token.loan != 0) {
    const std::optional<Tickets> tickets = TicketsOf(mapping, token.loan);
    ticket = tickets ? tickets->Take(mapping.holder) : nullptr;
    if (ticket == nullptr) return false;
  }
  const uint32_t index = shard.free_slot - 1;
  Slot& slot = shard.slots[index];
  shard.free_slot = slot.next_free;
  slot.mapping = &mapping;
  slot.offset = token.offset;
  slot.length = token.length;
  slot.loan = token.loan;
  slot.ticket = ticket;
  if (mapping.views++ == 0) shard.MakeBusy(mapping);
  mapping.view_count->views.store(mapping.views, kRelaxed);
  *view = {.id = ViewId{slot.generation} << 32 | index << kShardBits | (&shard - shards_.data()),
           .address = site.placement.address + token.offset,
           .device = mapping.device,
           .kind = mapping.object.kind,
           .write_protected = site.placement.write_protected};
  return true;
}

[[gnu::flatten]] bool MappingCache::Close(ViewId id, bool unused) {
  std::shared_ptr<Mapping> removed;
  {
    Shard& shard = ShardOfView(id);
    const std::scoped_lock lock(shard.lock);
    Slot* slot = shard.Find(id);
    if (slot == nullptr) return false;
    Mapping& mapping = *std::exchange(slot->mapping, nullptr);
    if (slot->ticket != nullptr) {
      // Under the lock, which keeps the ledger mapped.
      if (const auto tickets = TicketsOf(mapping, slot->loan))
        tickets->Return(slot->ticket, mapping.holder, unused);
    }
    if (std::exchange(slot->reissued, false)) --mapping.reissued_views;
    slot->generation += 2;
    slot->next_free = std::exchange(shard.free_slot, slot - shard.slots.data() + 1);
    mapping.view_count->views.store(--mapping.views, kRelaxed);
    if (mapping.views > 0) return true;
    // One that is larger than the whole cache would only push all the others out first.
    if (mapping.keep_idle && mapping.Lives() && mapping.object.size <= max_bytes_.load(kRelaxed)) {
      shard.MakeIdle(mapping, Now());
    } else {
      removed = Remove(shard, mapping);
    }
  }
  if (count_.load(kRelaxed) > max_count_.load(kRelaxed) ||
      bytes_.load(kRelaxed) > max_bytes_.load(kRelaxed)) [[unlikely]] {
    // Of two closes at once, at least one must see the other's.
    count_.fetch_add(0);
    EvictOverLimits();
  }
  return true;
}

Result<Token> MappingCache::PassOn(ViewId id) {
  Shard& shard = ShardOfView(id);
  const std::scoped_lock lock(shard.lock);
  const Slot* slot = shard.Find(id);
  if (slot == nullptr) return NoSuchView();
  const Mapping& mapping = *slot->mapping;
  if (!mapping.Lives()) {
    return Fail(
        Code::kStale,
        "cannot pass the view on: its memory has been retired or revoked, or has lost its owner");
  }
  if (const auto tickets = TicketsOf(mapping, slot->loan))
    PEERMAP_TRY(tickets->Mint().While("cannot pass the view on"));
  return Token::For(mapping.object, mapping.realm, slot->offset, slot->length, slot->loan);
}

std::shared_ptr<Mapping> MappingCache::MappingOf(ViewId id) {
  Shard& shard = ShardOfView(id);
  const std::scoped_lock lock(shard.lock);
  const Slot* slot = shard.Find(id);
  return slot != nullptr ? shard.mappings.at(slot->mapping->object.id) : nullptr;
}

ViewId MappingCache::Reissue(ViewId id) {
  Shard& shard = ShardOfView(id);
  const std::scoped_lock lock(shard.lock);
  Slot* slot = shard.Find(id);
  if (slot == nullptr) return 0;
  if (!std::exchange(slot->reissued, true)) ++slot->mapping->reissued_views;
  slot->generation += 2;
  return ViewId{slot->generation} << 32 | static_cast<uint32_t>(id);
}

[[gnu::noinline]] std::shared_ptr<Mapping> MappingCache::Remove(Shard& shard,
                                                                const Mapping& mapping) {
  shard.latest = nullptr;
  --count_;
  bytes_ -= mapping.object.size;
  return std::move(shard.mappings.extract(mapping.object.id).mapped());
}

std::vector<uintptr_t> MappingCache::DropOrTell(ObjectId id) {
  DropIfIdle(id);
  std::vector<uintptr_t> addresses;
  Shard& shard = ShardOf(id);
  const std::scoped_lock lock(shard.lock);
  const auto found = shard.mappings.find(id);
  if (found == shard.mappings.end() || found->second->object.kind == Kind::kEvent ||
      found->second->views == found->second->reissued_views ||
      std::exchange(found->second->told, true)) {
    return addresses;
  }
  for (const Mapping::Site& site : found->second->sites) {
    if (std::ranges::count(addresses, site.placement.address) == 0)
      addresses.push_back(site.placement.address);
  }
  return addresses;
}

void MappingCache::DropIfIdle(ObjectId id) {
  std::shared_ptr<Mapping> removed;
  Shard& shard = ShardOf(id);
  const std::scoped_lock lock(shard.lock);
  const auto found = shard.mappings.find(id);
  if (found == shard.mappings.end() || found->second->views > 0) return;
  shard.MakeBusy(*found->second);
  removed = Remove(shard, *found->second);
}

void MappingCache::Drop(const std::function<bool(const Mapping&)>& pick, bool also_later) {
  std::vector<ObjectId> picked;
  for (Shard& shard : shards_) {
    const std::scoped_lock lock(shard.lock);
    for (const auto& [id, mapping] : shard.mappings) {
      if (!pick(*mapping)) continue;
      if (also_later) mapping->keep_idle = false;
      if (mapping->views == 0) picked.push_back(id);
    }
  }
  for (const ObjectId id : picked) DropIfIdle(id);
}

[[gnu::noinline]] void MappingCache::EvictOverLimits() {
  while (true) {
    uint64_t count = 0;
    uint64_t bytes = 0;
    Shard* stalest = nullptr;
    for (Shard& shard : shards_) {
      if (shard.idle_count.load(kRelaxed) == 0) continue;
      count += shard.idle_count.load(kRelaxed);
      bytes += shard.idle_bytes.load(kRelaxed);
      if (stalest == nullptr || shard.oldest_since < stalest->oldest_since) stalest = &shard;
    }
    if (stalest == nullptr || (count <= max_count_ && bytes <= max_bytes_)) return;
    std::shared_ptr<Mapping> removed;
    const std::scoped_lock lock(stalest->lock);
    if (Mapping* oldest = stalest->oldest) {
      stalest->MakeBusy(*oldest);
      removed = Remove(*stalest, *oldest);
    }
  }
}

MappingCache::Stats MappingCache::GetStats() {
  Stats stats;
  for (Shard& shard : shards_) {
    const std::scoped_lock lock(shard.lock);
    stats.hits += shard.hits;
    stats.mappings += shard.mappings.size();
    stats.idle_count += shard.idle_count;
    stats.idle_bytes += shard.idle_bytes;
    for (const auto& [id, mapping] : shard.mappings) stats.views += mapping->views;
  }
  return stats;
}

}  // namespace peermap::internal
