// A buffer as MPI describes it: an address, a count and a datatype.
#ifndef PEERMAP_INTEGRATIONS_MPI_BUFFERS_ELEMENTS_H_
#define PEERMAP_INTEGRATIONS_MPI_BUFFERS_ELEMENTS_H_

#include <memory>
#include <optional>

#include "integrations/mpi/buffers/datatype.h"

namespace peermap::mpi {

struct Elements {
  // Arguments that MPI forbids give elements without a type. The host then reports the error.
  static Elements Of(const void* buffer, MPI_Count count, MPI_Datatype type);
  static Elements At(const void* buffer, const Elements& like) {
    return {reinterpret_cast<int64_t>(buffer), like.count, like.type};
  }

  size_t size() const { return type ? count * type->size : 0; }
  // Unlike a size of zero, this is false for arguments that MPI forbids.
  bool has_no_bytes() const { return count == 0 || (type && size() == 0); }
  // The address of the lowest byte, and the one after the highest. The size must not be zero.
  int64_t lowest() const;
  int64_t end() const;
  // Nothing if the bytes lie in host memory, or there are none.
  std::optional<Device> FindGpu() const;
  // Whether the host can be given these elements, of which some lie on `gpu`.
  bool SuitHost(Device gpu) const;
  // Whether the CPU can read them all.
  bool SuitCpu() const;

  // The first `bytes` bytes, if they form one block.
  std::optional<Block> AsBlock(size_t bytes) const;
  // The same, if one copy of a GPU's can move that block.
  std::optional<Block> AsGpuBlock(size_t bytes) const;
  // Blocks that cover the first `bytes` bytes, in any order.
  Blocks Cover(size_t bytes) const;
  // Fills the first `bytes` bytes, which must lie in host memory.
  void Unpack(const void* packed, size_t bytes) const;

  int64_t address = 0;
  MPI_Count count = 0;
  std::shared_ptr<const Datatype> type;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BUFFERS_ELEMENTS_H_
