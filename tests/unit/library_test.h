// Two clients of the library in one process, on host memory, with a fake daemon and a clock that
// the test can move.
#ifndef PEERMAP_TESTS_UNIT_LIBRARY_TEST_H_
#define PEERMAP_TESTS_UNIT_LIBRARY_TEST_H_

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <latch>
#include <memory>
#include <vector>

#include "client/core/client.h"
#include "client/memory/export/buffers.h"
#include "client/memory/import/closer.h"
#include "common/base/status_testing.h"
#include "tests/unit/fake_daemon.h"

namespace peermap::internal {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

inline constexpr size_t kBytes = 4096;

// A call with this deadline never sleeps.
inline Deadline Now() { return Deadline::In({}); }
// For what other threads do at once, on a machine that is badly overloaded.
inline Deadline Soon() { return Deadline::In(30s); }

inline MappingCache& Cache() { return PerProcess<MappingCache>(); }
inline Backends::Device Host() {
  return {ValueOf(PerProcess<Backends>().Load(BackendKind::kHost)), 0};
}

inline std::unique_ptr<Stream> NewHostStream() {
  Backend& host = *Host().backend;
  return ValueOf(host.CreateStream(ValueOf(host.Resolve(0))));
}

// The stream's later work waits for the latch.
inline Status HoldBack(Stream& stream, std::latch& latch) {
  return stream.Call([](void* erased) { static_cast<std::latch*>(erased)->wait(); }, &latch);
}

struct Party {
  explicit Party(FakeDaemon& daemon) : Party(daemon.Connect()) {}
  explicit Party(std::unique_ptr<FakeConnection> made)
      : connection(*made), client(Client::Create(std::move(made))) {}

  Token Export(uintptr_t address) const {
    const Range whole{address, 0};
    return ValueOf(client->exporter().ExportRanges({&whole, 1}, {}, Now())).at(0);
  }
  Result<View> TryOpen(const Token& token) const {
    PEERMAP_LET(const std::vector<View> views, client->importer().Open({&token, 1}, {}, Now()));
    return views.at(0);
  }
  View Open(const Token& token) const { return ValueOf(TryOpen(token)); }
  // Leaves the mapping idle in the cache.
  void Use(const Token& token) const { Cache().Close(Open(token).id); }
  Status Retire(uintptr_t address) const {
    Exporter& exporter = client->exporter();
    std::vector<ObjectId> held = exporter.BeginRetiring({address, 0}, nullptr);
    connection.Tick();
    return exporter.retires().AwaitRetired(std::move(held), Now(), {});
  }

  FakeConnection& connection;
  std::shared_ptr<Client> client;
};

class LibraryTest : public ::testing::Test {
 public:
  LibraryTest() {
    MonotonicClock::source = [] { return MonotonicClock::Real() + skipped_.load(); };
  }

  ~LibraryTest() override {
    daemon_->SetPaused(false);
    for (const Party* party : {&owner_, &importer_}) {
      party->client->exporter().WithdrawAll();
      party->client->importer().mappings().DropIdle(true);
    }
    Settle();
    // A client lives until its exports are drained, and no daemon tells that to a dead client.
    for (const Party* party : {&owner_, &importer_}) {
      RetireTracker& retires = party->client->exporter().retires();
      for (const auto& entry : retires.List()) retires.OnDrained({&entry->object.id, 1});
    }
    Settle();
    for (const uintptr_t address : allocations_) ValueOf(PerProcess<Buffers>().Free(address));
    Cache().SetLimits(MappingCache::kDefaultMaxCount, {});
  }

 protected:
  uintptr_t Allocate(char fill = 0) {
    const uintptr_t address = allocations_.emplace_back(
        ValueOf(PerProcess<Buffers>().Alloc(Host(), kBytes, Kind::kNone)));
    std::memset(reinterpret_cast<void*>(address), fill, kBytes);
    return address;
  }

  static char& ByteAt(uintptr_t address) { return *reinterpret_cast<char*>(address); }

  // Returns when the library's threads have done all that is due, and what that has led to.
  static void Settle() {
    for (int round = 0; round < 3; ++round) {
      Background().Post([] {});
      EXPECT_TRUE(Background().Flush(Soon()));
      EXPECT_TRUE(PerProcess<Closer>().Flush(Soon()));
    }
  }

  // The clock never goes back, since timers outlive a test.
  static void Skip(Deadline::Duration time) {
    skipped_ = skipped_.load() + time;
    Settle();
  }

  bool IsHeld(const Token& token) const { return !daemon_->HoldersOf(token.id).empty(); }

  std::shared_ptr<FakeDaemon> daemon_ = std::make_shared<FakeDaemon>();
  Party owner_{*daemon_};
  Party importer_{*daemon_};

 private:
  static inline std::atomic<Deadline::Duration> skipped_;
  std::vector<uintptr_t> allocations_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_TESTS_UNIT_LIBRARY_TEST_H_
