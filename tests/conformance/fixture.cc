#include "tests/conformance/fixture.h"

#include <linux/seccomp.h>
#include <regex.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <memory>
#include <stdexcept>

namespace peermap::testing {
namespace {

bool Matches(const char* text, const std::string& pattern) {
  regex_t storage;
  if (regcomp(&storage, pattern.c_str(), REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0) {
    throw std::invalid_argument("bad pattern: " + pattern);
  }
  const std::unique_ptr<regex_t, void (*)(regex_t*)> compiled(&storage, regfree);
  return regexec(compiled.get(), text, 0, nullptr, 0) == 0;
}

}  // namespace

size_t DaemonTest::OwnedOrHeld() const {
  return daemon_.Dump({"--pid", std::to_string(getpid())})["allocations"].size();
}

Json DaemonTest::Entry(const char* list) const {
  const Json entries = daemon_.Dump()[list];
  if (entries.size() != 1) {
    throw std::runtime_error("the dump lists " + std::to_string(entries.size()) + " " + list);
  }
  return entries[0];
}

void GpuTest::SetUp() {
  if (OnHost()) GTEST_SKIP() << "does not apply to the host backend";
}

Client Attach(const ConnectOptions& options) {
  if (!OnHost()) Gpu();
  return Client::Connect(options);
}

std::function<void(Peer&)> Serve(size_t count, size_t size) {
  return [=](Peer& importer) {
    const Client client = Attach();
    std::vector<Memory> memory;
    std::vector<Token> tokens(count);
    for (size_t i = 0; i < count; ++i) {
      tokens[i] = ExportFilled(client, memory.emplace_back(size), i);
    }
    importer.SendVector(tokens);
    importer.AwaitExit();
  };
}

void RunForEachKind(
    const std::function<void(Peer&, const Client&, peermap_memory_kind)>& owner,
    const std::function<void(Peer&, const Client&, peermap_memory_kind)>& importer) {
  const auto rounds = [](const auto& body) {
    return [&body](Peer& peer) {
      const Client client = Attach();
      for (const peermap_memory_kind kind : Kinds()) {
        SCOPED_TRACE("peermap_memory_kind " + std::to_string(kind));
        body(peer, client, kind);
        client.Trim();
        client.Ping();
        peer.Sync();
      }
    };
  };
  RunPair(rounds(owner), rounds(importer));
}

// The other user may be unable to read the driver's files.
RankOptions AsOtherUser() {
  return {.uid = kOtherUser, .prepare = [] {
            if (!OnHost()) Driver();
          }};
}

pid_t InChild(const std::function<void()>& body) {
  // GCC's AddressSanitizer leaves its allocator locked in the child if another thread was in it.
  static_cast<void>(
      Eventually([] { return CountBusyThreads(getpid()) <= 1; }, std::chrono::milliseconds(200)));
  const pid_t child = CheckCall(fork(), "fork");
  if (child != 0) return child;
  EXPECT_NO_THROW(body());
  _exit(0);
}

void FilterSystemCalls(std::span<sock_filter> rules) {
  const sock_fprog program{.len = static_cast<uint16_t>(rules.size()), .filter = rules.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    SkipTest("the kernel does not allow a seccomp filter");
  }
}

peermap_status TryOpen(const Client& client, const Token& token) {
  peermap_view view{};
  const peermap_status status = peermap_open(client.get(), &token, nullptr, kPatient, &view);
  return status == PEERMAP_OK ? peermap_close(&view) : status;
}

bool GoesStale(const Client& client, const Token& token) {
  return Eventually([&] { return TryOpen(client, token) == PEERMAP_STALE; });
}

void ExpectError(const char* file, int line, peermap_status status, const std::string& pattern,
                 const std::function<void()>& call) {
  std::string outcome = "success";
  try {
    call();
  } catch (const Error& error) {
    if (error.code() == status && Matches(error.what(), pattern)) return;
    outcome = std::string(peermap_status_name(error.code())) + ": " + error.what();
  }
  ADD_FAILURE_AT(file, line) << "expected " << peermap_status_name(status) << " matching /"
                             << pattern << "/, but got " << outcome;
}

}  // namespace peermap::testing
