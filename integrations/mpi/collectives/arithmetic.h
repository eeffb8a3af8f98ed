// MPI's datatypes and operations, as peermap names them.
#ifndef PEERMAP_INTEGRATIONS_MPI_COLLECTIVES_ARITHMETIC_H_
#define PEERMAP_INTEGRATIONS_MPI_COLLECTIVES_ARITHMETIC_H_

#include <optional>

#include "integrations/mpi/base/host.h"

namespace peermap::mpi {

struct Arithmetic {
  peermap_type type;
  peermap_reduction reduction;
  size_t element_bytes;
};

// Nothing if peermap has no such reduction.
std::optional<Arithmetic> FindArithmetic(MPI_Datatype type, MPI_Op op);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_COLLECTIVES_ARITHMETIC_H_
