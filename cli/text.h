// Numbers and users' text, made fit to read on a terminal.
#ifndef PEERMAP_CLI_TEXT_H_
#define PEERMAP_CLI_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/text.h"

namespace peermap::cli {

inline constexpr size_t kLineWidth = 80;

using internal::Concat;
using internal::Hex;
using internal::HumanSize;
using internal::Printable;

// Cuts UTF-8 text to `width` characters, the last three of which are then dots.
std::string Shorten(std::string_view text, size_t width);

// Breaks text between words. A word longer than `width` stays whole, so a path can be copied.
std::vector<std::string> Wrap(std::string_view text, size_t width);

// Wrapped to the line width, with each line indented and ended.
std::string Paragraph(std::string_view text, size_t indent = 0);

std::string Fixed(double value, int decimals);

// "68.2 ns", "153 us", "2.50 s"
std::string HumanDuration(double nanoseconds);

// "1 event", "2 events"
std::string Count(uint64_t count, std::string_view noun);

// Writes to standard output and flushes it. Throws a Failure if it cannot.
void Print(std::string_view text);

// Writes "program: message" to standard error.
void PrintError(std::string_view program, std::string_view message);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_TEXT_H_
