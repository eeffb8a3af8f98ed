// Each rank sends its number to the next one, and all add up what they got, in GPU buffers.
#include <mpi.h>
#include <stdio.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxSetCurrent(void* context);
int cuMemAlloc_v2(int** memory, size_t size);
int cuMemcpy(void* to, const void* from, size_t size);

int main(void) {
  void* context = NULL;
  int* gpu = NULL;
  int rank = 0;
  int size = 0;
  int sum = 0;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      cuMemAlloc_v2(&gpu, 3 * sizeof rank) || cuMemcpy(&gpu[0], &rank, sizeof rank)) {
    return 1;
  }
  MPI_Sendrecv(&gpu[0], 1, MPI_INT, (rank + 1) % size, 0, &gpu[1], 1, MPI_INT, MPI_ANY_SOURCE, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Allreduce(&gpu[1], &gpu[2], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (cuMemcpy(&sum, &gpu[2], sizeof sum)) return 1;
  printf("the sum of %d ranks is %d\n", size, sum);
  return MPI_Finalize();
}
