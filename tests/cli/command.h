// Runs `peermap` as a user would.
#ifndef PEERMAP_TESTS_CLI_COMMAND_H_
#define PEERMAP_TESTS_CLI_COMMAND_H_

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/support/daemon.h"
#include "tests/support/process.h"

namespace peermap::testing {

// The device that the test's platform has: "host" or "cuda:0".
std::string TestDevice();
inline bool OnGpu() { return TestDevice() != "host"; }

// Whether the text holds `piece`, wherever its lines were wrapped.
::testing::AssertionResult Says(const std::string& text, const std::string& piece);

::testing::AssertionResult Exits(const ProgramResult& result, int status);

// No line is wider than a terminal, unless it is one word such as a path.
::testing::AssertionResult FitsTerminal(const std::string& text);

class CommandTest : public ::testing::Test {
 protected:
  CommandTest();

  // `peermap ARGUMENTS`. It has peermapd on PATH, the test's own TMPDIR and no PEERMAP_SOCKET.
  ProgramResult Peermap(std::vector<std::string> arguments, Environment more = {}) const;

  std::string Path(const std::string& name) const { return files_.path() + "/" + name; }
  // Whether private daemons' folders have all gone.
  bool LeftNothing() const;

  TempFolder files_;
  TempFolder temporary_;
  Environment environment_;
};

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CLI_COMMAND_H_
