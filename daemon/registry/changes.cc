// Counts every change, and describes it while anyone watches.
#include "daemon/registry/registry.h"

namespace peermap::internal {

Change* Registry::Note(Change::Type type, const std::shared_ptr<const Process>& process) {
  ++change_counts_.at(static_cast<size_t>(type));
  return describing_ ? &changes_.emplace_back(Change{.type = type, .process = process}) : nullptr;
}

void Registry::Note(Change::Type type, const Entry& entry, const Client* holder) {
  Change* change = Note(type, holder != nullptr ? holder->process : entry.owner);
  if (change == nullptr) return;
  change->object = entry.object.Outline();
  change->object.secret = {};
  if (holder != nullptr) {
    change->others = {entry.owner};
    return;
  }
  for (const auto& [id, hold] : entry.holds) change->others.push_back(clients_.at(id).process);
}

void Registry::Note(Change::Type type, const Edition& edition) {
  Change* change = Note(type, nullptr);
  if (change == nullptr) return;
  change->process = std::make_shared<Process>(Process{.uid = UserOf(edition.name)});
  change->object.size = edition.size;
  change->name = edition.name.text;
  change->generation = edition.generation;
}

}  // namespace peermap::internal
