#include "tests/mpi/program.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

namespace peermap::testing {
namespace {

bool has_gpu = true;
bool all_managed = false;

// A failure on one rank would leave the others waiting.
class Lockstep : public ::testing::EmptyTestEventListener {
  void OnTestEnd(const ::testing::TestInfo& test) override {
    std::fflush(stdout);
    if (test.result()->Failed()) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Barrier(MPI_COMM_WORLD);
  }
};

}  // namespace

bool HasGpu() { return has_gpu; }

RawGpu& Gpu() {
  static RawGpu* const kGpu = OpenRawCuda().release();
  const char* devices = std::getenv("PEERMAP_TEST_DEVICES");
  if (kGpu->CurrentDevice() < 0) kGpu->SetDevice(devices != nullptr ? Rank() % 2 : 0);
  return *kGpu;
}

int Rank(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

int Size(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

Words Counting(size_t count, int first) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

Array::Array(const Words& words, Place place)
    : count_(static_cast<int>(words.size())), on_host_(place == Place::kHost || !has_gpu) {
  const size_t bytes = (words.size() + 1) * sizeof(int);
  if (on_host_) {
    data_.reset(static_cast<int*>(std::malloc(bytes)), std::free);
  } else {
    void* data =
        place == Place::kGpu && !all_managed ? Gpu().Malloc(bytes) : Gpu().MallocManaged(bytes);
    data_.reset(static_cast<int*>(data), [](int* freed) { Gpu().Free(freed); });
  }
  Write(words);
}

Words Array::Read() const {
  if (on_host_ || count_ == 0) return {data(), data() + count_};
  Words words(count_);
  Gpu().Copy(words.data(), data(), words.size() * sizeof(int));
  return words;
}

void Array::Write(const Words& words) const {
  if (on_host_ || words.empty()) {
    std::ranges::copy(words, data());
  } else {
    Gpu().Copy(data(), words.data(), words.size() * sizeof(int));
  }
}

std::shared_ptr<int> MakeChunks() {
  const size_t chunk = Gpu().Granularity();
  auto* base = static_cast<char*>(Gpu().Reserve(2 * chunk));
  for (char* start : {base, base + chunk}) Gpu().MapChunk(start, chunk, /*exportable=*/true);
  const std::array words{1, 2};
  Gpu().Copy(base, words.data(), sizeof words);
  Gpu().Synchronize();
  return {reinterpret_cast<int*>(base), [=](int* /*data*/) {
            for (char* start : {base, base + chunk}) Gpu().UnmapChunk(start, chunk);
            Gpu().Unreserve(base, 2 * chunk);
          }};
}

int CountOf(const MPI_Status& status, MPI_Datatype type) {
  int count = 0;
  MPI_Get_count(&status, type, &count);
  return count;
}

int ClassOf(int error) {
  int error_class = 0;
  MPI_Error_class(error, &error_class);
  return error_class;
}

std::string TextOf(int error) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(error, text.data(), &length);
  return text.data();
}

}  // namespace peermap::testing

int main(int count, char** arguments) {
  const auto has_flag = [&](std::string_view flag) {
    return std::ranges::count(std::span(arguments, count), flag) != 0;
  };
  peermap::testing::has_gpu = !has_flag("--host");
  peermap::testing::all_managed = has_flag("--managed");
  int provided = 0;
  MPI_Init_thread(&count, &arguments,
                  has_flag("--threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  GTEST_FLAG_SET(brief, true);
  ::testing::InitGoogleTest(&count, arguments);
  ::testing::UnitTest::GetInstance()->listeners().Append(new peermap::testing::Lockstep);
  const int result = RUN_ALL_TESTS();
  MPI_Finalize();
  return ::testing::UnitTest::GetInstance()->successful_test_count() != 0 ? result : 1;
}
