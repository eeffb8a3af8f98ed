// The parts that gpu_backend.cc is built from. `device` is the ordinal, in this process, of the
// device that holds an object.
#ifndef PEERMAP_CLIENT_BACKEND_GPU_PARTS_H_
#define PEERMAP_CLIENT_BACKEND_GPU_PARTS_H_

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "client/backend/backend.h"
#include "client/backend/gpu/gpu.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// ---- legacy.cc ----

Result<std::unique_ptr<Memory>> AllocLegacy(Gpu& gpu, const DeviceContext& place, size_t size);
std::unique_ptr<Imported> ImportLegacy(Gpu& gpu, const Object& object, int device);

// ---- side_context.cc ----

Result<std::unique_ptr<SideContext>> MakeGpuSideContext(Gpu& gpu, const DeviceContext& place,
                                                        bool in_turn);

// ---- peers.cc: the process's memory on one GPU, used from another ----

// As Backend::Admit and AdmitCopies.
Status AdmitToKernels(Gpu& gpu, const DeviceContext& place, uintptr_t address, size_t size);
Status AdmitToCopies(Gpu& gpu, const DeviceContext& place, uintptr_t address, size_t size);
// Gives kernels access to any memory if that is possible, and says whether they have it.
bool LetKernelsReach(Gpu& gpu, const DeviceContext& place, uintptr_t address, size_t size);

// The contexts to name in a copy that needs the driver's peer form.
struct PeerCopy {
  void* to = nullptr;
  void* from = nullptr;
};
// Prepares a copy by a stream of the device context. Returns nothing if a plain copy will do.
Result<std::optional<PeerCopy>> PlanCopy(Gpu& gpu, const DeviceContext& place, uintptr_t to,
                                         uintptr_t from, size_t size);

// ---- vmm.cc ----

class Mirror;

// An importer mirrors each of an owner's address reservations, and maps each chunk at its offset
// there. So chunks that are adjacent in the owner are adjacent here, and each is mapped once.
struct Mirrors {
  // The owner, its reservation's base and size, and whether the mirror is read-only.
  using Key = std::tuple<ClientId, uint64_t, uint64_t, bool>;
  Mutex mutex;
  // A key has several mirrors while a view still maps a chunk that its owner has replaced.
  std::multimap<Key, std::unique_ptr<Mirror>> all PEERMAP_GUARDED_BY(mutex);

  Mirrors();
  ~Mirrors();
};

Result<std::unique_ptr<Memory>> AllocVmm(Gpu& gpu, const DeviceContext& place, size_t size);
std::unique_ptr<Imported> ImportChunk(Gpu& gpu, Mirrors& mirrors, const Object& object, int device);
// The parts must have come from ImportChunk.
std::unique_ptr<Imported> ImportRange(Gpu& gpu, const std::vector<Imported*>& parts);
Result<std::unique_ptr<Window>> ReserveVmm(Gpu& gpu, const DeviceContext& place, int device,
                                           size_t size, bool read_only);

// ---- pool.cc ----

// The driver knows an imported pointer by its address in the pool, and does not count references.
struct PoolPointers {
  struct Pointer {
    uintptr_t address = 0;
    size_t size = 0;
    size_t users = 0;
  };
  Mutex mutex;
  // By imported pool, and address in the owner.
  std::map<std::pair<void*, uint64_t>, Pointer> all PEERMAP_GUARDED_BY(mutex);
};

Result<std::unique_ptr<Memory>> AllocFromPool(Gpu& gpu, const DeviceContext& place, size_t size);
std::unique_ptr<Imported> ImportPool(Gpu& gpu, int device);
// The pool must have come from ImportPool.
std::unique_ptr<Imported> ImportPoolPointer(Gpu& gpu, PoolPointers& pointers, const Object& object,
                                            Imported& pool);

// ---- pinned.cc ----

Result<std::unique_ptr<Pinned>> PinForGpu(Gpu& gpu, const DeviceContext& place, uintptr_t memory,
                                          size_t size);
// Waits for the context's queued work by unpinning a page. The driver's own call for that would
// break every graph capture in the context.
Status DrainByUnpinning(Gpu& gpu, const DeviceContext& place);

// ---- stream.cc ----

// The events behind markers, kept because making one takes longer than recording it.
struct SpareEvents {
  Mutex mutex;
  std::multimap<uint64_t, void*> by_place PEERMAP_GUARDED_BY(mutex);
};

// `context` is `place.context`, or a green context that is a part of it.
Result<std::unique_ptr<Stream>> CreateGpuStream(Gpu& gpu, SpareEvents& spares,
                                                const DeviceContext& place, void* context);
Result<std::unique_ptr<Stream>> BorrowGpuStream(Gpu& gpu, SpareEvents& spares, void* native);
Result<std::unique_ptr<Event>> CreateGpuEvent(Gpu& gpu, const DeviceContext& place);
std::unique_ptr<Imported> ImportGpuEvent(Gpu& gpu, const Object& object);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_GPU_PARTS_H_
