// GDRCopy's calls, as its header describes them. A mapping's addresses fault, so the bytes can only
// go through the copy calls, which pass them to the fake GPU.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>

namespace {

constexpr size_t kPageBytes = size_t{64} << 10;

struct Pin {
  uintptr_t base;
  size_t size;
  char* mapped = nullptr;
};

struct Handle {
  Pin* pin;
};

int pins = 0;

int Copy(uintptr_t to, uintptr_t from, size_t size) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<int (*)(uintptr_t, uintptr_t, size_t)>(dlsym(driver, "cuMemcpy"))(
      to, from, size);
}

uintptr_t OnGpu(const Pin& pin, const void* mapped, size_t size) {
  const size_t offset = static_cast<const char*>(mapped) - pin.mapped;
  if (offset > pin.size || size > pin.size - offset) std::abort();
  return pin.base + offset;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int fake_gdr_pins() { return __atomic_load_n(&pins, __ATOMIC_SEQ_CST); }

void* gdr_open() { return std::getenv("FAKE_GDR_NO_MODULE") == nullptr ? &pins : nullptr; }

int gdr_pin_buffer(void* /*gdr*/, uint64_t address, size_t size, uint64_t /*token*/,
                   uint32_t /*space*/, Handle* handle) {
  if (address % kPageBytes != 0 || std::getenv("FAKE_GDR_NO_PIN") != nullptr) return EINVAL;
  handle->pin = new Pin{address, size};
  __atomic_add_fetch(&pins, 1, __ATOMIC_SEQ_CST);
  return 0;
}

int gdr_unpin_buffer(void* /*gdr*/, Handle handle) {
  if (handle.pin->mapped != nullptr) std::abort();
  delete handle.pin;
  __atomic_sub_fetch(&pins, 1, __ATOMIC_SEQ_CST);
  return 0;
}

int gdr_map(void* /*gdr*/, Handle handle, void** mapped, size_t size) {
  *mapped = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  handle.pin->mapped = static_cast<char*>(*mapped);
  return 0;
}

int gdr_unmap(void* /*gdr*/, Handle handle, void* mapped, size_t size) {
  handle.pin->mapped = nullptr;
  return munmap(mapped, size);
}

int gdr_copy_to_mapping(Handle handle, void* to, const void* from, size_t size) {
  return Copy(OnGpu(*handle.pin, to, size), reinterpret_cast<uintptr_t>(from), size);
}

int gdr_copy_from_mapping(Handle handle, void* to, const void* from, size_t size) {
  return Copy(reinterpret_cast<uintptr_t>(to), OnGpu(*handle.pin, from, size), size);
}
}
// NOLINTEND(readability-identifier-naming)
