#ifndef PEERMAP_BENCH_REPORT_H_
#define PEERMAP_BENCH_REPORT_H_

#include <string>
#include <vector>

#include "bench/row.h"

namespace peermap::bench {

struct Hardware {
  std::string device;
  std::string gpu;  // Empty on the host.
  std::string why_no_gpu;
  std::string driver;
  std::string cpu;
  std::string kernel;
};

struct Report {
  Hardware hardware;
  std::vector<Row> rows;
};

bool MissesTarget(const Row& row);

std::string ReportAsTable(const Report& report);
std::string ReportAsJson(const Report& report);

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_REPORT_H_
