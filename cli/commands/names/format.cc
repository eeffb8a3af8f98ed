#include "cli/commands/names/format.h"

#include <array>

#include "console/output/json.h"
#include "console/output/table.h"
#include "console/output/text.h"
#include "console/process/device.h"

namespace peermap::cli {
namespace {

constexpr int64_t kSecond = PEERMAP_SECONDS(1);

const char* StateName(peermap_name_state state) {
  constexpr std::array kNames{"absent", "filling", "ready", "updating", "torn", "asleep"};
  return kNames.at(state);
}

bool IsPersistent(const NameInfo& info) { return (info.flags & PEERMAP_PERSISTENT) != 0; }

// Says what ends the name's life: its time to live, its owner, or only `peermap rm`.
std::string Lifetime(const NameInfo& info) {
  if (info.time_to_live < 0) return IsPersistent(info) ? "rm" : "owner";
  return HumanAge(std::chrono::ceil<std::chrono::seconds>(Timeout(info.time_to_live)));
}

Json NameJson(const NameInfo& info) {
  return Json::Object()
      .Set("name", Json::Exact(info.name))
      .Set("uid", info.user)
      .Set("state", StateName(info.state))
      .Set("generation", info.generation)
      .Set("device", info.range_count != 0 ? Json(DeviceName(info.device)) : Json())
      .Set("size", info.size)
      .Set("range_count", info.range_count)
      .Set("metadata_size", info.metadata_size)
      .Set("persistent", IsPersistent(info))
      .Set("time_to_live",
           info.time_to_live < 0 ? Json() : Json(static_cast<double>(info.time_to_live) / kSecond))
      .Set("attachments", info.attachments)
      .Set("writer_pid", info.writer_pid != 0 ? Json(info.writer_pid) : Json());
}

}  // namespace

std::string NamesAsTable(const std::vector<NameInfo>& names) {
  Table table({{"UID", Table::kRight},
               {"STATE"},
               {"GEN", Table::kRight},
               {"DEVICE"},
               {"SIZE", Table::kRight},
               {"ATTACHED", Table::kRight},
               {"UNTIL"},
               {"NAME"}});
  uint64_t persistent = 0;
  for (const NameInfo& info : names) {
    if (IsPersistent(info)) persistent += info.size;
    table.AddRow({Concat(info.user), StateName(info.state), Concat(info.generation),
                  info.range_count != 0 ? DeviceName(info.device) : "-", HumanSize(info.size),
                  Concat(info.attachments), Lifetime(info), info.name});
  }
  return Concat(names.empty() ? "" : table.Render() + "\n", Count(names.size(), "name"), ", ",
                HumanSize(persistent), " persistent\n");
}

std::string NamesAsJson(const std::vector<NameInfo>& names) {
  return Json::Object().Set("names", JsonArray(names, NameJson)).text() + "\n";
}

}  // namespace peermap::cli
