// Between protobuf's messages and the plain structs.
#ifndef PEERMAP_DAEMON_WIRE_H_
#define PEERMAP_DAEMON_WIRE_H_

#include "common/protocol.h"
#include "daemon/dump.h"

namespace peermap::v1 {
class AttachRequest;
class AttachResponse;
class DumpResponse;
class RevokeResponse;
}  // namespace peermap::v1

namespace peermap::internal {

Result<Request> FromWire(const v1::AttachRequest& wire);
void ToWire(const Response& response, v1::AttachResponse* wire);
void ToWire(const std::vector<Process>& holders, v1::RevokeResponse* wire);
void ToWire(const DumpPiece& piece, v1::DumpResponse* wire);

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_WIRE_H_
