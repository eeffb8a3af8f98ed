// The MPI library that the program runs on, which the layer calls the host.
#ifndef PEERMAP_INTEGRATIONS_MPI_BASE_HOST_H_
#define PEERMAP_INTEGRATIONS_MPI_BASE_HOST_H_

#include <mpi.h>

#include <climits>

#include "peermap.hpp"

// The host's own PMPI_<name>. Calling it by name would lead back into the layer.
#define HOST(name) HOST_AS(PMPI_##name, "PMPI_" #name)
#define HOST_AS(like, symbol)                                                                 \
  [] {                                                                                        \
    static const auto kFunction = reinterpret_cast<decltype(&(like))>(RequireInHost(symbol)); \
    return kFunction;                                                                         \
  }()

// Calls the form of a function that has room for the count.
#if MPI_VERSION >= 4
#define HOST_COUNTED(name, buffer, count, ...)                    \
  ((count) > INT_MAX ? HOST(name##_c)(buffer, count, __VA_ARGS__) \
                     : HOST(name)(buffer, static_cast<int>(count), __VA_ARGS__))
#else
#define HOST_COUNTED(name, buffer, count, ...) \
  HOST(name)(buffer, static_cast<int>(count), __VA_ARGS__)
#endif

namespace peermap::mpi {

// `library` is from dlopen.
void SetHost(void* library);
// Null if the host has no such symbol.
void* FindInHost(const char* symbol);
// Throws a Failure instead.
void* RequireInHost(const char* symbol);

// Whether the host accepts that backend's memory.
bool HostKnows(peermap_backend backend);
// Whether it has MPICH's stream extensions.
inline bool HostHasStreams() {
  static const bool kHas = FindInHost("PMPIX_Stream_create") != nullptr;
  return kHas;
}

MPI_Count BytesIn(const MPI_Status& status);
void SetBytes(MPI_Status& status, MPI_Count bytes);
// What MPI reports for a request that has received nothing.
MPI_Status EmptyStatus();

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BASE_HOST_H_
