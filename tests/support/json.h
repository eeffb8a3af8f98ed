// A strict reader of JSON, for checking what the programs print.
#ifndef PEERMAP_TESTS_SUPPORT_JSON_H_
#define PEERMAP_TESTS_SUPPORT_JSON_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace peermap::testing {

// Bad text, a missing member or a value of another type throws.
class Json {
 public:
  static Json Parse(std::string_view text);

  bool Has(std::string_view key) const;
  const Json& operator[](std::string_view key) const;
  const Json& operator[](size_t index) const { return items().at(index); }
  size_t size() const { return items().size(); }

  const std::vector<Json>& items() const;
  const std::string& text() const;
  int64_t integer() const;
  double number() const;
  bool boolean() const;
  bool is_null() const { return type_ == Type::kNull; }

 private:
  enum class Type : uint8_t { kNull, kBoolean, kNumber, kString, kArray, kObject };
  class Parser;

  const Json& Require(Type type) const;

  Type type_ = Type::kNull;
  // A string's content, or another scalar as it was written.
  std::string text_;
  // Of an array or an object; an object has a key for each.
  std::vector<Json> values_;
  std::vector<std::string> keys_;
};

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_SUPPORT_JSON_H_
