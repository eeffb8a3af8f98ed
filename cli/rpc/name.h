// What a daemon says of a name, as a plain struct.
#ifndef PEERMAP_CLI_RPC_NAME_H_
#define PEERMAP_CLI_RPC_NAME_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "cli/rpc/dump.h"

namespace peermap::cli {

struct NameKey {
  std::string tenant;
  uint32_t uid = 0;
  std::string text;
  // For a removal, the edition that was listed; 0 for any.
  uint64_t edition = 0;

  bool operator==(const NameKey& other) const {
    return tenant == other.tenant && uid == other.uid && text == other.text;
  }
};

struct NameEntry {
  NameKey key;
  std::string state;
  uint64_t generation = 0;
  // Of its first range. Both are empty if it has none.
  std::string device;
  std::string device_uuid;
  uint64_t size = 0;
  uint64_t range_count = 0;
  uint64_t metadata_size = 0;
  bool persistent = false;
  std::optional<std::chrono::nanoseconds> time_to_live;
  uint32_t attachments = 0;
  int32_t writer_pid = 0;
  // A daemon or a record of the first release lacks these.
  std::optional<Process> publisher;
  std::optional<std::chrono::nanoseconds> age;
  // 0 during a use.
  std::optional<std::chrono::nanoseconds> idle;
};

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_RPC_NAME_H_
