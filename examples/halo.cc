// A halo exchange: each rank relaxes its rows of a grid, and swaps its edge rows with its
// neighbours in stream order. Rank 0 then checks the result against a serial one. It uses the GPU
// if there is one. Run it as `peermap run -- mpirun -n 4 ./halo`, or under torchrun.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <vector>

#include "peermap.hpp"

namespace {

constexpr size_t kColumns = 256;
constexpr size_t kRowsEach = 32;
constexpr size_t kRowBytes = kColumns * sizeof(float);
constexpr int kSteps = 50;

constexpr int32_t kUpward = 0;
constexpr int32_t kDownward = 1;
constexpr int32_t kResult = 2;

// With a halo row above and one below.
using Grid = std::vector<float>;

void Relax(Grid& grid) {
  const Grid old = grid;
  for (size_t at = kColumns; at + kColumns < grid.size(); ++at) {
    grid[at] = (old[at - kColumns] + old[at] + old[at + kColumns]) / 3;
  }
}

Grid Start(size_t first_row, size_t rows) {
  Grid grid((rows + 2) * kColumns);
  for (size_t at = 0; at < rows * kColumns; ++at) {
    grid[kColumns + at] = static_cast<float>(((first_row * kColumns) + at) * 7919 % 1000);
  }
  return grid;
}

// The grid wraps round, so the first rank and the last are neighbours.
Grid Serial(size_t rows) {
  Grid grid = Start(0, rows);
  for (int step = 0; step < kSteps; ++step) {
    std::copy_n(&grid[rows * kColumns], kColumns, grid.data());
    std::copy_n(&grid[kColumns], kColumns, &grid[(rows + 1) * kColumns]);
    Relax(grid);
  }
  return grid;
}

// Stands for a kernel's launch on stream.native(), so that this builds without a GPU compiler.
void EnqueueRelax(const peermap::Stream& stream, const peermap::Buffer& buffer, Grid& scratch) {
  stream.Copy(scratch.data(), buffer.data(), buffer.size());
  stream.Call([](void* grid) { Relax(*static_cast<Grid*>(grid)); }, &scratch);
  // A driver reads pageable memory as the copy is enqueued.
  stream.Synchronize();
  stream.Copy(buffer.data(), scratch.data(), buffer.size());
}

bool Run() {
  const auto client = peermap::Client::Connect();
  const peermap::Group group = client.JoinGroup("halo");
  const int rank = group.rank();
  const int size = group.size();
  const peermap::Channel above = group.GetChannel((rank + size - 1) % size);
  const peermap::Channel below = group.GetChannel((rank + 1) % size);

  Grid scratch = Start(rank * kRowsEach, kRowsEach);
  const auto stream = peermap::Stream::Create();
  const auto buffer = peermap::Buffer::Alloc(scratch.size() * sizeof(float));
  const auto row = [&](size_t index) {
    return static_cast<float*>(buffer.data()) + (index * kColumns);
  };
  stream.Copy(buffer.data(), scratch.data(), buffer.size());

  for (int step = 0; step < kSteps; ++step) {
    std::vector<peermap::Request> requests;
    requests.push_back(above.StartReceive(row(0), kRowBytes, kDownward, stream));
    requests.push_back(below.StartReceive(row(kRowsEach + 1), kRowBytes, kUpward, stream));
    requests.push_back(above.StartSend(row(1), kRowBytes, kUpward, stream));
    requests.push_back(below.StartSend(row(kRowsEach), kRowBytes, kDownward, stream));
    peermap::WaitAll(stream, requests);
    EnqueueRelax(stream, buffer, scratch);
  }

  const peermap::Request sent =
      group.GetChannel(0).StartSend(row(1), kRowsEach * kRowBytes, kResult, stream);
  Grid result(rank == 0 ? size * kRowsEach * kColumns : 0);
  for (int peer = 0; rank == 0 && peer < size; ++peer) {
    group.GetChannel(peer).Receive(&result[peer * kRowsEach * kColumns], kRowsEach * kRowBytes,
                                   kResult, stream);
  }
  sent.Wait(stream);
  group.Barrier(stream);
  stream.Synchronize();
  if (rank != 0) return true;

  const Grid serial = Serial(size * kRowsEach);
  const bool same = std::equal(result.begin(), result.end(), &serial[kColumns]);
  std::cout << size << " ranks " << (same ? "match" : "DO NOT match") << " the serial result on "
            << peermap::GetDeviceInfo().name << '\n';
  return same;
}

}  // namespace

int main() try { return Run() ? 0 : 1; } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
