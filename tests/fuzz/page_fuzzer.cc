// A peer chooses the size, seals and contents of its page, and a borrower those of a ledger and the
// code of a loan. The first byte says which of the two the rest describes.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <map>

#include "client/connection/ledger.h"
#include "client/connection/pages.h"
#include "tests/fuzz/target.h"

namespace peermap::fuzz {
namespace {

using namespace internal;  // NOLINT(google-build-using-namespace)

enum Subject : char { kPage, kLedger, kSubjects };
enum Flaw : char { kNoFlaw, kUnsealed, kShort, kFlaws = 8 };
enum PageOp : char { kSetHeader, kSetGeneration, kSetViewCount, kPageOps };
// clang-format off
enum LoanOp : char {
  kIssue, kTake, kReturn, kMint, kWithdraw, kBorrowerDies, kScribble, kLoanOps,
};
// clang-format on

// Few enough to read quickly, and more than ReadViewCounts reads at once.
constexpr size_t kViewCounts = 600;
// Larger runs differ only in taking longer to scan.
constexpr uint32_t kLargestScanned = 4;

template <typename... Values>
std::string Pack(const Values&... values) {
  return Concat(AsBytes(values)...);
}

Descriptor MakeFile(size_t size, bool sealed) {
  Descriptor file = Descriptor::From([] { return memfd_create("fuzz", MFD_ALLOW_SEALING); });
  Require(file && ftruncate(file.get(), static_cast<off_t>(size)) == 0);
  Require(!sealed || fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0);
  return file;
}

void Write(const Descriptor& file, size_t offset, std::string_view bytes) {
  Require(pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) >= 0);
}

// Maps it as an importer does, which must refuse a file that could make a read fault.
std::shared_ptr<const PeerPage> Map(std::span<const Descriptor> files, bool flawed) {
  const auto page = PeerPage::Map(files);
  Require(page.ok() != flawed);
  if (flawed) RequireClear(page.status());
  return flawed ? nullptr : *page;
}

bool RunPage(Input& input) {
  const int flaw = input.Below(kFlaws);
  const size_t size = flaw == kShort ? input.Take<uint32_t>() % kPageBytesForImporters
                                     : kPageBytesForImporters + (kViewCounts * 64);
  const std::array files{MakeFile(size, flaw != kUnsealed)};
  const Descriptor& file = files[0];
  const auto page = Map(files, flaw == kShort || flaw == kUnsealed);
  if (flaw == kShort) {
    Require(ReadViewCounts(file).empty());
    return false;
  }

  // The pulse, the view counts used, and the withdrawals.
  std::array<uint32_t, 3> header{};
  std::map<uint32_t, ObjectId> generations{{kPageSlots - 1, 0}};
  std::map<size_t, std::array<uint64_t, 2>> counts;
  while (!input.empty()) {
    const int op = input.Below(kPageOps);
    if (op == kSetHeader) {
      Write(file, 0, AsBytes(header = input.Take<decltype(header)>()));
    } else if (op == kSetGeneration) {
      const uint32_t slot = input.Take<uint32_t>() % kPageSlots;
      generations[slot] = input.Take<ObjectId>();
      Write(file, offsetof(Page, generations) + (slot * 8), AsBytes(generations[slot]));
    } else {
      const size_t slot = input.Take<uint16_t>() % kViewCounts;
      counts[slot] = input.Take<std::array<uint64_t, 2>>();
      Write(file, offsetof(Page, view_counts) + (slot * 64), AsBytes(counts[slot]));
    }
  }

  std::unordered_map<uint64_t, uint64_t> expected;
  for (const auto& [slot, count] : counts) {
    if (slot < header[1] && count[1] != 0) expected[count[0]] = count[1];
  }
  const auto read = ReadViewCounts(file);
  Require(header[1] <= kViewCounts ? read == expected : read.size() <= expected.size());
  if (!page) return false;
  const bool owner_lives = (header[0] & Page::kDead) == 0;
  Require(page->OwnerLives() == owner_lives && page->state() >> 1 == header[2]);
  for (const auto& [slot, id] : generations) {
    Require(page->Lives(slot, id) == owner_lives && !page->Lives(slot, id + 1));
    Require((page->ReasonFor(slot, id) == Notice::Reason::kNone) == owner_lives);
  }
  return true;
}

// Uses a loan as its owner and borrowers would. Until someone scribbles, the tickets must add up.
void RunLoan(Input& input, const Tickets& tickets, std::span<char> run, const char* annex) {
  bool honest = true;
  bool open = false;
  bool minted_any = false;
  size_t untaken = 0;
  std::vector<std::pair<Tickets::Ticket*, ClientId>> taken;
  while (!input.empty()) {
    const int op = input.Below(kLoanOps);
    const auto argument = input.Take<uint8_t>();
    const ClientId borrower = 1 + (argument % 3);
    if (op == kIssue) {
      untaken = argument % (run.size() / 32);
      // A scribble may have hidden spilled tickets from this, and the generation stays the same.
      tickets.Abandon();
      honest = honest || !minted_any;
      tickets.Issue({}, untaken, std::nullopt);
      open = true;
      taken.clear();
    } else if (op == kTake) {
      Tickets::Ticket* ticket = tickets.Take(borrower);
      Require(!honest || (ticket != nullptr) == (untaken > 0));
      if (ticket == nullptr) continue;
      const auto* place = reinterpret_cast<char*>(ticket);
      Require(static_cast<size_t>(place - run.data()) < run.size() ||
              static_cast<size_t>(place - annex) < kAnnexBytes);
      taken.emplace_back(ticket, borrower);
      --untaken;
    } else if (op == kReturn && !taken.empty()) {
      const auto returned = taken.begin() + (argument % taken.size());
      const bool unused = argument >= 128;
      tickets.Return(returned->first, returned->second, unused);
      taken.erase(returned);
      if (unused && open) ++untaken;
    } else if (op == kMint && (!taken.empty() || !honest)) {
      const Status minted = tickets.Mint();
      minted_any = true;
      Require(!honest || (minted.code() == Code::kStale) == !open);
      minted.ok() ? void(++untaken) : RequireClear(minted);
    } else if (op == kWithdraw) {
      tickets.Withdraw();
      open = false;
      untaken = 0;
    } else if (op == kBorrowerDies) {
      tickets.ReturnAllOf(borrower);
      std::erase_if(taken, [&](const auto& ticket) { return ticket.second == borrower; });
    } else if (op == kScribble) {
      input.Bytes(8).copy(&run[argument * size_t{8} % run.size()], 8);
      honest = false;
    }
    const Tickets::Standing standing = tickets.Look();
    Require(!honest || (standing.returned == (untaken == 0 && taken.empty()) &&
                        standing.borrowers.size() == taken.size()));
    // As after a change, so that it returns at once.
    if (input.empty()) tickets.Doze({.changes = standing.changes + 1}, Deadline::Never());
  }
}

bool RunLedger(Input& input) {
  const int flaw = input.Below(kFlaws);
  const std::array files{MakeFile(kPageBytesForImporters, true), Descriptor(),
                         MakeFile(kLedgerBytes - (flaw == kShort ? 1 : 0), flaw != kUnsealed)};
  const auto page = Map(files, flaw == kShort || flaw == kUnsealed);
  if (!page) return false;

  const auto code = std::bit_cast<LoanCode>(input.Take<uint64_t>());
  auto* ledger = static_cast<char*>(page->ledger(code.ledger()));
  const std::optional<Tickets> tickets = Tickets::At(ledger, code);
  if (!tickets) return false;
  const size_t start = code.unit * kLedgerUnitBytes;
  const size_t size = kLedgerUnitBytes << code.size_class;
  Require(code.for_guests == 1 && start < kAnnexOffset && size <= kAnnexOffset - start);
  if (code.size_class > kLargestScanned) return false;

  RunLoan(input, *tickets, {ledger + start, size}, ledger + kAnnexOffset);
  // Its neighbours are untouched.
  for (const size_t offset : {start - 8, start + size}) {
    Require(offset >= kAnnexOffset || FromBytes<uint64_t>({ledger + offset, 8}) == 0);
  }
  return true;
}

}  // namespace

std::vector<std::string> Seeds() {
  const std::string page = Pack(kPage, kNoFlaw, kSetGeneration, uint32_t{5}, ObjectId{77},
                                kSetViewCount, uint16_t{300}, ObjectId{78}, uint64_t{2});
  const std::string use = {kIssue,  2, kTake,     0, kMint,         0, kTake, 1,
                           kReturn, 0, kWithdraw, 0, kBorrowerDies, 1};
  std::string spill = {kIssue, 1, kTake, 0};
  for (int i = 0; i < 12; ++i) spill += {kMint, 0, kTake, 1};
  const LoanCode first{.for_guests = 1, .generation = 9};
  const LoanCode last{.unit = (kAnnexOffset / kLedgerUnitBytes) - 4,
                      .size_class = 2,
                      .for_guests = 1,
                      .generation = 9};
  return {page + Pack(kSetHeader, uint32_t{100}, uint32_t{301}, uint32_t{1}),
          page + Pack(kSetHeader, Page::kDead, ~uint32_t{0}, ~uint32_t{0}),
          Pack(kLedger, kNoFlaw, first) + use, Pack(kLedger, kNoFlaw, first) + spill + use,
          Pack(kLedger, kNoFlaw, last) + use +
              Pack(kScribble, '\0', uint64_t{9}, kScribble, '\1', INT64_MAX, kTake, '\0')};
}

bool Run(std::string_view bytes) {
  Input input(bytes);
  return input.Below(kSubjects) == kPage ? RunPage(input) : RunLedger(input);
}

}  // namespace peermap::fuzz
