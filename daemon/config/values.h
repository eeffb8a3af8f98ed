// Parses the values of settings as people write them, and formats values so that they parse back. A
// parse error suggests the nearest valid value.
#ifndef PEERMAP_DAEMON_CONFIG_VALUES_H_
#define PEERMAP_DAEMON_CONFIG_VALUES_H_

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace peermap::internal {

// Returns the word that is most similar to `text`, or the first such word in a tie. Returns an
// empty string if `words` is empty.
std::string Nearest(std::string_view text, const std::vector<std::string>& words);
// Returns the error `"TEXT" is no WHAT; did you mean NEAREST?`.
Status Misread(std::string_view text, std::string_view what, std::string_view nearest);

// Whether the text is "none", "off", "never" or empty.
bool MeansNone(std::string_view text);

Result<size_t> ReadCount(std::string_view text);
std::string ShowCount(size_t count);

Result<size_t> ReadSize(std::string_view text);
std::string ShowSize(size_t bytes);

Result<std::optional<std::chrono::nanoseconds>> ReadTimeOrNever(std::string_view text);
std::string ShowTimeOrNever(std::optional<std::chrono::nanoseconds> time);
// Accepts a time, 0, or "forever".
Result<std::optional<std::chrono::nanoseconds>> ReadWait(std::string_view text);
std::string ShowWait(std::optional<std::chrono::nanoseconds> time);

Result<bool> ReadOnOrOff(std::string_view text);
std::string ShowOnOrOff(bool on);

// These two accept "none", or names and numbers separated by commas or spaces.
Result<std::vector<uint32_t>> ReadUsers(std::string_view text);
Result<std::vector<uint32_t>> ReadGroups(std::string_view text);
std::string ShowIds(const std::vector<uint32_t>& ids);

Result<std::string> ReadText(std::string_view text);
Result<std::string> ReadLogLevel(std::string_view text);
Result<std::string> ReadSocketPath(std::string_view text);
// Returns a numeric ADDRESS:PORT, or an empty string for "off". A port alone means loopback.
Result<std::string> ReadAddressOrOff(std::string_view text);

// Splits the text at any of the separators, and drops empty words.
std::vector<std::string> Split(std::string_view text, std::string_view separators);

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_CONFIG_VALUES_H_
