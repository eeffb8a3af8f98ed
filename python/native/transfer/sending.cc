// Sharing tensors. Each block is lent, and its owners are kept alive until the loan is returned.
#include <algorithm>

#include "python/native/binding/poller.h"
#include "python/native/tensors/torch.h"
#include "python/native/transfer/shipment.h"
#include "python/native/transfer/tensor_batch.h"

namespace peermap::python {
namespace {

// Packs one envelope. If packing fails, no loan or ticket remains outstanding.
class Packer {
 public:
  Packer(Client& client, TensorBatch& batch, Shipment& shipment,
         const peermap_lend_options& options, const InterruptibleDeadline& deadline)
      : client_(client.id()),
        batch_(batch),
        blocks_(batch.blocks()),
        shipment_(shipment),
        options_(options),
        deadline_(deadline),
        tokens_(blocks_.size()),
        views_(blocks_.size()) {
    shipment.blocks.resize(blocks_.size());
  }

  // Lends the blocks that this process owns, and finds the views that contain the other blocks.
  void Lend() {
    if (blocks_.size() > 1) ExportAll();
    for (size_t next = 0; next < blocks_.size(); ++next) {
      const peermap_status status =
          deadline_.Try([&](auto slice) { return LendFrom(&next, slice); });
      if (status == PEERMAP_OK) return;
      const Failure failure(status, peermap_last_error());
      const TensorBatch::Block& block = blocks_[next];
      views_[next] = FindViews(block);
      if (status != PEERMAP_INVALID_ARGUMENT || views_[next].empty()) Refuse(failure, next);
      passes_on_ = true;
    }
  }

  // Makes the shipment keep the lent blocks alive. With `with_spares`, returns their spare tokens.
  std::vector<peermap_token> Keep(bool with_spares) {
    std::vector<peermap_token> spares(with_spares ? blocks_.size() : 0);
    for (size_t i = 0; i < blocks_.size(); ++i) {
      Shipment::Lent& lent = shipment_.blocks[i];
      if (lent.loan.id == 0) continue;
      const TensorBatch::Block& block = blocks_[i];
      if (std::ranges::any_of(block.owners,
                              [&](nb::handle owner) { return HasLeft(owner, block); })) {
        throw batch_.Blame(BadArgument("another thread has resized its storage meanwhile"), i);
      }
      lent = {lent.loan,  tokens_[i],   block.data,
              block.size, block.device, Owners(block.owners, lent.loan)};
      if (with_spares && block.owners.size() == 1 && !lent.owners.blocks.empty()) {
        spares[i] =
            lent.owners.blocks[0].Spare(client_, block.data, block.size).value_or(peermap_token{});
      }
    }
    return spares;
  }

  bool passes_on() const { return passes_on_; }

  // Returns the TensorBatch's streams, plus the streams that were made to wait for the producer of
  // a block that is passed on.
  std::vector<StreamRef> Streams() const {
    std::vector<StreamRef> streams = batch_.streams();
    for (const Views& views : views_) {
      for (const std::shared_ptr<MemoryRef>& view : views) {
        for (const StreamRef& stream : view->Streams()) AddOnce(streams, stream.Reachable());
      }
    }
    return streams;
  }

  // Only the owner can cancel a ticket, so call this after everything else that can fail.
  void PassOn() {
    std::vector<size_t> minted;
    for (size_t i = 0; i < blocks_.size(); ++i) {
      Views& views = views_[i];
      for (uint32_t open = 0; !views.empty() && open < options_.opens; ++open) {
        peermap_status status = peermap_pass_on(&views[0]->view(), &tokens_[i]);
        while (status == PEERMAP_STALE && open == 0 && views.size() > 1) {
          views.erase(views.begin());
          status = peermap_pass_on(&views[0]->view(), &tokens_[i]);
        }
        if (status == PEERMAP_OK) {
          minted.push_back(i);
          continue;
        }
        const Failure failure(status, peermap_last_error());
        for (const size_t block : minted) UseUpTicket(block);
        throw batch_.Blame(failure, i);
      }
    }
  }

  Envelope Seal() {
    Envelope envelope = batch_.TakeEnvelope();
    for (size_t i = 0; i < blocks_.size(); ++i) {
      envelope.blocks[i].token = tokens_[i];
      if (views_[i].empty()) continue;
      const peermap_view& view = views_[i][0]->view();
      envelope.blocks[i].start = blocks_[i].data - static_cast<char*>(view.data);
      envelope.blocks[i].read_only |= view.flags & PEERMAP_READ_ONLY;
    }
    return envelope;
  }

 private:
  using Views = std::vector<std::shared_ptr<MemoryRef>>;

  static bool HasLeft(nb::handle owner, const TensorBatch::Block& block) {
    if (!IsTorchStorage(owner)) return false;
    const char* data = static_cast<char*>(DataPointerOf(owner).data);
    return data < block.data || data >= block.data + block.size;
  }

  static Views FindViews(const TensorBatch::Block& block) {
    if (block.hold && block.hold->kind() == MemoryRef::Kind::kView) {
      // The MemoryRef is the first tensor's. A tensor from another view may have extended the
      // block.
      const peermap_view& view = block.hold->view();
      if (block.data + block.size <= static_cast<char*>(view.data) + view.size) return {block.hold};
    }
    return MemoryRef::FindViewsToPassOn(block.data, block.size, block.owners);
  }

  // Exports all blocks in one round trip. Errors are ignored, because lending the faulty range
  // reports the error again and identifies the block.
  void ExportAll() {
    std::vector<peermap_range> ranges;
    for (const TensorBatch::Block& block : blocks_) {
      if (block.size != 0) ranges.push_back({block.data, block.size});
    }
    const peermap_export_options options{.struct_size = sizeof options, .access = options_.access};
    std::vector<peermap_token> unused(ranges.size());
    deadline_.Try([&](auto slice) {
      return peermap_export_batch(client_, ranges.data(), ranges.size(), &options, slice,
                                  unused.data());
    });
  }

  peermap_status LendFrom(size_t* next, peermap_timeout slice) {
    for (; *next < blocks_.size(); ++*next) {
      const TensorBatch::Block& block = blocks_[*next];
      if (block.size == 0) continue;
      const peermap_status status = peermap_lend(client_, block.data, block.size, &options_, slice,
                                                 &tokens_[*next], &shipment_.blocks[*next].loan);
      if (status != PEERMAP_OK) return status;
    }
    return PEERMAP_OK;
  }

  [[noreturn]] void Refuse(const Failure& failure, size_t index) const {
    const TensorBatch::Block& block = blocks_[index];
    const char* why = nullptr;
    if (MemoryRef::Find(MemoryRef::Kind::kAttachment, block.data, block.size)) {
      why = "it lies in an attachment; have the receiver attach the name, or pass copy=True";
    } else if (!IsGpu(block.device) && MemoryRef::FindAll(block.data, block.size).empty()) {
      why =
          "it is ordinary host memory, which no other process can map; make it with "
          "Client.empty, or pass copy=True";
    }
    throw batch_.Blame(why != nullptr ? Failure(PEERMAP_UNSUPPORTED, why) : failure, index);
  }

  void UseUpTicket(size_t block) {
    const peermap_open_options options{.struct_size = sizeof options,
                                       .device = blocks_[block].device};
    peermap_view view;
    const peermap_status status = Unlocked([&] {
      return peermap_open(client_, &tokens_[block], &options, PEERMAP_SECONDS(1), &view);
    });
    if (status == PEERMAP_OK) peermap_close(&view);
  }

  peermap_client client_;
  TensorBatch& batch_;
  std::vector<TensorBatch::Block>& blocks_;
  Shipment& shipment_;
  const peermap_lend_options& options_;
  const InterruptibleDeadline& deadline_;
  std::vector<peermap_token> tokens_;
  // For each block, the views that it may be passed on from. PassOn leaves the view it used first.
  std::vector<Views> views_;
  bool passes_on_ = false;
};

struct Terms {
  peermap_lend_options options;
  // Whether the envelope can be received repeatedly, for as long as its memory is kept anyway.
  bool repeatable = false;
};

nb::bytes Ship(nb::pointer_and_handle<Client> self, TensorBatch& batch, const Terms& terms,
               const Admitted& admitted, const InterruptibleDeadline& deadline) {
  Client& client = *self.p;
  const auto shipment = std::make_shared<Shipment>(client, self.h);
  Packer packer(client, batch, *shipment, terms.options, deadline);
  packer.Lend();
  std::vector<peermap_token> spares = packer.Keep(terms.repeatable);
  const bool lends = shipment->AnyLent();
  std::vector<FenceToken> fences;
  for (const StreamRef& queue : packer.Streams()) {
    if (!lends && !packer.passes_on()) break;
    auto [fence, token] = client.clocks.Tick(client.id(), queue, admitted, deadline);
    // A block that is passed on must not depend on this process staying alive, so wait here.
    if (packer.passes_on()) {
      fence.Wait(terms.repeatable ? InterruptibleDeadline(std::nullopt) : deadline);
    } else {
      fences.push_back(token);
      shipment->fences.push_back(std::move(fence));
    }
  }
  packer.PassOn();

  Envelope envelope = packer.Seal();
  envelope.sender = client.sender;
  envelope.serial = shipment->serial;
  envelope.fences = std::move(fences);
  envelope.spares = std::move(spares);
  shipment->envelope = envelope.Encode();
  shipment->admitted = admitted;
  if (terms.options.take_within != 0) {
    shipment->lapses_at =
        std::chrono::steady_clock::now() + std::chrono::nanoseconds(terms.options.take_within);
  }
  shipment->KeepUntilReturned();
  return shipment->envelope;
}

nb::bytes Share(nb::pointer_and_handle<Client> self, nb::handle tensors, bool many, int64_t opens,
                nb::handle stream, Seconds take_within, bool copy, const Admitted& admitted,
                nb::handle notes, Seconds timeout) {
  const InterruptibleDeadline deadline(timeout);
  const Terms terms{ToLendOptions(opens, take_within, admitted)};
  PollOldestTasks();
  TensorBatch batch(many ? Envelope::Kind::kDict : Envelope::Kind::kTensor, tensors, stream,
                    Envelope::Notes::Read(notes));
  if (copy) batch.Gather([](const TensorBatch::Block&) { return true; }, deadline);
  return Ship(self, batch, terms, admitted, deadline);
}

// Shares a PyTorch tensor or a list of them. A pickle may be loaded more than once.
nb::bytes ShareForPickle(nb::pointer_and_handle<Client> self, nb::handle tensors,
                         Seconds take_within, Seconds timeout) {
  const Terms terms{ToLendOptions(1, take_within, {}), !take_within};
  PollOldestTasks();
  const bool many = nb::isinstance<nb::list>(tensors);
  TensorBatch batch(many ? Envelope::Kind::kList : Envelope::Kind::kTensor, tensors, nb::none());
  return Ship(self, batch, terms, {}, InterruptibleDeadline::ForEachCall(timeout));
}

void Withdraw(const Client& client, nb::handle envelope) {
  if (const auto shipment = Shipment::Find(client, envelope)) shipment->Withdraw();
}

// For an envelope that nobody else has seen. Other envelopes may carry its spare tokens.
void Discard(const Client& client, nb::handle envelope) {
  if (const auto shipment = Shipment::Find(client, envelope)) shipment->Withdraw(/*spares=*/false);
}

void WaitReturned(const Client& client, nb::handle envelope, Seconds timeout) {
  const InterruptibleDeadline deadline(timeout);
  const auto shipment = Shipment::Find(client, envelope);
  if (!shipment) return;
  for (const Shipment::Lent& block : shipment->blocks) {
    const peermap_loan loan = block.loan;
    if (loan.id == 0) continue;
    const peermap_status status =
        deadline.Try([&](auto slice) { return peermap_loan_wait(loan, slice); });
    // INVALID_ARGUMENT means that the PollTask saw the loan returned, and destroyed the loan.
    if (status != PEERMAP_INVALID_ARGUMENT) Check(status);
  }
  shipment->SettleAll();
}

std::vector<nb::bytes> Outstanding(const Client& client) {
  PollAllTasks();
  std::vector<nb::bytes> envelopes;
  for (const auto& [serial, weak] : client.shipments) {
    const auto shipment = weak.lock();
    if (shipment && shipment->AnyLent()) envelopes.push_back(shipment->envelope);
  }
  return envelopes;
}

}  // namespace

void BindSending(nb::module_& module) {
  Define(module, "share", Share);
  Define(module, "share_for_pickle", ShareForPickle);
  Define(module, "withdraw", Withdraw);
  Define(module, "discard", Discard);
  Define(module, "wait_returned", WaitReturned);
  Define(module, "outstanding", Outstanding);
}

}  // namespace peermap::python
