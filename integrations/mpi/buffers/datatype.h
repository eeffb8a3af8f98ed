// What the layer remembers of a datatype.
#ifndef PEERMAP_INTEGRATIONS_MPI_BUFFERS_DATATYPE_H_
#define PEERMAP_INTEGRATIONS_MPI_BUFFERS_DATATYPE_H_

#include <memory>
#include <mutex>

#include "integrations/mpi/base/host_call.h"
#include "integrations/mpi/buffers/block.h"

namespace peermap::mpi {

// Thread-safe. It stays usable after the program has freed the datatype.
class Datatype {
 public:
  static std::shared_ptr<const Datatype> Of(MPI_Datatype type);
  // For MPI_Type_free. The host's datatype lasts for as long as the layer needs it.
  static int Free(const HostCall& call, MPI_Datatype* type);

  explicit Datatype(MPI_Datatype type);
  Datatype(const Datatype&) = delete;
  Datatype& operator=(const Datatype&) = delete;
  ~Datatype();

  // Of one element. They are found on the first call.
  const Blocks& blocks() const;

  const MPI_Datatype handle;
  const bool predefined;
  MPI_Count size = 0;
  MPI_Count extent = 0;
  // Where its lowest byte lies, and how far its bytes reach from there.
  MPI_Count lowest = 0;
  MPI_Count span = 0;

 private:
  mutable std::once_flag flattened_;
  mutable Blocks blocks_;
  mutable bool freed_ = false;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BUFFERS_DATATYPE_H_
