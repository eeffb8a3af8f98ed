#include "console/output/table.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "cli/commands/dump/format.h"
#include "cli/output/entry_format.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

using Objects = std::vector<const Object*>;

// A range consists of its parts, so only allocations count towards the byte totals.
struct Totals {
  uint64_t allocations = 0;
  uint64_t ranges = 0;
  uint64_t events = 0;
  uint64_t bytes = 0;
  uint64_t pinned_bytes = 0;
  std::chrono::nanoseconds longest_pinned{};

  void Add(const Object& object) {
    if (object.sort() != Sort::kAllocation) {
      ++(object.sort() == Sort::kRange ? ranges : events);
      return;
    }
    ++allocations;
    bytes += object.size;
    if (!object.pinned()) return;
    pinned_bytes += object.size;
    longest_pinned = std::max(longest_pinned, object.ended_ago);
  }
};

std::string Section(const std::string& heading, const Table& table, const Palette& palette,
                    size_t width = kLineWidth) {
  return palette.Paint(Style::kHeading, Paragraph(heading)) + table.Render(2, width, palette);
}

// The PID. Without one, the client's number leads from a holder to its row among the clients.
std::string ShortId(const Process& process) {
  return process.pid != 0 ? PidText(process) : "?" + Hex(process.client, 6);
}

std::string HoldersText(const Object& object) {
  std::vector<std::string> words;
  words.reserve(object.holders.size() + object.absent.size());
  for (const auto& [process, views] : object.holders) {
    words.push_back(Concat(ShortId(process), ":", views));
  }
  for (const Process& process : object.absent) words.push_back(ShortId(process) + ":?");
  return words.empty() ? "-" : Join(words, " ");
}

// Describes the names and loans that also keep an owner's memory from being reused.
std::string UsesText(const Objects& objects) {
  std::set<std::string> names;
  size_t loans = 0;
  size_t untaken = 0;
  uint64_t untaken_bytes = 0;
  for (const Object* object : objects) {
    names.insert(object->names.begin(), object->names.end());
    loans += object->loans.size();
    for (const LoanEntry& loan : object->loans) {
      untaken += loan.untaken != 0 ? 1 : 0;
      untaken_bytes += loan.untaken != 0 ? loan.size : 0;
    }
  }
  std::string text;
  for (const std::string& name : names) text += Paragraph("named " + Printable(name), 2);
  if (loans == 0) return text;
  return text + Paragraph(Concat(Count(loans, "loan"), " out, ", untaken, " (",
                                 HumanSize(untaken_bytes), ") not yet received"),
                          2);
}

// One owner's objects on one device.
std::string GroupText(const Objects& objects, bool continued, const Palette& palette,
                      size_t width) {
  Totals totals;
  Table table({{"ID"}, {"BASE"}, {"SIZE", Table::kRight}, {"KIND"}, {"STATE"}, {"HOLDER:VIEWS"}});
  for (const Object* object : objects) {
    totals.Add(*object);
    const bool is_memory = object->size > 0;
    table.AddRow({IdText(object->id), is_memory ? "0x" + Hex(object->base) : "-",
                  is_memory ? HumanSize(object->size) : "-", object->kind, object->state,
                  HoldersText(*object)},
                 object->pinned() ? Style::kAlert : Style::kPlain);
  }
  const Object& first = *objects.front();
  std::string heading =
      Printable(first.device) + ", owner " + ProcessText(first.owner) + WhereSuffix(first.owner);
  if (totals.allocations > 0) {
    heading += Concat(": ", Count(totals.allocations, continued ? "more allocation" : "allocation"),
                      ", ", HumanSize(totals.bytes));
  }
  std::string text = Section(heading, table, palette, width) + UsesText(objects);
  if (totals.pinned_bytes > 0) {
    text += Paragraph(Concat(HumanSize(totals.pinned_bytes), " retained, for up to ",
                             HumanAge(totals.longest_pinned), "; see `peermap why ID`"),
                      2);
  }
  return text + "\n";
}

// Lists each distinct policy once, with the processes that use it.
std::string PoliciesText(const std::vector<ClientEntry>& clients, const Palette& palette) {
  std::map<std::vector<std::string>, std::string> pids;
  for (const ClientEntry& client : clients) {
    for (const PolicyEntry& policy : client.policies) {
      std::string& known = pids[{policy.peer_to_peer, policy.device_api, policy.small_copies,
                                 HumanSize(policy.small_copy_limit)}];
      known += (known.empty() ? "" : " ") + PidText(client.process);
    }
  }
  Table table(
      {{"PEER-TO-PEER"}, {"DEVICE API"}, {"SMALL COPIES"}, {"UP TO", Table::kRight}, {"PIDS"}});
  for (const auto& [words, who] : pids) table.AddRow({words[0], words[1], words[2], words[3], who});
  return pids.empty() ? "" : Section("policies", table, palette) + "\n";
}

std::string ClientsText(const std::vector<ClientEntry>& clients, const Palette& palette) {
  Table table({{"PID", Table::kRight},
               {"UID", Table::kRight},
               {"EXPORTS", Table::kRight},
               {"HOLDS", Table::kRight},
               {"CONNECTED"},
               {"NAME"}});
  for (const ClientEntry& client : clients) {
    table.AddRow({ShortId(client.process), std::to_string(client.process.uid),
                  std::to_string(client.exports), std::to_string(client.holds),
                  client.connected ? "yes" : "no", NameAndWhereText(client.process)},
                 client.connected ? Style::kPlain : Style::kWarning);
  }
  return Section("clients", table, palette) + "\n";
}

}  // namespace

void WriteDumpAsTable(const DumpSource& source, const Palette& palette, size_t width,
                      const TextSink& write) {
  using Key = std::tuple<std::string, int32_t, uint64_t>;
  std::set<Key> begun;
  Totals totals;
  const std::vector<ClientEntry> clients =
      ReadInChunks(source, std::nullopt, [&](const Objects& chunk) {
        std::map<Key, Objects> groups;
        for (const Object* object : chunk) {
          totals.Add(*object);
          groups[{object->device, object->owner.pid, object->owner.client}].push_back(object);
        }
        for (const auto& [key, objects] : groups) {
          write(GroupText(objects, /*continued=*/!begun.insert(key).second, palette, width));
        }
      });

  std::string text;
  if (!clients.empty()) text = ClientsText(clients, palette) + PoliciesText(clients, palette);
  std::string sums = Count(totals.allocations, "allocation") + " (" + HumanSize(totals.bytes);
  if (totals.pinned_bytes > 0) sums += ", " + HumanSize(totals.pinned_bytes) + " retained";
  sums += "), ";
  if (totals.ranges > 0) sums += Count(totals.ranges, "range") + ", ";
  write(text +
        Paragraph(sums + Count(totals.events, "event") + ", " + Count(clients.size(), "client")));
}

}  // namespace peermap::cli
