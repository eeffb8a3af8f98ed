#include "python/native/transfer/leftovers.h"

#include <algorithm>
#include <map>
#include <thread>

#include "python/native/binding/poller.h"
#include "python/native/transfer/shipment.h"
#include "python/native/transfer/tensor_batch.h"

namespace peermap::python {
namespace {

using std::chrono::steady_clock;

// Timeouts in seconds, for the queued writes and for the daemon.
constexpr double kWritePatience = 60;
constexpr double kPublishPatience = 10;
// Wait this long before copying. If a receiver is already waiting, no copy is needed.
constexpr auto kLinger = std::chrono::milliseconds(200);
constexpr std::chrono::nanoseconds kLeftoverLife = std::chrono::seconds(30);
// Smaller blocks share one allocation. Each larger block gets its own, and so is freed separately.
constexpr size_t kOwnAllocation = size_t{2} << 20;
// The metadata that tells the first receiver to remove the name.
constexpr std::string_view kSingleUse = "once";

std::string NameOf(const peermap_token& token) {
  return "peermap/unreceived/" + std::to_string(envelope_format::Checksum(
                                     {reinterpret_cast<const char*>(&token), sizeof token}));
}

uint32_t CountUntaken(const Shipment::Lent& block) {
  peermap_loan_info info{.struct_size = sizeof info};
  return block.loan.id != 0 && peermap_loan_get_info(block.loan, &info) == PEERMAP_OK ? info.untaken
                                                                                      : 0;
}

bool IsUnreceived(const std::shared_ptr<Shipment>& shipment) {
  return std::ranges::any_of(shipment->blocks, CountUntaken);
}

// Waits for queued writes, and returns the shipments whose contents are ready.
std::vector<std::shared_ptr<Shipment>> FinishWrites() {
  const InterruptibleDeadline deadline(kWritePatience);
  std::vector<std::shared_ptr<Shipment>> written = Shipment::All();
  std::erase_if(written, [&](const std::shared_ptr<Shipment>& shipment) {
    return !shipment->AnyLent() ||
           std::ranges::any_of(shipment->fences, [&](const ReadyFence& fence) {
             const auto timeline = fence.timeline.As<peermap_timeline>();
             return deadline.Try([&](auto slice) {
               return peermap_timeline_wait(timeline, fence.value, slice);
             }) != PEERMAP_OK;
           });
  });
  return written;
}

// Keyed by the original block's address and size, so that envelopes which shared a block still do.
using Lasting = std::map<std::pair<char*, size_t>, TensorBatch::Block>;

// Copies the unreceived blocks that cannot be published in place. A block is omitted if there is no
// memory for its copy.
Lasting MakeLasting(const std::vector<std::shared_ptr<Shipment>>& shipments) {
  Lasting lasting;
  std::vector<TensorBatch::Block*> small;
  std::vector<TensorBatch::Block*> large;
  for (const auto& shipment : shipments) {
    for (const Shipment::Lent& lent : shipment->blocks) {
      if (CountUntaken(lent) == 0) continue;
      const auto [found, added] = lasting.try_emplace(
          {lent.data, lent.size}, TensorBatch::Block{lent.data, lent.size, lent.device});
      if (added && !found->second.CanPersist())
        (lent.size < kOwnAllocation ? small : large).push_back(&found->second);
    }
  }
  if (!small.empty() || !large.empty())
    nb::module_::import_("peermap._leaving").attr("make_room")();
  std::vector<std::vector<TensorBatch::Block*>> groups{small};
  for (TensorBatch::Block* block : large) groups.push_back({block});
  for (const std::vector<TensorBatch::Block*>& group : groups) {
    try {
      TensorBatch::GatherNow(group);
    } catch (const Failure& failure) {
      if (failure.code() != PEERMAP_EXHAUSTED) throw;
    }
  }
  std::erase_if(lasting, [](const auto& block) { return !block.second.CanPersist(); });
  return lasting;
}

void Leave(const Shipment& shipment, const Lasting& lasting,
           const InterruptibleDeadline& deadline) {
  for (const Shipment::Lent& lent : shipment.blocks) {
    const uint32_t untaken = CountUntaken(lent);
    const auto found = lasting.find({lent.data, lent.size});
    if (untaken == 0 || found == lasting.end()) continue;
    const std::chrono::nanoseconds life =
        std::min(kLeftoverLife, shipment.lapses_at - steady_clock::now());
    const peermap_publish_options options{
        .struct_size = sizeof options,
        .metadata = kSingleUse.data(),
        .metadata_size = untaken == 1 ? kSingleUse.size() : 0,
        .flags = PEERMAP_PERSISTENT,
        .time_to_live = std::max<peermap_timeout>(life.count(), 1),
        .access = ToAccess(shipment.admitted)};
    const peermap_range range{found->second.data, found->second.size};
    uint64_t generation = 0;
    const std::string name = NameOf(lent.token);
    deadline.Await([&, id = shipment.client.id()](auto slice) {
      return peermap_publish(id, name.c_str(), &range, 1, &options, slice, &generation);
    });
    if (lent.loan.id != 0) Check(peermap_loan_withdraw(lent.loan));
  }
}

// Waits for receivers, and removes each received shipment. Returns whether all were received.
bool Linger(std::vector<std::shared_ptr<Shipment>>& shipments, steady_clock::duration longest) {
  for (const auto until = steady_clock::now() + longest;;) {
    std::erase_if(shipments, std::not_fn(IsUnreceived));
    if (shipments.empty() || steady_clock::now() >= until) return shipments.empty();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const WithoutGil unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void FinishSending() {
  std::vector<std::shared_ptr<Shipment>> shipments = FinishWrites();
  std::erase_if(shipments, [](const auto& shipment) { return shipment->client.handle.closed(); });
  if (Linger(shipments, kLinger)) return;
  // The Poller could otherwise free a block that is received and returned during the copy.
  StopPollerThread();
  try {
    const Lasting lasting = MakeLasting(shipments);
    for (const auto& shipment : shipments)
      Leave(*shipment, lasting, InterruptibleDeadline(kPublishPatience));
    // Blocks that could not be copied can be received only while this process lives.
    if (!Linger(shipments, kLeftoverLife))
      throw Failure(PEERMAP_EXHAUSTED, "there is no room for a copy");
  } catch (const Failure& failure) {
    throw failure.While("tensors that nobody has received yet are lost");
  }
}

}  // namespace

std::optional<Leftover> TakeLeftover(peermap_client client, const peermap_token& token,
                                     const peermap_open_options& options,
                                     const InterruptibleDeadline& deadline) {
  const std::string name = NameOf(token);
  const bool read_only = (options.flags & PEERMAP_READ_ONLY) != 0;
  const peermap_attach_options wanted{.struct_size = sizeof wanted,
                                      .device = options.device,
                                      .flags = read_only ? 0 : PEERMAP_ATTACH_WRITABLE};
  peermap_attachment attached{};
  const peermap_status status = deadline.Try(
      [&](auto slice) { return peermap_attach(client, name.c_str(), &wanted, slice, &attached); });
  if (status == PEERMAP_NOT_FOUND || status == PEERMAP_UNAVAILABLE) return std::nullopt;
  Check(status);
  std::shared_ptr<MemoryRef> hold = MemoryRef::OfAttachment(attached);
  const peermap_attached_range* range = nullptr;
  const void* metadata = nullptr;
  size_t count = 0;
  size_t metadata_size = 0;
  Check(peermap_attachment_get_ranges(attached, &range, &count));
  Check(peermap_attachment_get_metadata(attached, &metadata, &metadata_size));
  if (count != 1) return std::nullopt;
  hold->Cover(range->data, range->size);
  if (metadata_size != 0) {
    deadline.Try(
        [&](auto slice) { return peermap_name_remove(client, name.c_str(), nullptr, slice); });
  }
  return Leftover{
      std::move(hold),
      {.data = range->data, .size = range->size, .device = range->device, .flags = options.flags}};
}

void BindLeftovers(nb::module_& module) { Define(module, "finish_sending", FinishSending); }

}  // namespace peermap::python
