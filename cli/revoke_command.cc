#include <charconv>

#include "cli/commands.h"
#include "cli/daemon_calls.h"
#include "cli/dump_format.h"
#include "cli/failure.h"
#include "cli/text.h"
#include "common/socket_path.h"

namespace peermap::cli {
namespace {

// Every digit is asked for, so that an address, a PID or a clipped id cannot name another object.
uint64_t ParseId(const std::string& text) {
  constexpr size_t kDigits = 16;
  uint64_t id = 0;
  const char* end = text.data() + text.size();
  if (text.size() != kDigits || std::from_chars(text.data(), end, id, 16).ptr != end) {
    throw Failure(kExitUsage, "\"" + Shorten(Printable(text), 2 * kDigits) +
                                  "\" is not an id; give the 16 hex digits from `peermap dump`");
  }
  return id;
}

}  // namespace

int RevokeCommand(const CommonOptions& options, const std::string& id) {
  const uint64_t object = ParseId(id);
  const std::string socket = options.socket ? *options.socket : internal::DefaultSocketPath();
  const std::vector<Process> holders = Revoke(socket, options.timeout, object);
  Print(options.json ? RevokedAsJson(object, holders) : RevokedAsText(object, holders));
  return kExitOk;
}

}  // namespace peermap::cli
