/* The part of the CUDA runtime's header that MPICH's tests use, in C and C++. */
#ifndef PEERMAP_TESTS_MPI_RUNTIME_CUDA_RUNTIME_API_H_
#define PEERMAP_TESTS_MPI_RUNTIME_CUDA_RUNTIME_API_H_

/* CUDA has chosen the names. NOLINTBEGIN(modernize-*,readability-*,performance-enum-size) */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct CUstream_st* cudaStream_t;
enum { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2, cudaMemcpyDefault = 4 };
enum { cudaMemAttachGlobal = 1, cudaErrorMemoryAllocation = 2 };

int cudaGetDeviceCount(int* count);
int cudaSetDevice(int device);
/* `data` points to a pointer of any type. */
int cudaMalloc(void* data, size_t size);
int cudaMallocHost(void** data, size_t size);
int cudaMallocManaged(void* data, size_t size, unsigned flags);
int cudaFree(void* data);
int cudaFreeHost(void* data);
int cudaMemcpy(void* to, const void* from, size_t size, int direction);
int cudaMemcpyAsync(void* to, const void* from, size_t size, int direction, cudaStream_t stream);
int cudaStreamCreate(cudaStream_t* stream);
int cudaStreamDestroy(cudaStream_t stream);
int cudaStreamSynchronize(cudaStream_t stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-*,performance-enum-size) */

#endif /* PEERMAP_TESTS_MPI_RUNTIME_CUDA_RUNTIME_API_H_ */
