#ifndef PEERMAP_BENCH_SHELL_H_
#define PEERMAP_BENCH_SHELL_H_

#include <array>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace peermap::bench {

// Runs one of the benchmark's own scripts, and returns the start of its output.
inline std::string RunShell(const std::string& script) {
  FILE* pipe = popen(script.c_str(), "r");  // NOLINT(bugprone-command-processor,cert-env33-c)
  if (pipe == nullptr) throw std::runtime_error("cannot start a shell");
  std::array<char, 1024> bytes{};
  const size_t size = fread(bytes.data(), 1, bytes.size(), pipe);
  pclose(pipe);
  return {bytes.data(), size};
}

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_SHELL_H_
