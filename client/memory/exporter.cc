// Exporting: warm from the table, and cold through the daemon.
#include "client/memory/exporter.h"

#include <algorithm>

#include "client/backend/backends.h"
#include "client/connection/process.h"

namespace peermap::internal {
namespace {

// Keeps a Register well within kMaxRequestBytes.
constexpr size_t kMaxPartsPerRequest = 8 * kMaxParts;

std::string Naming(std::span<const Range> ranges, size_t index) {
  const std::string what = Concat("cannot export 0x", Hex(ranges[index].address));
  return ranges.size() == 1 ? what : Concat(what, " (range ", index, " of the batch)");
}

}  // namespace

bool Exporter::TryExport(const Range& range, Token* token) {
  const Backends& backends = PerProcess<Backends>();
  for (const BackendKind kind : Backends::kAll) {
    Backend* backend = backends.Loaded(kind);
    const uint64_t life = backend != nullptr ? backend->LifeOf(range.address) : 0;
    if (life == 0) continue;
    const Lock lock(mutex_);
    const Export* known = table_.FindLife(kind, life, range.address);
    if (known == nullptr || !known->registered) return false;
    const uint64_t offset = range.address - known->object.base;
    if (offset >= known->extent || range.size > known->extent - offset) return false;
    *token = Token::For(known->object, connection_.realm(), offset,
                        range.size != 0 ? range.size : known->extent - offset);
    return true;
  }
  return false;
}

Result<std::vector<Token>> Exporter::ExportRanges(std::span<const Range> ranges,
                                                  Deadline deadline) {
  std::vector<Token> tokens(ranges.size());
  std::vector<std::pair<size_t, Entry>> awaited;
  TimedLock::Held cold;
  Fresh fresh;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (TryExport(ranges[i], &tokens[i])) continue;
    if (!cold) {
      PEERMAP_LET(cold, cold_.Take(deadline));
    }
    Result<Planned> planned = Plan(ranges[i], &fresh);
    if (!planned.ok()) {
      Abandon(fresh);
      return planned.status().While(Naming(ranges, i));
    }
    tokens[i] = planned->token;
    if (planned->entry) awaited.emplace_back(i, std::move(planned->entry));
  }
  PEERMAP_TRY(Send(fresh, deadline));
  cold = nullptr;
  for (const auto& [index, entry] : awaited) {
    const Status status = AwaitRegistered(entry, deadline);
    if (status.ok()) continue;
    if (status.code() != Code::kTimeout) Abandon(fresh);
    return status.While(Naming(ranges, index));
  }
  return tokens;
}

Result<Token> Exporter::ExportEvent(const std::shared_ptr<Event>& event, Deadline deadline) {
  Backend& backend = *PerProcess<Backends>().Loaded(event->backend());
  PEERMAP_LET(const DeviceInfo device, backend.GetDeviceInfo(event->device()));
  PEERMAP_LET(TimedLock::Held cold, cold_.Take(deadline));
  Fresh fresh;
  Lock lock(mutex_);
  Entry entry = table_.FindIdentity(event.get());
  if (!entry) {
    const Allocation where{
        .kind = Kind::kEvent, .device = event->device(), .device_uuid = device.uuid};
    PEERMAP_LET(
        entry,
        Add(lock,
            {.backend = &backend, .allocation = where, .owned = event, .identity = event.get()},
            &fresh));
  }
  lock.unlock();
  PEERMAP_TRY(Send(fresh, deadline));
  cold = nullptr;
  PEERMAP_TRY(AwaitRegistered(entry, deadline).While("cannot export the event"));
  return Token::For(entry->object, connection_.realm(), 0, 0);
}

Status Exporter::Send(const Fresh& fresh, Deadline deadline) {
  if (fresh.empty()) return {};
  size_t shared = 0;
  Status status = Share(fresh, deadline, &shared);
  // After a timeout, what is ready goes ahead, so that repeating the call gets further.
  if (!status.ok() && status.code() != Code::kTimeout) shared = 0;
  StartRegistering(std::span(fresh).first(shared));
  Abandon(std::span(fresh).subspan(shared));
  return status;
}

Status Exporter::Share(const Fresh& fresh, Deadline deadline, size_t* shared) {
  // Descriptors go a frame at a time, so that a large batch needs few at once.
  std::vector<ObjectId> ids;
  std::vector<Descriptor> descriptors;
  for (size_t i = 0; i < fresh.size(); ++i) {
    Export& entry = *fresh[i];
    Object& object = entry.object;
    if (object.kind != Kind::kRange) {
      const auto event = [&] {
        const Lock lock(mutex_);
        return std::static_pointer_cast<Event>(object.kind == Kind::kEvent ? entry.owned : nullptr);
      }();
      if (object.kind == Kind::kEvent && !event) {
        return Fail(Code::kInvalidArgument, "cannot export the event: it has just been destroyed");
      }
      Result<Shareable> shareable =
          event ? event->Share() : entry.backend->Share(entry.allocation, object.kind);
      if (!shareable.ok()) return shareable.status().While("cannot export ", Describe(object));
      object.handle = std::move(shareable->handle);
      object.has_descriptor = static_cast<bool>(shareable->descriptor);
      if (object.has_descriptor) {
        ids.push_back(object.id);
        descriptors.push_back(std::move(shareable->descriptor));
      }
    }
    if (ids.size() == kFrameKeys || (i + 1 == fresh.size() && !ids.empty())) {
      PEERMAP_TRY(connection_.Put(ids, descriptors, deadline).While("cannot export"));
      ids.clear();
      descriptors.clear();
    }
    if (ids.empty()) *shared = i + 1;
  }
  return {};
}

void Exporter::StartRegistering(std::span<const Entry> entries) {
  // Under the lock, so that no Withdraw can overtake the Register.
  const Lock lock(mutex_);
  std::vector<ObjectId> withdrawn;
  while (!entries.empty()) {
    Register batch;
    size_t taken = 0;
    for (size_t parts = 0;
         taken < std::min(entries.size(), kMaxBatch) && parts < kMaxPartsPerRequest; ++taken) {
      const Export& entry = *entries[taken];
      if (entry.withdrawn) {
        withdrawn.push_back(entry.object.id);
      } else {
        batch.objects.push_back(entry.object);
        parts += entry.object.parts.size();
      }
    }
    const std::shared_ptr<Call> call = connection_.Start(std::move(batch));
    for (const Entry& entry : entries.first(taken)) entry->registering = call;
    entries = entries.subspan(taken);
  }
  // Their descriptors may have been put after they were withdrawn.
  connection_.SendIds<internal::Withdraw>(withdrawn);
}

Status Exporter::AwaitRegistered(const Entry& entry, Deadline deadline) {
  Lock lock(mutex_);
  if (const std::shared_ptr<Call> call = entry->registering) {
    lock.unlock();
    const Status status = connection_.Wait(*call, deadline);
    if (!status.ok() && status.code() != Code::kTimeout) Abandon({&entry, 1});
    PEERMAP_TRY(status);
    lock.lock();
    entry->registering = nullptr;
    entry->registered = true;
  }
  if (!entry->withdrawn) return {};
  return Fail(Code::kStale, "it was freed or withdrawn while it was being exported");
}

std::optional<Exporter::Original> Exporter::FindOriginal(ObjectId id) {
  const Lock lock(mutex_);
  const Entry entry = table_.Find(id);
  if (!entry) return std::nullopt;
  const bool event = entry->object.kind == Kind::kEvent;
  return Original{
      .address = event ? reinterpret_cast<uintptr_t>(entry->identity) : entry->object.base,
      .owned = entry->owned};
}

size_t Exporter::size() {
  const Lock lock(mutex_);
  return std::ranges::count_if(
      table_.all(), [](const auto& entry) { return entry.second->object.kind != Kind::kPoolRoot; });
}

}  // namespace peermap::internal
