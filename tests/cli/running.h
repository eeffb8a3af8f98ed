// A program that runs while the test goes on, writing to a pipe or to a terminal of its own.
#ifndef PEERMAP_TESTS_CLI_RUNNING_H_
#define PEERMAP_TESTS_CLI_RUNNING_H_

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/support/process.h"

namespace peermap::testing {

struct TerminalSize {
  int columns = 80;
  int rows = 24;
};

class Running {
 public:
  // Standard error goes where standard output does.
  Running(std::vector<std::string> command, const Environment& environment,
          std::optional<TerminalSize> terminal = std::nullopt);
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running();

  pid_t pid() const { return pid_; }

  // Reads until `piece` comes, after where the last Await found its own.
  ::testing::AssertionResult Await(const std::string& piece);
  // The whole line in which the last Await found its piece.
  std::string Line();
  // All that has been read.
  const std::string& output() const { return output_; }

  // Reads to the end, and gives the status as a shell does.
  int AwaitExit();
  void ClosePipe() { end_ = {}; }

  // On a terminal.
  void Type(const std::string& keys) const;
  void Resize(TerminalSize size) const;
  bool Echoes() const;

 private:
  // False if nothing came.
  bool Read();

  Descriptor end_;
  // Keeps the terminal's settings past the program's end.
  Descriptor terminal_;
  pid_t pid_ = 0;
  std::string output_;
  size_t seen_ = 0;
};

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_CLI_RUNNING_H_
