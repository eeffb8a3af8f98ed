// Every collective must leave GPU buffers as the MPI itself leaves host buffers.
#include <cstdlib>
#include <cstring>
#include <functional>

#include "tests/mpi/program.h"

namespace peermap::testing {
namespace {

using Call = std::function<void(int* in, int* out)>;

std::pair<Words, Words> RunOn(Place place, const Call& call) {
  constexpr size_t kWords = 200;
  const Array in(Counting(kWords, 1000 * Rank()), place);
  const Array out(Counting(kWords, -7 * Rank()), place);
  call(in.data(), out.data());
  return {in.Read(), out.Read()};
}

void Compare(const Call& call) {
  const auto expected = RunOn(Place::kHost, call);
  EXPECT_EQ(RunOn(Place::kGpu, call), expected);
  EXPECT_EQ(RunOn(Rank() == 1 ? Place::kHost : Place::kGpu, call), expected);
}

#define COMPARE(...)                                                   \
  {                                                                    \
    SCOPED_TRACE(#__VA_ARGS__);                                        \
    Compare([&]([[maybe_unused]] int* in, int* out) { __VA_ARGS__; }); \
  }

// Counts, and displacements with `gap` words between the blocks.
struct Blocks {
  Blocks(int gap, const std::function<int(int)>& count_of) {
    for (int rank = 0, place = 0; rank < Size(); place += counts[rank++] + gap) {
      counts.push_back(count_of(rank));
      places.push_back(place);
    }
  }
  Words counts;
  Words places;
};

void CompareEven(MPI_Comm comm, MPI_Datatype type) {
  const int root = Size() - 1;
  const auto at_root = [&](int* buffer) { return Rank() == root ? MPI_IN_PLACE : buffer; };
  COMPARE(MPI_Bcast(out, 3, type, root, comm));
  COMPARE(MPI_Gather(in, 3, type, Rank() == root ? out : nullptr, 3, type, root, comm));
  COMPARE(MPI_Gather(at_root(in), 3, type, out, 3, type, root, comm));
  COMPARE(MPI_Scatter(Rank() == root ? in : nullptr, 3, type, out, 3, type, root, comm));
  COMPARE(MPI_Scatter(in, 3, type, at_root(out), 3, type, root, comm));
  COMPARE(MPI_Allgather(in, 3, type, out, 3, type, comm));
  COMPARE(MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 3, type, comm));
  COMPARE(MPI_Alltoall(in, 3, type, out, 3, type, comm));
  COMPARE(MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 3, type, comm));
  COMPARE(MPI_Allgather(in, 0, type, out, 0, type, comm));
}

TEST(Collectives, EvenOnes) {
  CompareEven(MPI_COMM_WORLD, MPI_INT);
  MPI_Datatype column;
  MPI_Type_vector(2, 1, 3, MPI_INT, &column);
  MPI_Type_commit(&column);
  CompareEven(MPI_COMM_WORLD, column);
  MPI_Type_free(&column);
}

TEST(Collectives, UnevenOnes) {
  for (const int gap : {0, 2}) {
    const Blocks each(gap, [](int rank) { return 2 * rank; });
    const Blocks pair(gap, [](int rank) { return rank + Rank(); });
    const int* counts = pair.counts.data();
    const int* places = pair.places.data();
    const int own = 2 * Rank();
    Words bytes = pair.places;
    for (int& place : bytes) place *= sizeof(int);
    const std::vector<MPI_Datatype> types(Size(), MPI_INT);
    COMPARE(MPI_Gatherv(in, own, MPI_INT, out, Rank() == 0 ? each.counts.data() : nullptr,
                        each.places.data(), MPI_INT, 0, MPI_COMM_WORLD));
    COMPARE(MPI_Scatterv(in, each.counts.data(), each.places.data(), MPI_INT, out, own, MPI_INT, 0,
                         MPI_COMM_WORLD));
    COMPARE(MPI_Allgatherv(in, own, MPI_INT, out, each.counts.data(), each.places.data(), MPI_INT,
                           MPI_COMM_WORLD));
    COMPARE(
        MPI_Alltoallv(in, counts, places, MPI_INT, out, counts, places, MPI_INT, MPI_COMM_WORLD));
    COMPARE(MPI_Alltoallv(MPI_IN_PLACE, nullptr, nullptr, MPI_DATATYPE_NULL, out, counts, places,
                          MPI_INT, MPI_COMM_WORLD));
    COMPARE(MPI_Alltoallw(in, counts, bytes.data(), types.data(), out, counts, bytes.data(),
                          types.data(), MPI_COMM_WORLD));
    COMPARE(MPI_Reduce_scatter(in, out, each.counts.data(), MPI_INT, MPI_SUM, MPI_COMM_WORLD));
  }
}

TEST(Collectives, Reductions) {
  MPI_Op keep_left;
  MPI_Op_create([](void* left, void* right, int* count,
                   MPI_Datatype* /*type*/) { std::memcpy(right, left, *count * sizeof(int)); },
                /*commute=*/0, &keep_left);
  for (MPI_Op op : std::vector<MPI_Op>{MPI_SUM, keep_left}) {
    COMPARE(MPI_Allreduce(in, out, 5, MPI_INT, op, MPI_COMM_WORLD));
    COMPARE(MPI_Allreduce(MPI_IN_PLACE, out, 5, MPI_INT, op, MPI_COMM_WORLD));
    COMPARE(MPI_Reduce(in, out, 5, MPI_INT, op, 1, MPI_COMM_WORLD));
    COMPARE(MPI_Reduce(Rank() == 0 ? MPI_IN_PLACE : in, out, 5, MPI_INT, op, 0, MPI_COMM_WORLD));
    COMPARE(MPI_Reduce_scatter_block(in, out, 5, MPI_INT, op, MPI_COMM_WORLD));
    // Only the first block of the buffer is defined afterwards.
    COMPARE(MPI_Reduce_scatter_block(MPI_IN_PLACE, out, 5, MPI_INT, op, MPI_COMM_WORLD),
            MPI_Sendrecv(in, 100, MPI_INT, 0, 0, out + 5, 100, MPI_INT, 0, 0, MPI_COMM_SELF,
                         MPI_STATUS_IGNORE));
    COMPARE(MPI_Scan(in, out, 5, MPI_INT, op, MPI_COMM_WORLD));
    COMPARE(MPI_Exscan(in, Rank() == 0 ? Words(5).data() : out, 5, MPI_INT, op, MPI_COMM_WORLD));
    COMPARE(MPI_Reduce_local(in, out, 5, MPI_INT, op));
  }
  MPI_Op_free(&keep_left);
  const std::vector<std::pair<MPI_Datatype, MPI_Op>> others{
      {MPI_INT, MPI_MIN},         {MPI_UNSIGNED, MPI_MAX}, {MPI_SHORT, MPI_BXOR},
      {MPI_INT64_T, MPI_BOR},     {MPI_UINT8_T, MPI_BAND}, {MPI_UNSIGNED_LONG, MPI_PROD},
      {MPI_SIGNED_CHAR, MPI_MIN}, {MPI_INT, MPI_LAND},     {MPI_2INT, MPI_MAXLOC},
      {MPI_CHAR, MPI_MAX},        {MPI_BYTE, MPI_BXOR}};
  for (const auto& other : others) {
    COMPARE(MPI_Allreduce(MPI_IN_PLACE, out, 6, other.first, other.second, MPI_COMM_WORLD));
  }
}

TEST(Collectives, BuffersThatAreFreedAndMadeLargerEachTime) {
  const Array neighbour({0});
  for (int count = 1; count < 2000; count *= 3) {
    const size_t words = static_cast<size_t>(count) * Size();
    const Array out(Words(words, 7));
    const Array in(Words(words, 0));
    MPI_Alltoall(out.data(), count, MPI_INT, in.data(), count, MPI_INT, MPI_COMM_WORLD);
    EXPECT_EQ(in.Read(), Words(words, 7));
  }
}

TEST(Collectives, CharactersAreSummed) {
  const Array array(Words(4, 0x01010101));
  MPI_Allreduce(MPI_IN_PLACE, array.data(), 16, MPI_CHAR, MPI_SUM, MPI_COMM_WORLD);
  EXPECT_EQ(array.Read(), Words(4, 0x01010101 * Size()));
}

TEST(Collectives, RealAndComplexSums) {
  const auto sum = [](auto one, MPI_Datatype type, int count) {
    const std::array reals{one, one * 2};
    Words words(4);
    std::memcpy(words.data(), reals.data(), sizeof reals);
    const Array array(words);
    MPI_Allreduce(MPI_IN_PLACE, array.data(), count, type, MPI_SUM, MPI_COMM_WORLD);
    auto sums = reals;
    std::memcpy(sums.data(), array.Read().data(), sizeof sums);
    EXPECT_EQ(sums, (std::array{one * Size(), one * 2 * Size()}));
  };
  sum(0.5F, MPI_FLOAT, 2);
  sum(0.5, MPI_DOUBLE, 2);
  sum(0.5, MPI_C_DOUBLE_COMPLEX, 1);
}

TEST(Collectives, OnesThatAreStarted) {
  MPI_Request request;
  const auto wait = [&] { MPI_Wait(&request, MPI_STATUS_IGNORE); };
  COMPARE(MPI_Iallreduce(in, out, 5, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request), wait());
  COMPARE(MPI_Ibcast(out, 5, MPI_INT, 1, MPI_COMM_WORLD, &request), wait());
  COMPARE(MPI_Ialltoall(in, 5, MPI_INT, out, 5, MPI_INT, MPI_COMM_WORLD, &request), wait());
  // These end at once, and a host may give both the same handle.
  std::array<MPI_Request, 2> both{};
  COMPARE(MPI_Iallreduce(in, out, 5, MPI_INT, MPI_SUM, MPI_COMM_SELF, both.data()),
          MPI_Iallreduce(in, out + 5, 5, MPI_INT, MPI_SUM, MPI_COMM_SELF, &both[1]),
          MPI_Waitall(2, both.data(), MPI_STATUSES_IGNORE));
#if MPI_VERSION >= 4
  COMPARE(MPI_Allreduce_init(MPI_IN_PLACE, out, 5, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL,
                             &request),
          MPI_Start(&request), wait(), MPI_Start(&request), wait(), MPI_Request_free(&request));
  COMPARE(MPI_Allgather_c(in, 5, MPI_INT, out, 5, MPI_INT, MPI_COMM_WORLD));
  COMPARE(
      MPI_Isendrecv_replace_c(out, 5, MPI_INT, Next(), 0, Previous(), 0, MPI_COMM_WORLD, &request),
      wait());
#endif
}

TEST(Collectives, NeighboursAtAnEdgeAndOtherGroups) {
  const int size = Size();
  const int periodic = 0;
  MPI_Comm line;
  MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &periodic, 0, &line);
  COMPARE(MPI_Neighbor_allgather(in, 2, MPI_INT, out, 2, MPI_INT, line));
  COMPARE(MPI_Neighbor_alltoall(in, 2, MPI_INT, out, 2, MPI_INT, line));
  // The first rank fills its own edge meanwhile.
  MPI_Request request;
  COMPARE(MPI_Ineighbor_alltoall(in, 2, MPI_INT, out, 2, MPI_INT, line, &request),
          MPI_Reduce_local(in + 9, out, Rank() == 0 ? 2 : 0, MPI_INT, MPI_SUM),
          MPI_Wait(&request, MPI_STATUS_IGNORE));
  MPI_Comm half;
  MPI_Comm between;
  MPI_Comm_split(line, Rank() == 0 ? 0 : 1, 0, &half);
  MPI_Intercomm_create(half, 0, line, Rank() == 0 ? 1 : 0, 0, &between);
  const int root = Rank() == 0 ? 0 : Rank() == 1 ? MPI_ROOT : MPI_PROC_NULL;
  COMPARE(MPI_Allreduce(in, out, 4, MPI_INT, MPI_SUM, half));
  COMPARE(MPI_Bcast(out, 4, MPI_INT, root, between));
  COMPARE(MPI_Gather(in, 4, MPI_INT, out, 4, MPI_INT, root, between));
  COMPARE(MPI_Allgather(in, 4, MPI_INT, out, 4, MPI_INT, between));
  for (MPI_Comm* comm : {&between, &half, &line}) MPI_Comm_free(comm);
}

#if MPI_VERSION >= 4
TEST(OtherCalls, EachPartitionIsReadWhenItIsReady) {
  const Array out(Words(6, 0));
  const Array in(Words(6, -1));
  std::array<MPI_Request, 2> requests{};
  MPI_Psend_init(out.data(), 3, 2, MPI_INT, Next(), 0, MPI_COMM_WORLD, MPI_INFO_NULL,
                 requests.data());
  MPI_Precv_init(in.data(), 3, 2, MPI_INT, Previous(), 0, MPI_COMM_WORLD, MPI_INFO_NULL,
                 &requests[1]);
  for (int round = 0; round < 2; ++round) {
    MPI_Startall(2, requests.data());
    out.Write(Counting(6, round + Rank()));
    MPI_Pready(2, requests[0]);
    MPI_Pready_range(0, 1, requests[0]);
    for (int arrived = 0; arrived == 0;) MPI_Parrived(requests[1], 2, &arrived);
    EXPECT_EQ(in.Read()[5], round + Previous() + 5);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    EXPECT_EQ(in.Read(), Counting(6, round + Previous()));
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}
#endif

TEST(OtherCalls, PackAndUnpack) {
  int end = 0;
  int start = 0;
  COMPARE(end = start = 8, MPI_Pack(in, 5, MPI_INT, out, 400, &end, MPI_COMM_WORLD),
          MPI_Unpack(out, end, &start, in + 50, 5, MPI_INT, MPI_COMM_WORLD));
  MPI_Aint position = 0;
  COMPARE(position = 4, MPI_Pack_external("external32", in, 5, MPI_INT, out, 400, &position));
}

TEST(OtherCalls, FilesAreWrittenAndRead) {
  const std::string path = ::testing::TempDir() + "words" + std::to_string(Rank());
  MPI_File file;
  MPI_Request request;
  ASSERT_EQ(MPI_File_open(MPI_COMM_SELF, path.c_str(),
                          MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                          &file),
            MPI_SUCCESS);
  const Array out(Counting(6, 1));
  const Array in(Words(8, -1));
  MPI_File_write_at_all(file, 0, out.data(), 3, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_iwrite_at(file, 12, out.data() + 3, 3, MPI_INT, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_File_iread(file, in.data(), 2, MPI_INT, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_File_read_all_begin(file, in.data() + 2, 1, MPI_INT);
  MPI_File_read_all_end(file, in.data() + 2, MPI_STATUS_IGNORE);
  MPI_File_read(file, in.data() + 3, 5, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
  EXPECT_EQ(in.Read(), (Words{1, 2, 3, 4, 5, 6, -1, -1}));
}

TEST(OtherCalls, AOneSidedCallWorksOrNamesItself) {
  void* base = nullptr;
  MPI_Win window;
  MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_SELF,
                   static_cast<void*>(&base), &window);
  MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
  MPI_Win_fence(0, window);
  const Array managed({5}, Place::kManaged);
  EXPECT_EQ(MPI_Put(managed.data(), 1, MPI_INT, 0, 0, 1, MPI_INT, window), MPI_SUCCESS);
  MPI_Win_fence(0, window);
  EXPECT_EQ(*static_cast<int*>(base), 5);
  MPI_Win_fence(0, window);
  const Array on_gpu({6});
  const int error = MPI_Put(on_gpu.data(), 1, MPI_INT, 0, 0, 1, MPI_INT, window);
  // An MPI may accept a real GPU's memory by itself, but none accepts the fake's.
  const bool refused =
      error != MPI_SUCCESS || (HasGpu() && std::getenv("PEERMAP_TEST_REAL_GPU") == nullptr);
  if (refused) {
    EXPECT_EQ(ClassOf(error), MPI_ERR_BUFFER);
    EXPECT_NE(TextOf(error).find("MPI_Put: this MPI cannot use GPU memory"), std::string::npos);
  }
  MPI_Win_fence(0, window);
  EXPECT_EQ(*static_cast<int*>(base), refused ? 5 : 6);
  MPI_Win_free(&window);
}

TEST(OtherCalls, AWindowOnGpuMemoryIsRefusedByName) {
  if (!HasGpu() || std::getenv("PEERMAP_TEST_REAL_GPU") != nullptr) {
    GTEST_SKIP() << "needs the fake GPU";
  }
  MPI_Comm comm;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  const Array array({1});
  MPI_Win window;
  const int error = MPI_Win_create(array.data(), sizeof(int), 1, MPI_INFO_NULL, comm, &window);
  EXPECT_EQ(ClassOf(error), MPI_ERR_BUFFER);
  EXPECT_NE(TextOf(error).find("MPI_Win_create: this MPI cannot use GPU"), std::string::npos);
  MPI_Comm_free(&comm);
}

TEST(OtherCalls, AOneSidedCallRefusesGpuMemoryBehindHostMemory) {
  if (!HasGpu() || std::getenv("PEERMAP_TEST_REAL_GPU") != nullptr) {
    GTEST_SKIP() << "needs the fake GPU";
  }
  void* base = nullptr;
  MPI_Win window;
  MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_SELF,
                   static_cast<void*>(&base), &window);
  MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
  const Array in_heap({1}, Place::kHost);
  const Array on_gpu({2});
  std::array<MPI_Aint, 2> addresses{};
  MPI_Get_address(in_heap.data(), addresses.data());
  MPI_Get_address(on_gpu.data(), &addresses[1]);
  MPI_Datatype type;
  MPI_Type_create_hindexed_block(2, 1, addresses.data(), MPI_INT, &type);
  MPI_Type_commit(&type);
  MPI_Win_fence(0, window);
  EXPECT_EQ(ClassOf(MPI_Put(MPI_BOTTOM, 1, type, 0, 0, 2, MPI_INT, window)), MPI_ERR_BUFFER);
  MPI_Win_fence(0, window);
  MPI_Type_free(&type);
  MPI_Win_free(&window);
}

}  // namespace
}  // namespace peermap::testing
