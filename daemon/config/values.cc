#include "daemon/config/values.h"

#include <arpa/inet.h>
#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <numeric>

#include "common/os/socket_path.h"

namespace peermap::internal {
namespace {

constexpr std::string_view kDigits = "0123456789";

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replacing = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replacing, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

template <typename Number>
std::optional<Number> ReadNumber(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// Guesses what the text meant: its number, followed by the most similar of `units`. Returns
// `example` if `fits` rejects the guess.
std::string NearestQuantity(std::string_view text, const std::vector<std::string>& units,
                            bool (*fits)(std::string_view), const char* example) {
  text.remove_prefix(std::min(text.find_first_of(kDigits), text.size()));
  std::string number(text.substr(0, text.find_first_not_of("0123456789.,")));
  const std::string unit = Lower(Strip(text.substr(number.size()), " "));
  // "1,500" has a separator of thousands, and "1,5" a decimal comma.
  if (number.size() > 4 && number[number.size() - 4] == ',') std::erase(number, ',');
  std::ranges::replace(number, ',', '.');
  std::vector<std::string> alike;
  std::ranges::copy_if(units, std::back_inserter(alike), [&](const std::string& each) {
    return Lower(each).starts_with(unit.substr(0, 1));
  });
  const std::string guess =
      number + (unit.empty() ? "" : Nearest(unit, alike.empty() ? units : alike));
  return fits(guess) ? guess : example;
}

bool IsTime(std::string_view text) {
  const auto time = ParseDuration(text);
  return time && *time >= std::chrono::milliseconds(1) && *time <= std::chrono::days(365);
}

// NOLINTBEGIN(concurrency-mt-unsafe): settings are read before there is another thread
template <typename Entry, typename Id>
struct Accounts {
  const char* what;
  Entry* (*find)(const char*);
  Entry* (*next)();
  void (*rewind)();
  char* Entry::* name;
  Id Entry::* id;

  Result<std::vector<uint32_t>> Read(std::string_view text) const {
    std::vector<uint32_t> ids;
    if (MeansNone(text)) return ids;
    for (const std::string& word : Split(text, ", \t")) {
      const std::optional<uint32_t> number = ReadNumber<uint32_t>(word);
      const Entry* named = number ? nullptr : find(word.c_str());
      if (!number && named == nullptr) return Misread(word, what, Nearest(word, Names()));
      ids.push_back(number ? *number : named->*id);
    }
    return ids;
  }

  std::vector<std::string> Names() const {
    std::vector<std::string> names{"none"};
    rewind();
    while (const Entry* entry = next()) names.emplace_back(entry->*name);
    return names;
  }
};
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

bool MeansNone(std::string_view text) {
  const std::string word = Lower(text);
  return word.empty() || word == "none" || word == "off" || word == "never";
}

std::vector<std::string> Split(std::string_view text, std::string_view separators) {
  std::vector<std::string> words;
  while (!(text = Strip(text, separators)).empty()) {
    text.remove_prefix(words.emplace_back(text.substr(0, text.find_first_of(separators))).size());
  }
  return words;
}

std::string Nearest(std::string_view text, const std::vector<std::string>& words) {
  const std::string typed = Lower(text.substr(0, 256));
  const auto nearest = std::ranges::min_element(words, {}, [&](const std::string& word) {
    // Prefer a word that contains the whole text, which is then probably an abbreviation.
    const bool contains = typed.size() > 3 && word.find(typed) != std::string::npos;
    return std::pair(!contains, EditDistance(typed, Lower(word)));
  });
  return nearest == words.end() ? "" : *nearest;
}

Status Misread(std::string_view text, std::string_view what, std::string_view nearest) {
  return Fail(Code::kInvalidArgument, "\"", Printable(text.substr(0, 256)), "\" is no ", what,
              "; did you mean ", Printable(nearest), "?");
}

Result<size_t> ReadCount(std::string_view text) {
  if (const auto count = ReadNumber<size_t>(text); count && *count > 0) return *count;
  std::string digits(text.ends_with(".0") ? text.substr(0, text.size() - 2) : text);
  std::erase_if(digits, [](char c) { return kDigits.find(c) == std::string_view::npos; });
  const size_t nearest = ParseSize(text).value_or(ReadNumber<size_t>(digits).value_or(4096));
  return Misread(text, "whole number above 0", ShowCount(std::max<size_t>(nearest, 1)));
}

std::string ShowCount(size_t count) { return Concat(count); }

Result<size_t> ReadSize(std::string_view text) {
  if (const auto size = ParseSize(text)) return *size;
  const auto fits = [](std::string_view guess) { return ParseSize(guess).has_value(); };
  return Misread(text, "size",
                 NearestQuantity(text, {"GiB", "MiB", "KiB", "TiB", "B"}, fits, "80GiB"));
}

std::string ShowSize(size_t bytes) {
  const char* largest = "";
  for (const char* unit : {"KiB", "MiB", "GiB", "TiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    largest = unit;
  }
  return Concat(bytes, largest);
}

Result<std::optional<std::chrono::nanoseconds>> ReadTimeOrNever(std::string_view text) {
  if (MeansNone(text)) return std::nullopt;
  if (IsTime(text)) return ParseDuration(text);
  const char* example = text.find_first_of("123456789") == std::string_view::npos ? "never" : "90s";
  return Misread(text, "time from 1ms to 365d",
                 NearestQuantity(text, {"s", "ms", "min", "h", "d"}, IsTime, example));
}

std::string ShowTimeOrNever(std::optional<std::chrono::nanoseconds> time) {
  if (!time) return "never";
  const auto milliseconds = std::chrono::duration_cast<std::chrono::milliseconds>(*time).count();
  return milliseconds % 1000 == 0 ? Concat(milliseconds / 1000, "s") : Concat(milliseconds, "ms");
}

Result<std::optional<std::chrono::nanoseconds>> ReadWait(std::string_view text) {
  if (Lower(text) == "forever") return std::nullopt;
  if (IsTime(text) || ParseDuration(text) == std::chrono::nanoseconds(0))
    return ParseDuration(text);
  return Misread(text, "time from 0 to 365d, nor \"forever\"",
                 NearestQuantity(text, {"s", "ms", "min", "h", "d"}, IsTime, "60s"));
}

std::string ShowWait(std::optional<std::chrono::nanoseconds> time) {
  return time ? ShowTimeOrNever(time) : "forever";
}

std::string ShowOnOrOff(bool on) { return on ? "on" : "off"; }

Result<bool> ReadOnOrOff(std::string_view text) {
  const std::string word = Lower(text);
  if (word == "on" || word == "yes" || word == "true" || word == "1") return true;
  if (word == "off" || word == "no" || word == "false" || word == "0") return false;
  return Misread(text, "switch", Nearest(word, {"on", "off"}));
}

Result<std::vector<uint32_t>> ReadUsers(std::string_view text) {
  return Accounts<passwd, uid_t>{"user",   getpwnam,         getpwent,
                                 setpwent, &passwd::pw_name, &passwd::pw_uid}
      .Read(text);
}

Result<std::vector<uint32_t>> ReadGroups(std::string_view text) {
  return Accounts<group, gid_t>{"group",  getgrnam,        getgrent,
                                setgrent, &group::gr_name, &group::gr_gid}
      .Read(text);
}

std::string ShowIds(const std::vector<uint32_t>& ids) {
  std::string text;
  for (const uint32_t id : ids) text += Concat(text.empty() ? "" : ", ", id);
  return text.empty() ? "none" : text;
}

Result<std::string> ReadText(std::string_view text) {
  if (Printable(text) == text) return std::string(text);
  return Misread(text, "printable text", text);
}

Result<std::string> ReadLogLevel(std::string_view text) {
  const std::vector<std::string> levels{"info", "debug", "warn", "warning", "error"};
  if (std::ranges::count(levels, Lower(text)) != 0) return Lower(text);
  return Misread(text, "log level", Nearest(text, levels));
}

Result<std::string> ReadSocketPath(std::string_view text) {
  PEERMAP_TRY(SocketAddress(std::string(text)).status());
  if (text.find('\0') != std::string_view::npos) return Misread(text, "path", text);
  // Prefer an absolute path, because the daemon may leave its working folder. Keep the relative
  // path if the absolute one is too long for a socket.
  std::error_code error;
  const std::string whole = std::filesystem::absolute(text, error);
  return !error && SocketAddress(whole).ok() ? whole : std::string(text);
}

Result<std::string> ReadAddressOrOff(std::string_view text) {
  if (MeansNone(text)) return std::string();
  const size_t colon = text.rfind(':');
  std::string host(colon == std::string_view::npos ? "localhost" : text.substr(0, colon));
  const std::string_view digits = text.substr(colon + 1);
  if (Lower(host) == "localhost") host = "127.0.0.1";
  if (host.empty()) host = "0.0.0.0";
  in6_addr address{};
  const bool known =
      host.starts_with('[') && host.ends_with(']')
          ? inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &address) == 1
          : inet_pton(AF_INET, host.c_str(), &address) == 1;
  const uint16_t port = ReadNumber<uint16_t>(digits).value_or(0);
  if (known && port != 0) return Concat(host, ":", port);
  return Misread(text, "IP address and port",
                 Concat(known ? host : "127.0.0.1", ":", port != 0 ? port : 9464));
}

}  // namespace peermap::internal
