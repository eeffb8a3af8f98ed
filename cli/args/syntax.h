// The command line as data. The parser, the help and the shells' completions are all made from it.
#ifndef PEERMAP_CLI_ARGS_SYNTAX_H_
#define PEERMAP_CLI_ARGS_SYNTAX_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands/commands.h"

namespace peermap::cli {

// The values that were given on the command line.
struct Arguments {
  CommonOptions common;
  std::optional<std::string> device;
  int32_t pid = 0;
  NameSelection selection;
  std::string order;
  std::optional<uint64_t> id;
  std::vector<std::string> types;
  std::chrono::nanoseconds interval = std::chrono::seconds(1);
  std::string shell;
  std::string path;
  std::string name;
  bool force = false;
  bool once = false;
  bool own = false;
  bool alive = false;
  bool mpi = false;
  // The trailing arguments, for a subcommand that takes them.
  std::vector<std::string> rest;
  // The help of a subcommand, or for "" of the program.
  std::function<std::string(const std::string& command)> help_of;
};

struct Option {
  // Which values a shell offers, besides `choices`.
  enum Offer : uint8_t { kNothing, kFiles, kUsers, kPids };

  // "--socket", or "ID" for a positional argument, which is required.
  std::string name;
  // "PATH"; empty for a flag and for a positional argument.
  std::string value;
  std::string help;
  // Throws std::invalid_argument, with a message that says what is wrong with the text.
  std::function<void(const std::string& text, Arguments&)> store;
  std::vector<std::string> choices;
  Offer offer = kNothing;
  // The short form, such as "-f".
  std::string letter;
  bool repeats = false;

  bool positional() const { return !name.starts_with('-'); }
};

struct Command {
  // The kind of trailing arguments, which follow the options and are not parsed.
  enum Rest : uint8_t { kNone, kNames, kJob };

  std::string name;
  std::string summary;
  std::vector<Option> options;
  std::string footer;
  std::function<int(const Arguments&)> run;
  // The default of --timeout.
  std::chrono::seconds timeout{};
  Rest rest = kNone;
  bool rest_is_optional = false;
  // If empty, the default usage line is shown.
  std::string usage;
};

// Each command also has --help and --version.
inline constexpr const char* kHelpHelp = "Print this help";
inline constexpr const char* kVersionHelp = "Print the version";

struct Syntax {
  Command program;
  std::vector<Command> subcommands;
};

const Syntax& PeermapSyntax();

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_ARGS_SYNTAX_H_
