// Hands a target to libFuzzer.
#include <cstdlib>
#include <fstream>

#include "tests/fuzz/target.h"

// NOLINTBEGIN(readability-identifier-naming)

// Leaves the seeds in the folder that PEERMAP_FUZZ_SEEDS names, before libFuzzer reads its corpus.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* folder = std::getenv("PEERMAP_FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : peermap::fuzz::Seeds()) {
    std::ofstream file(peermap::internal::Concat(folder, "/seed-", ++number), std::ios::binary);
    peermap::fuzz::Require((file << seed << std::flush).good());
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  peermap::fuzz::Run({reinterpret_cast<const char*>(data), size});
  return 0;
}

// NOLINTEND(readability-identifier-naming)
