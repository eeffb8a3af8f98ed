#include "cli/text.h"

#include <array>
#include <cerrno>
#include <cstdio>

#include "cli/failure.h"

namespace peermap::cli {

std::string Shorten(std::string_view text, size_t width) {
  size_t characters = 0;
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool continues_character = (static_cast<uint8_t>(text[i]) & 0xc0) == 0x80;
    if (continues_character) continue;
    if (characters + 3 == width) kept = i;
    if (characters++ == width) return Concat(text.substr(0, kept), "...");
  }
  return std::string(text);
}

std::vector<std::string> Wrap(std::string_view text, size_t width) {
  std::vector<std::string> lines;
  while (text.size() > width) {
    size_t space = text.rfind(' ', width);
    if (space == std::string_view::npos) space = text.find(' ');
    if (space == std::string_view::npos) break;
    lines.emplace_back(text.substr(0, space));
    text.remove_prefix(space + 1);
  }
  lines.emplace_back(text);
  return lines;
}

std::string Paragraph(std::string_view text, size_t indent) {
  std::string result;
  for (const std::string& line : Wrap(text, kLineWidth - indent)) {
    result += std::string(indent, ' ') + line + "\n";
  }
  return result;
}

std::string Fixed(double value, int decimals) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.*f", decimals, value);
  return text.data();
}

std::string HumanDuration(double nanoseconds) {
  constexpr std::array<const char*, 4> kUnits = {" ns", " us", " ms", " s"};
  double value = nanoseconds;
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < kUnits.size(); ++unit) value /= 1000;
  const int decimals = value < 9.995 ? 2 : (value < 99.95 ? 1 : 0);
  return Fixed(value, decimals) + kUnits[unit];
}

std::string Count(uint64_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

void Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Failure(kExitFailed, "cannot write the output: " + ErrorText(errno));
  }
}

void PrintError(std::string_view program, std::string_view message) {
  std::fputs((std::string(program) + ": " + Printable(message) + "\n").c_str(), stderr);
}

}  // namespace peermap::cli
