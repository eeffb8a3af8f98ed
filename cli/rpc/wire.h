// Conversions between the protocol's messages and the command's plain structs. PIDs and the names
// of GPUs are translated on the way.
#ifndef PEERMAP_CLI_RPC_WIRE_H_
#define PEERMAP_CLI_RPC_WIRE_H_

#include <string>
#include <vector>

#include "cli/node/vantage.h"
#include "cli/rpc/change.h"
#include "cli/rpc/dump.h"
#include "cli/rpc/name.h"
#include "cli/rpc/usage.h"
#include "peermap/v1/peermap.pb.h"

namespace peermap::cli {

v1::DumpRequest ToWire(const DumpQuery& query, Vantage& vantage);
v1::GetUsageRequest ToWire(const UsageQuery& query, Vantage& vantage);
v1::WatchChangesRequest ToWire(const Filter& filter, Vantage& vantage);

// Sorted by PID.
std::vector<Process> FromWire(const v1::RevokeResponse& wire, Vantage& vantage);
std::vector<NameEntry> FromWire(const v1::Named& wire, const std::string& tenant, Vantage& vantage);
// These omit the pool objects themselves, which have no bytes and no token.
DumpPiece FromWire(const v1::DumpResponse& wire, Vantage& vantage);
Changes FromWire(const v1::WatchChangesResponse& wire, Vantage& vantage);
Usage FromWire(const v1::GetUsageResponse& wire, Vantage& vantage);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_RPC_WIRE_H_
