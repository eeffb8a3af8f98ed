// The interface between libpeermap_mpi.so and the build of the layer that it loads.
#ifndef PEERMAP_INTEGRATIONS_MPI_CALLS_ROUTE_H_
#define PEERMAP_INTEGRATIONS_MPI_CALLS_ROUTE_H_

namespace peermap::mpi {

// The functions that can serve one of MPI's calls. Any of them may be null.
struct Route {
  // It begins with PMPI.
  const char* symbol = nullptr;
  void* host = nullptr;
  void* layer = nullptr;
  // Another profiling library's wrapper, which will call `symbol`.
  void* tool = nullptr;
};

// Sets `layer` in the routes, which are in the order of calls.toml. `library` is the host.
extern "C" void PeermapMpiAttach(void* library, Route* routes);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_CALLS_ROUTE_H_
