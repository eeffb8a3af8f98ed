// How a subcommand ends.
#ifndef PEERMAP_CONSOLE_OUTPUT_FAILURE_H_
#define PEERMAP_CONSOLE_OUTPUT_FAILURE_H_

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <system_error>

namespace peermap::cli {

// Scripts rely on these numbers; docs/cli.md lists them.
enum ExitCode : uint8_t {
  kExitOk = 0,
  kExitFailed = 1,
  kExitUsage = 2,
  kExitNoDaemon = 3,
  kExitTimeout = 4,
  kExitNoObject = 5,
  kExitDenied = 6,
  // `run` exits with its job's status, so it uses separate codes for its own failures, as env(1)
  // does.
  kExitRunFailed = 125,
  kExitCannotExecute = 126,
  kExitNotFound = 127,
};

// Ends the subcommand: main() prints the message and exits with the code.
class Failure : public std::runtime_error {
 public:
  Failure(ExitCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

// Wraps the body of a main(). Returns what `body` returns. If `body` throws, prints the error and
// returns its exit code.
int ExitCodeOrReport(const char* program, const std::function<int()>& body);

ExitCode CodeOf(const std::exception& error);
// For a peermap_status, or the protocol's Code, which has the same numbers.
ExitCode ExitCodeOfStatus(int status);

inline std::string ErrorText(int error) { return std::generic_category().message(error); }

}  // namespace peermap::cli

#endif  // PEERMAP_CONSOLE_OUTPUT_FAILURE_H_
