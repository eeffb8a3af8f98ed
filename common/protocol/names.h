// The protocol's messages about names, as plain structs. peermap.proto documents the fields.
#ifndef PEERMAP_COMMON_PROTOCOL_NAMES_H_
#define PEERMAP_COMMON_PROTOCOL_NAMES_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/protocol.h"

namespace peermap::internal {

// Both start with the number of the client that minted them.
using EditionId = uint64_t;
using StakeId = uint64_t;

inline constexpr size_t kMaxNameTextBytes = 255;
inline constexpr size_t kMaxMetadataBytes = size_t{16} << 20;
// Ranges, and allocations, that one name points to.
inline constexpr size_t kMaxNamedRanges = 65536;

struct Name {
  std::optional<uint32_t> user;
  std::string text;

  auto operator<=>(const Name&) const = default;
};

Status CheckName(std::string_view text);
// `the name "weights"`, fit for a message.
std::string Describe(const Name& name);
Status NoSuchName(const Name& name);

enum class NameState : uint8_t { kAbsent, kFilling, kReady, kUpdating, kTorn, kAsleep };

struct NameInfo {
  Name name;
  EditionId edition = 0;
  NameState state = NameState::kAbsent;
  uint64_t generation = 0;
  uint64_t range_count = 0;
  uint64_t size = 0;
  uint64_t metadata_size = 0;
  BackendKind backend = BackendKind::kNone;
  int32_t device_ordinal = 0;
  bool persistent = false;
  int64_t time_to_live = 0;
  uint32_t attachments = 0;
  bool claimed = false;
  int32_t writer_pid = 0;
  EditionId origin = 0;
  bool moved = false;
  bool mixed = false;
  bool exclusive = false;
  uint64_t pause = 0;
  StakeId claim = 0;

  // Whether the two agree in every field that a watcher is notified about.
  bool StandsAs(const NameInfo& other) const {
    return edition == other.edition && state == other.state && generation == other.generation &&
           claimed == other.claimed;
  }
};

// Shared, since it may be large. Never null.
using Metadata = std::shared_ptr<const std::string>;
inline Metadata MakeMetadata(std::string bytes = {}) {
  return std::make_shared<const std::string>(std::move(bytes));
}

// What a name points to, at its publisher's addresses.
struct Contents {
  struct Range {
    uint64_t address = 0;
    uint64_t length = 0;
  };
  // The pieces that a range touches.
  struct Extent {
    size_t first = 0;
    size_t last = 0;
  };

  // Fails unless the pieces are allocations in rising order, and each range lies in one of them or
  // in adjacent VMM chunks of one device.
  Result<std::vector<Extent>> Locate() const;
  uint64_t Size() const;

  std::vector<Object> pieces;
  std::vector<Range> ranges;
};

// Whether memory of this kind is kept alive by a descriptor of its own.
constexpr bool CanPersist(Kind kind) { return kind == Kind::kHost || kind == Kind::kVmm; }

struct GetName {
  Name name;
};
struct ListNames {
  Name after;
  bool details = false;
};
struct PutMetadata {
  uint64_t offset = 0;
  std::string data;
};
struct Publish {
  enum class Move : uint8_t { kNone, kSleep, kWake };
  struct Range {
    ObjectId object = 0;
    uint64_t offset = 0;
    uint64_t length = 0;
  };
  EditionId edition = 0;
  std::string name;
  std::vector<Range> ranges;
  PutMetadata metadata;
  bool persistent = false;
  int64_t time_to_live = 0;
  Access access;
  Move move = Move::kNone;
  StakeId claim = 0;
};
struct RemoveName {
  Name name;
  uint64_t id = 0;
  // 0 for whichever edition the name has.
  uint64_t edition = 0;
};
enum class StakeKind : uint8_t { kNone, kAttachment, kFill, kUpdate, kWatch, kPause };
enum class Readers : uint8_t { kNone, kGuarded, kAll };
struct Stake {
  StakeId id = 0;
  StakeKind kind = StakeKind::kNone;
  Name name;
  bool unready = false;
  EditionId edition = 0;
  bool guarded = false;
  Readers readers = Readers::kNone;
  uint64_t outdated = 0;
  bool moves = false;
  bool for_updates = false;
};
struct ReaderState {
  StakeId stake = 0;
  bool guarded = false;
  uint64_t pause = 0;
};
struct Restake {
  std::vector<Stake> stakes;
};
struct Commit {
  StakeId stake = 0;
  std::string name;
  std::optional<PutMetadata> metadata;
  bool partial = false;
};
struct DropStake {
  StakeId id = 0;
  bool untouched = false;
};

struct NameDetails {
  Uuid device_uuid{};
  // Null if it is not known.
  std::shared_ptr<const Process> publisher;
  int64_t age = 0;
  int64_t idle = 0;
};

struct Named {
  std::vector<NameInfo> names;
  StakeKind taken = StakeKind::kNone;
  // Null but for an attachment.
  std::shared_ptr<const Contents> contents;
  Metadata metadata;
  bool must_pause = false;
  std::vector<NameDetails> details;
};
struct NameNotice {
  StakeId stake = 0;
  NameInfo info;
};

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_PROTOCOL_NAMES_H_
