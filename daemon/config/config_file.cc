// CLI11 can read INI too, but it does not report the line of a key.
#include "daemon/config/config_file.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <set>

#include "daemon/config/values.h"

namespace peermap::internal {
namespace {

constexpr std::string_view kFormat = "1";
constexpr std::string_view kSpace = " \t\f\v";
constexpr size_t kMostBytes = size_t{1} << 20;

Status Mistake(std::string_view what) { return Fail(Code::kInvalidArgument, what); }

// Normalises the byte order marks, special spaces and line endings that editors and web pages add.
std::string Plain(std::string_view text) {
  std::string plain(text);
  for (const auto& [from, to] : std::initializer_list<std::pair<std::string_view, const char*>>{
           {"\ufeff", ""}, {"\u200b", ""}, {"\u00a0", " "}, {"\r\n", "\n"}, {"\r", "\n"}}) {
    for (size_t at = 0; (at = plain.find(from, at)) != std::string::npos;) {
      plain.replace(at, from.size(), to);
    }
  }
  return plain;
}

bool IsComment(std::string_view text) { return text.starts_with('#') || text.starts_with(';'); }

// A comment starts the line or follows a space, so that a path may have # and ; in it.
std::string_view WithoutComment(std::string_view text) {
  size_t end = 0;
  while (end < text.size() &&
         !(IsComment(text.substr(end)) &&
           (end == 0 || kSpace.find(text[end - 1]) != std::string_view::npos))) {
    ++end;
  }
  return Strip(text.substr(0, end), kSpace);
}

Result<std::string> ReadValue(std::string_view text) {
  text = Strip(text, kSpace);
  if (!text.starts_with('"') && !text.starts_with('\'')) return std::string(WithoutComment(text));
  const size_t close = text.find(text[0], 1);
  if (close == std::string_view::npos || !WithoutComment(text.substr(close + 1)).empty()) {
    return Mistake("a value in quotes must end with its closing quote");
  }
  return std::string(text.substr(1, close - 1));
}

Result<std::string> ReadSection(std::string_view line) {
  std::vector<std::string> words = Split(line, "[]\". \t");
  if (line.ends_with(']') && words.size() == 2 && Lower(words[0]) == "tenant") return words[1];
  if (words.empty() || Lower(words.back()) == "tenant") words.emplace_back("NAME");
  return Misread(line, "section", Concat("[tenant ", words.back(), "]"));
}

class Parser {
 public:
  std::vector<Assignment> Take() { return std::move(assignments_); }

  Status ReadLine(const std::string& origin, std::string_view line) {
    const std::string_view bare = WithoutComment(line);
    if (bare.empty()) return {};
    if (bare.starts_with('[')) {
      PEERMAP_LET(tenant_, ReadSection(bare));
      assignments_.push_back({.origin = origin, .tenant = tenant_});
      return {};
    }
    const size_t equals = bare.find('=');
    if (equals == std::string_view::npos) {
      const std::vector<std::string> words = Split(bare, ": \t");
      return Misread(
          bare, "setting",
          Concat(words.empty() ? "KEY" : words[0], " = ", words.size() == 2 ? words[1] : "VALUE"));
    }
    std::string key = Lower(Strip(bare.substr(0, equals), kSpace));
    std::ranges::replace(key, '_', '-');
    if (key.empty()) return Mistake("there is no key before the =");
    PEERMAP_LET(std::string value, ReadValue(line.substr(line.find('=') + 1)));
    return Add({origin, tenant_, std::move(key), std::move(value)});
  }

 private:
  Status Add(Assignment assignment) {
    const auto& [origin, tenant, key, value] = assignment;
    if (const auto [first, added] = origins_.try_emplace({tenant, key}, origin); !added) {
      return Mistake(
          Concat(Printable(key), " is set at ", first->second, " too; keep one of them"));
    }
    if (key == "format") {
      if (value == kFormat) return {};
      return Mistake(
          Concat("this release reads format ", kFormat, ", not \"", Printable(value), "\""));
    }
    // The file's author cannot know the service's working folder, so a relative path is refused.
    if (key == "socket" && !value.starts_with('/')) {
      return Misread(value, "absolute path", Concat("/", Strip(value, "~./")));
    }
    assignments_.push_back(std::move(assignment));
    return {};
  }

  std::string tenant_;
  std::vector<Assignment> assignments_;
  std::map<std::pair<std::string, std::string>, std::string> origins_;
};

std::string Quoted(const std::string& value) {
  const Result<std::string> read = ReadValue(value);
  if (read.ok() && *read == value && !value.empty()) return value;
  const char* quote = value.find('"') == std::string::npos ? "\"" : "'";
  return quote + value + quote;
}

std::string TextOf(
    Settings settings,
    const std::function<bool(const std::string& tenant, const std::string& key)>& shows) {
  std::string text = Concat("format = ", kFormat, "\n");
  for (TenantSettings& tenant : settings.tenants) {
    if (!tenant.name.empty()) text += Concat("\n[tenant ", tenant.name, "]\n");
    for (const Setting& setting : AllSettings()) {
      if ((!setting.per_tenant && !tenant.name.empty()) || !shows(tenant.name, setting.key))
        continue;
      text += Concat(setting.key, " = ", Quoted(setting.show({settings, tenant})), "\n");
    }
  }
  return text;
}

}  // namespace

Result<std::vector<Assignment>> ParseConfig(const std::string& path, std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    return Mistake(Concat(Printable(path), ": it is UTF-16, or no text; save it as UTF-8"));
  }
  const std::string plain = Plain(text);
  Parser parser;
  for (size_t start = 0, number = 1; start < plain.size(); ++number) {
    const size_t end = std::min(plain.find('\n', start), plain.size());
    const std::string origin = Concat(Printable(path), ":", number);
    PEERMAP_TRY(parser.ReadLine(origin, plain.substr(start, end - start)).While(origin));
    start = end + 1;
  }
  return parser.Take();
}

Result<std::vector<Assignment>> ReadConfig(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMostBytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad()) return SystemFailure(Concat("cannot read ", Printable(path)));
  if (file.good()) return Mistake(Concat(Printable(path), ": it is over ", HumanSize(kMostBytes)));
  text.resize(file.gcount());
  return ParseConfig(path, text);
}

std::string ConfigText(Settings settings) {
  // If the main section said "none", a tenant that is added to this text would lose its defaults.
  std::set<std::string> unlimited;
  for (size_t i = 0; i < kQuotas.size(); ++i) {
    if (!settings.tenants[0].policy.totals.limits.at(i))
      unlimited.insert(Concat("max-", kQuotas.at(i).name, "-per-tenant"));
  }
  return TextOf(std::move(settings), [&](const std::string& tenant, const std::string& key) {
    return !tenant.empty() || !unlimited.contains(key);
  });
}

std::string AssignedText(Settings settings, const std::vector<Assignment>& assignments) {
  for (TenantSettings& tenant : settings.tenants)
    tenant.socket = std::filesystem::absolute(tenant.socket);
  return TextOf(std::move(settings), [&](const std::string& tenant, const std::string& key) {
    return key == "socket" || std::ranges::any_of(assignments, [&](const Assignment& one) {
             return one.tenant == tenant && one.key == key;
           });
  });
}

}  // namespace peermap::internal
