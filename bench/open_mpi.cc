#include "bench/open_mpi.h"

#include <sstream>
#include <stdexcept>

#include "bench/shell.h"

namespace peermap::bench {
namespace {

constexpr const char* kMpiScript = R"(
command -v mpicc >/dev/null && mpirun --version | grep -q 'Open MPI' || { echo absent; exit; }
folder=$(mktemp -d) && trap 'rm -r "$folder"' EXIT
mpicc -O2 -x c -o "$folder/times" - 2>&1 <<'END' || exit
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
enum { kRounds = 15, kCount = 2000 };
static int Order(const void* a, const void* b) { return *(double*)a < *(double*)b ? -1 : 1; }
int main(void) {
  double times[2][kRounds], word = 0;
  int rank;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    const double start = MPI_Wtime();
    for (int i = 0; i < kCount; ++i) {
      if (turn % 2) MPI_Barrier(MPI_COMM_WORLD);
      else if (i % 2 == rank) MPI_Send(&word, 8, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
      else MPI_Recv(&word, 8, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    times[turn % 2][turn / 2] = (MPI_Wtime() - start) * 1e9 / kCount;
  }
  for (int i = 0; i < 2 && rank == 0; ++i) {
    qsort(times[i], kRounds, sizeof word, Order);
    printf("%f ", times[i][kRounds / 2]);
  }
  return MPI_Finalize();
}
END
timeout 60 mpirun --allow-run-as-root --use-hwthread-cpus --mca oob_tcp_if_include lo \
  --mca pml ob1 --mca btl self,vader -n 2 "$folder/times" 2>&1
)";

}  // namespace

std::optional<MpiTimes> TimeOpenMpi() {
  const std::string output = RunShell(kMpiScript);
  if (output == "absent\n") return std::nullopt;
  MpiTimes times;
  if (std::istringstream(output) >> times.message >> times.barrier) return times;
  throw std::runtime_error("Open MPI failed: " + output);
}

}  // namespace peermap::bench
