#include "client/models/bulk_copy.h"

#include <bit>
#include <condition_variable>
#include <thread>

#include "client/sync/region.h"
#include "common/os/shared_memory.h"

namespace peermap::internal {
namespace {

// One thread moves some 5 to 10 GB/s out of the page cache, and a GPU takes 55. All threads' pinned
// memory together stays within what the Closer keeps.
constexpr size_t kMostThreads = 16;
constexpr size_t kPieceBytes = size_t{2} << 20;
// Each request for huge pages interrupts every CPU, so a thread then takes this many pieces at
// once.
constexpr size_t kPiecesInHugeRun = 16;
constexpr auto kReportInterval = std::chrono::milliseconds(50);

// The threads of one copy.
class Crew {
 public:
  Crew(const CopyJob& job, const BulkCopy& copy)
      : job_(job),
        copy_(copy),
        fresh_(on_host() && fills() ? copy.address : copy.served),
        run_bytes_(kPieceBytes * (fresh_ != 0 ? kPiecesInHugeRun : 1)),
        runs_((copy.size + run_bytes_ - 1) / run_bytes_) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() {
    stopped_ = true;
    for (std::thread& thread : threads_) thread.join();
  }

  // `before` of the `total` bytes have been moved by earlier copies.
  Status Run(uint64_t before, uint64_t total) {
    // Reads from a disk wait more than they compute, so there are a few threads even on one CPU.
    const size_t count =
        std::min(runs_, std::clamp<size_t>(std::thread::hardware_concurrency(), 4, kMostThreads));
    PEERMAP_TRY(Prepare(count));
    for (size_t i = 0; i < count; ++i) {
      threads_.push_back(StartThread("peermap-copy", [this, i] { Work(i); }));
    }
    MutexLock lock(mutex_);
    for (bool ended = false; !ended;) {
      ended = Deadline::In(kReportInterval).Await(changed_, lock, [&] {
        mutex_.AssertHeld();
        return ended_ == count;
      });
      PEERMAP_TRY(failure_);
      lock.unlock();
      if (!job_.report(before + done_, total)) {
        return Fail(Code::kDenied, "the progress callback has stopped it");
      }
      lock.lock();
    }
    return {};
  }

 private:
  bool on_host() const { return copy_.device.backend->kind() == BackendKind::kHost; }
  bool fills() const { return copy_.direction == BulkCopy::Direction::kToDevice; }

  Status Prepare(size_t threads) {
    if (on_host() || threads == 0) return {};
    Backend& backend = *copy_.device.backend;
    PEERMAP_LET(const DeviceContext place, backend.Resolve(copy_.device.ordinal));
    PEERMAP_LET(pinned_, Region::Create(job_.client, threads * kPieceBytes));
    PreferHugePages(pinned_->address(), threads * kPieceBytes);
    PEERMAP_LET(staging_, pinned_->At(backend, place));
    while (streams_.size() < threads) {
      PEERMAP_LET(streams_.emplace_back(), backend.CreateStream(place));
    }
    return {};
  }

  void Work(size_t thread) {
    Status status;
    for (size_t run = 0; status.ok() && !stopped_ && (run = next_++) < runs_;) {
      const size_t start = run * run_bytes_;
      const size_t end = std::min(start + run_bytes_, copy_.size);
      if (fresh_ != 0) PreferHugePages(fresh_ + start, end - start);
      for (size_t offset = start; status.ok() && !stopped_ && offset < end; offset += kPieceBytes) {
        status = Move(thread, offset, std::min(kPieceBytes, end - offset));
      }
      done_ += end - start;
    }
    const MutexLock lock(mutex_);
    if (failure_.ok()) failure_ = std::move(status);
    ++ended_;
    changed_.notify_all();
  }

  Status Move(size_t thread, size_t offset, size_t size) {
    auto* memory = std::bit_cast<char*>(copy_.address + offset);
    if (on_host()) return copy_.serve(offset, {memory, size});
    const Location staging = staging_ + (thread * kPieceBytes);
    const std::span bytes(std::bit_cast<char*>(staging.host), size);
    auto* pinned = std::bit_cast<char*>(staging.device);
    Stream& stream = *streams_[thread];
    if (fills()) PEERMAP_TRY(copy_.serve(offset, bytes));
    PEERMAP_TRY(stream.Copy(fills() ? memory : pinned, fills() ? pinned : memory, size));
    PEERMAP_TRY(stream.Synchronize(Deadline::Never()));
    return fills() ? Status() : copy_.serve(offset, bytes);
  }

  const CopyJob& job_;
  const BulkCopy& copy_;
  // The untouched host memory that the copy fills, or 0.
  const uintptr_t fresh_;
  const size_t run_bytes_;
  const size_t runs_;
  std::shared_ptr<Region> pinned_;
  Location staging_;
  std::vector<std::unique_ptr<Stream>> streams_;
  std::vector<std::thread> threads_;
  std::atomic<bool> stopped_ = false;
  std::atomic<size_t> next_ = 0;
  std::atomic<uint64_t> done_ = 0;

  Mutex mutex_;
  std::condition_variable changed_;
  size_t ended_ PEERMAP_GUARDED_BY(mutex_) = 0;
  Status failure_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace

Status RunCopies(const CopyJob& job, std::span<const BulkCopy> copies) {
  uint64_t total = 0;
  for (const BulkCopy& copy : copies) total += copy.size;
  uint64_t done = 0;
  for (const BulkCopy& copy : copies) {
    PEERMAP_TRY(Crew(job, copy).Run(done, total));
    done += copy.size;
  }
  return {};
}

}  // namespace peermap::internal
