// A profiling library for any MPI, which reports each all-reduce.
#include <cstdint>
#include <cstdio>

using Word = uintptr_t;

// NOLINTBEGIN(readability-identifier-naming): MPI has named them.
extern "C" [[gnu::weak]] int PMPI_Allreduce(Word, Word, Word, Word, Word, Word);

extern "C" [[gnu::visibility("default")]] int MPI_Allreduce(Word input, Word output, Word count,
                                                            Word type, Word op, Word comm) {
  std::printf("the profiler saw %d elements\n", static_cast<int>(count));
  return PMPI_Allreduce(input, output, count, type, op, comm);
}
// NOLINTEND(readability-identifier-naming)
