// Stores the registry's changes of names, so that they survive a restart of the daemon.
#ifndef PEERMAP_DAEMON_BROKER_NAME_RECORDER_H_
#define PEERMAP_DAEMON_BROKER_NAME_RECORDER_H_

#include <functional>
#include <optional>
#include <span>

#include "daemon/registry/names/name_table.h"
#include "daemon/store/name_store.h"
#include "daemon/store/receipts.h"
#include "daemon/store/runtime_folder.h"

namespace peermap::internal {

// Every call needs the broker's lock.
class NameRecorder final : public NameJournal {
 public:
  // The other process that holds persistent memory.
  struct Keep {
    // Fails if that process would end too early for a new name.
    std::function<Status()> check_lasting;
    // Makes it hold the descriptors in the map, and drop those whose entry is null.
    std::function<Status(const PersistentDescriptors&)> update;
  };

  // `fell_behind` is called when something could not be stored. It must arrange for a later
  // Reconcile.
  NameRecorder(const RuntimeFolder& folder, Keep keep, std::function<void()> fell_behind)
      : folder_(folder),
        store_(folder.names()),
        receipts_(folder.clients()),
        keep_(std::move(keep)),
        fell_behind_(std::move(fell_behind)) {}

  // Changes no file.
  Result<NameStore::Stored> Load(std::span<const ClientRecord> survivors, bool memory_survives);

  Status Write(const EditionRecord& record, const PersistentDescriptors& memory,
               const Receipt& receipt) override;
  // If this request has already been applied, returns the answer to it.
  std::optional<Named> AnswerAgain(const Process& client, const NameRequest& request) const;
  void Forget(ClientId client) {
    if (!receipts_.Remove(client).ok()) fell_behind_();
  }

  // Writes into the receipts whether the changes that the last daemon had begun were made. Call it
  // once this is the only daemon, and before any record changes.
  void SettleReceipts() {
    if (!receipts_.Reconcile().ok()) fell_behind_();
  }

  // Stores and logs the changes that no request asked for, such as those caused by a client's
  // death.
  void CatchUp(NameTable& names);
  // Writes all records and receipts that are missing or out of date.
  Status Reconcile(const NameTable& names);
  bool IsMissing(const std::string& file) const;

 private:
  const RuntimeFolder& folder_;
  NameStore store_;
  Receipts receipts_;
  const Keep keep_;
  const std::function<void()> fell_behind_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_BROKER_NAME_RECORDER_H_
