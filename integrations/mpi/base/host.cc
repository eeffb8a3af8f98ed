#include "integrations/mpi/base/host.h"

#include <dlfcn.h>

#include <cstdlib>
#include <initializer_list>
#include <string_view>

#include "integrations/mpi/base/failure.h"

namespace peermap::mpi {
namespace {

void* host_library = nullptr;

bool HostSaysYes(std::initializer_list<const char*> queries) {
  if (const char* told = std::getenv("PEERMAP_MPI_HOST_KNOWS_GPUS")) {
    return std::string_view(told) == "1";
  }
  for (const char* name : queries) {
    if (void* query = FindInHost(name)) return reinterpret_cast<int (*)()>(query)() != 0;
  }
  return false;
}

}  // namespace

void SetHost(void* library) { host_library = library; }

void* FindInHost(const char* symbol) { return dlsym(host_library, symbol); }

void* RequireInHost(const char* symbol) {
  if (void* found = FindInHost(symbol)) return found;
  throw Failure(MPI_ERR_UNSUPPORTED_OPERATION, std::string("this MPI has no ") + symbol);
}

bool HostKnows(peermap_backend backend) {
  static const bool kCuda = HostSaysYes({"MPIX_Query_cuda_support"});
  static const bool kHip = HostSaysYes({"MPIX_Query_hip_support", "MPIX_Query_rocm_support"});
  return (backend == PEERMAP_BACKEND_CUDA && kCuda) || (backend == PEERMAP_BACKEND_HIP && kHip);
}

// Every host keeps a status's count in bytes, whatever the message's datatype.
MPI_Count BytesIn(const MPI_Status& status) {
  int few = 0;
  HOST(Get_count)(&status, MPI_BYTE, &few);
  if (few != MPI_UNDEFINED) return few;
  MPI_Count many = 0;
  HOST(Get_elements_x)(&status, MPI_BYTE, &many);
  return many;
}

void SetBytes(MPI_Status& status, MPI_Count bytes) {
  HOST(Status_set_elements_x)(&status, MPI_BYTE, bytes);
}

MPI_Status EmptyStatus() {
  MPI_Status status{};
  status.MPI_SOURCE = MPI_ANY_SOURCE;
  status.MPI_TAG = MPI_ANY_TAG;
  return status;
}

}  // namespace peermap::mpi
