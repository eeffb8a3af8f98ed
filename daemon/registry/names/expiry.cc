// When a name ends by itself: at the end of its time to live, or at one of the operator's limits.
#include <algorithm>

#include "daemon/registry/names/name_table.h"

namespace peermap::internal {

void NameTable::NoteUse(Edition& edition) {
  if (!edition.listed()) return;
  const bool was_used = edition.idle_since == 0;
  // After a restart, a use lasts until every client that may have been the user is back.
  const bool is_used = !edition.attachments.empty() || edition.writer != 0 ||
                       (was_used && !clients_.AbsentAmong(edition.user(), edition.access).empty());
  if (is_used == was_used) return;
  edition.idle_since = is_used ? 0 : now_;
  changed_editions_.insert(edition.id);
  SetDueTime(edition);
}

void NameTable::SetDueTime(Edition& edition) {
  expiries_.erase({edition.due_at, edition.id});
  edition.due_at = edition.expires_at;
  const auto limit = [&](int64_t start, const std::optional<std::chrono::nanoseconds>& time) {
    if (!edition.persistent || !edition.listed() || !time || start == 0) return;
    const int64_t end = start + time->count();
    if (edition.due_at == 0 || end < edition.due_at) edition.due_at = end;
  };
  limit(edition.published_at, lifetimes_.longest_life);
  limit(edition.idle_since, lifetimes_.longest_idle);
  if (edition.due_at != 0) expiries_.emplace(edition.due_at, edition.id);
}

void NameTable::OnTime() {
  while (!expiries_.empty() && expiries_.begin()->first <= now_) {
    Edition& edition = editions_.at(expiries_.begin()->second);
    const std::chrono::nanoseconds life(edition.due_at - edition.published_at);
    const char* why = "was removed: it has been unused for the daemon's max-name-idle-time";
    if (lifetimes_.longest_life == life)
      why = "was removed: it has reached the daemon's max-name-lifetime";
    if (edition.due_at == edition.expires_at) why = "has reached the end of its time to live";
    Report(edition, false, why);
    Unlist(edition);
  }
  if (!recovery_ends_ || *recovery_ends_ > now_) return;
  recovery_ends_.reset();
  for (const EditionId edition : std::set(incomplete_)) Review(edition);
}

std::optional<int64_t> NameTable::NextDueTime() const {
  if (expiries_.empty()) return recovery_ends_;
  return std::min(expiries_.begin()->first, recovery_ends_.value_or(INT64_MAX));
}

int64_t NameTable::LongestIdleTime(int64_t now) const {
  int64_t longest = 0;
  for (const auto& [id, edition] : editions_) {
    if (edition.listed() && edition.persistent && edition.idle_since != 0) {
      longest = std::max(longest, now - edition.idle_since);
    }
  }
  return longest;
}

}  // namespace peermap::internal
