// Attaching names, and guarding their memory.
#include <bit>

#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/api/name_conversions.h"
#include "client/api/open_options.h"
#include "client/memory/names/attachment.h"
#include "client/sync/after_stream.h"
#include "peermap.h"

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

namespace {

struct Attached : Attachment {
  using Attachment::Attachment;
  std::vector<peermap_attached_range> plain_ranges;
};

using Guard = Attachment::Guard;

Result<Attachment::Terms> ReadTerms(const char* name, const peermap_attach_options* options,
                                    StakeKind kind) {
  PEERMAP_LET(const auto given, ReadOptions(options));
  PEERMAP_TRY(CheckFlags(given.flags, PEERMAP_ATTACH_WRITABLE | PEERMAP_ATTACH_WAIT |
                                          PEERMAP_ATTACH_UNREADY | PEERMAP_ATTACH_GUARDED));
  Attachment::Terms terms{.stake = {.kind = kind,
                                    .unready = (given.flags & PEERMAP_ATTACH_UNREADY) != 0,
                                    .guarded = (given.flags & PEERMAP_ATTACH_GUARDED) != 0,
                                    .outdated = given.outdated},
                          .await_absent = (given.flags & PEERMAP_ATTACH_WAIT) != 0,
                          .on_change = Calling(given.on_change, given.argument)};
  PEERMAP_LET(terms.stake.name, ReadName(name, given.user));
  if (given.update.id != 0) {
    PEERMAP_LET(const auto claim, ReadHandle<NameClaim>(given.update.id, "claim"));
    terms.edition = claim->stake->info().edition;
    terms.stake.unready = terms.stake.for_updates = true;
  }
  const peermap_open_options open{
      .struct_size = sizeof open,
      .device = given.device,
      .flags = (given.flags & PEERMAP_ATTACH_WRITABLE) != 0 ? 0 : PEERMAP_READ_ONLY};
  PEERMAP_LET(terms.request, ReadOpenOptions(&open));
  return terms;
}

// With a `claim`, it is get-or-create.
Status Attach(peermap_client client, const char* name, const peermap_attach_options* options,
              peermap_timeout timeout, peermap_attachment* attachment, peermap_claim* claim) {
  HandlePolicy policy;
  PEERMAP_LET(const auto self, ReadClient(client, &policy));
  PEERMAP_TRY(CheckGiven(attachment, "the attachment's output"));
  PEERMAP_LET(auto terms, ReadTerms(name, options,
                                    claim != nullptr ? StakeKind::kFill : StakeKind::kAttachment));
  terms.request.policy = policy;
  const auto attached = std::make_shared<Attached>(self, std::move(terms));
  PEERMAP_LET(const auto claimed, attached->Attach(After(timeout)));
  for (const Attachment::Placed& range : attached->ranges()) {
    attached->plain_ranges.push_back(
        {.data = std::bit_cast<void*>(range.address),
         .size = range.size,
         .device = {static_cast<peermap_backend>(range.backend), range.device},
         .kind = static_cast<peermap_memory_kind>(range.kind),
         .flags = range.write_protected ? PEERMAP_READ_ONLY : 0});
  }
  attachment->id = claimed ? 0 : PerProcess<Handles<Attached>>().Add(attached);
  if (claim != nullptr) {
    claim->id =
        claimed ? PerProcess<Handles<NameClaim>>().Add(std::make_shared<NameClaim>(self, claimed))
                : 0;
  }
  // Last, so that the callback finds its handle written.
  attached->Listen();
  return {};
}

template <typename Step>
peermap_status WithAttachment(peermap_attachment attachment, Step step) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto attached, ReadHandle<Attached>(attachment.id, "attachment"));
    return step(*attached);
  });
}

}  // namespace

peermap_status peermap_attach(peermap_client client, const char* name,
                              const peermap_attach_options* options, peermap_timeout timeout,
                              peermap_attachment* attachment) {
  return Guarded([&] { return Attach(client, name, options, timeout, attachment, nullptr); });
}

peermap_status peermap_attach_or_claim(peermap_client client, const char* name,
                                       const peermap_attach_options* options,
                                       peermap_timeout timeout, peermap_attachment* attachment,
                                       peermap_claim* claim) {
  return Guarded([&]() -> Status {
    PEERMAP_TRY(CheckGiven(claim, "the claim's output"));
    return Attach(client, name, options, timeout, attachment, claim);
  });
}

peermap_status peermap_attachment_get_ranges(peermap_attachment attachment,
                                             const peermap_attached_range** ranges, size_t* count) {
  return WithAttachment(attachment, [&](const Attached& attached) {
    if (ranges == nullptr || count == nullptr) return CheckGiven(nullptr, "the output");
    *ranges = attached.plain_ranges.data();
    *count = attached.plain_ranges.size();
    return Status();
  });
}

peermap_status peermap_attachment_get_metadata(peermap_attachment attachment, const void** metadata,
                                               size_t* size) {
  return WithAttachment(attachment, [&](Attached& attached) {
    if (metadata == nullptr || size == nullptr) return CheckGiven(nullptr, "the output");
    const Metadata bytes = attached.metadata();
    *metadata = bytes->data();
    *size = bytes->size();
    return Status();
  });
}

peermap_status peermap_attachment_get_info(peermap_attachment attachment, peermap_name_info* info) {
  return WithAttachment(attachment,
                        [&](Attached& attached) { return WriteSized(ToC(attached.info()), info); });
}

peermap_status peermap_attachment_release(peermap_attachment attachment) {
  return WithAttachment(attachment, [](Attached& attached) { return attached.Release(); });
}

peermap_status peermap_attachment_remap(peermap_attachment attachment, peermap_timeout timeout) {
  return WithAttachment(attachment,
                        [&](Attached& attached) { return attached.Remap(After(timeout)); });
}

peermap_status peermap_attachment_destroy(peermap_attachment attachment) {
  return Guarded([&] {
    const auto attached = PerProcess<Handles<Attached>>().Remove(attachment.id);
    if (attached) attached->StopListening();
    return attached ? Status() : NoSuchHandle("attachment");
  });
}

peermap_status peermap_attachment_set_guarded(peermap_attachment attachment, int guarded,
                                              peermap_timeout timeout) {
  return WithAttachment(attachment, [&](Attached& attached) {
    return attached.SetGuarded(guarded != 0, After(timeout));
  });
}

peermap_status peermap_guard_take(peermap_attachment attachment, uint32_t flags,
                                  peermap_timeout timeout, peermap_guard* guard) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto attached, ReadHandle<Attached>(attachment.id, "attachment"));
    PEERMAP_TRY(CheckFlags(flags, PEERMAP_GUARD_JOIN | PEERMAP_GUARD_DETACHED));
    PEERMAP_TRY(CheckGiven(guard, "the output"));
    Result<std::shared_ptr<Guard>> taken =
        attached->TakeGuard((flags & PEERMAP_GUARD_JOIN) != 0, After(timeout));
    if (!taken.ok()) return taken.status().While("cannot use ", Describe(attached->info().name));
    if ((flags & PEERMAP_GUARD_DETACHED) != 0) (*taken)->Close();
    guard->id = PerProcess<Handles<Guard>>().Add(std::move(*taken));
    return {};
  });
}

peermap_status peermap_guard_release(peermap_guard guard, const peermap_stream* streams,
                                     size_t count) {
  return Guarded([&]() -> Status {
    if (count != 0) PEERMAP_TRY(CheckGiven(streams, "the streams"));
    std::vector<std::unique_ptr<Marker>> markers;
    for (const peermap_stream& given : std::span(streams, count)) {
      PEERMAP_LET(const auto stream, ReadStream(given));
      Result<std::unique_ptr<Marker>> marker = stream->Mark();
      const Result<uint64_t> capture =
          marker.ok() ? Result<uint64_t>(0) : stream->IdentifyCapture();
      if (capture.ok() && *capture != 0) continue;
      PEERMAP_LET(markers.emplace_back(), std::move(marker));
    }
    const std::shared_ptr<Guard> closed = PerProcess<Handles<Guard>>().Remove(guard.id);
    if (!closed) return NoSuchHandle("guard");
    closed->Close();
    for (auto& marker : markers) WhenReached(std::move(marker), [closed] {});
    return {};
  });
}
