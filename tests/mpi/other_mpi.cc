// An MPI that the layer does not know, with a caller of its own, as a serial build has one.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int MPI_Init(int* /*count*/, char*** /*arguments*/) { return 7; }
int MPIX_Query_cuda_support() { return 3; }
int CallBoth() { return (10 * MPI_Init(nullptr, nullptr)) + MPIX_Query_cuda_support(); }
}
// NOLINTEND(readability-identifier-naming)
