// Conversions between the protocol's messages and the command's plain structs. PIDs and the names
// of GPUs are translated on the way.
#ifndef PEERMAP_CLI_RPC_WIRE_H_
#define PEERMAP_CLI_RPC_WIRE_H_

#include <string>
#include <vector>

#include "cli/node/local_names.h"
#include "cli/rpc/change.h"
#include "cli/rpc/dump.h"
#include "cli/rpc/name.h"
#include "cli/rpc/usage.h"
#include "peermap/v1/peermap.pb.h"

namespace peermap::cli {

v1::DumpRequest ToWire(const DumpQuery& query, LocalNames& local);
v1::GetUsageRequest ToWire(const UsageQuery& query, LocalNames& local);
v1::WatchChangesRequest ToWire(const Filter& filter, LocalNames& local);

// Sorted by PID.
std::vector<Process> FromWire(const v1::RevokeResponse& wire, LocalNames& local);
std::vector<NameEntry> FromWire(const v1::Named& wire, const std::string& tenant,
                                LocalNames& local);
// These omit the pool objects themselves, which have no bytes and no token.
DumpPiece FromWire(const v1::DumpResponse& wire, LocalNames& local);
Changes FromWire(const v1::WatchChangesResponse& wire, LocalNames& local);
Usage FromWire(const v1::GetUsageResponse& wire, LocalNames& local);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_RPC_WIRE_H_
