// UCX's own benchmark, as the peer to compare with.
#ifndef PEERMAP_BENCH_UCX_H_
#define PEERMAP_BENCH_UCX_H_

#include <cstddef>
#include <optional>

namespace peermap::bench {

// Nanoseconds for each message of `ucx_perftest -m cuda -t tag_lat`, between two processes. Nothing
// if that program is not on PATH. The caller must not have started a thread.
std::optional<double> UcxLatency(size_t size);

}  // namespace peermap::bench

#endif  // PEERMAP_BENCH_UCX_H_
