// Prints the layout of what processes of different releases share, for pins/layouts.txt.
#include <bit>
#include <cstddef>
#include <iostream>

#include "client/channels/channel_memory.h"
#include "client/collectives/board.h"
#include "client/connection/ledger.h"
#include "client/sync/timeline_memory.h"
#include "client/tracked/tracked_memory.h"
#include "common/protocol/frame.h"
#include "common/protocol/http2.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define VALUE(expression) \
  std::cout << #expression " = " << static_cast<uint64_t>(expression) << "\n"
#define FIELD(type, field)                                                                      \
  std::cout << #type " at " << offsetof(type, field) << ": " #field ", " << sizeof(type::field) \
            << "\n"
// NOLINTEND(bugprone-macro-parentheses)

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): the names are printed

namespace {

void PrintPages() {
  VALUE(sizeof(Frame));
  FIELD(Frame, magic);
  FIELD(Frame, op);
  FIELD(Frame, count);
  FIELD(Frame, keys);

  VALUE(sizeof(Page));
  FIELD(Page, pulse);
  FIELD(Page, view_counts_used);
  FIELD(Page, withdrawals);
  FIELD(Page, generations);
  FIELD(Page, view_counts);

  VALUE(sizeof(Page::ViewCount));
  FIELD(Page::ViewCount, id);
  FIELD(Page::ViewCount, views);
  FIELD(Page::ViewCount, hits);
  FIELD(Page::ViewCount, misses);

  VALUE(sizeof(LoanHeader));
  FIELD(LoanHeader, open);
  FIELD(LoanHeader, lapses_at);
  FIELD(LoanHeader, hint);
  FIELD(LoanHeader, changes);
  FIELD(LoanHeader, sleepers);
  FIELD(LoanHeader, units);
  FIELD(LoanHeader, object);
  FIELD(LoanHeader, offset);
  FIELD(LoanHeader, length);
}

void PrintOrdering() {
  VALUE(sizeof(Seat));
  FIELD(Seat, pulse);
  FIELD(Seat, state);
  FIELD(Seat, gate);

  VALUE(sizeof(TimelineMemory));
  FIELD(TimelineMemory, value);
  FIELD(TimelineMemory, lost_from);
  FIELD(TimelineMemory, loss);
  FIELD(TimelineMemory, layout);
  FIELD(TimelineMemory, rdma_target);
  FIELD(TimelineMemory, blocked_value);
  FIELD(TimelineMemory, blocked_by);
  FIELD(TimelineMemory, seats);
  FIELD(TimelineMemory, owed);

  VALUE(sizeof(Posting));
  FIELD(Posting, size);
  FIELD(Posting, tag);
  FIELD(Posting, sends);

  VALUE(sizeof(Offer));
  FIELD(Offer, posting);
  FIELD(Offer, token);

  VALUE(sizeof(Slot));
  FIELD(Slot, offer);
  FIELD(Slot, taker);
  FIELD(Slot, first);
  FIELD(Slot, second);
  FIELD(Slot, ready);
  FIELD(Slot, users);
  FIELD(Slot, taken);
  FIELD(Slot, fault);
  FIELD(Slot, offers_ring);
  FIELD(Slot, staged);
  FIELD(Slot, blocked_by);
  FIELD(Slot, captured);
  FIELD(Slot, sleep);
  FIELD(Slot, shape);
  FIELD(Slot, link_state);

  VALUE(sizeof(EndFacts));
  FIELD(EndFacts, backend);
  FIELD(EndFacts, guest);
  FIELD(EndFacts, peer_to_peer);
  FIELD(EndFacts, client);
  FIELD(EndFacts, own_pid);
  FIELD(EndFacts, reachable_count);
  FIELD(EndFacts, device);
  FIELD(EndFacts, reachable);

  VALUE(sizeof(ChannelMemory::End));
  FIELD(ChannelMemory::End, facts);
  FIELD(ChannelMemory::End, offers);
  FIELD(ChannelMemory::End, waiting_count);
  FIELD(ChannelMemory::End, waiting);
  FIELD(ChannelMemory::End, slots);

  VALUE(sizeof(ChannelMemory));
  FIELD(ChannelMemory, layout);
  FIELD(ChannelMemory, lock);
  FIELD(ChannelMemory, revisions);
  FIELD(ChannelMemory, seats);
  FIELD(ChannelMemory, ends);
}

void PrintBoards() {
  VALUE(sizeof(Signature));
  FIELD(Signature, verb);
  FIELD(Signature, type);
  FIELD(Signature, operation);
  FIELD(Signature, captured);
  FIELD(Signature, root);
  FIELD(Signature, count);

  VALUE(sizeof(Shape));
  FIELD(Shape, row_bytes);
  FIELD(Shape, plane_rows);
  FIELD(Shape, row_stride);
  FIELD(Shape, plane_stride);

  VALUE(sizeof(BoardMemory::Header));
  FIELD(BoardMemory::Header, layout);
  FIELD(BoardMemory::Header, aborted);

  VALUE(sizeof(BoardMemory::Rank));
  FIELD(BoardMemory::Rank, posted);
  FIELD(BoardMemory::Rank, retired);
  FIELD(BoardMemory::Rank, facts);
  FIELD(BoardMemory::Rank, runs_kernels);

  VALUE(sizeof(BoardMemory::Array));
  FIELD(BoardMemory::Array, token);
  FIELD(BoardMemory::Array, offset);
  FIELD(BoardMemory::Array, staged);

  VALUE(sizeof(BoardMemory::Entry));
  FIELD(BoardMemory::Entry, signature);
  FIELD(BoardMemory::Entry, ready);
  FIELD(BoardMemory::Entry, finished);
  FIELD(BoardMemory::Entry, links);
  FIELD(BoardMemory::Entry, input);
  FIELD(BoardMemory::Entry, output);
  FIELD(BoardMemory::Entry, counts);

  VALUE(sizeof(BoardMemory::Round));
  FIELD(BoardMemory::Round, arrivals);
  FIELD(BoardMemory::Round, fault);
  FIELD(BoardMemory::Round, workers);
  FIELD(BoardMemory::Round, blocked_by);
  FIELD(BoardMemory::Round, dispute);
  FIELD(BoardMemory::Round, done);

  VALUE(sizeof(BoardMemory::LinkCells));
  FIELD(BoardMemory::LinkCells, ready);
  FIELD(BoardMemory::LinkCells, done);
  FIELD(BoardMemory::LinkCells, state);

  VALUE(Board(0, 2).bytes());
  VALUE(Board(0, 250).bytes());
  VALUE(BoardMemory::kLayout);
}

void PrintTracked() {
  VALUE(sizeof(TrackedMemory::Turn));
  FIELD(TrackedMemory::Turn, done);
  FIELD(TrackedMemory::Turn, number);
  FIELD(TrackedMemory::Turn, seat);
  FIELD(TrackedMemory::Turn, kind);
  FIELD(TrackedMemory::Turn, target);
  FIELD(TrackedMemory::Turn, stream);
  FIELD(TrackedMemory::Turn, haunted_until);

  VALUE(sizeof(TrackedMemory::Copy));
  FIELD(TrackedMemory::Copy, token);
  FIELD(TrackedMemory::Copy, device);
  FIELD(TrackedMemory::Copy, seat);
  FIELD(TrackedMemory::Copy, orphaned);
  FIELD(TrackedMemory::Copy, version);
  FIELD(TrackedMemory::Copy, producer_number);
  FIELD(TrackedMemory::Copy, producer);

  VALUE(sizeof(TrackedMemory));
  FIELD(TrackedMemory, layout);
  FIELD(TrackedMemory, identity);
  FIELD(TrackedMemory, size);
  FIELD(TrackedMemory, user_count);
  FIELD(TrackedMemory, group_count);
  FIELD(TrackedMemory, users);
  FIELD(TrackedMemory, groups);
  FIELD(TrackedMemory, lost);
  FIELD(TrackedMemory, lock);
  FIELD(TrackedMemory, last_number);
  FIELD(TrackedMemory, last_write);
  FIELD(TrackedMemory, writes);
  FIELD(TrackedMemory, migrations);
  FIELD(TrackedMemory, writer_pid);
  FIELD(TrackedMemory, copy_count);
  FIELD(TrackedMemory, open_count);
  FIELD(TrackedMemory, next_turn);
  FIELD(TrackedMemory, open);
  FIELD(TrackedMemory, copies);
  FIELD(TrackedMemory, seats);
  FIELD(TrackedMemory, turns);
}

}  // namespace

int main() {
  PrintPages();
  PrintOrdering();
  PrintBoards();
  PrintTracked();
  VALUE(kSessionOnlySetting);
  VALUE(Page::kDead);
  VALUE(kLedgerBytes);
  VALUE(kLedgerUnitBytes);
  VALUE(kAnnexOffset);
  VALUE(LoanHeader::kUntaken);
  VALUE(std::bit_cast<uint64_t>(LoanCode{.unlimited = 1}));
  VALUE(std::bit_cast<uint64_t>(LoanCode{.size_class = 1}));
  VALUE(std::bit_cast<uint64_t>(LoanCode{.for_guests = 1}));
  VALUE(std::bit_cast<uint64_t>(LoanCode{.generation = 1}));
  VALUE(kCellLimit);
  VALUE(TimelineMemory::kLayout);
  VALUE(ChannelMemory::kLayout);
  VALUE(TrackedMemory::kLayout);
}
