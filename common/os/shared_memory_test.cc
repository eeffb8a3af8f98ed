#include "common/os/shared_memory.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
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

TEST(FileMapping, ALargeOneIsAlignedForHugePagesWhichAllItsMappingsShare) {
  constexpr size_t kHuge = size_t{2} << 20;
  constexpr size_t kSize = (9 * kHuge) + 5;
  const Result<Descriptor> file = CreateSharedMemory("test", kSize);
  ASSERT_TRUE(file.ok());
  const Result<FileMapping> writer = FileMapping::Map(*file, kSize, PROT_READ | PROT_WRITE);
  const Result<FileMapping> reader = FileMapping::Map(*file, kSize, PROT_READ);
  ASSERT_TRUE(writer.ok() && reader.ok());
  EXPECT_EQ((writer->address() | reader->address()) % kHuge, 0U);
  PreferHugePages(writer->address(), kSize);
  writer->As<char>()[kHuge + 1] = writer->As<char>()[kSize - 1] = 7;
  EXPECT_EQ(std::count(reader->As<char>(), reader->As<char>() + kSize, 0), kSize - 2);
  EXPECT_EQ(reader->As<char>()[kSize - 1], 7);
}

}  // namespace
}  // namespace peermap::internal
