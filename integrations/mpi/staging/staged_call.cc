#include "integrations/mpi/staging/staged_call.h"

#include "integrations/mpi/base/handle_table.h"
#include "integrations/mpi/buffers/gpu.h"
#include "integrations/mpi/requests/request.h"

namespace peermap::mpi {
namespace {

class StandIns {
 public:
  // Replaces the buffers' parameters.
  explicit StandIns(const GpuBuffers& buffers) {
    const void* other = nullptr;
    for (const std::optional<GpuBuffer>& buffer : buffers) {
      if (!buffer) continue;
      const auto given = reinterpret_cast<int64_t>(*buffer->parameter);
      Shadow shadow(buffer->pieces, buffer->gpu);
      // Two shadows can lie as far apart as their buffers do. MPI_BOTTOM then has one translation
      // for both, and Open MPI takes equal addresses for a call in place.
      if (shadow.Translate(given) == other) shadow = Shadow(buffer->pieces, buffer->gpu);
      other = *buffer->parameter = shadow.Translate(given);
      shadows_.emplace_back(std::move(shadow), buffer->use);
    }
  }

  void Download() const {
    for (const auto& [shadow, use] : shadows_) {
      if (use != Use::kWrite) shadow.Download();
      PerProcess<Traffic>().staged_calls += shadow.size();
    }
  }

  void Upload(size_t bytes = SIZE_MAX) const {
    for (const auto& [shadow, use] : shadows_) {
      if (use != Use::kRead) shadow.Upload(bytes);
    }
  }

 private:
  std::vector<std::pair<Shadow, Use>> shadows_;
};

class StagedRequest final : public Request {
 public:
  StagedRequest(const HostCall& call, const Subject& subject, StandIns stand_ins)
      : Request(call.name(), subject, call.form()), stand_ins_(std::move(stand_ins)) {}

 private:
  void Begin() override {
    stand_ins_.Download();
    Request::Begin();
  }
  void Deliver() override {
    if (host_result_ == MPI_SUCCESS) stand_ins_.Upload();
  }

  const StandIns stand_ins_;
};

using SplitCollectives = HandleTable<MPI_File, const StandIns>;

struct Room {
  void* given;
  Shadow shadow;
};
// By the address that the host has.
using Rooms = HandleTable<void*, const Room>;

// No representation takes more than four times the bytes, and a short header.
std::optional<GpuBuffer> FindPacked(const Packed& packed, const Operand& elements, Use use) {
  if (!packed.position) return std::nullopt;
  const int64_t first = packed.position[0];
  const auto most =
      static_cast<int64_t>((4 * Elements::Of(nullptr, elements.count, elements.type).size()) + 64);
  const Elements bytes = Elements::Of(static_cast<char*>(*packed.buffer) + first,
                                      std::min(packed.size - first, most), MPI_BYTE);
  const std::optional<Device> gpu = bytes.FindGpu();
  if (!gpu) return std::nullopt;
  return GpuBuffer{packed.buffer, use, *gpu, {bytes}};
}

}  // namespace

std::optional<GpuBuffer> GpuBuffer::Of(const Operand& operand, Use use, int rank, int ranks) {
  // With a datatype for each rank, each piece may lie in another allocation.
  for (const Elements& piece : operand.Divide(rank, ranks, operand.types != nullptr ? ranks : 1)) {
    if (const std::optional<Device> gpu = piece.FindGpu())
      return GpuBuffer{operand.buffer, use, *gpu, operand.Divide(rank, ranks)};
  }
  return std::nullopt;
}

int CallStaged(const HostCall& call, const Subject& subject, const GpuBuffers& buffers) {
  if (!buffers[0] && !buffers[1]) return call();
  StandIns stand_ins(buffers);
  if (call.form() != Form::kPersistent) stand_ins.Download();
  Check(call());
  if (call.form() == Form::kBlocking) {
    stand_ins.Upload();
    return MPI_SUCCESS;
  }
  // A host may give the same handle to all collectives that end at once.
  int done = 0;
  if (call.form() == Form::kStarted && subject.file == MPI_FILE_NULL) {
    Check(HOST(Request_get_status)(*call.request(), &done, MPI_STATUS_IGNORE));
  }
  if (done != 0) {
    stand_ins.Upload();
    return MPI_SUCCESS;
  }
  const auto request = std::make_shared<StagedRequest>(call, subject, std::move(stand_ins));
  request->handle = *call.request();
  // Open MPI's Fortran bindings write into a collective's request, so it must be the host's own.
  if (subject.file == MPI_FILE_NULL) return request->Conclude(call, MPI_STATUS_IGNORE);
  return ConcludeAll(call, subject, {request}, MPI_STATUS_IGNORE);
}

int Pack(const HostCall& call, const Operand& elements, const Packed& packed) {
  const StandIns stand_ins(
      {GpuBuffer::Of(elements, Use::kRead), FindPacked(packed, elements, Use::kWrite)});
  const int64_t first = packed.position ? packed.position[0] : 0;
  stand_ins.Download();
  Check(call());
  stand_ins.Upload(packed.position[0] - first);
  return MPI_SUCCESS;
}

int Unpack(const HostCall& call, const Packed& packed, const Operand& elements) {
  return CallStaged(
      call, {}, {FindPacked(packed, elements, Use::kRead), GpuBuffer::Of(elements, Use::kUpdate)});
}

int BeginSplit(const HostCall& call, MPI_File file, const std::optional<GpuBuffer>& buffer) {
  if (!buffer) return call();
  const auto stand_ins = std::make_shared<const StandIns>(GpuBuffers{buffer});
  stand_ins->Download();
  Check(call());
  PerProcess<SplitCollectives>().Set(file, stand_ins);
  return MPI_SUCCESS;
}

int EndSplit(const HostCall& call, MPI_File file) {
  Check(call());
  if (const auto stand_ins = PerProcess<SplitCollectives>().Take(file)) stand_ins->Upload();
  return MPI_SUCCESS;
}

int AttachRoom(const HostCall& call, Parameter room, MPI_Count size) {
  const auto buffer = GpuBuffer::Of(One(room, size, MPI_BYTE), Use::kWrite);
  if (!buffer) return call();
  const auto own = std::make_shared<const Room>(*room, Shadow(buffer->pieces, buffer->gpu));
  *room = own->shadow.Translate(buffer->pieces[0].address);
  Check(call());
  PerProcess<Rooms>().Set(*room, own);
  return MPI_SUCCESS;
}

int DetachRoom(const HostCall& call, void* room) {
  Check(call());
  void*& detached = *static_cast<void**>(room);
  if (const auto own = PerProcess<Rooms>().Take(detached)) detached = own->given;
  return MPI_SUCCESS;
}

int CallUnstaged(const HostCall& call, std::initializer_list<Operand> operands) {
  for (const Operand& operand : operands) {
    const std::optional<GpuBuffer> buffer = GpuBuffer::Of(operand, Use::kUpdate);
    if (buffer && !HostKnows(buffer->gpu.backend) && !buffer->pieces[0].SuitCpu()) {
      throw Failure(MPI_ERR_BUFFER,
                    "this MPI cannot use GPU memory in this call; give it host or managed memory");
    }
  }
  return call();
}

}  // namespace peermap::mpi
