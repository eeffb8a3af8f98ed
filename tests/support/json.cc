#include "tests/support/json.h"

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace peermap::testing {
namespace {

template <typename Number, typename... Base>
Number Convert(std::string_view text, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  if (error != std::errc() || end != text.end()) {
    throw std::runtime_error("JSON: bad number '" + std::string(text) + "'");
  }
  return number;
}

void AppendUtf8(std::string& text, uint32_t point) {
  const int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  const uint32_t lead = trailing == 0 ? 0 : 0xff80U >> trailing;
  text += static_cast<char>(lead | (point >> (6 * trailing)));
  for (int left = trailing - 1; left >= 0; --left) {
    text += static_cast<char>(0x80 | ((point >> (6 * left)) & 0x3f));
  }
}

}  // namespace

class Json::Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Json Document() {
    Json value = Value();
    SkipSpace();
    Expect(rest_.empty());
    return value;
  }

 private:
  Json Value() {
    Json value;
    if (Take("{")) {
      value.type_ = Type::kObject;
      Members(value, "}");
    } else if (Take("[")) {
      value.type_ = Type::kArray;
      Members(value, "]");
    } else if (Take("\"")) {
      value.type_ = Type::kString;
      value.text_ = String();
    } else {
      value.text_ = Next(std::min(rest_.find_first_of(",]} \t\r\n"), rest_.size()));
      if (value.text_ == "true" || value.text_ == "false") {
        value.type_ = Type::kBoolean;
      } else if (value.text_ != "null") {
        value.type_ = Type::kNumber;
        Expect(value.text_.find_first_not_of("0123456789+-.eE") == std::string::npos);
        Convert<double>(value.text_);
      }
    }
    return value;
  }

  void Members(Json& parent, std::string_view end) {
    if (Take(end)) return;
    do {
      if (parent.type_ == Type::kObject) {
        Expect(Take("\""));
        parent.keys_.push_back(String());
        Expect(Take(":"));
      }
      parent.values_.push_back(Value());
    } while (Take(","));
    Expect(Take(end));
  }

  std::string String() {
    std::string text;
    for (char letter = Next(1)[0]; letter != '"'; letter = Next(1)[0]) {
      Expect(static_cast<unsigned char>(letter) >= ' ');
      if (letter == '\\') {
        AppendUtf8(text, Escape());
      } else {
        text += letter;
      }
    }
    return text;
  }

  uint32_t Escape() {
    const char letter = Next(1)[0];
    if (letter != 'u') {
      const size_t index = std::string_view("\"\\/bfnrt").find(letter);
      Expect(index != std::string_view::npos);
      return "\"\\/\b\f\n\r\t"[index];
    }
    const auto high = Convert<uint32_t>(Next(4), 16);
    if (high < 0xd800 || high > 0xdbff) return high;
    Expect(Next(2) == "\\u");
    return 0x10000 + ((high & 0x3ff) << 10) + (Convert<uint32_t>(Next(4), 16) & 0x3ff);
  }

  void SkipSpace() { Next(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool Take(std::string_view mark) {
    SkipSpace();
    return rest_.starts_with(mark) && !Next(mark.size()).empty();
  }

  std::string_view Next(size_t count) {
    Expect(count <= rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  void Expect(bool condition) const {
    if (condition) return;
    throw std::runtime_error("JSON: bad text before '" + std::string(rest_.substr(0, 60)) + "'");
  }

  std::string_view rest_;
};

Json Json::Parse(std::string_view text) { return Parser(text).Document(); }

bool Json::Has(std::string_view key) const { return std::ranges::find(keys_, key) != keys_.end(); }

const Json& Json::operator[](std::string_view key) const {
  const auto found = std::ranges::find(keys_, key);
  if (found == keys_.end()) throw std::runtime_error("JSON: no member '" + std::string(key) + "'");
  return values_[found - keys_.begin()];
}

const std::vector<Json>& Json::items() const { return Require(Type::kArray).values_; }
const std::string& Json::text() const { return Require(Type::kString).text_; }
int64_t Json::integer() const { return Convert<int64_t>(Require(Type::kNumber).text_); }
double Json::number() const { return Convert<double>(Require(Type::kNumber).text_); }
bool Json::boolean() const { return Require(Type::kBoolean).text_ == "true"; }

const Json& Json::Require(Type type) const {
  if (type != type_) throw std::runtime_error("JSON: value '" + text_ + "' is of another type");
  return *this;
}

}  // namespace peermap::testing
