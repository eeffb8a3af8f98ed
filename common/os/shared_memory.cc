#include "common/os/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <limits>
#include <map>

namespace peermap::internal {
namespace {

constexpr int kNothing = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr size_t kHugePage = size_t{2} << 20;
// A smaller mapping is not worth the calls that align it.
constexpr size_t kLeastAligned = 8 * kHugePage;

// The sizes of the mappings of which a child inherits only the addresses.
// Never destroyed, since threads may outlive static destructors.
std::map<void*, size_t>* blanked_in_child PEERMAP_GUARDED_BY(Descriptor::fork_mutex) = nullptr;

// Huge pages can be mapped only at multiples of their size.
void* MapAligned(size_t size, int protection, int flags, int file) {
  if (size < kLeastAligned || size > SIZE_MAX / 2)
    return mmap(nullptr, size, protection, flags, file, 0);
  const size_t page = getpagesize();
  const size_t pages = (size + page - 1) / page * page;
  void* room = mmap(nullptr, pages + kHugePage, PROT_NONE, kNothing, -1, 0);
  if (room == MAP_FAILED) return room;
  const size_t lead = -std::bit_cast<uintptr_t>(room) % kHugePage;
  char* start = static_cast<char*>(room) + lead;
  if (lead != 0) munmap(room, lead);
  munmap(start + pages, kHugePage - lead);
  void* data = mmap(start, size, protection, flags | MAP_FIXED, file, 0);
  if (data == MAP_FAILED) munmap(start, pages);
  return data;
}

}  // namespace

Result<Descriptor> CreateSharedMemory(const char* name, size_t size) {
  if (std::cmp_greater(size, std::numeric_limits<off_t>::max())) {
    return SystemFailure("cannot create shared memory", EFBIG);
  }
  // Past the limit, ftruncate would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return Fail(Code::kExhausted, "cannot create ", HumanSize(size), " of shared memory, which ",
                "counts as a file; raise the process's limit on the size of files (ulimit -f)");
  }
  Descriptor memory =
      Descriptor::From([name] { return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!memory || ftruncate(memory.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    return SystemFailure("cannot create shared memory");
  }
  return memory;
}

Status CheckSharedMemory(const Descriptor& memory, size_t size) {
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  struct stat facts{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memory.get(), &facts) != 0 ||
      std::cmp_less(facts.st_size, size)) {
    return Fail(Code::kInvalidArgument, "the descriptor is not a memfd of at least ", size,
                " bytes that is sealed against shrinking");
  }
  return {};
}

// MADV_HUGEPAGE would do nothing, since distributions turn it off for shared memory.
void PreferHugePages(uintptr_t untouched, size_t size) {
  constexpr int kCollapse = 25;
  // The kernel passes over a range that has no page yet.
  for (size_t offset = 0; offset < size; offset += kHugePage) {
    *std::bit_cast<volatile char*>(untouched + offset) = 0;
  }
  madvise(std::bit_cast<void*>(untouched), size, kCollapse);
}

Result<FileMapping> FileMapping::Make(size_t size, int protection, int flags,
                                      const Descriptor& file, Inherited inherited) {
  FileMapping mapping;
  const Descriptor::ForkGuard guard;
  void* data = MapAligned(size, protection, flags, file.get());
  if (data == MAP_FAILED) return SystemFailure("cannot map shared memory");
  mapping.data_ = data;
  mapping.size_ = size;
  if (inherited == Inherited::kNothing && madvise(data, size, MADV_DONTFORK) != 0) {
    return SystemFailure("cannot map shared memory");
  }
  if (inherited == Inherited::kAddresses) {
    if (blanked_in_child == nullptr) blanked_in_child = new std::map<void*, size_t>;
    blanked_in_child->emplace(data, size);
  }
  mapping.inherited_ = inherited;
  return mapping;
}

Result<FileMapping> FileMapping::Map(const Descriptor& file, size_t size, int protection,
                                     Inherited inherited) {
  return Make(size, protection, MAP_SHARED, file, inherited);
}

Result<FileMapping> FileMapping::Reserve(size_t size, Inherited inherited) {
  return Make(size, PROT_NONE, kNothing, {}, inherited);
}

Status FileMapping::Replace(size_t offset, size_t size, const Descriptor& file,
                            int protection) const {
  const int flags = MAP_FIXED | (file ? MAP_SHARED : kNothing);
  if (mmap(As<char>() + offset, size, protection, flags, file.get(), 0) != MAP_FAILED) return {};
  return SystemFailure("cannot map shared memory");
}

Result<FileMapping> FileMapping::Anonymous(size_t size) {
  return Make(size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, {}, Inherited::kNothing);
}

Result<FileMapping> FileMapping::Alias(uintptr_t pages, size_t size, size_t lead) {
  PEERMAP_LET(FileMapping mapping, Anonymous(lead + size));
  const Descriptor::ForkGuard guard;
  // An old size of 0 leaves the old mapping where it is. UCX, which most MPI jobs load, replaces
  // libc's mremap with one that drops the new address.
  if (syscall(SYS_mremap, pages, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED,
              mapping.As<char>() + lead) == -1 ||
      madvise(mapping.data_, lead + size, MADV_DONTFORK) != 0) {
    return SystemFailure("cannot map shared memory again");
  }
  return mapping;
}

void FileMapping::BlankAllInChild() {
  if (blanked_in_child == nullptr) return;
  for (const auto& [data, size] : *blanked_in_child) {
    static_cast<void>(mmap(data, size, PROT_NONE, MAP_FIXED | kNothing, -1, 0));
  }
  blanked_in_child->clear();
}

FileMapping::~FileMapping() {
  if (data_ == nullptr) return;
  if (inherited_ == Inherited::kAddresses) {
    // Unmapping can take long, so it is done without the guard.
    const Descriptor::ForkGuard guard;
    madvise(data_, size_, MADV_DONTFORK);
    blanked_in_child->erase(data_);
  }
  munmap(data_, size_);
}

}  // namespace peermap::internal
