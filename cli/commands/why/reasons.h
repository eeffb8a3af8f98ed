// The reasons why an object is not yet safe to free.
#ifndef PEERMAP_CLI_COMMANDS_WHY_REASONS_H_
#define PEERMAP_CLI_COMMANDS_WHY_REASONS_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/rpc/dump.h"
#include "console/output/palette.h"

namespace peermap::cli {

// All that is known of an object.
struct Evidence {
  Object object;
  // The object's parts, and the ranges that contain the object or any of its parts.
  std::vector<Object> relatives;
  // The numbers of the clients that are disconnected.
  std::set<uint64_t> disconnected;
  std::set<std::string> persistent_names;
  // The caller is not the owner's user, and so sees only the holders of its own user.
  bool partial = false;
  // What --socket was given.
  std::optional<std::string> socket;
};

struct Reason {
  // For a process: "open", "idle", "disconnected" or "absent". Otherwise "name" or "loans".
  std::string type;
  // Whether this reason blocks a retire, or would block one.
  bool blocks = false;
  std::string fact;
  std::string advice;

  std::optional<Process> process;
  uint64_t views = 0;
  // The related objects through which the process holds the object.
  std::vector<uint64_t> through;
  std::string name;
  std::vector<LoanEntry> loans;
};

// Reasons that block a retire come first.
std::vector<Reason> FindReasons(const Evidence& evidence);

std::string ReasonsAsText(const Evidence& evidence, const Palette& palette);
std::string ReasonsAsJson(const Evidence& evidence);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_COMMANDS_WHY_REASONS_H_
