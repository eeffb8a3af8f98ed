#include "common/os/shared_memory.h"

#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>

// What UCX 1.13 puts in the place of libc's.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void* mremap(void* old, size_t old_size, size_t size, int flags, ...) noexcept {
  return std::bit_cast<void*>(syscall(SYS_mremap, old, old_size, size, flags, nullptr));
}

namespace peermap::internal {
namespace {

TEST(FileMapping, AnAliasSharesItsPagesAlthoughUcxHasReplacedMremap) {
  const size_t page = getpagesize();
  const Result<FileMapping> original = FileMapping::Anonymous(page);
  ASSERT_TRUE(original.ok());
  const Result<FileMapping> alias =
      FileMapping::Alias(reinterpret_cast<uintptr_t>(original->As<char>()), page, page);
  ASSERT_TRUE(alias.ok()) << alias.status().message();
  *original->As<char>() = 7;
  EXPECT_EQ(alias->As<char>()[page], 7);
}

}  // namespace
}  // namespace peermap::internal
