#include "cli/json.h"

#include <array>
#include <charconv>
#include <cmath>

#include "cli/text.h"

namespace peermap::cli {

Json::Json(std::string_view value) : text_("\"") {
  for (const char c : Printable(value)) {
    if (c == '"' || c == '\\') text_ += '\\';
    text_ += c;
  }
  text_ += '"';
}

Json Json::Exact(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const internal::Character first =
        internal::FirstCharacter(text).value_or(internal::Character{0xfffd, 1});
    if (first.point == '"' || first.point == '\\') quoted += '\\';
    quoted +=
        first.harmless ? std::string(text.substr(0, first.length)) : "\\u" + Hex(first.point, 4);
    text.remove_prefix(first.length);
  }
  return FromText(quoted + '"');
}

Json::Json(double value) {
  if (!std::isfinite(value)) return;
  std::array<char, 32> digits{};
  text_.assign(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

Json& Json::Set(std::string_view key, const Json& value) {
  return Insert(Json(key).text_ + ": " + value.text_);
}

Json& Json::Push(const Json& value) { return Insert(value.text_); }

Json& Json::Insert(const std::string& member) {
  const bool first = text_.size() == 2;
  text_.insert(text_.size() - 1, first ? member : ", " + member);
  return *this;
}

}  // namespace peermap::cli
