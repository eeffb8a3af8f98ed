// Attaching names, as ranges or as tensors.
#include <span>

#include "python/native/binding/callbacks.h"
#include "python/native/binding/names.h"
#include "python/native/tensors/torch.h"
#include "python/native/tensors/write_faults.h"
#include "python/native/transfer/unpacking.h"

namespace peermap::python {
namespace {

// Bound as _native.Attachment.
struct Attachment {
  peermap_attachment id() const { return hold ? attached : peermap_attachment{}; }

  std::span<const peermap_attached_range> PlainRanges() const {
    const peermap_attached_range* ranges = nullptr;
    size_t count = 0;
    Check(peermap_attachment_get_ranges(id(), &ranges, &count));
    return {ranges, count};
  }

  std::vector<Array> Ranges() const {
    std::vector<Array> arrays;
    for (const peermap_attached_range& range : PlainRanges()) {
      arrays.push_back({.hold = hold,
                        .base = static_cast<char*>(range.data),
                        .size = range.size,
                        .device = range.device,
                        .read_only = !writable,
                        .layout = Layout::OfBytes(range.size)});
    }
    return arrays;
  }

  nb::bytes Metadata() const {
    const void* metadata = nullptr;
    size_t size = 0;
    Check(peermap_attachment_get_metadata(id(), &metadata, &size));
    return nb::bytes(size == 0 ? "" : metadata, size);
  }

  nb::object Tensors(int flavour) const;

  peermap_attachment attached;
  std::shared_ptr<MemoryRef> hold;
  bool writable;
  std::vector<peermap_device> gpus;
};

nb::object Attachment::Tensors(int flavour) const {
  const nb::bytes metadata = Metadata();
  std::optional<Envelope> envelope;
  try {
    envelope = Envelope::Decode(metadata);
  } catch (const Failure& failure) {
    throw failure.While("the name's metadata is not that of a dict of tensors");
  }
  // Work on a copy, because another thread may close the attachment meanwhile.
  const Attachment kept = *this;
  const std::span ranges = kept.PlainRanges();
  std::vector<size_t> filled;
  for (size_t i = 0; i < envelope->blocks.size(); ++i) {
    if (envelope->blocks[i].size != 0) filled.push_back(i);
  }
  if (envelope->kind != Envelope::Kind::kPublished || filled.size() != ranges.size()) {
    throw BadArgument("the name's metadata does not describe its ranges");
  }
  Unpacker unpacker(*std::move(envelope), static_cast<Flavour>(flavour), kUnnamedDevice);
  for (size_t i = 0; i < filled.size(); ++i) {
    unpacker.Place(filled[i], kept.hold,
                   {.data = ranges[i].data,
                    .size = ranges[i].size,
                    .device = ranges[i].device,
                    .flags = writable ? 0 : PEERMAP_READ_ONLY});
  }
  return unpacker.Unpack();
}

// With `may_claim`, returns either an attachment or a claim.
nb::object Attach(const Client& client, const std::string& name, bool may_claim, const User& user,
                  nb::handle device, bool writable, bool wait, bool unready, bool guarded,
                  uint64_t outdated, const std::optional<Handle>& update, CallbackKey on_change,
                  Seconds timeout) {
  if (update && update->closed()) throw BadArgument("the update has been committed or closed");
  const peermap_attach_options options{
      .struct_size = sizeof options,
      .user = user ? &*user : nullptr,
      .device = ReadDevice(device),
      .flags = (writable ? PEERMAP_ATTACH_WRITABLE : 0) | (wait ? PEERMAP_ATTACH_WAIT : 0) |
               (unready ? PEERMAP_ATTACH_UNREADY : 0) | (guarded ? PEERMAP_ATTACH_GUARDED : 0),
      .on_change = on_change != 0 ? OnNameChange : nullptr,
      .argument = ToArgument(on_change),
      .update = update ? update->As<peermap_claim>() : peermap_claim{},
      .outdated = outdated};
  peermap_attachment attached{};
  peermap_claim claim{};
  InterruptibleDeadline(timeout).Await(
      [&, id = client.id(), text = ToCString(name, "a name")](auto slice) {
        return may_claim ? peermap_attach_or_claim(id, text, &options, slice, &attached, &claim)
                         : peermap_attach(id, text, &options, slice, &attached);
      });
  if (claim.id != 0) return nb::cast(Handle(claim, peermap_claim_destroy));
  Attachment attachment{attached, MemoryRef::OfAttachment(attached), writable};
  attachment.hold->SetGuarded(guarded);
  const char* first = nullptr;
  const char* end = nullptr;
  for (const auto& range : attachment.PlainRanges()) {
    attachment.hold->Cover(range.data, range.size);
    const char* data = static_cast<const char*>(range.data);
    if (!IsGpu(range.device)) {
      first = first == nullptr ? data : std::min(first, data);
      end = std::max(end, data + range.size);
    } else if (std::ranges::count(attachment.gpus, range.device) == 0) {
      attachment.gpus.push_back(range.device);
    }
  }
  if (first != nullptr && !writable) attachment.hold->Keep(ExplainFaults(first, end - first, name));
  return nb::cast(std::move(attachment));
}

// Bound as _native.Guard. Dropping it releases it without regard to any stream.
struct Guard {
  // `streams` is a list, or None for PyTorch's current streams on the attachment's GPUs.
  void Release(nb::handle streams) {
    if (handle.closed()) return;
    std::vector<StreamRef> kept;
    for (const peermap_device& gpu :
         streams.is_none() ? std::span(gpus) : std::span<peermap_device>())
      kept.push_back(CurrentTorchStream(gpu));
    if (!streams.is_none()) {
      for (const nb::handle one : streams)
        kept.push_back(ReadStream(one, gpus.empty() ? kHost : gpus[0]));
    }
    std::vector<peermap_stream> plain;
    plain.reserve(kept.size());
    for (const StreamRef& one : kept) plain.push_back(one.stream);
    const Handle closing = std::exchange(handle, {});
    Check(Unlocked([&] {
      return peermap_guard_release(closing.As<peermap_guard>(), plain.data(), plain.size());
    }));
  }

  Handle handle;
  std::vector<peermap_device> gpus;
};

Guard TakeGuard(const Attachment& self, bool joins, Seconds timeout) {
  peermap_guard guard{};
  InterruptibleDeadline(timeout).Await([&, id = self.id()](auto slice) {
    return peermap_guard_take(id, joins ? PEERMAP_GUARD_JOIN : 0, slice, &guard);
  });
  const auto drop = +[](peermap_guard last) { return peermap_guard_release(last, nullptr, 0); };
  return {Handle(guard, drop), self.gpus};
}

void Settle(const Attachment& self, Seconds timeout) {
  const InterruptibleDeadline deadline(timeout);
  if (!self.hold) return;
  for (const StreamRef& stream : self.hold->Streams()) Check(Synchronize(stream.stream, deadline));
}

}  // namespace

void BindAttachments(nb::module_& module) {
  Define(module, "attach", Attach);
  nb::class_<Guard>(module, "Guard").def("release", &Guard::Release, nb::arg().none());
  nb::class_<Attachment>(module, "Attachment")
      .def("close", [](Attachment& self) { self.hold = nullptr; })
      .def("closed", [](const Attachment& self) { return !self.hold; })
      .def("ranges", &Attachment::Ranges)
      .def("metadata", &Attachment::Metadata)
      .def("tensors", &Attachment::Tensors)
      .def("copy", [](const Attachment& self) { return self; })
      .def("guard", TakeGuard, nb::arg(), nb::arg().none())
      .def(
          "set_guarded",
          [](const Attachment& self, bool guarded, Seconds timeout) {
            InterruptibleDeadline(timeout).Await([&, id = self.id()](auto slice) {
              return peermap_attachment_set_guarded(id, guarded ? 1 : 0, slice);
            });
            if (self.hold) self.hold->SetGuarded(guarded);
          },
          nb::arg(), nb::arg().none())
      .def("info",
           [](const Attachment& self) {
             peermap_name_info info{.struct_size = sizeof info};
             Check(peermap_attachment_get_info(self.id(), &info));
             return ToFields(info);
           })
      .def(
          "release",
          [](const Attachment& self, Seconds timeout) {
            Settle(self, timeout);
            Check(Unlocked([id = self.id()] { return peermap_attachment_release(id); }));
          },
          nb::arg().none())
      .def(
          "remap",
          [](const Attachment& self, Seconds timeout) {
            InterruptibleDeadline(timeout).Await(
                [id = self.id()](auto slice) { return peermap_attachment_remap(id, slice); });
          },
          nb::arg().none());
}

}  // namespace peermap::python
