// What the cases of the test program share. Every rank runs every case.
#ifndef PEERMAP_TESTS_MPI_PROGRAM_H_
#define PEERMAP_TESTS_MPI_PROGRAM_H_

#include <gtest/gtest.h>
#include <mpi.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/raw_gpu.h"

namespace peermap::testing {

// A count of words that no MPI sends eagerly.
inline constexpr int kLarge = 100'000;

using Words = std::vector<int>;

// With the flag --host, memory of every place is plain host memory, and the layer is not needed.
// With --managed, GPU memory is managed memory.
enum class Place : uint8_t { kHost, kGpu, kManaged };
bool HasGpu();
RawGpu& Gpu();

int Rank(MPI_Comm comm = MPI_COMM_WORLD);
int Size(MPI_Comm comm = MPI_COMM_WORLD);
// The ranks form a ring.
inline int Next() { return (Rank() + 1) % Size(); }
inline int Previous() { return (Rank() + Size() - 1) % Size(); }

// The words `first`, `first + 1` and so on.
Words Counting(size_t count, int first);

// It has room for one more word than it is given.
class Array {
 public:
  explicit Array(const Words& words, Place place = Place::kGpu);
  int* data() const { return data_.get(); }
  int count() const { return count_; }
  Words Read() const;
  void Write(const Words& words) const;

 private:
  std::shared_ptr<int> data_;
  int count_;
  bool on_host_;
};

// Two chunks of VMM memory in one range, which begins with the words 1 and 2.
std::shared_ptr<int> MakeChunks();

int CountOf(const MPI_Status& status, MPI_Datatype type = MPI_INT);
int ClassOf(int error);
std::string TextOf(int error);

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_MPI_PROGRAM_H_
