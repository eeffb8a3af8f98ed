// The completion scripts, in real shells.
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "tests/cli/command.h"
#include "tests/cli/running.h"

namespace peermap::testing {
namespace {

using Words = std::vector<std::string>;

class CompletionTest : public CommandTest {
 protected:
  std::string Script(const std::string& shell) const {
    const ProgramResult result = Peermap({"completion", shell});
    EXPECT_TRUE(Exits(result, 0));
    std::ofstream(Path(shell)) << result.out;
    return Path(shell);
  }

  bool Has(const std::string& shell) const {
    return RunProgram({"/bin/sh", "-c", "command -v " + shell}, environment_).exit_status == 0;
  }

  // What bash offers for the last word.
  std::string Offers(const Words& words) const {
    Words command = {"/usr/bin/env", "bash", "-c",
                     R"sh(source "$0"; COMP_WORDS=(peermap "$@"); COMP_CWORD=$#; _peermap
                        echo "${COMPREPLY[*]}")sh",
                     Script("bash")};
    command.insert(command.end(), words.begin(), words.end());
    const ProgramResult result = RunProgram(command, environment_);
    EXPECT_EQ(result.err, "");
    return result.out.substr(0, result.out.size() - 1);
  }

  // The program is a function that says what it was given.
  void PressTabIn(const Words& shell, const std::string& set_up) const {
    Environment environment = environment_;
    environment.insert({{"HOME", files_.path()}, {"TERM", "xterm"}});
    Running running(shell, environment, TerminalSize{200, 24});
    running.Type(set_up + "; peermap() { echo \"given $*.\"; }; echo $((6 * 7))ready\n");
    ASSERT_TRUE(running.Await("42ready"));
    running.Type("peermap wat\t--ty\torph\t\n");
    EXPECT_TRUE(running.Await("given watch --type"));
    EXPECT_TRUE(running.Await("orphaned."));
    running.Type("peermap --socket x top --device=ho\t--on\t\n");
    EXPECT_TRUE(running.Await("given --socket x top --device=host --once."));
    running.Type("peermap run -- mktem\t\n");
    EXPECT_TRUE(running.Await("given run -- mktemp."));
  }
};

TEST_F(CompletionTest, BashOffersEverySubcommandAndOptionOfTheHelp) {
  std::istringstream subcommands(Offers({""}));
  int count = 0;
  for (std::string name; subcommands >> name; ++count) {
    const std::string help = Peermap({name, "--help"}).out;
    const size_t start = help.find("OPTIONS:");
    std::istringstream words(help.substr(start, help.find("\n\n", start) - start));
    const std::string offered = Offers({name, "--"}) + " ";
    size_t length = 0;
    for (std::string word; words >> word;) {
      if (!word.starts_with("--")) continue;
      EXPECT_TRUE(Says(offered, word + " ")) << name;
      length += word.size() + 1;
    }
    EXPECT_EQ(length, offered.size()) << name;
  }
  EXPECT_EQ(count, 19);
}

TEST_F(CompletionTest, BashKnowsWhereItIs) {
  EXPECT_EQ(Offers({"w"}), "why watch wake");
  EXPECT_EQ(Offers({"--socket", "top", "hea"}), "health");
  EXPECT_EQ(Offers({"dump", "--device", "h"}), "host hip");
  EXPECT_EQ(Offers({"dump", "--device", "cuda", ":", "0", "--j"}), "--json");
  EXPECT_EQ(Offers({"top", "--interval", ""}), "");
  EXPECT_EQ(Offers({"completion", ""}), "bash zsh fish");
  EXPECT_EQ(Offers({"ls", "--user", "roo"}), "root");
  EXPECT_EQ(Offers({"ls", "--socket", Path("ba")}), Path("bash"));
  EXPECT_EQ(Offers({"run", "./app", "--so"}), "");
  EXPECT_EQ(Offers({"rm", "--", "--"}), "");
}

TEST_F(CompletionTest, TabWorksInBash) {
  PressTabIn({"bash", "--norc", "-i"}, "source " + Script("bash"));
}

TEST_F(CompletionTest, TabWorksInZsh) {
  if (!Has("zsh")) GTEST_SKIP() << "zsh is not installed";
  std::rename(Script("zsh").c_str(), Path("_peermap").c_str());
  PressTabIn({"zsh", "-f", "-i"}, "fpath+=(~); autoload compinit; compinit -u -D");
}

TEST_F(CompletionTest, FishOffersSubcommandsOptionsAndValues) {
  if (!Has("fish")) GTEST_SKIP() << "fish is not installed";
  const ProgramResult result = RunProgram({"/usr/bin/env", "HOME=" + files_.path(), "fish", "-c",
                                           "function peermap; end; source " + Script("fish") + R"sh(
         for line in hea '--socket top hea' 'top --on' 'watch --type orph' 'dump --on'
           complete -C "peermap $line" | string split -f1 \t
         end)sh"},
                                          environment_);
  EXPECT_TRUE(result.out.starts_with("health\nhealth\n--once\norphaned\n"))
      << result.out << result.err;
  EXPECT_EQ(result.out.rfind("--once"), result.out.find("--once"));
}

}  // namespace
}  // namespace peermap::testing
