#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "cli/dump_format.h"
#include "cli/table.h"
#include "cli/text.h"

namespace peermap::cli {
namespace {

constexpr size_t kNameWidth = 24;

// One owner's objects on one device.
struct Group {
  std::vector<const Object*> objects;
  size_t allocations = 0;
  uint64_t bytes = 0;
};

std::string PidText(const Process& process) {
  return process.pid == 0 ? "?" : std::to_string(process.pid);
}

std::string NameText(const Process& process) {
  return Shorten(Printable(process.name), kNameWidth);
}

std::string HoldersText(const Object& object) {
  std::string text;
  for (const Holder& holder : object.holders) {
    if (!text.empty()) text += ' ';
    text += PidText(holder.process) + ":" + std::to_string(holder.views);
  }
  return text.empty() ? "-" : text;
}

// What else keeps an owner's memory from reuse.
std::string UsesText(const Group& group) {
  std::set<std::string> names;
  size_t loans = 0;
  size_t untaken = 0;
  uint64_t untaken_bytes = 0;
  for (const Object* object : group.objects) {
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

std::string GroupText(const Group& group) {
  const Object& first = *group.objects.front();
  std::string heading = Printable(first.device) + ", owner " + PidText(first.owner);
  if (!first.owner.name.empty()) heading += " (" + NameText(first.owner) + ")";
  if (group.allocations > 0) {
    heading += ": " + Count(group.allocations, "allocation") + ", " + HumanSize(group.bytes);
  }

  Table table({{"ID"}, {"BASE"}, {"SIZE", Table::kRight}, {"KIND"}, {"STATE"}, {"HOLDER:VIEWS"}});
  for (const Object* object : group.objects) {
    const bool is_memory = object->size > 0;
    table.AddRow({Hex(object->id, 16), is_memory ? "0x" + Hex(object->base) : "-",
                  is_memory ? HumanSize(object->size) : "-", object->kind, object->state,
                  HoldersText(*object)});
  }
  return Paragraph(heading) + table.Render(2) + UsesText(group) + "\n";
}

// Each policy once, with those who have it.
std::string PoliciesText(const std::vector<ClientEntry>& clients) {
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
  return pids.empty() ? "" : "policies\n" + table.Render(2) + "\n";
}

std::string ClientsText(const std::vector<ClientEntry>& clients) {
  Table table({{"PID", Table::kRight},
               {"UID", Table::kRight},
               {"EXPORTS", Table::kRight},
               {"HOLDS", Table::kRight},
               {"CONNECTED"},
               {"NAME"}});
  for (const ClientEntry& client : clients) {
    table.AddRow({PidText(client.process), std::to_string(client.process.uid),
                  std::to_string(client.exports), std::to_string(client.holds),
                  client.connected ? "yes" : "no", NameText(client.process)});
  }
  return "clients\n" + table.Render(2) + "\n";
}

}  // namespace

std::string DumpAsTable(const Dump& dump) {
  std::map<std::tuple<std::string, int32_t, uint64_t>, Group> groups;
  const auto add = [&](const Object& object) -> Group& {
    Group& group = groups[{object.device, object.owner.pid, object.owner.client}];
    group.objects.push_back(&object);
    return group;
  };
  // A range's bytes are those of its parts, so only allocations count towards a total.
  uint64_t bytes = 0;
  for (const Object& allocation : dump.allocations) {
    Group& group = add(allocation);
    ++group.allocations;
    group.bytes += allocation.size;
    bytes += allocation.size;
  }
  for (const Object& range : dump.ranges) add(range);
  for (const Object& event : dump.events) add(event);

  std::string text;
  for (const auto& [key, group] : groups) text += GroupText(group);
  if (!dump.clients.empty()) text += ClientsText(dump.clients) + PoliciesText(dump.clients);
  text += Count(dump.allocations.size(), "allocation") + " (" + HumanSize(bytes) + "), ";
  if (!dump.ranges.empty()) text += Count(dump.ranges.size(), "range") + ", ";
  return text + Count(dump.events.size(), "event") + ", " + Count(dump.clients.size(), "client") +
         "\n";
}

std::string RevokedAsText(uint64_t id, const std::vector<Process>& holders) {
  const std::string done = "Revoked " + Hex(id, 16) + ": its tokens are stale. ";
  if (holders.empty()) return Paragraph(done + "Nobody holds it.");
  Table table({{"PID", Table::kRight}, {"UID", Table::kRight}, {"NAME"}});
  for (const Process& holder : holders) {
    table.AddRow({PidText(holder), std::to_string(holder.uid), NameText(holder)});
  }
  return Paragraph(done + "It is still held by:") + table.Render(2) +
         Paragraph(
             "Idle mappings go by themselves. Open views stay mapped until their holders "
             "close them or end.");
}

}  // namespace peermap::cli
