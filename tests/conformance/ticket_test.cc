// A loan's tickets in their thousands: each is taken once, whoever races for it.
#include <array>
#include <atomic>
#include <future>

#include "tests/conformance/holding.h"

namespace peermap::testing {
namespace {

using Tickets = DaemonTest;

TEST_F(Tickets, RacingProcessesAndThreadsTakeEachTicketOnce) {
  constexpr uint32_t kOpens = 2000;
  const auto take_all = [](const Client& client, const Token& token) {
    std::atomic<uint32_t> taken = 0;
    const auto take = [&] {
      while (TryOpen(client, token) == PEERMAP_OK) ++taken;
    };
    const auto other = std::async(std::launch::async, take);
    take();
    other.wait();
    return taken.load();
  };
  RunPair(
      [&](Peer& borrower) {
        const Client client = Attach();
        const Memory memory;
        const Loan loan = client.Lend(memory.data(), kPage, {.opens = kOpens});
        borrower.Send(loan.token());
        borrower.Sync();
        const uint32_t taken = take_all(client, loan.token());
        EXPECT_EQ(taken + borrower.Receive<uint32_t>(), kOpens - 1);
        EXPECT_TRUE(loan.Returned());
      },
      [&](Peer& owner) {
        const Client client = Attach();
        const auto token = owner.Receive<Token>();
        client.Open(token);
        owner.Sync();
        owner.Send(take_all(client, token));
      });
}

TEST_F(Tickets, ThousandsOfTicketsArePassedOnAndEachIsTakenOnce) {
  static constexpr int kPassed = 5000;
  RunPair(
      [](Peer& borrower) {
        const Client client = Attach();
        const Memory memory;
        // Neighbours, whose spilled tickets mingle.
        const std::array loans{client.Lend(memory.data(), kPage), client.Lend(memory.data(), kPage),
                               client.Lend(memory.data(), kPage)};
        for (const Loan& loan : loans) borrower.Send(loan.token());
        borrower.Sync();
        for (const Loan& loan : loans) ExpectOutstanding(loan);
        loans[0].Withdraw();
        EXPECT_TRUE(loans[0].Returned());
        int taken = 0;
        while (TryOpen(client, loans[1].token()) == PEERMAP_OK) ++taken;
        EXPECT_EQ(taken, kPassed);
        EXPECT_TRUE(loans[1].Returned());
        borrower.Sync();
        borrower.Sync();
        ExpectOutstanding(loans[2]);
        borrower.Sync();
        loans[2].Wait(kPatience);
      },
      [](Peer& owner) {
        const Client client = Attach();
        std::vector<View> views;
        views.reserve(kPassed);
        for (int i = 0; i < 3; ++i) views.push_back(client.Open(owner.Receive<Token>()));
        Token last{};
        for (int i = 0; i < kPassed; ++i) {
          for (const View& view : views) last = view.PassOn();
        }
        views.clear();
        owner.Sync();
        owner.Sync();
        for (int i = 0; i < kPassed; ++i) views.push_back(client.Open(last));
        EXPECT_EQ(TryOpen(client, last), PEERMAP_STALE);
        views.erase(views.begin(), views.end() - 1);
        owner.Sync();
        owner.Sync();
      });
}

TEST_F(Tickets, RacingThreadsFindEveryTicketThatTheyHavePassedOn) {
  RunAlone([] {
    const Client client = Attach();
    const Memory memory;
    const Loan loan = client.Lend(memory.data(), kPage);
    View view = client.Open(loan.token());
    const auto work = [&] {
      for (int round = 0; round < 200; ++round) {
        for (int i = 0; i < 40; ++i) view.PassOn();
        for (int i = 0; i < 40; ++i) ASSERT_EQ(TryOpen(client, loan.token()), PEERMAP_OK);
      }
    };
    const auto other = std::async(std::launch::async, work);
    work();
    other.wait();
    view.Close();
    EXPECT_TRUE(loan.Returned());
  });
}

TEST_F(Tickets, TheRoomForPassedOnTicketsComesBackWithTheirLoanAlone) {
  RunAlone([] {
    const Client client = Attach();
    const Memory memory;
    std::vector<View> kept;
    std::array<size_t, 2> passed{};
    for (size_t& count : passed) {
      const Loan loan = client.Lend(memory.data());
      const View view = client.Open(loan.token());
      for (Token token{}; peermap_pass_on(&view.get(), &token) == PEERMAP_OK;) ++count;
      EXPECT_REFUSED(EXHAUSTED, "tickets", view.PassOn());
      for (int i = 0; i < 100; ++i) kept.push_back(client.Open(loan.token()));
    }
    EXPECT_GT(passed[0], 500'000);
    EXPECT_EQ(passed[1], passed[0]);
  });
}

}  // namespace
}  // namespace peermap::testing
