// Devices, and streams on them.
#include <algorithm>
#include <bit>

#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/api/layouts.h"
#include "client/channels/reach.h"
#include "client/memory/import/closer.h"
#include "client/sync/after_stream.h"
#include "client/sync/mover.h"
#include "client/sync/stream_monitor.h"
#include "peermap.h"

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

namespace {

enum class Which : uint8_t { kNew, kDefault, kPerThread };

peermap_status AddStream(peermap_device device, Which which, peermap_stream* stream) {
  return Guarded([&]() -> Status {
    PEERMAP_TRY(CheckGiven(stream, "the output"));
    PEERMAP_LET(const auto chosen, ReadDevice(device));
    PEERMAP_LET(const DeviceContext place, chosen.backend->Resolve(chosen.ordinal));
    const auto make = which == Which::kNew       ? &Backend::CreateCallersStream
                      : which == Which::kDefault ? &Backend::BorrowDefaultStream
                                                 : &Backend::BorrowPerThreadStream;
    PEERMAP_LET(const std::shared_ptr<Stream> made, (chosen.backend->*make)(place));
    if (which == Which::kNew) PerProcess<StreamMonitor>().Welcome(*made);
    *stream = {.id = PerProcess<Handles<Stream>>().Add(made),
               .native = made->native(),
               .backend = static_cast<peermap_backend>(made->backend())};
    return {};
  });
}

}  // namespace

peermap_status peermap_device_count(peermap_backend backend, int32_t* count) {
  return Guarded([&]() -> Status {
    PEERMAP_TRY(CheckGiven(count, "the output"));
    PEERMAP_TRY(ReadBackend(backend).status());
    PEERMAP_LET(const auto device, ReadDevice({backend, 0}));
    PEERMAP_LET(*count, device.backend->DeviceCount());
    return {};
  });
}

peermap_status peermap_device_get_info(peermap_device device, peermap_device_info* info) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto chosen, ReadDevice(device));
    PEERMAP_LET(const DeviceInfo known, chosen.backend->GetDeviceInfo(chosen.ordinal));
    peermap_device_info found{
        .device = {static_cast<peermap_backend>(chosen.backend->kind()), chosen.ordinal}};
    std::ranges::copy(known.uuid, found.uuid);
    known.name.copy(found.name, sizeof found.name - 1);
    return WriteSized(found, info);
  });
}

peermap_status peermap_device_synchronize(peermap_device device) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto chosen, ReadDevice(device));
    PEERMAP_LET(const DeviceContext place, chosen.backend->Resolve(chosen.ordinal));
    return chosen.backend->Drain(place);
  });
}

peermap_status peermap_stream_create(peermap_device device, peermap_stream* stream) {
  return AddStream(device, Which::kNew, stream);
}

peermap_status peermap_stream_get_default(peermap_device device, peermap_stream* stream) {
  return AddStream(device, Which::kDefault, stream);
}

peermap_status peermap_stream_get_per_thread(peermap_device device, peermap_stream* stream) {
  return AddStream(device, Which::kPerThread, stream);
}

peermap_status peermap_stream_destroy(peermap_stream stream) {
  return Guarded([&]() -> Status {
    if (stream.id == 0) {
      return Fail(Code::kInvalidArgument, "the stream is not from peermap_stream_create");
    }
    const auto removed = PerProcess<Handles<Stream>>().Remove(stream.id);
    if (!removed) return NoSuchHandle("stream");
    PerProcess<StreamMonitor>().Forget(*removed);
    return {};
  });
}

peermap_status peermap_stream_synchronize(peermap_stream stream, peermap_timeout timeout) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto queue, ReadStream(stream));
    auto& monitor = PerProcess<StreamMonitor>();
    const Deadline deadline = After(timeout);
    Status status = queue->Synchronize(deadline);
    if (status.ok()) return monitor.Acknowledge(*queue, deadline);
    // A poll stays cheap.
    if (status.code() != Code::kTimeout || timeout == 0) return status;
    const std::string reason = monitor.Describe(*queue);
    return reason.empty() ? status : Fail(Code::kTimeout, status.message(), ": ", reason);
  });
}

peermap_status peermap_stream_get_lost_word(peermap_stream stream, const volatile uint64_t** word) {
  return Guarded([&]() -> Status {
    PEERMAP_TRY(CheckGiven(static_cast<const void*>(word), "the output"));
    PEERMAP_LET(const auto queue, ReadStream(stream));
    PEERMAP_LET(const uintptr_t address, PerProcess<StreamMonitor>().LostWord(*queue));
    *word = std::bit_cast<const volatile uint64_t*>(address);
    return {};
  });
}

peermap_status peermap_stream_copy(peermap_stream stream, void* to, const void* from, size_t size) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto queue, ReadStream(stream));
    if (size == 0) return {};
    PEERMAP_TRY(CheckGiven(to, "the destination"));
    PEERMAP_TRY(CheckGiven(from, "the source"));
    return queue->Copy(to, from, size);
  });
}

peermap_status peermap_stream_copy_strided(peermap_stream stream, void* to,
                                           const peermap_layout* to_layout, const void* from,
                                           const peermap_layout* from_layout) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto queue, ReadStream(stream));
    PEERMAP_LET(SizedShape target, ReadLayout(to_layout != nullptr ? to_layout : from_layout));
    PEERMAP_LET(SizedShape source, ReadLayout(from_layout != nullptr ? from_layout : to_layout));
    if (to_layout == nullptr) target.shape = {};
    if (from_layout == nullptr) source.shape = {};
    if (target.size != source.size) {
      return Fail(Code::kInvalidArgument, "cannot copy a block of ", source.size,
                  " bytes to one of ", target.size);
    }
    PEERMAP_TRY(queue->IdentifyCapture().status());
    if (source.size == 0) return {};
    const StridedCopy copy{{std::bit_cast<uintptr_t>(to), target.shape},
                           {std::bit_cast<uintptr_t>(from), source.shape},
                           source.size};
    // A kernel that ran past the end would fail the whole context.
    Backend& backend = *PerProcess<Backends>().Loaded(queue->backend());
    for (const Strided& end : {copy.to, copy.from}) {
      PEERMAP_TRY(Locate(backend, queue->place(), end.base, end.shape.OffsetOf(copy.size - 1) + 1)
                      .status());
    }
    return queue->ApplyStrided(copy, 0, /*may_load=*/!PerProcess<Closer>().HasWaits());
  });
}

peermap_status peermap_stream_scatter(peermap_stream stream, const peermap_range* to, size_t count,
                                      const void* from) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto queue, ReadStream(stream));
    if (count != 0) PEERMAP_TRY(CheckGiven(to, "the array of ranges"));
    std::vector<Piece> pieces;
    size_t size = 0;
    for (const peermap_range& range : std::span(to, count)) {
      if (range.size == 0) continue;
      PEERMAP_TRY(CheckGiven(from, "the source"));
      PEERMAP_TRY(CheckGiven(range.data, "a range"));
      PEERMAP_TRY(ExtentOf({}, range.size).status());
      pieces.push_back({std::bit_cast<uintptr_t>(range.data), static_cast<const char*>(from) + size,
                        range.size});
      PEERMAP_LET(size, ExtentOf({}, size + range.size));
    }
    if (size == 0) return {};
    if (!HostCanRead(std::bit_cast<uintptr_t>(from), size))
      return Fail(Code::kInvalidArgument, "the source is not ", size, " bytes of host memory");
    PEERMAP_LET(const uint64_t capture, queue->IdentifyCapture());
    // Copy refuses a capture.
    if (capture == 0) {
      PEERMAP_TRY(queue->ApplySmallPieces(&pieces, /*may_load=*/!PerProcess<Closer>().HasWaits()));
    }
    for (const Piece& piece : pieces)
      PEERMAP_TRY(queue->Copy(std::bit_cast<void*>(piece.to), piece.from, piece.size));
    return {};
  });
}

peermap_status peermap_stream_call(peermap_stream stream, void (*function)(void*), void* argument) {
  return Guarded([&]() -> Status {
    if (function == nullptr) return CheckGiven(nullptr, "the function");
    PEERMAP_LET(const auto queue, ReadStream(stream));
    return queue->Call(function, argument);
  });
}

peermap_status peermap_stream_notify(peermap_stream stream, void (*on_done)(void*),
                                     void* argument) {
  return Guarded([&]() -> Status {
    if (on_done == nullptr) return CheckGiven(nullptr, "the callback");
    PEERMAP_LET(const auto queue, ReadStream(stream));
    PEERMAP_LET(auto marker, queue->Mark());
    WhenReached(std::move(marker), [=] { Background().PostCallback([=] { on_done(argument); }); });
    return {};
  });
}
