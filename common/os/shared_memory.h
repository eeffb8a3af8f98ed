// Host memory that processes share through a descriptor.
#ifndef PEERMAP_COMMON_OS_SHARED_MEMORY_H_
#define PEERMAP_COMMON_OS_SHARED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <utility>

#include "common/base/status.h"
#include "common/os/descriptor.h"

namespace peermap::internal {

// Makes a memfd whose size is sealed. It takes memory only where it is touched.
Result<Descriptor> CreateSharedMemory(const char* name, size_t size);

// Checks that a descriptor from another process is a memfd that cannot shrink below `size`, so that
// reading it can neither fault nor hang.
Status CheckSharedMemory(const Descriptor& memory, size_t size);

// Asks for huge pages under the part of a shared mapping that is about to be filled for the first
// time. They take a fraction of the time to fault in, to map and to free. Linux grants them
// from 6.1.
void PreferHugePages(uintptr_t untouched, size_t size);

// What a forked child gets of a mapping.
enum class Inherited : uint8_t {
  // For memory that the application has no pointer into.
  kNothing,
  // Inaccessible addresses, so that an inherited pointer faults instead of showing a later
  // mapping's bytes.
  kAddresses,
  kContents,
};

// Owns a mapping of the start of a file.
class FileMapping {
 public:
  static Result<FileMapping> Map(const Descriptor& file, size_t size, int protection,
                                 Inherited inherited = Inherited::kNothing);

  // Addresses that fault, until they are replaced.
  static Result<FileMapping> Reserve(size_t size, Inherited inherited);

  // A second mapping of whole pages of a shared one, behind `lead` bytes of private memory.
  static Result<FileMapping> Alias(uintptr_t pages, size_t size, size_t lead = 0);
  // Zeroed memory that no other process maps. Unlike private memory, the OOM reaper does not
  // discard it before the process has exited.
  static Result<FileMapping> Anonymous(size_t size);

  // For pthread_atfork's child handler. The child must abandon its FileMapping objects.
  static void BlankAllInChild() PEERMAP_REQUIRES(Descriptor::fork_mutex);

  FileMapping() = default;
  FileMapping(FileMapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        size_(other.size_),
        inherited_(other.inherited_) {}
  FileMapping& operator=(FileMapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(inherited_, other.inherited_);
    return *this;
  }
  ~FileMapping();

  // Maps the start of the file over whole pages of a reservation. An empty `file` makes those pages
  // inaccessible again.
  Status Replace(size_t offset, size_t size, const Descriptor& file, int protection) const;

  explicit operator bool() const { return data_ != nullptr; }
  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data_); }
  template <typename T>
  T* As() const {
    return static_cast<T*>(data_);
  }

 private:
  static Result<FileMapping> Make(size_t size, int protection, int flags, const Descriptor& file,
                                  Inherited inherited);

  void* data_ = nullptr;
  size_t size_ = 0;
  Inherited inherited_ = Inherited::kNothing;
};

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_OS_SHARED_MEMORY_H_
