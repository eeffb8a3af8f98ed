// Parses the command line that syntax.cc describes. This is the only file that includes CLI11,
// which is slow to compile.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "cli/args/syntax.h"
#include "common/base/version.h"
#include "console/output/failure.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

using Words = std::vector<std::string>;

// Prints examples as they are written.
class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() {
    enable_footer_formatting(false);
    column_width(26);
    right_column_width(kLineWidth - 26);
  }
};

void Declare(const Option& option, CLI::App* app, Arguments* given) {
  const auto store = [&option, given](const std::string& text) {
    try {
      option.store(text, *given);
    } catch (const std::invalid_argument& error) {
      throw CLI::ValidationError(option.name, error.what());
    }
  };
  const std::string names = option.letter.empty() ? option.name : option.letter + "," + option.name;
  if (option.positional()) {
    app->add_option_function<std::string>(names, store, option.help)->required()->option_text(" ");
  } else if (option.value.empty()) {
    app->add_flag_callback(names, [store] { store(""); }, option.help);
  } else {
    app->add_option_function<std::string>(names, store, option.help)
        ->option_text(option.value)
        ->trigger_on_parse(option.repeats);
  }
}

void Declare(const Command& command, CLI::App* app, Arguments* given) {
  app->set_help_flag("-h,--help", kHelpHelp);
  app->set_version_flag("--version", Concat("peermap ", internal::kVersion), kVersionHelp);
  for (const Option& option : command.options) Declare(option, app, given);
  app->usage(command.usage)->footer(command.footer);
  if (command.rest == Command::kNames) app->allow_extras();
  if (command.rest == Command::kJob) app->prefix_command();
}

// Combines the arguments that CLI11 did not parse with those after "--". The "--" before a job is
// optional, and any "--" after the job's program name belongs to the job.
Words RestOf(const Command& command, Words rest, const Words& from_dashes) {
  const bool job = command.rest == Command::kJob;
  for (const std::string& word : rest) {
    if (word.starts_with('-')) throw CLI::ValidationError(command.name + " has no option " + word);
    if (job) break;
  }
  const bool skip_dashes = !from_dashes.empty() && (!job || rest.empty());
  rest.insert(rest.end(), from_dashes.begin() + (skip_dashes ? 1 : 0), from_dashes.end());
  if (command.rest == Command::kNone && !rest.empty()) {
    throw CLI::ValidationError(command.name + " takes nothing after --");
  }
  if (command.rest != Command::kNone && !command.rest_is_optional && rest.empty()) {
    throw CLI::ValidationError(job ? "run needs a command, as in `peermap run -- ./app`"
                                   : command.name + " needs a name");
  }
  return rest;
}

int Execute(int argc, char** argv) {
  const Syntax& syntax = PeermapSyntax();
  Arguments given;
  CLI::App app(syntax.program.summary, syntax.program.name);
  app.formatter(std::make_shared<HelpFormatter>());
  app.require_subcommand(0, 1);
  Declare(syntax.program, &app, &given);
  const Command* chosen = nullptr;
  for (const Command& command : syntax.subcommands) {
    CLI::App* subcommand = app.add_subcommand(command.name, command.summary);
    Declare(command, subcommand, &given);
    subcommand->preparse_callback([&](size_t) {
      chosen = &command;
      given.common.timeout = command.timeout;
    });
  }

  // CLI11 would parse an argument such as "[a,b]" as a list, so names and jobs are not CLI11
  // options.
  char** const dashes = std::find(argv + 1, argv + argc, std::string_view("--"));
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
    if (chosen == nullptr) {
      std::fputs(app.help().c_str(), stderr);
      return kExitUsage;
    }
    given.rest =
        RestOf(*chosen, app.get_subcommand(chosen->name)->remaining(), {dashes, argv + argc});
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    std::string_view why = error.what();
    if (why.starts_with("peermap: ")) why.remove_prefix(why.find(' ') + 1);
    throw Failure(kExitUsage, Concat(why, "; see `peermap ",
                                     chosen != nullptr ? chosen->name + " " : "", "--help`"));
  }
  given.help_of = [&](const std::string& name) {
    app.clear();
    if (name.empty()) return app.help();
    const CLI::App* subcommand = app.get_subcommand_no_throw(name);
    if (subcommand == nullptr)
      throw Failure(kExitUsage, "there is no command \"" + name + "\"; see `peermap help`");
    return subcommand->help(syntax.program.name);
  };
  return chosen->run(given);
}

}  // namespace
}  // namespace peermap::cli

int main(int argc, char** argv) {
  namespace cli = peermap::cli;
  return cli::ExitCodeOrReport("peermap", [&] { return cli::Execute(argc, argv); });
}
