// Random datatypes must move the same bytes on a GPU as the MPI itself moves on the host.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <random>

#include "tests/mpi/program.h"

namespace peermap::testing {
namespace {

// No two of its words overlap, and none lies below its start.
MPI_Datatype MakeType(std::mt19937& random, int depth) {
  if (depth == 0) return MPI_INT;
  const auto pick = [&](int most) { return static_cast<int>(1 + (random() % most)); };
  MPI_Datatype part = MakeType(random, depth - 1);
  MPI_Aint lower = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(part, &lower, &extent);
  const std::array lengths{pick(2), pick(2)};
  const std::array places{2 + pick(2), 0};
  const std::array<MPI_Aint, 2> offsets{(2 * extent) + lower + 8, 0};
  const std::array<MPI_Datatype, 2> members{MPI_INT, part};
  const std::array sizes{3, 4};
  const std::array starts{pick(2) - 1, pick(2)};
  const std::array<int, 2> spreads{MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
  const std::array<int, 2> runs{MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG};
  const std::array grid{2, 2};
  const int order = pick(2) == 1 ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  switch (random() % 9) {
    case 0:
      MPI_Type_contiguous(pick(3), part, &type);
      break;
    case 1:
      MPI_Type_vector(pick(3), lengths[0], 1 + pick(2), part, &type);
      break;
    case 2:
      MPI_Type_create_hvector(pick(3), 1, extent + 4, part, &type);
      break;
    case 3:
      MPI_Type_indexed(2, lengths.data(), places.data(), part, &type);
      break;
    case 4:
      MPI_Type_create_indexed_block(2, lengths[0], places.data(), part, &type);
      break;
    case 5:
      MPI_Type_create_struct(2, lengths.data(), offsets.data(), members.data(), &type);
      break;
    case 6:
      MPI_Type_create_subarray(2, sizes.data(), lengths.data(), starts.data(), order, part, &type);
      break;
    case 7:
      MPI_Type_create_darray(4, pick(4) - 1, 2, sizes.data(), spreads.data(), runs.data(),
                             grid.data(), order, part, &type);
      break;
    default:
      MPI_Type_create_resized(part, 0, lower + extent + 4, &type);
  }
  if (depth > 1) MPI_Type_free(&part);
  return type;
}

// Sends fewer words than the receive has room for, and returns what the receive buffer then holds.
Words Move(MPI_Datatype type, bool typed_send, Place from, Place to) {
  constexpr int kCount = 3;
  MPI_Aint lower = 0;
  MPI_Aint extent = 0;
  int bytes = 0;
  MPI_Type_get_extent(type, &lower, &extent);
  MPI_Type_size(type, &bytes);
  const size_t words = (lower + ((kCount + 1) * extent)) / sizeof(int);
  const Array out(Counting(words, Rank()), from);
  const Array in(Words(words, -1), to);
  MPI_Datatype copy;
  MPI_Type_dup(type, &copy);
  std::array<MPI_Request, 2> requests{};
  MPI_Irecv(in.data(), kCount, copy, Previous(), 0, MPI_COMM_WORLD, requests.data());
  MPI_Isend(out.data(), typed_send ? kCount - 1 : (kCount * bytes / 4) - 1,
            typed_send ? copy : MPI_INT, Next(), 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Type_free(&copy);
  MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
  return in.Read();
}

TEST(Datatypes, RandomOnesMoveTheSameWordsAsOnTheHost) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    MPI_Datatype type = MakeType(random, static_cast<int>(1 + (seed % 3)));
    MPI_Type_commit(&type);
    const bool typed_send = seed % 2 == 0;
    const Words expected = Move(type, typed_send, Place::kHost, Place::kHost);
    ASSERT_EQ(Move(type, typed_send, Place::kGpu, Place::kGpu), expected) << seed;
    ASSERT_EQ(Move(type, typed_send, Place::kGpu, Place::kHost), expected) << seed;
    ASSERT_EQ(Move(type, typed_send, Place::kHost, Place::kGpu), expected) << seed;
    MPI_Type_free(&type);
  }
}

// Zero on a real GPU.
uint64_t CountCopies() {
  const auto count = reinterpret_cast<uint64_t (*)(const char*)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "fake_gpu_call_count"));
  if (count == nullptr) return 0;
  return count("cuMemcpyAsync") + count("cuMemcpy2DAsync_v2") + count("cuLaunchKernel");
}

TEST(Datatypes, ThousandsOfScatteredWordsAreSentAndReceivedWithFewCopies) {
  constexpr int kWords = 1 << 20;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp)
  Words places;
  for (int place = 0; place < kWords; place += static_cast<int>(2 + (random() % 200))) {
    places.push_back(place);
  }
  std::ranges::shuffle(places, random);
  MPI_Datatype type;
  MPI_Type_create_indexed_block(static_cast<int>(places.size()), 1, places.data(), MPI_INT, &type);
  MPI_Type_commit(&type);
  const Array out(Counting(kWords, 0));
  const Array in(Words(places.size(), -1), Place::kHost);
  const uint64_t before = CountCopies();
  MPI_Sendrecv(out.data(), 1, type, Next(), 0, in.data(), in.count(), MPI_INT, Previous(), 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT_LT(CountCopies() - before, 20);
  EXPECT_EQ(in.Read(), places);

  const Array back(Words(kWords, -1));
  const uint64_t between = CountCopies();
  MPI_Sendrecv(in.data(), in.count(), MPI_INT, Next(), 0, back.data(), 1, type, Previous(), 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT_LT(CountCopies() - between, places.size() / 200);
  Words expected(kWords, -1);
  for (const int place : places) expected[place] = place;
  EXPECT_EQ(back.Read(), expected);
  MPI_Type_free(&type);
}

// Arrays of one size look like the rows of a block, or even like one array.
TEST(Datatypes, AbsoluteAddressesMayJoinSeveralAllocations) {
  for (const int length : {2, 128}) {
    const std::array arrays{Array(Counting(length - 1, 0)), Array(Counting(length - 1, 0))};
    const Array packed(Counting(2 * length, Rank()));
    const Array back(Words(2 * length, -1));
    std::array<MPI_Aint, 2> addresses{};
    MPI_Get_address(arrays[0].data(), addresses.data());
    MPI_Get_address(arrays[1].data(), &addresses[1]);
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(2, length, addresses.data(), MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(packed.data(), 2 * length, MPI_INT, Next(), 0, MPI_BOTTOM, 1, type, Previous(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EXPECT_EQ(arrays[1].Read(), Counting(length - 1, Previous() + length));
    MPI_Sendrecv(MPI_BOTTOM, 1, type, Previous(), 0, back.data(), 2 * length, MPI_INT, Next(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EXPECT_EQ(back.Read(), packed.Read());
    MPI_Type_free(&type);
  }
}

// Copies on the host of so wide a span are mappings of 40 MiB, which lie side by side.
TEST(Datatypes, AbsoluteAddressesMayLieAsFarApartAsTheirCopiesOnTheHost) {
  constexpr int kApart = (40 << 20) / sizeof(int);
  const Array both(Words(size_t{2} * kApart, -1));
  const std::array<int*, 2> starts{both.data(), both.data() + kApart};
  std::array<MPI_Datatype, 2> types{};
  for (const int i : {0, 1}) {
    std::array<MPI_Aint, 2> addresses{};
    MPI_Get_address(starts.at(i), addresses.data());
    MPI_Get_address(starts.at(i) + kApart - 64, &addresses[1]);
    MPI_Type_create_hindexed_block(2, 1, addresses.data(), MPI_INT, &types.at(i));
    MPI_Type_commit(&types.at(i));
  }
  // These fill the gaps in the address space that have room for only one copy.
  std::array<std::vector<int>, 16> fillers;
  for (std::vector<int>& filler : fillers) filler.reserve(kApart - 64);
  const int one = 1;
  const int zero = 0;
  for (const int from : {0, 1}) {
    const Words out{from + 7, from + 9};
    Words back(2);
    MPI_Sendrecv(out.data(), 2, MPI_INT, 0, 0, MPI_BOTTOM, 1, types.at(from), 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
    MPI_Request request;
    MPI_Ialltoallw(MPI_BOTTOM, &one, &zero, &types.at(from), MPI_BOTTOM, &one, &zero,
                   &types.at(1 - from), MPI_COMM_SELF, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Sendrecv(MPI_BOTTOM, 1, types.at(1 - from), 0, 0, back.data(), 2, MPI_INT, 0, 0,
                 MPI_COMM_SELF, MPI_STATUS_IGNORE);
    EXPECT_EQ(back, out);
  }
  for (MPI_Datatype& type : types) MPI_Type_free(&type);
}

TEST(Datatypes, AbsoluteAddressesMayJoinChunksAndTheStack) {
  if (!HasGpu()) GTEST_SKIP() << "needs a GPU";
  const std::shared_ptr<int> chunks = MakeChunks();
  const int on_stack = 7;
  std::array<MPI_Aint, 2> addresses{};
  MPI_Get_address(chunks.get(), addresses.data());
  MPI_Get_address(&on_stack, &addresses[1]);
  MPI_Datatype type;
  MPI_Type_create_hindexed_block(2, 1, addresses.data(), MPI_INT, &type);
  MPI_Type_commit(&type);
  Words in(2);
  MPI_Sendrecv(MPI_BOTTOM, 1, type, Next(), 0, in.data(), 2, MPI_INT, Previous(), 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  EXPECT_EQ(in, (Words{1, 7}));
  MPI_Type_free(&type);
}

TEST(Datatypes, AbsoluteAddressesMayJoinHostAndGpuMemory) {
  const Array on_gpu(Words(2, -1));
  // A mapping this large lies below the GPU's memory, and the stack lies above it.
  constexpr size_t kBytes = size_t{1} << 30;
  auto* mapped = static_cast<int*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::array on_stack{-1, -1};
  std::array<MPI_Aint, 3> addresses{};
  MPI_Get_address(mapped, addresses.data());
  MPI_Get_address(on_gpu.data(), &addresses[1]);
  MPI_Get_address(on_stack.data(), &addresses[2]);
  MPI_Datatype type;
  MPI_Type_create_hindexed_block(3, 2, addresses.data(), MPI_INT, &type);
  MPI_Type_commit(&type);
  const Words out = Counting(6, 1);
  Words back(6);
  MPI_Sendrecv(out.data(), 6, MPI_INT, Next(), 0, MPI_BOTTOM, 1, type, Previous(), 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT_EQ(std::tuple(mapped[1], on_gpu.Read()[0], on_stack[0]), std::tuple(2, 3, 5));
  MPI_Sendrecv(MPI_BOTTOM, 1, type, Next(), 0, back.data(), 6, MPI_INT, Previous(), 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT_EQ(back, out);
  MPI_Type_free(&type);

  // Rank 0 gets its block from the host, and the others get theirs from the GPU.
  std::vector<MPI_Datatype> types(Size());
  for (int rank = 0; rank < Size(); ++rank) {
    MPI_Type_create_hindexed_block(1, 1, &addresses.at(rank == 0 ? 0 : 1), MPI_INT, &types[rank]);
    MPI_Type_commit(&types[rank]);
  }
  const Words ones(Size(), 1);
  Words offsets = Counting(Size(), 0);
  for (int& offset : offsets) offset *= sizeof(int);
  Words got(Size());
  MPI_Alltoallw(MPI_BOTTOM, ones.data(), Words(Size()).data(), types.data(), got.data(),
                ones.data(), offsets.data(), std::vector<MPI_Datatype>(Size(), MPI_INT).data(),
                MPI_COMM_WORLD);
  EXPECT_EQ(got, Words(Size(), Rank() == 0 ? 1 : 3));
  for (MPI_Datatype& one : types) MPI_Type_free(&one);
  munmap(mapped, kBytes);
}

}  // namespace
}  // namespace peermap::testing
