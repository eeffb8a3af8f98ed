// For tests of who holds what, and of how that ends.
#ifndef PEERMAP_TESTS_CONFORMANCE_HOLDING_H_
#define PEERMAP_TESTS_CONFORMANCE_HOLDING_H_

#include <sys/types.h>

#include <mutex>
#include <string>
#include <vector>

#include "tests/conformance/fixture.h"

namespace peermap::testing {

// An allocation of each kind, the i-th filled with pattern i.
std::vector<Memory> OneOfEachKind();
std::vector<Token> ExportAll(const Client& client, const std::vector<Memory>& memory);
// The body of a rank that sends those tokens, and keeps the memory until its peer has gone.
void ServeEachKind(Peer& importer);
// Whether the i-th view shows pattern i.
bool HoldTheirPatterns(const std::vector<View>& views);

// Retiring it times out, with a message that comes to name that process. Gives the message.
std::string ExpectHeldBy(const Client& client, const Range& range, pid_t holder);
// How such a message names a process.
inline std::string Named(pid_t pid) { return "PID " + std::to_string(pid) + " ("; }

// How many of the daemon's clients have their connection.
size_t CountConnected(const Daemon& daemon);

// `peermap revoke`, for an entry of a dump.
ProgramResult Revoke(const std::string& id);

// Collects the notices of a handle, which it must outlive.
class Inbox {
 public:
  ConnectOptions options();
  size_t size() const;
  // A notice for the view comes, with that reason, and the view gives the same one. Takes the
  // notice out.
  void Expect(const View& view, peermap_reason reason);

 private:
  mutable std::mutex mutex_;
  std::vector<Notice> notices_;
};

inline void ExpectOutstanding(const Loan& loan) { EXPECT_REFUSED(TIMEOUT, "", loan.Wait(kMoment)); }

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CONFORMANCE_HOLDING_H_
