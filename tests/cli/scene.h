// An owner and a holder for the subcommands that look at them.
#ifndef PEERMAP_TESTS_CLI_SCENE_H_
#define PEERMAP_TESTS_CLI_SCENE_H_

#include <cerrno>
#include <functional>
#include <string>
#include <vector>

#include "peermap.hpp"
#include "tests/cli/command.h"
#include "tests/cli/running.h"
#include "tests/support/ranks.h"

namespace peermap::testing {

// An escape sequence, a newline, a quote, two bidi marks, a byte that is not UTF-8, and wide
// characters; and how it must come out.
inline constexpr const char* kHostileName =
    "\x1b[2J\n\"\xe2\x80\xae\xe2\x80\x8f\xff模型";  // NOLINT(misc-misleading-*)
inline constexpr const char* kTamedName = "?[2J?\"???????模型";

class SceneTest : public CommandTest {
 protected:
  static constexpr int64_t kSize = 3 << 20;

  SceneTest() {
    environment_["PEERMAP_SOCKET"] = daemon_.socket();
    environment_["TERM"] = "xterm";
    environment_["NO_COLOR"] = "";
  }

  Client Connect(const char* name) const {
    program_invocation_short_name = const_cast<char*>(name);
    return Client::Connect({.socket = daemon_.socket()});
  }

  // Runs `check` in a client with that name. Its peer "train" has exported a buffer.
  void Share(const char* holder_name,
             const std::function<void(Peer& owner, const Client&, const Token&)>& check) const {
    RunPair(
        [&](Peer& holder) {
          const Client client = Connect("train");
          Buffer buffer = Buffer::Alloc(kSize, kHost);
          holder.Send(client.Export(buffer));
          while (holder.Receive<bool>()) {
            buffer.Close();
            client.Ping();
            holder.Send(true);
          }
        },
        [&](Peer& owner) {
          const auto token = owner.Receive<Token>();
          check(owner, Connect(holder_name), token);
          owner.Kill();
        });
  }

  static void Free(Peer& owner) {
    owner.Send(true);
    owner.Receive<bool>();
  }

  std::string FirstId() const { return daemon_.Dump()["allocations"][0]["id"].text(); }

  // `peermap ARGUMENTS --json`, which must succeed.
  Json JsonOf(std::vector<std::string> arguments) const {
    arguments.emplace_back("--json");
    const ProgramResult result = Peermap(arguments);
    EXPECT_TRUE(Exits(result, 0));
    return Json::Parse(result.out);
  }

  Running Start(std::vector<std::string> arguments,
                std::optional<TerminalSize> terminal = std::nullopt, Environment more = {}) const {
    arguments.insert(arguments.begin(), CliProgram());
    more.insert(environment_.begin(), environment_.end());
    return {arguments, more, terminal};
  }

  Daemon daemon_;
};

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CLI_SCENE_H_
