// Publishing, finding and updating names.
#include "python/native/binding/names.h"

#include <array>
#include <bit>

#include "python/native/binding/callbacks.h"
#include "python/native/tensors/allocator.h"
#include "python/native/transfer/shipment.h"
#include "python/native/transfer/tensor_batch.h"

namespace peermap::python {
namespace {

constexpr std::array kStateNames{"absent", "filling", "ready", "updating", "torn", "asleep"};

peermap_name_options ToNameOptions(const User& user) {
  return {.struct_size = sizeof(peermap_name_options), .user = user ? &*user : nullptr};
}

uint64_t PublishRanges(const Client& client, const std::string& name,
                       const std::vector<peermap_range>& ranges, const nb::bytes& metadata,
                       bool persistent, Seconds time_to_live, const Admitted& admitted,
                       const InterruptibleDeadline& deadline) {
  const peermap_publish_options options{.struct_size = sizeof options,
                                        .metadata = metadata.data(),
                                        .metadata_size = metadata.size(),
                                        .flags = persistent ? PEERMAP_PERSISTENT : 0,
                                        .time_to_live = ToTerm(time_to_live),
                                        .access = ToAccess(admitted)};
  uint64_t generation = 0;
  deadline.Await([&, id = client.id(), text = ToCString(name, "a name")](auto slice) {
    return peermap_publish(id, text, ranges.data(), ranges.size(), &options, slice, &generation);
  });
  return generation;
}

uint64_t Publish(const Client& client, const std::string& name, const nb::list& memories,
                 const nb::bytes& metadata, bool persistent, Seconds time_to_live,
                 const Admitted& admitted, Seconds timeout) {
  std::vector<peermap_range> ranges;
  for (const nb::handle memory : memories) ranges.push_back(ReadRange(memory));
  return PublishRanges(client, name, ranges, metadata, persistent, time_to_live, admitted,
                       InterruptibleDeadline(timeout));
}

bool IsPooled(const TensorBatch::Block& block) {
  return IsGpu(block.device) && IsFromAllocator(block.data);
}

// Whether the block can be published in place. Any other allocator would reuse the memory while the
// name's readers still use it.
bool CanStay(const TensorBatch::Block& block) { return block.CanPersist() || IsPooled(block); }

// Returns an object that keeps the block from being reused. A reference to the storage would not be
// enough, because resizing a storage frees its block.
nb::object Keeping(const TensorBatch::Block& block) {
  auto kept = std::make_unique<Owners>(block.owners, peermap_loan{});
  nb::capsule capsule(kept.get(), [](void* last) noexcept { delete static_cast<Owners*>(last); });
  static_cast<void>(kept.release());
  return capsule;
}

// For each block that stays in a PyTorch pool, `keep` gets the block's address and an object that
// keeps the block allocated. `keep` is called before anyone can attach the blocks.
uint64_t PublishDict(const Client& client, const std::string& name, nb::handle tensors,
                     std::optional<bool> copy, nb::handle stream, Seconds time_to_live,
                     const Admitted& admitted, const nb::callable& keep, nb::handle notes,
                     Seconds timeout) {
  const InterruptibleDeadline deadline(timeout);
  ToCString(name, "a name");
  TensorBatch batch(Envelope::Kind::kPublished, tensors, stream, Envelope::Notes::Read(notes));
  const std::vector<TensorBatch::Block>& blocks = batch.blocks();
  for (size_t i = 0; copy == false && i < blocks.size(); ++i) {
    if (blocks[i].size == 0 || CanStay(blocks[i])) continue;
    throw batch.Blame({PEERMAP_UNSUPPORTED,
                       "its memory cannot outlive this process; make it with Client.empty or in "
                       "peermap.torch.mem_pool(), or allow a copy"},
                      i);
  }
  batch.Gather([&](const TensorBatch::Block& block) { return copy == true || !CanStay(block); },
               deadline);
  for (const StreamRef& queue : batch.streams()) Check(Synchronize(queue.stream, deadline));

  std::vector<peermap_range> ranges;
  nb::list pooled;
  for (const TensorBatch::Block& block : blocks) {
    if (block.size == 0) continue;
    ranges.push_back({block.data, block.size});
    if (IsPooled(block)) {
      pooled.append(nb::make_tuple(std::bit_cast<uintptr_t>(block.data), Keeping(block)));
    }
  }
  if (!pooled.empty()) keep(pooled);
  return PublishRanges(client, name, ranges, batch.TakeEnvelope().Encode(), true, time_to_live,
                       admitted, deadline);
}

nb::list ListNames(const Client& client, Seconds timeout) {
  std::vector<peermap_name_info> found;
  const auto each = [](const peermap_name_info* info, void* all) {
    static_cast<decltype(found)*>(all)->push_back(*info);
  };
  InterruptibleDeadline(timeout).Await([&, id = client.id()](auto slice) {
    found.clear();
    return peermap_name_list(id, each, &found, slice);
  });
  nb::list names;
  for (const peermap_name_info& info : found) names.append(ToFields(info));
  return names;
}

void BindFinding(nb::module_& module) {
  Define(module, "name_list", ListNames);
  Define(module, "name_info",
         [](const Client& client, const std::string& name, const User& user, Seconds timeout) {
           const peermap_name_options options = ToNameOptions(user);
           peermap_name_info info{.struct_size = sizeof info};
           InterruptibleDeadline(timeout).Await(
               [&, id = client.id(), text = ToCString(name, "a name")](auto slice) {
                 return peermap_name_get_info(id, text, &options, slice, &info);
               });
           return ToFields(info);
         });
  Define(module, "name_wait",
         [](const Client& client, const std::string& name, uint64_t generation, const User& user,
            Seconds timeout) {
           const peermap_name_options options = ToNameOptions(user);
           peermap_name_info info{.struct_size = sizeof info};
           InterruptibleDeadline(timeout).Await(
               [&, id = client.id(), text = ToCString(name, "a name")](auto slice) {
                 return peermap_name_wait(id, text, generation, &options, slice, &info);
               });
           return ToFields(info);
         });
  Define(module, "name_watch",
         [](const Client& client, const std::string& name, const User& user, CallbackKey key,
            Seconds timeout) {
           const peermap_name_options options = ToNameOptions(user);
           peermap_watch watch;
           InterruptibleDeadline(timeout).Await(
               [&, id = client.id(), text = ToCString(name, "a name")](auto slice) {
                 return peermap_name_watch(id, text, &options, OnNameChange, ToArgument(key), slice,
                                           &watch);
               });
           return Handle(watch, peermap_watch_destroy);
         });
}

void BindUpdates(nb::module_& module) {
  Define(module, "update_begin",
         [](const Client& client, const std::string& name, bool coordinated, Seconds timeout) {
           const auto begin = coordinated ? peermap_update_begin_coordinated : peermap_update_begin;
           peermap_claim claim;
           InterruptibleDeadline(timeout).Await(
               [&, id = client.id(), text = ToCString(name, "a name")](auto slice) {
                 return begin(id, text, slice, &claim);
               });
           return Handle(claim, peermap_claim_destroy);
         });
  Define(module, "update_cancel",
         [](const Handle& claim) { Check(peermap_update_cancel(claim.As<peermap_claim>())); });
  Define(module, "update_commit",
         [](const Handle& claim, const std::optional<nb::bytes>& metadata, bool whole,
            Seconds timeout) {
           const peermap_commit_options options{.struct_size = sizeof options,
                                                .metadata = metadata ? metadata->data() : nullptr,
                                                .metadata_size = metadata ? metadata->size() : 0,
                                                .flags = whole ? PEERMAP_COMMIT_WHOLE : 0};
           uint64_t generation = 0;
           InterruptibleDeadline(timeout).Await([&, id = claim.As<peermap_claim>()](auto slice) {
             return peermap_update_commit(id, &options, slice, &generation);
           });
           return generation;
         });
}

}  // namespace

nb::tuple ToFields(const peermap_name_info& info) {
  const Seconds left =
      info.time_to_live < 0 ? Seconds() : static_cast<double>(info.time_to_live) / 1e9;
  const bool has_device = info.device.backend != PEERMAP_BACKEND_DEFAULT;
  return nb::make_tuple(nb::str(info.name), info.user, kStateNames.at(info.state), info.generation,
                        info.range_count, info.size, info.metadata_size,
                        has_device ? std::optional(DeviceName(info.device)) : std::nullopt,
                        (info.flags & PEERMAP_PERSISTENT) != 0, left, info.attachments,
                        info.writer_pid != 0 ? std::optional(info.writer_pid) : std::nullopt);
}

void OnNameChange(const peermap_name_info* info, void* key) {
  Dispatch(key, [info] { return ToFields(*info); });
}

void BindNames(nb::module_& module) {
  BindFinding(module);
  BindUpdates(module);
  BindAttachments(module);
  BindModels(module);
  Define(module, "publish", Publish);
  Define(module, "publish_dict", PublishDict);
  Define(module, "name_remove",
         [](const Client& client, const std::string& name, const User& user, Seconds timeout) {
           const peermap_name_options options = ToNameOptions(user);
           InterruptibleDeadline(timeout).Await(
               [&, id = client.id(), text = ToCString(name, "a name")](auto slice) {
                 return peermap_name_remove(id, text, &options, slice);
               });
         });
}

}  // namespace peermap::python
