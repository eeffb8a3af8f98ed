#include <string>

#include "cli/dump_format.h"
#include "cli/json.h"
#include "cli/text.h"

namespace peermap::cli {
namespace {

// As a string, because many readers keep only 53 bits of a number.
Json IdJson(uint64_t id) { return Hex(id, 16); }

Json ProcessJson(const Process& process) {
  return Json::Object()
      .Set("pid", process.pid)
      .Set("uid", process.uid)
      .Set("name", process.name)
      .Set("client", process.client);
}

Json HolderJson(const Holder& holder) {
  return ProcessJson(holder.process).Set("views", holder.views);
}

Json LoanJson(const LoanEntry& loan) {
  return Json::Object()
      .Set("offset", loan.offset)
      .Set("size", loan.size)
      .Set("untaken", loan.untaken)
      .Set("taken", loan.taken);
}

Json ObjectJson(const Object& object) {
  return Json::Object()
      .Set("id", IdJson(object.id))
      .Set("device", object.device)
      .Set("device_uuid", object.device_uuid)
      .Set("state", object.state)
      .Set("owner", ProcessJson(object.owner))
      .Set("holders", JsonArray(object.holders, HolderJson));
}

Json AllocationJson(const Object& object) {
  return ObjectJson(object)
      .Set("base", object.base)
      .Set("size", object.size)
      .Set("kind", object.kind)
      .Set("names", JsonArray(object.names, Json::Exact))
      .Set("loans", JsonArray(object.loans, LoanJson));
}

Json RangeJson(const Object& object) {
  return AllocationJson(object).Set("parts", JsonArray(object.parts, IdJson));
}

Json PolicyJson(const PolicyEntry& policy) {
  return Json::Object()
      .Set("peer_to_peer", policy.peer_to_peer)
      .Set("device_api", policy.device_api)
      .Set("small_copies", policy.small_copies)
      .Set("small_copy_limit", policy.small_copy_limit);
}

Json ClientJson(const ClientEntry& client) {
  return ProcessJson(client.process)
      .Set("connected", client.connected)
      .Set("exports", client.exports)
      .Set("holds", client.holds)
      .Set("policies", JsonArray(client.policies, PolicyJson));
}

}  // namespace

std::string DumpAsJson(const Dump& dump) {
  Json json = Json::Object();
  json.Set("allocations", JsonArray(dump.allocations, AllocationJson));
  json.Set("ranges", JsonArray(dump.ranges, RangeJson));
  json.Set("events", JsonArray(dump.events, ObjectJson));
  json.Set("clients", JsonArray(dump.clients, ClientJson));
  return json.text() + "\n";
}

std::string RevokedAsJson(uint64_t id, const std::vector<Process>& holders) {
  Json json = Json::Object();
  json.Set("id", IdJson(id)).Set("holders", JsonArray(holders, ProcessJson));
  return json.text() + "\n";
}

}  // namespace peermap::cli
