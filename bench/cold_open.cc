// Opening an allocation that the process neither holds nor maps.
#include <sys/socket.h>
#include <unistd.h>

#include <stdexcept>

#include "bench/owner.h"
#include "bench/series.h"
#include "bench/subjects.h"

namespace peermap::bench {
namespace {

constexpr double kRoundTripsAllowed = 1.25;

// A process that sends back each byte at once.
class Echo {
 public:
  Echo()
      : worker_({"the echo", kPeerTimeout}, [](const cli::Link& parent) {
          const int socket = parent.socket().get();
          for (char byte = 0; read(socket, &byte, 1) == 1;) send(socket, &byte, 1, MSG_NOSIGNAL);
        }) {}

  void RoundTrip() const {
    const int socket = worker_.link().socket().get();
    char byte = 0;
    if (send(socket, &byte, 1, MSG_NOSIGNAL) != 1 || read(socket, &byte, 1) != 1) {
      throw std::runtime_error("the echo has gone");
    }
  }

 private:
  cli::Worker worker_;
};

// Takes turns at opening `offer` through the library and through the driver, and at a ping.
class ColdOpens {
 public:
  // `prepare` comes before each open, and may change the offer.
  ColdOpens(Rounds& rounds, Rank& rank, const Offer& offer, const std::function<void()>& prepare)
      : library_(rounds.NewSeries()), driver_(rounds.NewSeries()), ping_(rounds.NewSeries()) {
    rounds.Add([&, prepare] {
      prepare();
      rank.Settle();
      View view;
      library_.Add(Nanoseconds([&] { view = rank.client().Open(offer.token); }));
      rank.ExpectImports(1);
    });
    rounds.AddOnGpu([&, prepare] {
      prepare();
      rank.Settle();
      std::optional<BareMapping> mapping;
      driver_.Add(Nanoseconds([&] { mapping.emplace(offer.handle); }));
    });
    rounds.Add([&] {
      rank.Settle();
      ping_.Add(Nanoseconds([&] { rank.client().Ping(); }));
    });
  }

  std::optional<double> library() const { return library_.Median(); }
  std::optional<double> driver() const { return driver_.Median(); }
  std::optional<double> ping() const { return ping_.Median(); }
  std::optional<double> floor() const {
    if (!driver()) return std::nullopt;
    return *driver() + kRoundTripsAllowed * *ping();
  }

 private:
  Series& library_;
  Series& driver_;
  Series& ping_;
};

}  // namespace

std::vector<Row> MeasureColdOpen(const Setup& setup) {
  const Echo echo;
  Owner owner(setup, 2);
  Rank rank(setup);

  Offer offer{};
  Rounds with_strangers(setup);
  const ColdOpens first(with_strangers, rank, offer, [&] { offer = owner.Export().front(); });
  with_strangers.Run(100);

  // A view of its other allocation keeps the owner known.
  const std::vector<Offer> offers = owner.Export();
  const View anchor = rank.client().Open(offers[1].token);
  rank.ExpectImports(1);
  Rounds rounds(setup);
  const ColdOpens known(rounds, rank, offers[0], [] {});
  Series& socket = rounds.NewSeries();
  rounds.Add([&] {
    rank.Settle();
    socket.Add(Nanoseconds([&] { echo.RoundTrip(); }));
  });
  Series& both = rounds.NewSeries();
  rounds.AddOnGpu([&] {
    rank.Settle();
    std::optional<BareMapping> mapping;
    both.Add(Nanoseconds([&] {
      rank.client().Ping();
      mapping.emplace(offers[0].handle);
    }));
  });
  rounds.Run(600);

  std::vector<Row> rows = {
      {"cold open",
       {known.library(), known.floor(), TimesFloor(1)},
       setup.on_gpu() ? "the floor is the driver's open + 1.25 round trips to the daemon" : ""},
      {"first open of an owner", {first.library(), first.floor()}},
      {"round trip to the daemon", {known.ping()}},
      {"round trip on a bare socket", {socket.Median()}}};
  if (setup.on_gpu()) {
    rows.push_back({"the driver's open", {known.driver()}});
    rows.push_back({"cold open beside those two",
                    {known.library(), both.Median()},
                    "the floor is a round trip and then the driver's open, timed as one"});
  }
  return rows;
}

}  // namespace peermap::bench
