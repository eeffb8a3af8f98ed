#ifndef PEERMAP_CLI_COMMANDS_RUN_MPI_H_
#define PEERMAP_CLI_COMMANDS_RUN_MPI_H_

namespace peermap::cli {

// Changes the environment so that a job's ranks load libpeermap_mpi.so, on every node.
void PreloadMpiLayer();

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_COMMANDS_RUN_MPI_H_
