// Names, attachments and claims. A part of peermap.hpp.
#ifndef PEERMAP_NAMES_HPP_
#define PEERMAP_NAMES_HPP_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "memory.hpp"
#include "streams.hpp"

namespace peermap {

using NameInfo = peermap_name_info;
using AttachedRange = peermap_attached_range;
// The callback must not throw.
using OnNameChange = std::function<void(const NameInfo&)>;

struct PublishOptions {
  std::string_view metadata{};
  bool persistent = false;
  // Zero means no limit.
  Timeout time_to_live{};
  Access access{};
  Timeout timeout = kDefaultTimeout;
};

struct NameOptions {
  std::optional<uint32_t> user{};
  Timeout timeout = kDefaultTimeout;
};

struct AttachOptions {
  std::optional<uint32_t> user{};
  Device device = kDefaultDevice;
  bool writable = false;
  bool wait = false;
  bool unready = false;
  OnNameChange on_change{};
  peermap_claim update{};
  // There is no limit by default, because a writer may take long and its death ends the wait.
  Timeout timeout = kForever;
  bool guarded = false;
  uint64_t outdated = 0;
};

namespace detail {

// A handle, and the function that its C callback points to.
template <typename Handle>
struct Listening : Handle {
  std::shared_ptr<OnNameChange> on_change;
};

inline void CallWithName(const NameInfo* info, void* argument) {
  // Call a copy, because the callback may destroy the handle that owns the original.
  const OnNameChange call = *static_cast<const OnNameChange*>(argument);
  call(*info);
}

// NOLINTBEGIN(cppcoreguidelines-slicing): the C calls take the handle alone
inline peermap_status Close(const Listening<peermap_watch>& watch) {
  return peermap_watch_destroy(watch);
}
inline peermap_status Close(const Listening<peermap_attachment>& attachment) {
  return peermap_attachment_destroy(attachment);
}
inline peermap_status Close(const peermap_claim& claim) { return peermap_claim_destroy(claim); }

struct StreamGuard {
  uint64_t id;
  std::optional<peermap_stream> stream;
};
inline peermap_status Close(const StreamGuard& guard) {
  const peermap_status status = guard.stream ? peermap_guard_release({guard.id}, &*guard.stream, 1)
                                             : PEERMAP_INVALID_ARGUMENT;
  // A stream that takes no marker has failed, and runs no more work.
  return status == PEERMAP_OK ? status : peermap_guard_release({guard.id}, nullptr, 0);
}

// Rejects a NUL, which would truncate the C string and so select a different name.
inline const char* Plain(const std::string& name) {
  if (name.find('\0') != std::string::npos) {
    throw Error(PEERMAP_INVALID_ARGUMENT, "a name may not contain a NUL");
  }
  return name.c_str();
}
inline peermap_name_options Plain(const NameOptions& options) {
  auto plain = Sized<peermap_name_options>();
  plain.user = options.user ? &*options.user : nullptr;
  return plain;
}
inline peermap_attach_options Plain(const AttachOptions& options,
                                    Listening<peermap_attachment>* attachment) {
  auto plain = Sized<peermap_attach_options>();
  plain.user = options.user ? &*options.user : nullptr;
  plain.device = options.device;
  plain.update = options.update;
  plain.flags = (options.writable ? PEERMAP_ATTACH_WRITABLE : 0) |
                (options.wait ? PEERMAP_ATTACH_WAIT : 0) |
                (options.unready ? PEERMAP_ATTACH_UNREADY : 0) |
                (options.guarded ? PEERMAP_ATTACH_GUARDED : 0);
  plain.outdated = options.outdated;
  if (options.on_change) {
    attachment->on_change = std::make_shared<OnNameChange>(options.on_change);
    plain.on_change = CallWithName;
    plain.argument = attachment->on_change.get();
  }
  return plain;
}

}  // namespace detail

class Watch : public detail::Owner<detail::Listening<peermap_watch>, detail::Close> {
 public:
  using Owner::Owner;
};

// After its destruction it counts until the work then in its stream has ended.
class Guard : public detail::Owner<detail::StreamGuard, detail::Close> {
 public:
  using Owner::Owner;
};

class Attachment : public detail::Owner<detail::Listening<peermap_attachment>, detail::Close> {
 public:
  using Owner::Owner;
  std::vector<AttachedRange> GetRanges() const {
    const AttachedRange* ranges = nullptr;
    size_t count = 0;
    detail::Check(peermap_attachment_get_ranges(get(), &ranges, &count));
    return {ranges, ranges + count};
  }
  std::string_view GetMetadata() const {
    const void* metadata = nullptr;
    size_t size = 0;
    detail::Check(peermap_attachment_get_metadata(get(), &metadata, &size));
    return {static_cast<const char*>(metadata), size};
  }
  NameInfo GetInfo() const {
    auto info = detail::Sized<NameInfo>();
    detail::Check(peermap_attachment_get_info(get(), &info));
    return info;
  }
  void Release() const { detail::Check(peermap_attachment_release(get())); }
  void Remap(Timeout timeout = kForever) const {
    detail::Check(peermap_attachment_remap(get(), timeout.count()));
  }
  void SetGuarded(bool guarded, Timeout timeout = kDefaultTimeout) const {
    detail::Check(peermap_attachment_set_guarded(get(), guarded ? 1 : 0, timeout.count()));
  }
  // For work on the host.
  [[nodiscard]] Guard TakeGuard(Timeout timeout = kForever) const {
    return Guard({TakeGuardId(timeout), std::nullopt});
  }
  // The stream must outlive the guard.
  [[nodiscard]] Guard TakeGuard(StreamRef stream, Timeout timeout = kForever) const {
    return Guard({TakeGuardId(timeout), stream.get()});
  }

 private:
  uint64_t TakeGuardId(Timeout timeout) const {
    peermap_guard guard{};
    detail::Check(peermap_guard_take(get(), 0, timeout.count(), &guard));
    return guard.id;
  }
};

// NOLINTEND(cppcoreguidelines-slicing)

class Claim : public detail::Owner<peermap_claim, detail::Close> {
 public:
  using Owner::Owner;
  // Commits the update, and returns the name's new generation.
  uint64_t Commit(std::optional<std::string_view> metadata = std::nullopt,
                  Timeout timeout = kDefaultTimeout) const {
    return CommitWith(0, metadata, timeout);
  }
  // Commits an update that has written every byte. This repairs a torn name.
  uint64_t CommitWhole(std::optional<std::string_view> metadata = std::nullopt,
                       Timeout timeout = kDefaultTimeout) const {
    return CommitWith(PEERMAP_COMMIT_WHOLE, metadata, timeout);
  }
  // Ends an update that has written nothing.
  void Cancel() const { detail::Check(peermap_update_cancel(get())); }

 private:
  uint64_t CommitWith(uint32_t flags, std::optional<std::string_view> metadata,
                      Timeout timeout) const {
    auto plain = detail::Sized<peermap_commit_options>();
    plain.flags = flags;
    if (metadata) {
      plain.metadata = metadata->empty() ? "" : metadata->data();
      plain.metadata_size = metadata->size();
    }
    uint64_t generation = 0;
    detail::Check(peermap_update_commit(get(), &plain, timeout.count(), &generation));
    return generation;
  }
};

// Either the attachment or the claim is empty.
struct AttachmentOrClaim {
  Attachment attachment;
  Claim claim;
};

}  // namespace peermap

#endif  // PEERMAP_NAMES_HPP_
