// What all subcommands share: help, bad usage, and finding the daemon.
#include <string>
#include <vector>

#include "common/base/version.h"
#include "tests/cli/command.h"

namespace peermap::testing {
namespace {

using UsageTest = CommandTest;
using Words = std::vector<std::string>;

TEST_F(UsageTest, PrintsItsVersion) {
  const ProgramResult result = Peermap({"--version"});
  EXPECT_TRUE(Exits(result, 0));
  EXPECT_EQ(result.out, std::string("peermap ") + internal::kVersion + "\n");
  EXPECT_EQ(Peermap({"version"}).out, result.out);
}

TEST_F(UsageTest, EachHelpHasExamplesAndFitsATerminal) {
  const ProgramResult overview = Peermap({"--help"});
  EXPECT_TRUE(Exits(overview, 0));
  EXPECT_TRUE(FitsTerminal(overview.out));
  EXPECT_EQ(Peermap({"help"}).out, overview.out);
  for (const std::string name : {"status", "top", "why", "watch", "dump", "revoke", "ls", "rm",
                                 "run", "health", "metrics", "demo", "doctor", "completion"}) {
    EXPECT_NE(overview.out.find("\n  " + name + "  "), std::string::npos) << name;
    EXPECT_EQ(Peermap({name, "--version"}).out, Peermap({"--version"}).out);
    const ProgramResult help = Peermap({name, "--help"});
    EXPECT_TRUE(Exits(help, 0));
    EXPECT_EQ(Peermap({"help", name}).out, help.out);
    EXPECT_TRUE(Says(help.out, "Examples: peermap " + name));
    EXPECT_EQ(Says(help.out, "--socket"), name != "completion");
    EXPECT_TRUE(FitsTerminal(help.out));
  }
}

TEST_F(UsageTest, BadUsageNamesTheCause) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{}, "Examples"},
      {{"dumb"}, "dumb"},
      {{"dump", "--colour"}, "--colour"},
      {{"dump", "--", "more"}, "nothing after --"},
      {{"dump", "--pid", "0"}, "--pid"},
      {{"dump", "--pid", "me"}, "--pid"},
      {{"dump", "--timeout", "-1"}, "--timeout"},
      {{"dump", "--timeout", "nan"}, "--timeout"},
      {{"dump", "--socket", ""}, "--socket"},
      {{"dump", "--socket", Path(std::string(200, 'x'))}, "too long"},
      {{"dump", "--timeout", "soon"}, "not a time such as 90s"},
      {{"dump", "--timeout", "25h"}, "not from 1ms to 24h"},
      {{"top", "--interval", "0"}, "not from 10ms to 24h; see `peermap top --help`"},
      {{"watch", "--type", "left,lift"}, "\"lift\" is not one of joined,"},
      {{"watch", "--id", "1"}, "16 hex digits"},
      {{"why"}, "ID"},
      {{"why", "a", "b"}, "one name"},
      {{"help", "dumb"}, "no command \"dumb\""},
      {{"ls", "--sort", "colour"}, "not one of name, size, age, idle"},
      {{"ls", "--tenant", "Team A"}, "no name for a tenant"},
      {{"rm", "--job", "mine"}, "not the number of a Slurm job"},
      {{"rm", "--job", "1", "w"}, "not both"},
      {{"completion"}, "SHELL"},
      {{"completion", "csh"}, "not one of bash, zsh, fish"},
      {{"revoke"}, "ID"},
      {{"revoke", "4242"}, "16 hex digits"},
      {{"revoke", "0x00010000000001"}, "16 hex digits"},
      {{"revoke", "000001000000000g"}, "16 hex digits"},
      {{"revoke", "00000010000000001"}, "16 hex digits"},
      {{"run"}, "needs a command"},
      {{"run", "--"}, "needs a command"},
      {{"run", "--colour", "--", "true"}, "--colour"},
      {{"demo", "--device", "cuda:-1"}, "host, cuda:N or hip:N"},
      {{"doctor", "--device", "cuda:0x"}, "host, cuda:N or hip:N"},
  };
  for (const auto& [arguments, cause] : cases) {
    const ProgramResult result = Peermap(arguments, {{"PEERMAP_SOCKET", Path("none")}});
    EXPECT_TRUE(Exits(result, 2)) << cause;
    EXPECT_TRUE(Says(result.err, cause));
    EXPECT_EQ(result.out, "");
  }
}

TEST_F(UsageTest, WithoutADaemonItSaysHowToStartOne) {
  for (const std::string name :
       {"status", "top", "watch", "dump", "ls", "health", "metrics", "demo"}) {
    const ProgramResult result = Peermap({name}, {{"PEERMAP_SOCKET", Path("none")}});
    EXPECT_TRUE(Exits(result, 3));
    EXPECT_TRUE(Says(result.err, Path("none")));
    EXPECT_TRUE(Says(result.err, "start peermapd"));
    EXPECT_EQ(result.out, "");
  }
}

TEST_F(UsageTest, ADeadDaemonsSocketIsNoDaemon) {
  const Daemon daemon;
  daemon.Kill();
  EXPECT_TRUE(Exits(Peermap({"dump", "--socket", daemon.socket()}), 3));
}

TEST_F(UsageTest, APausedDaemonDoesNotHangIt) {
  const Daemon daemon;
  daemon.Pause();
  for (const std::string name : {"top", "watch", "dump", "health", "metrics", "demo"}) {
    const ProgramResult result = Peermap({name, "--socket", daemon.socket(), "--timeout", "0.2"});
    EXPECT_TRUE(Exits(result, 4));
    EXPECT_TRUE(Says(result.err, "did not answer within 200 ms"));
  }
  for (const std::string time : {"50ms", "0.05", "50 ms", "0.05s"}) {
    EXPECT_TRUE(Says(Peermap({"health", "--socket", daemon.socket(), "--timeout", time}).err,
                     "within 50.0 ms"));
  }
  daemon.Resume();
}

TEST_F(UsageTest, TheSocketOptionOverridesTheVariableOnEitherSideOfTheSubcommand) {
  const Daemon daemon;
  const Environment wrong = {{"PEERMAP_SOCKET", Path("none")}};
  EXPECT_TRUE(Exits(Peermap({"dump"}, {{"PEERMAP_SOCKET", daemon.socket()}}), 0));
  EXPECT_TRUE(Exits(Peermap({"dump", "--socket", daemon.socket()}, wrong), 0));
  EXPECT_TRUE(Exits(Peermap({"--socket", daemon.socket(), "dump"}, wrong), 0));
}

TEST_F(UsageTest, ErrorsCarryNoEscapeSequence) {
  const std::string hostile = Path("\x1b[2J");
  for (const Words& arguments : {Words{hostile}, Words{"dump", "--socket", hostile},
                                 Words{"run", "--", hostile}, Words{"revoke", "\x1b[2J"}}) {
    const std::string error = Peermap(arguments).err;
    EXPECT_TRUE(Says(error, "[2J"));
    EXPECT_EQ(error.find('\x1b'), std::string::npos);
  }
}

}  // namespace
}  // namespace peermap::testing
