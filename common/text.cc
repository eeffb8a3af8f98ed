#include "common/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

namespace peermap::internal {
namespace {

constexpr std::string_view kUnits = "KMGTPE";

bool IsHarmless(uint32_t point) {
  const bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
  // Line separators, and the marks that reorder the text round them.
  const bool layout = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
  return !control && !layout;
}

}  // namespace

std::optional<Character> FirstCharacter(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return Character{lead, 1, IsHarmless(lead)};
  if (lead < 0xc2 || lead > 0xf4) return std::nullopt;
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length) return std::nullopt;
  uint32_t point = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<uint8_t>(text[i]);
    if ((next & 0xc0) != 0x80) return std::nullopt;
    point = point << 6 | (next & 0x3f);
  }
  constexpr std::array<uint32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  if (point < kLeast.at(length) || point > 0x10ffff || surrogate) return std::nullopt;
  return Character{point, length, IsHarmless(point)};
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const std::optional<Character> first = FirstCharacter(text);
    if (!first) return false;
    text.remove_prefix(first->length);
  }
  return true;
}

std::string Hex(uint64_t value, int width) {
  std::array<char, 16> digits{};
  const char* begin = digits.data();
  const char* end = std::to_chars(digits.begin(), digits.end(), value, 16).ptr;
  return std::string(std::max<ptrdiff_t>(0, width - (end - begin)), '0').append(begin, end);
}

std::string HumanSize(uint64_t bytes) {
  if (bytes < 1024) return Concat(bytes, " B");
  auto value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= 1024;
  const auto tenths = static_cast<uint64_t>((value * 20) + 1) / 2;
  return Concat(tenths / 10, ".", tenths % 10, " ", kUnits.substr(unit, 1), "iB");
}

std::optional<uint64_t> ParseSize(std::string_view text) {
  text = Strip(text, " \t\r\n");
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc()) return std::nullopt;
  std::string unit(Strip({end, text.end()}, " "));
  for (char& c : unit) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  if (unit.empty() || unit == "B") return value;
  const size_t power = kUnits.find(unit[0]);
  const std::string_view rest = std::string_view(unit).substr(1);
  if (power == std::string_view::npos || (!rest.empty() && rest != "B" && rest != "IB")) {
    return std::nullopt;
  }
  const size_t shift = 10 * (power + 1);
  if (value > std::numeric_limits<uint64_t>::max() >> shift) return std::nullopt;
  return value << shift;
}

std::string Printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const std::optional<Character> first = FirstCharacter(text);
    const size_t length = first && first->harmless ? first->length : 0;
    safe += length == 0 ? "?" : text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string_view Strip(std::string_view text, std::string_view characters) {
  const size_t first = text.find_first_not_of(characters);
  if (first == std::string_view::npos) return "";
  return text.substr(first, text.find_last_not_of(characters) + 1 - first);
}

}  // namespace peermap::internal
