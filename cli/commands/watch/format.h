// The lines of `peermap watch`. Each ends with its newline.
#ifndef PEERMAP_CLI_COMMANDS_WATCH_FORMAT_H_
#define PEERMAP_CLI_COMMANDS_WATCH_FORMAT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cli/rpc/change.h"
#include "console/output/json.h"
#include "console/output/palette.h"

namespace peermap::cli {

class WatchFormat {
 public:
  WatchFormat(bool json, Palette palette) : json_(json), palette_(palette) {}

  std::string Of(const Change& change) const;

  // Lines about the state of the watch itself.
  std::string Watching(const std::string& socket, const std::vector<std::string>& unseen) const;
  std::string Missed(uint64_t count) const;
  std::string Lost(const std::string& reason) const;
  std::string Reconnected(const std::string& socket) const;

 private:
  std::string Note(const char* type, const char* key, const Json& value,
                   const std::string& text) const;

  bool json_;
  Palette palette_;
};

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_COMMANDS_WATCH_FORMAT_H_
