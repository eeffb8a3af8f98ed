// Cases whose bytes always take the same paths. mpi_test.py checks the layer's report of each.
#include <dlfcn.h>

#include <cstdlib>
#include <functional>

#include "tests/mpi/program.h"

namespace peermap::testing {
namespace {

// Each rank sends one message, and then all reduce it. A sender spills only in a call of the layer,
// and MPI_Barrier is not such a call. So a slow receiver cannot change the message's path.
void SendAndReduce(MPI_Comm comm) {
  const Array out(Words(kLarge, Rank() + 1));
  const Array in(Words(kLarge, 0));
  for (int sender = 0; sender < Size(); ++sender) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (Rank() == sender) MPI_Isend(out.data(), kLarge, MPI_INT, Next(), 0, comm, &request);
    if (Previous() == sender) {
      MPI_Recv(in.data(), kLarge, MPI_INT, sender, 0, comm, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  EXPECT_EQ(in.Read(), Words(kLarge, Previous() + 1));
  MPI_Allreduce(MPI_IN_PLACE, in.data(), kLarge, MPI_INT, MPI_SUM, comm);
  EXPECT_EQ(in.Read(), Words(kLarge, Size() * (Size() + 1) / 2));
}

TEST(Paths, World) { SendAndReduce(MPI_COMM_WORLD); }

TEST(Paths, Idup) {
  MPI_Comm comm;
  MPI_Request request;
  MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  SendAndReduce(comm);
  MPI_Comm_free(&comm);
}

TEST(Paths, FromGroup) {
  const auto create = reinterpret_cast<decltype(&MPI_Comm_create_from_group)>(
      dlsym(RTLD_DEFAULT, "MPI_Comm_create_from_group"));
  if (create == nullptr) GTEST_SKIP() << "this MPI lacks MPI_Comm_create_from_group";
  if (std::getenv("PEERMAP_TEST_REAL_GPU") != nullptr) {
    GTEST_SKIP() << "a real GPU is tested with UCX, under which Open MPI fails this call";
  }
  MPI_Group group;
  MPI_Comm comm;
  MPI_Comm_group(MPI_COMM_WORLD, &group);
  create(group, "paths", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  SendAndReduce(comm);
  MPI_Comm_free(&comm);
  MPI_Group_free(&group);
}

TEST(Paths, Replace) {
  const Array array(Words(kLarge, Rank()));
  MPI_Sendrecv_replace(array.data(), kLarge, MPI_INT, Next(), 0, Previous(), 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  EXPECT_EQ(array.Read(), Words(kLarge, Previous()));
}

// The words in one rank's block of a collective.
constexpr int kBlock = 3;

// Runs the call on host buffers and then on GPU buffers.
void ExpectAsOnHost(const char* text, const std::function<void(int* in, int* out)>& call) {
  const auto run = [&](Place place) {
    const size_t words = size_t{kBlock} * Size();
    const Array in(Counting(words, 1000 * Rank()), place);
    const Array out(Counting(words, -7 * Rank()), place);
    call(in.data(), out.data());
    return out.Read();
  };
  const Words expected = run(Place::kHost);
  EXPECT_EQ(run(Place::kGpu), expected) << text;
}

#define AS_ON_HOST(call) ExpectAsOnHost(#call, [&]([[maybe_unused]] int* in, int* out) { call; })

TEST(Paths, Copies) {
  const Words counts(Size(), kBlock);
  const std::vector<MPI_Datatype> types(Size(), MPI_INT);
  Words places;
  Words bytes;
  for (int rank = 0; rank < Size(); ++rank) {
    places.push_back(rank * kBlock);
    bytes.push_back(rank * kBlock * int{sizeof(int)});
  }
  AS_ON_HOST(MPI_Bcast(out, kBlock, MPI_INT, 0, MPI_COMM_WORLD));
  AS_ON_HOST(MPI_Gather(in, kBlock, MPI_INT, out, kBlock, MPI_INT, 0, MPI_COMM_WORLD));
  AS_ON_HOST(MPI_Scatter(in, kBlock, MPI_INT, out, kBlock, MPI_INT, 0, MPI_COMM_WORLD));
  AS_ON_HOST(MPI_Allgather(in, kBlock, MPI_INT, out, kBlock, MPI_INT, MPI_COMM_WORLD));
  AS_ON_HOST(MPI_Alltoallv(in, counts.data(), places.data(), MPI_INT, out, counts.data(),
                           places.data(), MPI_INT, MPI_COMM_WORLD));
  AS_ON_HOST(MPI_Alltoallw(in, counts.data(), bytes.data(), types.data(), out, counts.data(),
                           bytes.data(), types.data(), MPI_COMM_WORLD));
}

TEST(Paths, Reductions) {
  AS_ON_HOST(MPI_Reduce(in, out, kBlock, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD));
  AS_ON_HOST(MPI_Reduce_scatter_block(in, out, kBlock, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
}

}  // namespace
}  // namespace peermap::testing
