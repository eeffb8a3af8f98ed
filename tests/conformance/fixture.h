// What the conformance tests share. They see peermap only as its users do: through its public
// headers, the daemon and `peermap dump`.
#ifndef PEERMAP_TESTS_CONFORMANCE_FIXTURE_H_
#define PEERMAP_TESTS_CONFORMANCE_FIXTURE_H_

#include <gtest/gtest.h>
#include <linux/filter.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "peermap.hpp"
#include "tests/conformance/platform.h"
#include "tests/support/daemon.h"
#include "tests/support/ranks.h"

// The call, of the C or the C++ API, fails with PEERMAP_<status> and a message that matches the
// extended regular expression, in any case.
#define EXPECT_REFUSED(status, pattern, ...)                                       \
  ::peermap::testing::ExpectRefused(__FILE__, __LINE__, PEERMAP_##status, pattern, \
                                    [&] { return __VA_ARGS__; })

#define EXPECT_EVENTUALLY(...) \
  EXPECT_TRUE(::peermap::testing::Eventually([&] { return __VA_ARGS__; }))

namespace peermap::testing {

inline constexpr peermap_timeout kPatient = Timeout(kPatience).count();
// For a wait that must not succeed. A slow machine only makes it less searching.
inline constexpr std::chrono::milliseconds kMoment(100);

// Serves PEERMAP_SOCKET with a daemon of the test's own.
class DaemonTest : public ::testing::Test {
 protected:
  DaemonTest() { SetEnv({{"PEERMAP_SOCKET", daemon_.socket()}}); }

  // How many entries a list of the dump has.
  size_t Listed(const char* list = "allocations") const { return daemon_.Dump()[list].size(); }
  // How many allocations the dump lists for the calling process.
  size_t OwnedOrHeld() const;
  // The list's only entry.
  Json Entry(const char* list = "allocations") const;

  Daemon daemon_;
};

class GpuTest : public DaemonTest {
 protected:
  void SetUp() override;
};

// Connects as an application does, with a context on its GPU.
Client Attach(const ConnectOptions& options = {});

// Fills the memory with a pattern and exports all of it.
template <typename AnyMemory>
Token ExportFilled(const Client& client, const AnyMemory& memory, uint32_t seed) {
  Fill(memory.data(), memory.size(), seed);
  return client.Export(memory.data(), memory.size());
}

// The body of a rank that sends the tokens of `count` allocations, the i-th filled with pattern i,
// and keeps them until its peer has gone.
std::function<void(Peer&)> Serve(size_t count, size_t size = kChunk);

// Runs `owner` and `importer` once for each kind of memory, in step, in one pair of ranks. Each
// round starts with nothing exported or cached.
void RunForEachKind(const std::function<void(Peer&, const Client&, peermap_memory_kind)>& owner,
                    const std::function<void(Peer&, const Client&, peermap_memory_kind)>& importer);

// For a rank of kOtherUser that uses the platform's GPU.
RankOptions AsOtherUser();

// Runs the body in a child of the calling rank.
pid_t InChild(const std::function<void()>& body);

// Puts the calling thread, and those that it starts, under a seccomp filter for good.
void FilterSystemCalls(std::span<sock_filter> rules);

// The status of opening the token; the view is closed again.
peermap_status TryOpen(const Client& client, const Token& token);

// Whether Eventually() sees the token go stale.
bool GoesStale(const Client& client, const Token& token);

void ExpectError(const char* file, int line, peermap_status status, const std::string& pattern,
                 const std::function<void()>& call);

template <typename Call>
void ExpectRefused(const char* file, int line, peermap_status status, const std::string& pattern,
                   const Call& call) {
  ExpectError(file, line, status, pattern, [&] {
    if constexpr (std::is_same_v<decltype(call()), peermap_status>) {
      detail::Check(call());
    } else {
      call();
    }
  });
}

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CONFORMANCE_FIXTURE_H_
