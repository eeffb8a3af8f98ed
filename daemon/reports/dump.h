#ifndef PEERMAP_DAEMON_REPORTS_DUMP_H_
#define PEERMAP_DAEMON_REPORTS_DUMP_H_

#include <optional>
#include <unordered_map>
#include <vector>

#include "daemon/broker/broker.h"
#include "daemon/registry/listing.h"

namespace peermap::internal {

// A tenant's broker, and who is looking at it.
struct Sight {
  Broker* broker = nullptr;
  Credentials viewer;
};

struct DumpPiece {
  std::vector<ClientListing> clients;
  std::vector<ObjectListing> objects;
};

// Lists the registry in pieces, so that it is never locked for long, and adds the view counts from
// the clients' pages. Each piece is consistent, but the whole dump is not a snapshot.
class Dump {
 public:
  Dump(Sight sight, Filter filter, bool with_loans = true)
      : broker_(*sight.broker),
        viewer_(std::move(sight.viewer)),
        filter_(std::move(filter)),
        with_loans_(with_loans) {}

  // Returns nothing after the last piece.
  std::optional<DumpPiece> Next();
  uint64_t ViewsOf(const Holder& holder, ObjectId id);

 private:
  void ReadLoansOf(ObjectListing* listing);

  Broker& broker_;
  Credentials viewer_;
  Filter filter_;
  bool with_loans_;
  bool started_ = false;
  ObjectId cursor_ = 0;
  std::unordered_map<ClientId, std::unordered_map<uint64_t, uint64_t>> view_counts_;
  ClientId lender_ = 0;
  LoansByObject loans_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_REPORTS_DUMP_H_
