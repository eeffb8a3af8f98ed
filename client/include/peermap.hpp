// peermap for C++17 and later: RAII over peermap.h, which documents each call. Failures throw
// peermap::Error.
//
//   auto client = peermap::Client::Connect();
//   peermap::Token token = client.Export(ptr, bytes);  // send its 64 bytes to a peer
//   peermap::View view = client.Open(token);           // on the peer
#ifndef PEERMAP_HPP_
#define PEERMAP_HPP_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "peermap/channels.hpp"
#include "peermap/groups.hpp"
#include "peermap/models.hpp"
#include "peermap/names.hpp"
#include "peermap/ordering.hpp"
#include "peermap/runtimes.hpp"
#include "peermap/tracked.hpp"

namespace peermap {

struct ConnectOptions {
  std::string socket{};
  // Limits on the cache of idle mappings. With 0, no idle mapping is kept.
  std::optional<int64_t> cache_max_count{};
  std::optional<int64_t> cache_max_bytes{};
  Timeout timeout = kDefaultTimeout;
  // The callback must not throw.
  std::function<void(const Notice&)> on_notice{};
  bool autostart = false;
  std::string daemon{};
  // Connect sets the policy's `struct_size`.
  Policy policy{};
};

class Client : public detail::Owner<detail::Connection, detail::Close> {
 public:
  using Owner::Owner;

  static Client Connect(const ConnectOptions& options = {}) {
    auto plain = detail::Sized<peermap_connect_options>();
    plain.socket = options.socket.empty() ? nullptr : options.socket.c_str();
    const auto bound = [](std::optional<int64_t> most) {
      return most == 0 ? PEERMAP_CACHE_NONE : most.value_or(0);
    };
    plain.cache_max_count = bound(options.cache_max_count);
    plain.cache_max_bytes = bound(options.cache_max_bytes);
    plain.flags = options.autostart ? PEERMAP_AUTOSTART : 0;
    plain.daemon = options.daemon.empty() ? nullptr : options.daemon.c_str();
    Policy policy = options.policy;
    policy.struct_size = sizeof policy;
    plain.policy = &policy;
    detail::Connection client{};
    if (options.on_notice) {
      using Callback = std::function<void(const Notice&)>;
      const auto callback = std::make_shared<Callback>(options.on_notice);
      client.on_notice = callback;
      plain.notice_argument = callback.get();
      plain.on_notice = [](const Notice* notice, void* argument) {
        // Call a copy, because the callback may close the client that owns the original.
        const Callback call = *static_cast<const Callback*>(argument);
        call(*notice);
      };
    }
    peermap_client handle{};
    detail::Check(peermap_connect(&plain, options.timeout.count(), &handle));
    client.id = handle.id;
    return Client(client);
  }

  Token Export(const void* data, size_t size = 0, const ExportOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    Token token{};
    detail::Check(peermap_export(get(), data, size, &plain, options.timeout.count(), &token));
    return token;
  }
  Token Export(const Buffer& buffer, const ExportOptions& options = {}) const {
    return Export(buffer.data(), buffer.size(), options);
  }
  Token Export(const Event& event, const ExportOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    Token token{};
    detail::Check(
        peermap_event_export(get(), event.get(), &plain, options.timeout.count(), &token));
    return token;
  }
  std::vector<Token> ExportBatch(const std::vector<Range>& ranges,
                                 const ExportOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    std::vector<Token> tokens(ranges.size());
    detail::Check(peermap_export_batch(get(), ranges.data(), ranges.size(), &plain,
                                       options.timeout.count(), tokens.data()));
    return tokens;
  }

  Loan Lend(const void* data, size_t size = 0, const LendOptions& options = {}) const {
    auto plain = detail::Sized<peermap_lend_options>();
    plain.opens = options.opens;
    plain.take_within = options.take_within.count();
    plain.access = detail::Plain(options.access);
    Token token{};
    peermap_loan loan{};
    detail::Check(peermap_lend(get(), data, size, &plain, options.timeout.count(), &token, &loan));
    return {loan, token};
  }
  Loan Lend(const Buffer& buffer, const LendOptions& options = {}) const {
    return Lend(buffer.data(), buffer.size(), options);
  }

  void Retire(const Buffer& buffer, Timeout timeout = kDefaultTimeout) const {
    Retire(buffer.data(), timeout);
  }
  void Retire(const void* data, Timeout timeout = kDefaultTimeout) const {
    Retire(Range{data, 0}, timeout);
  }
  void Retire(const Range& range, Timeout timeout = kDefaultTimeout) const {
    detail::Check(peermap_retire(get(), range.data, range.size, timeout.count()));
  }
  // `on_safe` must not throw.
  void RetireAsync(const Range& range, std::function<void()> on_safe) const {
    using Callback = std::function<void()>;
    auto* callback = new Callback(std::move(on_safe));
    const auto call = [](void* argument) {
      (*std::unique_ptr<Callback>(static_cast<Callback*>(argument)))();
    };
    const peermap_status status =
        peermap_retire_async(get(), range.data, range.size, call, callback);
    if (status != PEERMAP_OK) delete callback;
    detail::Check(status);
  }

  View Open(const Token& token, const OpenOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    peermap_view view;
    detail::Check(peermap_open(get(), &token, &plain, options.timeout.count(), &view));
    return View(view);
  }
  std::vector<View> OpenBatch(const std::vector<Token>& tokens,
                              const OpenOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    std::vector<peermap_view> opened(tokens.size());
    std::vector<View> views;
    views.reserve(tokens.size());  // So that nothing throws before every view has an owner.
    detail::Check(peermap_open_batch(get(), tokens.data(), tokens.size(), &plain,
                                     options.timeout.count(), opened.data()));
    for (const peermap_view& view : opened) views.emplace_back(view);
    return views;
  }
  Event OpenEvent(const Token& token, const OpenOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    peermap_event event{};
    detail::Check(peermap_event_open(get(), &token, &plain, options.timeout.count(), &event));
    return Event(event);
  }

  Timeline CreateTimeline(peermap_role role = PEERMAP_SIGNALLER) const {
    peermap_timeline timeline{};
    detail::Check(peermap_timeline_create(get(), role, &timeline));
    return Timeline(timeline);
  }
  Timeline OpenTimeline(const Token& token, peermap_role role = PEERMAP_WAITER,
                        Timeout timeout = kDefaultTimeout) const {
    peermap_timeline timeline{};
    detail::Check(peermap_timeline_open(get(), &token, role, timeout.count(), &timeline));
    return Timeline(timeline);
  }

  Channel CreateChannel(const ChannelOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    peermap_channel channel{};
    detail::Check(peermap_channel_create(get(), &plain, &channel));
    return Channel(channel);
  }
  Channel OpenChannel(const Token& token, const ChannelOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    peermap_channel channel{};
    detail::Check(peermap_channel_open(get(), &token, &plain, options.timeout.count(), &channel));
    return Channel(channel);
  }
  Group JoinGroup(const std::string& name, const GroupOptions& options = {}) const {
    auto plain = detail::Sized<peermap_group_options>();
    plain.rank = options.rank;
    plain.size = options.size;
    plain.job = options.job.empty() ? nullptr : options.job.c_str();
    plain.device = options.device;
    peermap_group group{};
    detail::Check(peermap_group_join(get(), name.c_str(), &plain, options.timeout.count(), &group));
    return Group(group);
  }

  // Returns the name's new generation.
  uint64_t Publish(const std::string& name, const std::vector<Range>& ranges,
                   const PublishOptions& options = {}) const {
    auto plain = detail::Sized<peermap_publish_options>();
    plain.metadata = options.metadata.data();
    plain.metadata_size = options.metadata.size();
    plain.flags = options.persistent ? PEERMAP_PERSISTENT : 0;
    plain.time_to_live = options.time_to_live.count();
    plain.access = detail::Plain(options.access);
    uint64_t generation = 0;
    detail::Check(peermap_publish(get(), detail::Plain(name), ranges.data(), ranges.size(), &plain,
                                  options.timeout.count(), &generation));
    return generation;
  }
  void RemoveName(const std::string& name, const NameOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    detail::Check(peermap_name_remove(get(), detail::Plain(name), &plain, options.timeout.count()));
  }
  NameInfo GetNameInfo(const std::string& name, const NameOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    auto info = detail::Sized<NameInfo>();
    detail::Check(
        peermap_name_get_info(get(), detail::Plain(name), &plain, options.timeout.count(), &info));
    return info;
  }
  NameInfo WaitForName(const std::string& name, uint64_t generation = 1,
                       const NameOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    auto info = detail::Sized<NameInfo>();
    detail::Check(peermap_name_wait(get(), detail::Plain(name), generation, &plain,
                                    options.timeout.count(), &info));
    return info;
  }
  std::vector<NameInfo> ListNames(Timeout timeout = kDefaultTimeout) const {
    std::vector<NameInfo> names;
    OnNameChange add = [&names](const NameInfo& info) { names.push_back(info); };
    detail::Check(peermap_name_list(get(), detail::CallWithName, &add, timeout.count()));
    return names;
  }
  Watch WatchName(const std::string& name, OnNameChange on_change,
                  const NameOptions& options = {}) const {
    const auto plain = detail::Plain(options);
    detail::Listening<peermap_watch> watch{{},
                                           std::make_shared<OnNameChange>(std::move(on_change))};
    detail::Check(peermap_name_watch(get(), detail::Plain(name), &plain, detail::CallWithName,
                                     watch.on_change.get(), options.timeout.count(), &watch));
    return Watch(watch);
  }
  Attachment Attach(const std::string& name, const AttachOptions& options = {}) const {
    detail::Listening<peermap_attachment> attachment{};
    const auto plain = detail::Plain(options, &attachment);
    detail::Check(
        peermap_attach(get(), detail::Plain(name), &plain, options.timeout.count(), &attachment));
    return Attachment(attachment);
  }
  AttachmentOrClaim AttachOrClaim(const std::string& name,
                                  const AttachOptions& options = {}) const {
    detail::Listening<peermap_attachment> attachment{};
    const auto plain = detail::Plain(options, &attachment);
    peermap_claim claim{};
    detail::Check(peermap_attach_or_claim(get(), detail::Plain(name), &plain,
                                          options.timeout.count(), &attachment, &claim));
    return {Attachment(attachment), Claim(claim)};
  }
  Claim BeginUpdate(const std::string& name, Timeout timeout = kForever) const {
    peermap_claim claim{};
    detail::Check(peermap_update_begin(get(), detail::Plain(name), timeout.count(), &claim));
    return Claim(claim);
  }
  Claim BeginCoordinatedUpdate(const std::string& name, Timeout timeout = kForever) const {
    peermap_claim claim{};
    detail::Check(
        peermap_update_begin_coordinated(get(), detail::Plain(name), timeout.count(), &claim));
    return Claim(claim);
  }

  NameInfo Load(const std::string& path, const LoadOptions& options = {}) const {
    auto plain = detail::Sized<peermap_load_options>();
    plain.name = options.name.empty() ? nullptr : detail::Plain(options.name);
    plain.device = options.device;
    plain.time_to_live = options.time_to_live.count();
    plain.access = detail::Plain(options.access);
    plain.progress = detail::Plain(options.on_progress);
    auto info = detail::Sized<NameInfo>();
    detail::Check(peermap_load(get(), detail::Plain(path), &plain, options.timeout.count(), &info));
    return info;
  }
  void Sleep(const std::string& name, const MoveOptions& options = {}) const {
    const peermap_move_options plain{sizeof plain, detail::Plain(options.on_progress)};
    detail::Check(peermap_name_sleep(get(), detail::Plain(name), &plain, options.timeout.count()));
  }
  void Wake(const std::string& name, const MoveOptions& options = {}) const {
    const peermap_move_options plain{sizeof plain, detail::Plain(options.on_progress)};
    detail::Check(peermap_name_wake(get(), detail::Plain(name), &plain, options.timeout.count()));
  }
  std::string ReadMetadata(const std::string& name, NameInfo* info = nullptr,
                           Timeout timeout = kDefaultTimeout) const {
    auto found = detail::Sized<NameInfo>();
    std::string metadata;
    do {
      metadata.resize(found.metadata_size);
      detail::Check(peermap_name_read_metadata(get(), detail::Plain(name), metadata.data(),
                                               metadata.size(), timeout.count(), &found));
    } while (found.metadata_size != metadata.size());
    if (info != nullptr) *info = found;
    return metadata;
  }

  Tracked CreateTracked(size_t size, const Access& access = {}) const {
    auto plain = detail::Sized<peermap_tracked_options>();
    plain.access = detail::Plain(access);
    peermap_tracked tracked{};
    detail::Check(peermap_tracked_create(get(), size, &plain, &tracked));
    return Tracked(tracked);
  }
  Tracked OpenTracked(const Token& token, Timeout timeout = kDefaultTimeout) const {
    peermap_tracked tracked{};
    detail::Check(peermap_tracked_open(get(), &token, timeout.count(), &tracked));
    return Tracked(tracked);
  }

  // The caller need not set `raw.struct_size`.
  Token RegisterRaw(Raw raw, const ExportOptions& options = {}) const {
    raw.struct_size = sizeof raw;
    const auto plain = detail::Plain(options);
    Token token{};
    detail::Check(peermap_raw_register(get(), &raw, &plain, options.timeout.count(), &token));
    return token;
  }
  void RetireRaw(const Token& token, Timeout timeout = kDefaultTimeout) const {
    detail::Check(peermap_raw_retire(get(), &token, timeout.count()));
  }
  RawView AcquireRaw(const Token& token, Timeout timeout = kDefaultTimeout) const {
    auto raw = detail::Sized<Raw>();
    peermap_view view{};
    detail::Check(peermap_raw_acquire(get(), &token, timeout.count(), &raw, &view));
    return {raw, View(view)};
  }

  void Copy(void* to, const void* from, size_t size) const {
    detail::Check(peermap_copy(get(), to, from, size));
  }
  Policy GetPolicy() const {
    auto policy = detail::Sized<Policy>();
    detail::Check(peermap_get_policy(get(), &policy));
    return policy;
  }

  void Trim(Timeout timeout = kDefaultTimeout) const {
    detail::Check(peermap_trim(get(), timeout.count()));
  }
  void Reclaim(Timeout timeout = kDefaultTimeout, size_t tolerated = 0) const {
    detail::Check(peermap_reclaim(get(), tolerated, timeout.count()));
  }
  void Ping(Timeout timeout = kDefaultTimeout) const {
    detail::Check(peermap_ping(get(), timeout.count()));
  }
  Stats GetStats() const {
    auto stats = detail::Sized<Stats>();
    detail::Check(peermap_get_stats(get(), &stats));
    return stats;
  }
};

}  // namespace peermap

#endif  // PEERMAP_HPP_
