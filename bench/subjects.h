// What is measured. A subject is a file with one function, and a line in kSubjects.
#ifndef PEERMAP_BENCH_SUBJECTS_H_
#define PEERMAP_BENCH_SUBJECTS_H_

#include <array>
#include <string_view>
#include <vector>

#include "bench/rank.h"
#include "bench/row.h"

namespace peermap::bench {

// Each runs in a fresh process. It starts its peers first, and only then becomes a Rank.
std::vector<Row> MeasureFootprint(const Setup& setup);
std::vector<Row> MeasureWarmOpen(const Setup& setup);
std::vector<Row> MeasureWarmExport(const Setup& setup);
std::vector<Row> MeasureColdOpen(const Setup& setup);
std::vector<Row> MeasureBusy(const Setup& setup);
std::vector<Row> MeasureColdBatch(const Setup& setup);
std::vector<Row> MeasureVmmBatch(const Setup& setup);
std::vector<Row> MeasureAttach(const Setup& setup);
std::vector<Row> MeasurePublish(const Setup& setup);
std::vector<Row> MeasureCommand(const Setup& setup);
std::vector<Row> MeasureWarmLoan(const Setup& setup);
std::vector<Row> MeasureReclaim(const Setup& setup);
std::vector<Row> MeasureStall(const Setup& setup);
std::vector<Row> MeasureRestart(const Setup& setup);
std::vector<Row> MeasureDump(const Setup& setup);
std::vector<Row> MeasureThreads(const Setup& setup);
std::vector<Row> MeasureScale(const Setup& setup);
std::vector<Row> MeasureStartup(const Setup& setup);
std::vector<Row> MeasureIdle(const Setup& setup);
std::vector<Row> MeasureTimeline(const Setup& setup);
std::vector<Row> MeasureChannel(const Setup& setup);
std::vector<Row> MeasureGraph(const Setup& setup);

struct Subject {
  std::string_view name;
  std::vector<Row> (*measure)(const Setup& setup);
};

// The footprint comes first, while the daemon has been idle.
inline constexpr std::array kSubjects = {
    Subject{"footprint", MeasureFootprint},
    Subject{"warm_open", MeasureWarmOpen},
    Subject{"warm_export", MeasureWarmExport},
    Subject{"cold_open", MeasureColdOpen},
    Subject{"cold_batch", MeasureColdBatch},
    Subject{"vmm_batch", MeasureVmmBatch},
    Subject{"warm_loan", MeasureWarmLoan},
    Subject{"reclaim", MeasureReclaim},
    Subject{"stall", MeasureStall},
    Subject{"restart", MeasureRestart},
    Subject{"timeline", MeasureTimeline},
    Subject{"channel", MeasureChannel},
    Subject{"graph", MeasureGraph},
    Subject{"attach", MeasureAttach},
    Subject{"publish", MeasurePublish},
    Subject{"command", MeasureCommand},
    Subject{"dump", MeasureDump},
    Subject{"threads", MeasureThreads},
    Subject{"scale", MeasureScale},
    Subject{"startup", MeasureStartup},
    Subject{"idle", MeasureIdle},
    Subject{"busy", MeasureBusy},
};

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_SUBJECTS_H_
