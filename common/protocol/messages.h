// All that can be said on the Session stream.
#ifndef PEERMAP_COMMON_PROTOCOL_MESSAGES_H_
#define PEERMAP_COMMON_PROTOCOL_MESSAGES_H_

#include <variant>

#include "common/protocol/names.h"
#include "common/protocol/protocol.h"

namespace peermap::internal {

using NameRequest = std::variant<GetName, ListNames, Publish, RemoveName, Stake, Commit>;

using Request = std::variant<Hello, Ping, Register, Acquire, Withdraw, Release, Goodbye, Reclaim,
                             Resumed, Inquire, Watch, Find, NameRequest, Restake, PutMetadata,
                             DropStake, Policies, ReaderState>;

struct Response {
  uint64_t serial = 0;
  // A Status is a refusal or, if it is ok, an empty reply.
  std::variant<Status, Welcome, Acquired, Notice, Holders, Found, Named, NameNotice> body;
};

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_PROTOCOL_MESSAGES_H_
