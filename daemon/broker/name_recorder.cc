#include "daemon/broker/name_recorder.h"

#include "daemon/runtime/log.h"

namespace peermap::internal {

Result<NameStore::Stored> NameRecorder::Load(std::span<const ClientRecord> survivors,
                                             bool memory_survives) {
  PEERMAP_LET(NameStore::Stored stored, store_.Load(memory_survives));
  for (const ClientRecord& survivor : survivors) {
    PEERMAP_TRY(receipts_.Load(survivor.client, stored.records));
  }
  return stored;
}

Status NameRecorder::Write(const EditionRecord& record, const PersistentDescriptors& memory,
                           const Receipt& receipt) {
  // A second process must hold the memory before any record refers to it.
  if (!memory.empty()) PEERMAP_TRY(keep_.check_lasting());
  PEERMAP_TRY(keep_.update(memory));
  // Reserve the receipt now, so that the update's commit cannot fail for lack of space for it.
  if (record.state == NameState::kUpdating) PEERMAP_TRY(receipts_.Reserve(OwnerOf(record.writer)));
  if (receipt.request == 0) return store_.Save(record);

  Status status = receipts_.Begin(receipt);
  // A removal overwrites its record in place, and must work even if its receipt does not fit.
  if (status.ok() || receipt.removes) status = store_.Save(record);
  if (!receipts_.End(receipt, status.ok()).ok()) fell_behind_();
  return status;
}

std::optional<Named> NameRecorder::AnswerAgain(const Process& client,
                                               const NameRequest& request) const {
  uint64_t id = 0;
  Name name;
  if (const auto* publish = std::get_if<Publish>(&request)) {
    id = publish->edition;
    name.text = publish->name;
  } else if (const auto* commit = std::get_if<Commit>(&request)) {
    id = commit->stake;
    name.text = commit->name;
  } else if (const auto* remove = std::get_if<RemoveName>(&request)) {
    id = remove->id;
    name = remove->name;
  }
  const std::optional<Receipt> receipt =
      OwnerOf(id) == client.client ? receipts_.Find(id) : std::nullopt;
  if (!receipt) return std::nullopt;
  name.user = name.user.value_or(client.uid);
  return Named{.names = {{.name = std::move(name),
                          .edition = receipt->edition,
                          .state = NameState::kReady,
                          .generation = receipt->generation}}};
}

void NameRecorder::CatchUp(NameTable& names) {
  // The records go first, so that a crash in between does not report an ended name as lost. The
  // memory of such a name is dropped even if its record could not be written.
  const Status stored = store_.Apply(names.TakeChanges());
  const Status kept = keep_.update(names.memory().TakeChanges());
  if (!stored.ok() || store_.behind() || !kept.ok()) fell_behind_();
  for (const NameReport& report : names.TakeReports()) {
    Log(report.alarming ? Level::kWarning : Level::kInfo, report.text);
  }
}

Status NameRecorder::Reconcile(const NameTable& names) {
  PEERMAP_TRY(store_.Reconcile(names.ListRecords()));
  return receipts_.Reconcile();
}

bool NameRecorder::IsMissing(const std::string& file) const {
  return (store_.Needs(file) && !folder_.names().Has(file)) ||
         (receipts_.Needs(file) && !folder_.clients().Has(file));
}

}  // namespace peermap::internal
