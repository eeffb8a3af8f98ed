// Receiving tensors: an envelope's marks are waited for, and its tokens opened.
#include <algorithm>

#include "python/native/client.h"
#include "python/native/torch.h"
#include "python/native/unpacking.h"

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

void CheckKind(const Envelope& envelope, bool many) {
  if (envelope.kind == (many ? Envelope::Kind::kDict : Envelope::Kind::kTensor)) return;
  if (envelope.kind == Envelope::Kind::kTensor) {
    throw BadArgument("the envelope has one tensor, not a dict; use receive");
  }
  throw BadArgument(
      envelope.kind == Envelope::Kind::kDict
          ? "the envelope has a dict of tensors; use receive_dict or receive_state_dict"
          : "those bytes describe published tensors; attach their name");
}

nb::object Receive(const Client& client, nb::handle bytes, bool many, int flavour_number,
                   nb::handle device, bool read_only, Seconds timeout) {
  const Patience patience(timeout);
  const auto flavour = static_cast<Flavour>(flavour_number);
  Envelope decoded = Envelope::Decode(bytes);
  CheckKind(decoded, many);
  Unpacker unpacker(std::move(decoded), flavour, ReadDevice(device));
  const std::vector<Batch> batches = SortIntoBatches(unpacker, read_only);

  // Before any ticket is taken, so that after a failure here the call can be made again.
  std::vector<Mark> pending;
  for (const MarkToken& token : unpacker.envelope().marks) {
    Mark mark = OpenMark(client.id(), token, patience);
    if (mark.Reached()) continue;
    for (const Batch& batch : batches) {
      if (!IsGpu(batch.options.device)) {
        mark.Wait(patience);
      } else if (flavour != Flavour::kArrays) {
        mark.HoldUp(CurrentTorchStream(batch.options.device));
      }
    }
    // Which stream an array will be used on is not known yet.
    if (flavour == Flavour::kArrays) pending.push_back(std::move(mark));
  }

  for (const Batch& batch : batches) {
    std::vector<peermap_view> views(batch.tokens.size());
    patience.Await([&, id = client.id()](auto slice) {
      if (views.size() == 1) {
        return peermap_open(id, batch.tokens.data(), &batch.options, slice, views.data());
      }
      return peermap_open_batch(id, batch.tokens.data(), views.size(), &batch.options, slice,
                                views.data());
    });
    // All are owned before anything can fail.
    std::vector<std::shared_ptr<Hold>> holds;
    holds.reserve(views.size());
    for (peermap_view& view : views) {
      view.flags |= batch.options.flags;
      holds.push_back(Hold::OfView(view));
      holds.back()->SetReceived(pending);
    }
    for (size_t i = 0; i < views.size(); ++i)
      unpacker.Place(batch.blocks[i], std::move(holds[i]), views[i]);
  }
  return unpacker.Unpack();
}

}  // namespace

void BindReceiving(nb::module_& module) {
  module.attr("ARRAYS") = static_cast<int>(Flavour::kArrays);
  module.attr("TORCH") = static_cast<int>(Flavour::kTorch);
  module.attr("TORCH_REUSING") = static_cast<int>(Flavour::kTorchReusing);
  Define(module, "receive", Receive);
  Define(module, "record_stream", [](nb::handle tensor, nb::handle stream) {
    if (!IsTorchTensor(tensor)) RefuseType("a torch.Tensor is needed", tensor);
    const Source source = ReadTorchTensor(tensor);
    const std::vector<std::shared_ptr<Hold>> holds = Hold::FindAll(source.data, source.size);
    for (const auto& hold : holds) hold->Use(ReadStream(stream, source.device));
    return !holds.empty();
  });
}

}  // namespace peermap::python
