// Open MPI's times between two ranks on the host, to compare with.
#ifndef PEERMAP_BENCH_OPEN_MPI_H_
#define PEERMAP_BENCH_OPEN_MPI_H_

#include <optional>

namespace peermap::bench {

// Medians in nanoseconds, for one 8-byte message of a ping-pong and for one barrier.
struct MpiTimes {
  double message = 0;
  double barrier = 0;
};

// Nothing if mpicc or Open MPI's mpirun is not on PATH. Throws if they fail.
std::optional<MpiTimes> TimeOpenMpi();

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_OPEN_MPI_H_
