#include "cli/args/options.h"

#include <pwd.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>

#include "cli/output/entry_format.h"
#include "cli/rpc/change.h"
#include "common/protocol/backends.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

using Text = const std::string&;

[[noreturn]] void Refuse(std::string_view text, std::string_view why) {
  throw std::invalid_argument(Concat("\"", Shorten(Printable(text), 32), "\" is ", why));
}

std::string NotEmpty(Text text) {
  if (text.empty()) throw std::invalid_argument("must not be empty");
  return text;
}

template <typename Number>
std::optional<Number> ParseNumber(Text text) {
  Number number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (stop != end || error != std::errc()) return std::nullopt;
  return number;
}

std::chrono::nanoseconds ParseTime(Text text, std::chrono::milliseconds least) {
  const std::optional<std::chrono::nanoseconds> time = internal::ParseDuration(text);
  if (!time) Refuse(text, "not a time such as 90s, 500ms or 2min");
  if (*time < least || *time > std::chrono::hours(24)) {
    Refuse(text, Concat("not from ", least.count(), "ms to 24h"));
  }
  return *time;
}

std::string OneOf(const std::vector<std::string>& choices, std::string_view text) {
  if (std::ranges::find(choices, text) == choices.end()) {
    Refuse(text, "not one of " + Join(choices, ", "));
  }
  return std::string(text);
}

}  // namespace

Option Flag(Text name, Text help, bool Arguments::* flag, Text letter) {
  return {.name = name,
          .help = help,
          .store = [flag](Text, Arguments& given) { given.*flag = true; },
          .letter = letter};
}

Option SocketOption() {
  return {.name = "--socket",
          .value = "PATH",
          .help = "The daemon's socket; overrides PEERMAP_SOCKET",
          .store = [](Text text, Arguments& given) { given.common.socket = NotEmpty(text); },
          .offer = Option::kFiles};
}

Option JsonOption(Text help) {
  return {"--json", "", help, [](Text, Arguments& given) { given.common.json = true; }};
}

Option TimeoutOption(std::chrono::seconds usual) {
  return {"--timeout", "TIME",
          Concat("How long to wait for each answer (default ", usual.count(), "s)"),
          [](Text text, Arguments& given) {
            given.common.timeout = ParseTime(text, std::chrono::milliseconds(1));
          }};
}

Option IntervalOption() {
  return {"--interval", "TIME", "Between updates, such as 500ms or 2min (default 1s)",
          [](Text text, Arguments& given) {
            given.interval = ParseTime(text, std::chrono::milliseconds(10));
          }};
}

Option DeviceOption(Text help) {
  return {.name = "--device",
          .value = "DEVICE",
          .help = help,
          .store = [](Text text, Arguments& given) { given.device = NotEmpty(text); },
          .choices = {"host", "cuda:0", "hip:0"}};
}

Option DeviceFilterOption() {
  Option option = DeviceOption("Only this device: host, cuda, cuda:0, 0 or a UUID's start");
  option.choices.clear();
  for (const auto& backend : std::span(internal::kBackends).subspan(1)) {
    option.choices.emplace_back(backend.name);
  }
  return option;
}

Option PidFilterOption() {
  const auto store = [](Text text, Arguments& given) {
    given.pid = ParseNumber<int32_t>(text).value_or(0);
    if (given.pid <= 0) Refuse(text, "not a PID");
  };
  return {.name = "--pid",
          .value = "PID",
          .help = "Only this process, and what it owns or holds",
          .store = store,
          .offer = Option::kPids};
}

Option TypeFilterOption() {
  const std::vector<std::string> types(kChangeTypes.begin(), kChangeTypes.end());
  const auto store = [types](Text text, Arguments& given) {
    for (const auto word : std::views::split(NotEmpty(text), ',')) {
      given.types.push_back(OneOf(types, internal::Strip({word.begin(), word.end()}, " ")));
    }
  };
  return {.name = "--type",
          .value = "TYPE,...",
          .help = "Only these types of change",
          .store = store,
          .choices = types,
          .repeats = true};
}

Option UserOption(Text help) {
  const auto store = [](Text text, Arguments& given) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread yet
    const passwd* named = getpwnam(text.c_str());
    given.selection.user = named != nullptr ? named->pw_uid : ParseNumber<uint32_t>(text);
    if (!given.selection.user) throw std::invalid_argument("there is no user " + text);
  };
  return {
      .name = "--user", .value = "NAME|UID", .help = help, .store = store, .offer = Option::kUsers};
}

Option TenantOption() {
  const auto store = [](Text text, Arguments& given) {
    if (text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string::npos) {
      Refuse(text, "no name for a tenant, which has only a-z, 0-9, - and _");
    }
    given.common.tenant = text;
  };
  return {"--tenant", "NAME", "Only this tenant; '' is the socket itself", store};
}

Option JobOption(Text help) {
  return {"--job", "ID", help, [](Text text, Arguments& given) {
            if (!ParseNumber<uint64_t>(text)) Refuse(text, "not the number of a Slurm job");
            given.selection.job = text;
          }};
}

Option SortOption() {
  const std::vector<std::string> orders = {"name", "size", "age", "idle"};
  return {.name = "--sort",
          .value = "ORDER",
          .help = "By name, or the greatest size, age or idle time first",
          .store = [orders](Text text, Arguments& given) { given.order = OneOf(orders, text); },
          .choices = orders};
}

Option IdOption(Text name, Text help) {
  return {name, name.starts_with('-') ? "ID" : "", help, [](Text text, Arguments& given) {
            given.id = ParseId(text);
            if (!given.id) {
              Refuse(text, "not an id, which is 16 hex digits as `peermap dump` shows them");
            }
          }};
}

Option ShellArgument() {
  const std::vector<std::string> shells = {"bash", "zsh", "fish"};
  return {.name = "SHELL",
          .help = "bash, zsh or fish",
          .store = [shells](Text text, Arguments& given) { given.shell = OneOf(shells, text); },
          .choices = shells};
}

Option PathArgument(Text help) {
  return {.name = "PATH",
          .help = help,
          .store = [](Text text, Arguments& given) { given.path = NotEmpty(text); },
          .offer = Option::kFiles};
}

Option NameOption(Text help) {
  return {"--name", "NAME", help, [](Text text, Arguments& given) { given.name = NotEmpty(text); }};
}

}  // namespace peermap::cli
