// The format of a client's record, from which a restarted daemon learns which clients to wait for:
//
//   peermap-client 1
//   seal <hex> <hex>   (the length and checksum of the lines that follow, but for `revoked`)
//   key <hex> <hex>
//   user <uid>
//   pid <pid>
//   groups <gid>...
//   name <text>
//   own-pid <pid>
//   known <word> <text>     (one line for each fact from the kernel)
//   claimed <word> <text>   (and for each of the others)
//   pid-counts-in <hex>   (only in a record that replaces a deleted one)
//   revoked <hex>      (one line for each object, appended later)
//
// Readers skip lines that they do not know.
#ifndef PEERMAP_DAEMON_STORE_CLIENT_RECORD_H_
#define PEERMAP_DAEMON_STORE_CLIENT_RECORD_H_

#include <optional>
#include <string>

#include "daemon/registry/client_table.h"

namespace peermap::internal {

std::string RecordText(const ClientRecord& record);
std::string RevokedLine(ObjectId id);
size_t LengthWithoutRevoked(const std::string& text);
std::optional<ClientRecord> ParseRecord(ClientId client, const std::string& text);

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_STORE_CLIENT_RECORD_H_
