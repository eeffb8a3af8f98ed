#include <unistd.h>

#include <bit>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "peermap.hpp"
#include "tests/cli/command.h"
#include "tests/support/ranks.h"
#include "tests/support/raw_gpu.h"

namespace peermap::testing {
namespace {

constexpr size_t kSize = 3 << 20;

struct Offer {
  Token memory;
  Token event;
  int64_t base;
};

class DumpTest : public CommandTest {
 protected:
  Client Connect() const { return Client::Connect({.socket = daemon_.socket()}); }

  ProgramResult Dump(std::vector<std::string> arguments = {}) const {
    arguments.insert(arguments.begin(), {"dump", "--socket", daemon_.socket()});
    return Peermap(arguments);
  }

  // Runs `check` in a process that has two views of an owner's buffer, and its event. The owner
  // frees the buffer when it is sent a value.
  void WhileSharing(const std::function<void(Peer& owner, const Offer&)>& check) const {
    RunPair(
        [&](Peer& holder) {
          const Client client = Connect();
          Buffer buffer = Buffer::Alloc(kSize, kHost);
          const Event event = Event::Create(kHost);
          holder.Send(Offer{client.Export(buffer), client.Export(event),
                            reinterpret_cast<int64_t>(buffer.data())});
          while (holder.Receive<bool>()) {
            buffer.Close();
            client.Ping();
            holder.Send(true);
          }
        },
        [&](Peer& owner) {
          const Client client = Connect();
          const auto offer = owner.Receive<Offer>();
          const View first = client.Open(offer.memory);
          const View second = client.Open(offer.memory);
          const Event event = client.OpenEvent(offer.event);
          check(owner, offer);
          owner.Send(false);
        });
  }

  std::string State() const { return daemon_.Dump()["allocations"][0]["state"].text(); }

  Daemon daemon_;
};

TEST_F(DumpTest, AnIdleDaemonHasNothing) {
  EXPECT_EQ(Dump().out, "0 allocations (0 B), 0 events, 0 clients\n");
  EXPECT_EQ(Dump({"--json"}).out,
            R"({"allocations": [], "ranges": [], "events": [], "clients": [], )"
            R"("partial": false, "unseen": []})"
            "\n");
}

TEST_F(DumpTest, JsonSaysWhoOwnsAndHoldsWhat) {
  WhileSharing([&](Peer& owner, const Offer& offer) {
    const Json dump = daemon_.Dump();
    ASSERT_EQ(dump["allocations"].size(), 1U);
    const Json& allocation = dump["allocations"][0];
    EXPECT_EQ(allocation["id"].text().size(), 16U);
    EXPECT_EQ(allocation["device"].text(), "host");
    EXPECT_EQ(allocation["base"].integer(), offer.base);
    EXPECT_EQ(allocation["size"].integer(), static_cast<int64_t>(kSize));
    EXPECT_EQ(allocation["kind"].text(), "host");
    EXPECT_EQ(allocation["state"].text(), "live");
    EXPECT_EQ(allocation["owner"]["pid"].integer(), owner.pid());
    EXPECT_EQ(allocation["owner"]["uid"].integer(), geteuid());
    ASSERT_EQ(allocation["holders"].size(), 1U);
    EXPECT_EQ(allocation["holders"][0]["pid"].integer(), getpid());
    EXPECT_EQ(allocation["holders"][0]["views"].integer(), 2);
    ASSERT_EQ(dump["events"].size(), 1U);
    EXPECT_EQ(dump["events"][0]["holders"][0]["pid"].integer(), getpid());
    ASSERT_EQ(dump["clients"].size(), 2U);
    EXPECT_TRUE(dump["clients"][0]["connected"].boolean());
  });
}

TEST_F(DumpTest, TheTableSaysTheSame) {
  WhileSharing([&](Peer& owner, const Offer&) {
    const std::string table = Dump().out;
    EXPECT_TRUE(Says(table, "host, owner " + std::to_string(owner.pid())));
    EXPECT_TRUE(Says(table, daemon_.Dump()["allocations"][0]["id"].text()));
    EXPECT_TRUE(Says(table, "3.0 MiB host live " + std::to_string(getpid()) + ":2"));
    EXPECT_TRUE(Says(table, "1 allocation (3.0 MiB), 1 event, 2 clients"));
    EXPECT_TRUE(FitsTerminal(table));
  });
}

TEST_F(DumpTest, FreedMemoryThatIsStillHeldIsWithdrawn) {
  WhileSharing([&](Peer& owner, const Offer&) {
    owner.Send(true);
    owner.Receive<bool>();
    EXPECT_EQ(State(), "withdrawn");
    EXPECT_GT(daemon_.Dump()["allocations"][0]["ended_ago"].number(), 0);
    EXPECT_TRUE(Says(Dump().out, "3.0 MiB retained, for up to"));
  });
}

TEST_F(DumpTest, ADeadOwnersMemoryIsOrphaned) {
  RunPair(
      [&](Peer& holder) {
        const Client client = Connect();
        const Buffer buffer = Buffer::Alloc(kSize, kHost);
        holder.Send(client.Export(buffer));
        holder.Receive<bool>();
        DieNow();
      },
      [&](Peer& owner) {
        const Client client = Connect();
        const View view = client.Open(owner.Receive<Token>());
        owner.Send(true);
        EXPECT_TRUE(Eventually([&] { return State() == "orphaned"; }));
      });
}

TEST_F(DumpTest, FiltersByDeviceAndProcess) {
  WhileSharing([&](Peer& owner, const Offer&) {
    const auto count = [&](const std::vector<std::string>& filters) {
      return daemon_.Dump(filters)["allocations"].size();
    };
    EXPECT_EQ(count({"--device", "host"}), 1U);
    EXPECT_EQ(count({"--device", "cuda"}), 0U);
    EXPECT_EQ(count({"--pid", std::to_string(owner.pid())}), 1U);
    EXPECT_EQ(count({"--pid", std::to_string(getpid())}), 1U);
    EXPECT_EQ(count({"--pid", std::to_string(daemon_.pid())}), 0U);
    EXPECT_EQ(count({"--pid", std::to_string(getpid()), "--device", "cuda"}), 0U);
  });
}

TEST_F(DumpTest, ARangeListsItsChunksAndAPoolOnlyItsAllocation) {
  if (!OnGpu()) GTEST_SKIP() << "the host backend has neither VMM memory nor pools";
  RunAlone([&] {
    const std::unique_ptr<RawGpu> gpu = OpenRawCuda();
    gpu->SetDevice(0);
    const size_t chunk = gpu->Granularity();
    auto* base = static_cast<char*>(gpu->Reserve(2 * chunk));
    for (char* at : {base, base + chunk}) gpu->MapChunk(at, chunk, /*exportable=*/true);
    const Client client = Connect();
    client.Export(base, 2 * chunk);
    const Buffer pooled = Buffer::Alloc(kSize, Cuda(0), PEERMAP_MEMORY_POOL);
    client.Export(pooled);

    const Json dump = daemon_.Dump({"--device", "cuda:0"});
    std::map<std::string, std::vector<std::string>> ids_by_kind;
    for (const Json& allocation : dump["allocations"].items()) {
      ids_by_kind[allocation["kind"].text()].push_back(allocation["id"].text());
      EXPECT_TRUE(allocation["device_uuid"].text().starts_with("GPU-"));
    }
    EXPECT_EQ(dump["allocations"].size(), 3U);
    EXPECT_EQ(ids_by_kind["pool"].size(), 1U);
    ASSERT_EQ(dump["ranges"].size(), 1U);
    const Json& parts = dump["ranges"][0]["parts"];
    EXPECT_EQ(ids_by_kind["vmm"], (std::vector{parts[0].text(), parts[1].text()}));
  });
}

TEST_F(DumpTest, ABadDeviceFilterIsRefused) {
  for (const std::string filter : {"toaster", "toaster\xff"}) {
    const ProgramResult result = Dump({"--device", filter});
    EXPECT_TRUE(Exits(result, 2));
    EXPECT_TRUE(Says(result.err, "toaster"));
  }
}

TEST_F(DumpTest, ItGathersAllOfALongDump) {
  RunAlone([&] {
    const Client client = Connect();
    std::vector<Buffer> buffers(300);
    for (Buffer& buffer : buffers) client.Export(buffer = Buffer::Alloc(4096, kHost));
    const Json dump = daemon_.Dump();
    ASSERT_EQ(dump["allocations"].size(), buffers.size());
    for (size_t i = 1; i < buffers.size(); ++i) {
      EXPECT_LT(dump["allocations"][i - 1]["base"].integer(),
                dump["allocations"][i]["base"].integer());
    }
  });
}

TEST_F(DumpTest, ADumpOfSeveralChunksIsWholeAndWaitsForASlowReader) {
  constexpr size_t kCount = 5000;
  RunAlone([&] {
    const Client client = Connect();
    Raw raw{.kind = PEERMAP_RAW_LEGACY, .device = Cuda(0), .device_uuid = {1}, .size = 4096};
    while (++raw.buffer_id <= kCount) {
      raw.base = std::bit_cast<void*>(raw.buffer_id * raw.size);
      client.RegisterRaw(raw);
    }
    const std::string table = Dump().out;
    EXPECT_TRUE(Says(table, ": 904 more allocations"));
    EXPECT_TRUE(Says(table, "5000 allocations (19.5 MiB), 0 events, 1 client"));

    const ProgramResult late = RunProgram(
        {"/bin/sh", "-c", R"("$0" dump --json --timeout 3s --socket "$1" | (sleep 4; cat))",
         CliProgram(), daemon_.socket()});
    EXPECT_EQ(late.err, "");
    EXPECT_EQ(Json::Parse(late.out)["allocations"].size(), kCount);
  });
}

TEST_F(DumpTest, OutputThatCannotBeWrittenIsAFailure) {
  const ProgramResult result =
      RunProgram({"/bin/sh", "-c", R"(exec "$0" dump --socket "$1" >/dev/full)", CliProgram(),
                  daemon_.socket()});
  EXPECT_TRUE(Exits(result, 1));
  EXPECT_TRUE(Says(result.err, "cannot write"));
}

}  // namespace
}  // namespace peermap::testing
