#include "client/backend/cuda/nvidia_presence.h"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace peermap::internal {
namespace {

// A list that names a GPU starts with a number, "GPU-" or "MIG-".
bool HidesEveryGpu() {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  return list != nullptr && std::string_view(list).find_first_of("0123456789GM") != 0;
}

template <typename Predicate>
bool AnyFile(const char* pattern, Predicate holds) {
  glob_t found{};
  const bool any = !HidesEveryGpu() && glob(pattern, GLOB_NOSORT, nullptr, &found) == 0 &&
                   std::ranges::any_of(std::span(found.gl_pathv, found.gl_pathc), holds);
  globfree(&found);
  return any;
}

// A C++ stream would add its locales to the library's size.
std::string FirstWord(const std::filesystem::path& file) {
  std::array<char, 16> word{};
  if (FILE* stream = std::fopen(file.c_str(), "re")) {
    if (std::fscanf(stream, "%15s", word.data()) != 1) word = {};
    std::fclose(stream);
  }
  return word.data();
}

}  // namespace

bool MayOpenNvidiaGpu() {
  return AnyFile("/dev/nvidia[0-9]*",
                 [](const char* file) { return access(file, R_OK | W_OK) == 0; });
}

bool HasUnclaimedNvidiaGpu() {
  return AnyFile("/sys/bus/pci/devices/*", [](const std::filesystem::path& device) {
    std::error_code unbound;
    const std::string driver = std::filesystem::read_symlink(device / "driver", unbound).filename();
    return (unbound || driver == "nouveau") && FirstWord(device / "vendor") == "0x10de" &&
           FirstWord(device / "class").starts_with("0x03");
  });
}

}  // namespace peermap::internal
