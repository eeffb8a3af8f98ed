// Exporting an allocation that the daemon knows already.
#include <array>

#include "bench/series.h"
#include "bench/subjects.h"

namespace peermap::bench {
namespace {

// What any cache of exports has to ask: which allocation is this, and which life of it?
class PointerQuery {
 public:
  explicit PointerQuery(const void* data) : data_(DevicePointer(data)) {}

  CUresult Ask() { return query_(attributes_.size(), attributes_.data(), answers_.data(), data_); }

 private:
  decltype(&cuPointerGetAttributes) query_ = Driver().cuPointerGetAttributes;
  CUdeviceptr data_;
  std::array<CUpointer_attribute, 4> attributes_ = {
      CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
      CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  uint64_t buffer_id_ = 0;
  CUdeviceptr base_ = 0;
  size_t size_ = 0;
  int device_ = 0;
  std::array<void*, 4> answers_ = {&buffer_id_, &base_, &size_, &device_};
};

}  // namespace

std::vector<Row> MeasureWarmExport(const Setup& setup) {
  constexpr int kCalls = 2000;
  const Rank rank(setup);
  const std::shared_ptr<void> allocation = Allocate(setup);
  const auto export_once = [&] { rank.client().Export(allocation.get(), kAllocationSize); };
  export_once();

  Rounds rounds(setup);
  Series& warm = rounds.NewSeries();
  Series& driver = rounds.NewSeries();
  rounds.Add([&] { warm.Add(NanosecondsPerCall(kCalls, export_once)); });
  rounds.AddOnGpu([&] {
    PointerQuery query(allocation.get());
    CheckCuda(query.Ask());
    driver.Add(NanosecondsPerCall(kCalls, [&] { query.Ask(); }));
  });
  rounds.Run(500);
  return {{"warm export", {warm.Median(), driver.Median(), TimesFloor(2)}}};
}

}  // namespace peermap::bench
