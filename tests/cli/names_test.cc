// `peermap ls` and `peermap rm`, and names and loans in a dump.
#include <unistd.h>

#include "peermap.hpp"
#include "tests/cli/command.h"
#include "tests/support/ranks.h"

namespace peermap::testing {
namespace {

class NamesTest : public CommandTest {
 protected:
  NamesTest() { environment_["PEERMAP_SOCKET"] = daemon_.socket(); }

  void Persist(const std::vector<std::string>& names, Timeout time_to_live = {}) const {
    RunAlone([&] {
      const Client client = Client::Connect({.socket = daemon_.socket()});
      const Buffer buffer = Buffer::Alloc(3 << 20, kHost);
      for (const std::string& name : names) {
        client.Publish(name, {{buffer.data(), 0}},
                       {.persistent = true, .time_to_live = time_to_live});
      }
    });
  }

  Daemon daemon_;
};

TEST_F(NamesTest, LsShowsEachNameAsTextAndAsJson) {
  EXPECT_EQ(Peermap({"ls"}).out, "0 names, 0 B persistent\n");
  Persist({"llama-8b"});
  Persist({"a\"\\\n\x1b[2J模"}, std::chrono::minutes(90));
  const ProgramResult table = Peermap({"ls"});
  EXPECT_TRUE(Exits(table, 0));
  EXPECT_TRUE(FitsTerminal(table.out));
  EXPECT_TRUE(Says(table.out, "ready host 3.0M"));
  EXPECT_TRUE(Says(table.out, " s ago rm llama-8b generation 1, by PID "));
  EXPECT_TRUE(Says(table.out, " min a\"\\??[2J模"));
  EXPECT_TRUE(Says(table.out, "2 names, 6.0 MiB persistent"));
  const std::string json = Peermap({"ls", "--json"}).out;
  EXPECT_TRUE(Says(json, R"({"names": [{"name": "a\"\\\u000a\u001b[2J模", "uid": )"));
  EXPECT_TRUE(Says(
      json, R"("state": "ready", "generation": 1, "device": "host", "size": 3145728, )"
            R"("range_count": 1, "metadata_size": 0, "persistent": true, "time_to_live": null)"));
  EXPECT_TRUE(Says(Peermap({"ls", "--user", "4242"}).out, "0 names"));
  EXPECT_TRUE(Says(Peermap({"dump"}).out, "persistent - named llama-8b"));
}

TEST_F(NamesTest, RmTakesAnyNameAndGoesOnPastAMissingOne) {
  Persist({"one", "[a,b]", "-dash", "two words", "ls"});
  const ProgramResult result =
      Peermap({"rm", "one", "missing", "[a,b]", "two words", "ls", "--", "-dash"});
  EXPECT_TRUE(Exits(result, 5));
  EXPECT_EQ(result.err,
            "peermap: the name \"missing\" does not exist; `peermap ls` lists the names\n");
  EXPECT_TRUE(Says(Peermap({"ls"}).out, "0 names"));
  EXPECT_TRUE(Exits(Peermap({"rm", "--force", "missing"}), 0));
  EXPECT_TRUE(Exits(Peermap({"rm"}), 2));
  EXPECT_TRUE(Exits(Peermap({"rm", "\xff"}), 2));
  EXPECT_TRUE(Exits(Peermap({"rm", "x", "--user", "no such user"}), 2));
  EXPECT_TRUE(Exits(Peermap({"ls", "--socket", Path("none")}), 3));
}

TEST_F(NamesTest, ADumpShowsLoansUntilTheyAreReturned) {
  RunAlone([&] {
    const Client client = Client::Connect({.socket = daemon_.socket()});
    const Buffer buffer = Buffer::Alloc(1 << 20, kHost);
    const Loan large = client.Lend(buffer.data(), 100, {.opens = 100});
    const Loan loan = client.Lend(static_cast<char*>(buffer.data()) + 512, 2048, {.opens = 3});
    large.Withdraw();
    View view = client.Open(loan.token());
    const auto loans = [&] { return daemon_.Dump()["allocations"][0]["loans"]; };
    ASSERT_EQ(loans().size(), 1);
    EXPECT_EQ(loans()[0]["offset"].integer(), 512);
    EXPECT_EQ(loans()[0]["size"].integer(), 2048);
    EXPECT_EQ(loans()[0]["untaken"].integer(), 2);
    EXPECT_EQ(loans()[0]["taken"].integer(), 1);
    EXPECT_TRUE(Says(Peermap({"dump"}).out, "1 loan out, 1 (2.0 KiB) not yet received"));
    loan.Withdraw();
    EXPECT_EQ(loans()[0]["untaken"].integer(), 0);
    view.Close();
    EXPECT_EQ(loans().size(), 0);
  });
}

}  // namespace
}  // namespace peermap::testing
