// Makes a call of the host with host memory in the place of its GPU buffers.
#ifndef PEERMAP_INTEGRATIONS_MPI_STAGING_STAGED_CALL_H_
#define PEERMAP_INTEGRATIONS_MPI_STAGING_STAGED_CALL_H_

#include "integrations/mpi/base/failure.h"
#include "integrations/mpi/base/host_call.h"
#include "integrations/mpi/buffers/shadow.h"
#include "integrations/mpi/staging/operand.h"

namespace peermap::mpi {

// A buffer counts as written only if the call writes every byte of it.
enum class Use { kRead, kWrite, kUpdate };

// A buffer that lies on a GPU.
struct GpuBuffer {
  // Nothing if the operand has no bytes, or has them in host memory.
  static std::optional<GpuBuffer> Of(const Operand& operand, Use use, int rank = 0, int ranks = 1);

  Parameter parameter;
  Use use;
  Device gpu;
  std::vector<Elements> pieces;
};

using GpuBuffers = std::array<std::optional<GpuBuffer>, 2>;

int CallStaged(const HostCall& call, const Subject& subject, const GpuBuffers& buffers);

// The packed bytes of MPI_Pack and its kin, which lie between `position` and `size`.
struct Packed {
  Parameter buffer;
  int64_t size;
  Numbers position;
};
int Pack(const HostCall& call, const Operand& elements, const Packed& packed);
int Unpack(const HostCall& call, const Packed& packed, const Operand& elements);

// A split collective on a file. Its stand-in lasts until its end.
int BeginSplit(const HostCall& call, MPI_File file, const std::optional<GpuBuffer>& buffer);
int EndSplit(const HostCall& call, MPI_File file);

// The room for buffered sends. The program never sees its contents, so host memory can replace it.
int AttachRoom(const HostCall& call, Parameter room, MPI_Count size);
// `room` points to the pointer that the call fills.
int DetachRoom(const HostCall& call, void* room);

// For a call that cannot be staged, since it uses the buffer after it has returned. Throws unless
// the host can use the buffers as they are.
int CallUnstaged(const HostCall& call, std::initializer_list<Operand> operands);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_STAGING_STAGED_CALL_H_
