#include "tests/cli/command.h"

#include <filesystem>
#include <sstream>

namespace peermap::testing {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

std::string TestDevice() {
  const std::string backend = GetEnv("PEERMAP_TEST_BACKEND");
  return backend.empty() || backend == "host" ? "host" : backend + ":0";
}

AssertionResult Says(const std::string& text, const std::string& piece) {
  std::istringstream words(text);
  std::string joined;
  for (std::string word; words >> word;) joined += word + " ";
  if (joined.find(piece) != std::string::npos) return AssertionSuccess();
  return AssertionFailure() << "\"" << piece << "\" is not in:\n" << text;
}

AssertionResult Exits(const ProgramResult& result, int status) {
  if (result.exit_status == status) return AssertionSuccess();
  return AssertionFailure() << "exit status " << result.exit_status << "\n"
                            << result.out << result.err;
}

AssertionResult FitsTerminal(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.size() > 80 && line.find(' ', line.find_first_not_of(' ')) != std::string::npos) {
      return AssertionFailure() << "too wide: " << line;
    }
  }
  return AssertionSuccess();
}

CommandTest::CommandTest() {
  const auto folder_of = [](const std::string& program) {
    return std::filesystem::absolute(program).parent_path().string();
  };
  environment_ = {
      {"PATH", folder_of(DaemonProgram()) + ":" + folder_of(CliProgram()) + ":/usr/bin:/bin"},
      {"TMPDIR", temporary_.path()},
      {"PEERMAP_SOCKET", ""}};
  if (!OnGpu())
    environment_.insert({{"CUDA_VISIBLE_DEVICES", "-1"}, {"HIP_VISIBLE_DEVICES", "-1"}});
}

ProgramResult CommandTest::Peermap(std::vector<std::string> arguments, Environment more) const {
  arguments.insert(arguments.begin(), CliProgram());
  more.insert(environment_.begin(), environment_.end());
  return RunProgram(arguments, more);
}

bool CommandTest::LeftNothing() const { return std::filesystem::is_empty(temporary_.path()); }

}  // namespace peermap::testing
