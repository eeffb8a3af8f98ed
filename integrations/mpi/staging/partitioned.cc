#include "integrations/mpi/staging/partitioned.h"

#include "integrations/mpi/base/process.h"
#include "integrations/mpi/requests/request.h"

namespace peermap::mpi {
namespace {

class Partitioned final : public Request {
 public:
  Partitioned(const HostCall& call, MPI_Comm comm, const GpuBuffer& buffer)
      : Request(call.name(), {comm}, call.form()),
        shadow(buffer.pieces, buffer.gpu),
        receives_(buffer.use == Use::kWrite),
        copied_(buffer.pieces.size()) {}

  static std::shared_ptr<Partitioned> Of(MPI_Request handle) {
    return std::dynamic_pointer_cast<Partitioned>(Request::Of(handle));
  }

  // Once after each start. The host reports a partition that does not exist.
  void Copy(int64_t partition) {
    const Lock lock;
    if (!active() || partition < 0 || partition >= std::ssize(copied_) || copied_[partition])
      return;
    receives_ ? shadow.UploadPiece(partition) : shadow.DownloadPiece(partition);
    copied_[partition] = true;
  }

  // Another thread may be asking for a partition, so they are all uploaded under the Lock.
  bool IsReady() override {
    if (!Request::IsReady()) return false;
    try {
      for (int64_t i = 0; receives_ && host_result_ == MPI_SUCCESS && i < std::ssize(copied_);
           ++i) {
        Copy(i);
      }
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
    return true;
  }

  const Shadow shadow;

 private:
  void Begin() override {
    copied_.assign(copied_.size(), false);
    PerProcess<Traffic>().staged_calls += shadow.size();
    Request::Begin();
  }
  void Deliver() override {
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  const bool receives_;
  std::vector<bool> copied_;
  std::exception_ptr failure_;
};

}  // namespace

int InitPartitioned(const HostCall& call, MPI_Comm comm, const Operand& partition, int partitions,
                    Use use) {
  std::optional<GpuBuffer> buffer = partitions > 0 ? GpuBuffer::Of(partition, use) : std::nullopt;
  if (!buffer) return call();
  const auto address = reinterpret_cast<int64_t>(*partition.buffer);
  for (int i = 1; i < partitions; ++i) buffer->pieces.push_back(partition.PieceOf(i));
  const auto request = std::make_shared<Partitioned>(call, comm, *buffer);
  *partition.buffer = request->shadow.Translate(address);
  Check(call());
  request->handle = *call.request();
  return request->Conclude(call, MPI_STATUS_IGNORE);
}

int MarkReady(const HostCall& call, MPI_Request handle, int first, int last) {
  const auto request = Partitioned::Of(handle);
  for (int64_t partition = first; request && partition <= last; ++partition)
    request->Copy(partition);
  return call();
}

int MarkReady(const HostCall& call, MPI_Request handle, const int* partitions, int count) {
  const auto request = Partitioned::Of(handle);
  for (int i = 0; request && i < count; ++i) request->Copy(partitions[i]);
  return call();
}

int TestArrived(const HostCall& call, MPI_Request handle, int partition, const int* arrived) {
  Check(call());
  const auto request = Partitioned::Of(handle);
  if (request && *arrived != 0) request->Copy(partition);
  return MPI_SUCCESS;
}

}  // namespace peermap::mpi
