#include "cli/commands/why/reasons.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "cli/output/entry_format.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

// The daemon lists a range's holders on its parts as well, with no views.
std::map<uint64_t, Reason> GatherHolders(const Evidence& evidence) {
  std::map<uint64_t, Reason> by_client;
  for (const auto& [process, views] : evidence.object.holders) {
    by_client[process.client] = {.process = process, .views = views};
  }
  for (const Object& relative : evidence.relatives) {
    for (const auto& [process, views] : relative.holders) {
      Reason& reason = by_client[process.client];
      reason.process = process;
      reason.views += views;
      if (views > 0 || relative.sort() == Sort::kRange) reason.through.push_back(relative.id);
    }
  }
  return by_client;
}

Reason OfHolder(Reason reason, const Evidence& evidence) {
  const bool disconnected = evidence.disconnected.contains(reason.process->client);
  reason.blocks = reason.views > 0 || disconnected || evidence.object.pinned();
  reason.fact = Concat(FullProcessText(*reason.process), " has ",
                       reason.views > 0 ? Count(reason.views, "open view") : "an idle mapping");
  if (!reason.through.empty()) {
    reason.fact += Concat(", through ", evidence.object.sort() == Sort::kRange ? "" : "the range ",
                          IdText(reason.through[0]));
    if (reason.through.size() > 1)
      reason.fact += Concat(" and ", reason.through.size() - 1, " more");
  }
  reason.fact += disconnected ? ", and has lost its connection." : ".";
  if (disconnected) {
    reason.type = "disconnected";
    reason.advice =
        "It cannot be told or heard until it reconnects. Continue it if it is paused, or end it.";
  } else if (reason.views > 0) {
    reason.type = "open";
    reason.advice = "Only the holder unmaps an open view: have it close its views, or end it.";
  } else {
    reason.type = "idle";
    reason.advice = !reason.blocks
                        ? "A holder closes an idle mapping when told to, unless it is paused."
                        : "It has been told to close that. Continue it if it is paused, or let its "
                          "queued GPU work end. If it makes its own driver calls, have it serve "
                          "them. Or end it.";
  }
  return reason;
}

Reason OfAbsent(const Process& process) {
  return {.type = "absent",
          .blocks = true,
          .fact = FullProcessText(process) +
                  " may hold it, and has not returned since the daemon's restart.",
          .advice = "Continue it if it is paused, or end it.",
          .process = process};
}

Reason OfName(const std::string& name, const Evidence& evidence) {
  Reason reason{.type = "name", .blocks = evidence.persistent_names.contains(name), .name = name};
  reason.fact = Concat("The ", reason.blocks ? "persistent " : "", "name \"", Printable(name),
                       "\" ", reason.blocks ? "keeps it." : "points to it.");
  const Process& owner = evidence.object.owner;
  reason.advice =
      reason.blocks
          ? "Remove it: " + RemovalCommand({owner.who().tenant, owner.uid, name}, evidence.socket)
          : "A retire removes the name.";
  return reason;
}

Reason OfLoans(std::vector<LoanEntry> loans) {
  uint64_t taken = 0;
  uint64_t untaken = 0;
  for (const LoanEntry& loan : loans) {
    taken += loan.taken;
    untaken += loan.untaken;
  }
  std::vector<std::string> advice;
  if (taken > 0) advice.emplace_back("A taken ticket returns when its view is closed.");
  if (untaken > 0) {
    advice.emplace_back(
        "An untaken one was sent and not received. It delays the loan's return but not a retire; "
        "the owner can withdraw the loan.");
  }
  return {
      .type = "loans",
      .blocks = taken > 0,
      .fact = Concat(Count(loans.size(), "loan"), loans.size() == 1 ? " is" : " are", " out, with ",
                     Count(taken, "ticket"), " taken and ", untaken, " untaken."),
      .advice = Join(advice, " "),
      .loans = std::move(loans)};
}

}  // namespace

std::vector<Reason> FindReasons(const Evidence& evidence) {
  std::vector<Reason> reasons;
  std::set<uint64_t> clients;
  for (auto& [client, reason] : GatherHolders(evidence)) {
    clients.insert(client);
    reasons.push_back(OfHolder(std::move(reason), evidence));
  }
  std::ranges::sort(reasons, {}, [](const Reason& reason) {
    return std::tuple(reason.views == 0, std::string_view(reason.type), reason.process->pid);
  });
  std::set<std::string> names;
  std::vector<LoanEntry> loans;
  const auto note = [&](const Object& object) {
    for (const Process& process : object.absent) {
      if (clients.insert(process.client).second) reasons.push_back(OfAbsent(process));
    }
    names.insert(object.names.begin(), object.names.end());
    loans.insert(loans.end(), object.loans.begin(), object.loans.end());
  };
  note(evidence.object);
  std::ranges::for_each(evidence.relatives, note);
  for (const std::string& name : names) reasons.push_back(OfName(name, evidence));
  if (!loans.empty()) reasons.push_back(OfLoans(std::move(loans)));
  std::ranges::stable_partition(reasons, &Reason::blocks);
  return reasons;
}

}  // namespace peermap::cli
