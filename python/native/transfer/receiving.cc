// Receiving tensors: waits for an envelope's fences, and opens its tokens.
#include <algorithm>
#include <bit>
#include <span>

#include "python/native/binding/client.h"
#include "python/native/tensors/data_pointer.h"
#include "python/native/tensors/torch.h"
#include "python/native/transfer/leftovers.h"
#include "python/native/transfer/unpacking.h"

namespace peermap::python {
namespace {

// Blocks that are opened in one call.
struct Batch {
  peermap_open_options options;
  std::vector<size_t> blocks;
  std::vector<peermap_token> tokens;
};

std::vector<Batch> SortIntoBatches(const Unpacker& unpacker, bool read_only) {
  std::vector<Batch> batches;
  const std::vector<Envelope::Block>& blocks = unpacker.envelope().blocks;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].size == 0) continue;
    const peermap_open_options options{
        .struct_size = sizeof options,
        .device = unpacker.DeviceOf(i),
        .flags = read_only || blocks[i].read_only != 0 ? PEERMAP_READ_ONLY : 0};
    auto batch = std::ranges::find_if(batches, [&](const Batch& other) {
      return other.options.device == options.device && other.options.flags == options.flags;
    });
    if (batch == batches.end()) batch = batches.insert(batch, {.options = options});
    batch->blocks.push_back(i);
    batch->tokens.push_back(blocks[i].token);
  }
  return batches;
}

void CheckKind(const Envelope& envelope, bool many, Flavour flavour) {
  if (envelope.kind == Envelope::Kind::kList) {
    if (flavour == Flavour::kTorchReusing) return;
    throw BadArgument("the envelope is a part of a pickle; load that");
  }
  if (envelope.kind == (many ? Envelope::Kind::kDict : Envelope::Kind::kTensor)) return;
  if (envelope.kind == Envelope::Kind::kTensor) {
    throw BadArgument("the envelope has one tensor, not a dict; use receive");
  }
  throw BadArgument(
      envelope.kind == Envelope::Kind::kDict
          ? "the envelope has a dict of tensors; use receive_dict or receive_state_dict"
          : "those bytes describe published tensors; attach their name");
}

// Opens an envelope's blocks. If a block's token fails, the block may have been received before, or
// its sender may have exited. So the spare token and the sender's leftovers are tried next.
class Receiver {
 public:
  Receiver(peermap_client client, Unpacker& unpacker, const InterruptibleDeadline& deadline)
      : client_(client), unpacker_(unpacker), envelope_(unpacker.envelope()), deadline_(deadline) {}

  // Runs before any ticket is taken, so that the receive can be retried after a failure here.
  void AwaitFences(const std::vector<Batch>& batches, Flavour flavour) {
    // Loading a pickle has no timeout parameter, so that wait is unlimited.
    const InterruptibleDeadline deadline =
        flavour == Flavour::kTorchReusing ? InterruptibleDeadline(std::nullopt) : deadline_;
    for (const FenceToken& token : envelope_.fences) {
      ReadyFence fence;
      try {
        fence = OpenFence(client_, token, envelope_.sender, deadline_);
      } catch (const Failure& failure) {
        if (failure.code() != PEERMAP_STALE) throw;
        unfenced_ = failure;
        return;
      }
      if (fence.Reached()) continue;
      for (const Batch& batch : batches) {
        if (!IsGpu(batch.options.device)) {
          fence.Wait(deadline);
        } else if (flavour != Flavour::kArrays) {
          fence.HoldUp(CurrentTorchStream(batch.options.device), deadline);
        }
      }
      // The stream that will use an array is not known yet, so the wait is deferred.
      if (flavour == Flavour::kArrays) pending_.push_back(std::move(fence));
    }
  }

  void Open(const Batch& batch) {
    std::vector<peermap_view> views(batch.tokens.size());
    const peermap_status status = unfenced_ ? PEERMAP_STALE : deadline_.Try([&](auto slice) {
      if (views.size() == 1) {
        return peermap_open(client_, batch.tokens.data(), &batch.options, slice, views.data());
      }
      return peermap_open_batch(client_, batch.tokens.data(), views.size(), &batch.options, slice,
                                views.data());
    });
    if (status == PEERMAP_OK) return Place(batch.blocks, batch.options, views);
    // The driver fails if the sender exits during the open.
    if (status != PEERMAP_STALE && status != PEERMAP_DRIVER_ERROR) Check(status);
    for (const size_t block : batch.blocks) OpenAlone(block, batch.options);
  }

 private:
  void OpenAlone(size_t block, const peermap_open_options& options) {
    const peermap_token& token = envelope_.blocks[block].token;
    std::optional<Failure> failure = unfenced_;
    if (!failure) failure = TryOpen(block, token, options);
    if (!failure) return;
    if (!unfenced_ && !envelope_.spares.empty() &&
        !TryOpen(block, envelope_.spares[block], options))
      return;
    std::optional<Leftover> left = TakeLeftover(client_, token, options, deadline_);
    if (!left) throw failure->While("cannot receive from " + NameSender(envelope_.sender));
    unpacker_.Place(block, std::move(left->hold), left->memory);
  }

  std::optional<Failure> TryOpen(size_t block, const peermap_token& token,
                                 const peermap_open_options& options) {
    peermap_view view;
    const peermap_status status = deadline_.Try(
        [&](auto slice) { return peermap_open(client_, &token, &options, slice, &view); });
    if (status != PEERMAP_OK) return Failure(status, peermap_last_error());
    Place({&block, 1}, options, {&view, 1});
    return std::nullopt;
  }

  void Place(std::span<const size_t> blocks, const peermap_open_options& options,
             std::span<peermap_view> views) {
    // Give every view an owner before anything can throw.
    std::vector<std::shared_ptr<MemoryRef>> holds;
    holds.reserve(views.size());
    for (peermap_view& view : views) {
      view.flags |= options.flags;
      holds.push_back(MemoryRef::OfView(view));
      holds.back()->SetReceived(pending_);
    }
    for (size_t i = 0; i < views.size(); ++i)
      unpacker_.Place(blocks[i], std::move(holds[i]), views[i]);
  }

  peermap_client client_;
  Unpacker& unpacker_;
  const Envelope& envelope_;
  const InterruptibleDeadline& deadline_;
  std::vector<ReadyFence> pending_;
  // Why a fence could not be opened. In that case only leftovers are known to have been written.
  std::optional<Failure> unfenced_;
};

nb::object Receive(const Client& client, nb::handle bytes, bool many, int flavour_number,
                   nb::handle device, bool read_only, Seconds timeout) {
  const auto flavour = static_cast<Flavour>(flavour_number);
  const InterruptibleDeadline deadline = flavour == Flavour::kTorchReusing
                                             ? InterruptibleDeadline::ForEachCall(timeout)
                                             : InterruptibleDeadline(timeout);
  Envelope decoded = Envelope::Decode(bytes);
  CheckKind(decoded, many, flavour);
  Unpacker unpacker(std::move(decoded), flavour, ReadDevice(device));
  const std::vector<Batch> batches = SortIntoBatches(unpacker, read_only);
  Receiver receiver(client.id(), unpacker, deadline);
  receiver.AwaitFences(batches, flavour);
  for (const Batch& batch : batches) receiver.Open(batch);
  return unpacker.Unpack();
}

}  // namespace

void BindReceiving(nb::module_& module) {
  module.attr("ARRAYS") = static_cast<int>(Flavour::kArrays);
  module.attr("TORCH") = static_cast<int>(Flavour::kTorch);
  module.attr("TORCH_REUSING") = static_cast<int>(Flavour::kTorchReusing);
  Define(module, "receive", Receive);
  Define(module, "notes_of", [](nb::handle envelope) {
    const auto [source, extras] = Envelope::Decode(envelope).notes;
    return nb::make_tuple(nb::bytes(source.data(), source.size()),
                          nb::bytes(extras.data(), extras.size()));
  });
  Define(module, "record_stream", RecordTorchStream);
  Define(module, "note_unknown_streams", [](nb::handle storage) {
    for (const auto& hold : MemoryRef::FindAll(DataPointerOf(storage).data, 1)) {
      hold->NoteUnknownStreams();
    }
  });
  Define(module, "holds", [](uintptr_t address) {
    return !MemoryRef::FindAll(std::bit_cast<void*>(address), 1).empty();
  });
}

}  // namespace peermap::python
