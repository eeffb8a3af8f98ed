#include "bench/ucx.h"

#include <unistd.h>

#include <sstream>
#include <stdexcept>
#include <string>

#include "bench/shell.h"
#include "console/output/text.h"

namespace peermap::bench {
namespace {

// The client tries again until the server listens.
constexpr const char* kScript = R"(
command -v ucx_perftest >/dev/null || { echo absent; exit; }
timeout 30 ucx_perftest -p $port >/dev/null 2>&1 &
server=$!
for try in 1 2 3 4 5 6 7 8 9 10; do
  sleep 0.3
  out=$(timeout 30 ucx_perftest 127.0.0.1 -p $port -m cuda -t tag_lat -s $size -n 1000 -w 100 -f 2>&1) && break
done
kill $server 2>/dev/null
echo "$out" | tail -n 1
)";

}  // namespace

std::optional<double> UcxLatency(size_t size) {
  static int runs = 0;
  const int port = 20000 + ((getpid() + ++runs) % 10000);
  const std::string line = RunShell(cli::Concat("port=", port, " size=", size, kScript));
  if (line == "absent\n") return std::nullopt;
  // The number of messages, and then the median in microseconds.
  double messages = 0;
  double median = 0;
  if (std::istringstream(line) >> messages >> median) return median * 1000;
  throw std::runtime_error("ucx_perftest failed: " + line);
}

}  // namespace peermap::bench
