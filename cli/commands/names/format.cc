#include "cli/commands/names/format.h"

#include "cli/output/entry_format.h"
#include "console/output/table.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

// Says what ends the name's life: a time limit, its owner, or only `peermap rm`.
std::string Lifetime(const NameEntry& name) {
  if (!name.time_to_live) return name.persistent ? "rm" : "owner";
  return HumanAge(std::chrono::ceil<std::chrono::seconds>(*name.time_to_live));
}

std::string LastUse(const NameEntry& name) {
  if (name.attachments > 0) return Concat("now (", name.attachments, ")");
  if (!name.idle) return "-";
  return name.idle->count() == 0 ? "now" : HumanAge(*name.idle) + " ago";
}

std::string Provenance(const NameEntry& name) {
  const std::string generation = Concat("generation ", name.generation);
  if (name.publisher) return generation + ", by " + FullProcessText(*name.publisher);
  return name.key.tenant.empty() ? generation
                                 : generation + ", of tenant " + Printable(name.key.tenant);
}

}  // namespace

std::string HistoryText(const NameEntry& name) {
  if (!name.age || !name.idle) return "";
  return Concat(
      "published ", HumanAge(*name.age), " ago",
      name.publisher ? " by " + FullProcessText(*name.publisher) : "",
      name.idle->count() == 0 ? ", and in use" : ", and unused for " + HumanAge(*name.idle));
}

Json NameJson(const NameEntry& name) {
  return Json::Object()
      .Set("name", Json::Exact(name.key.text))
      .Set("uid", name.key.uid)
      .Set("state", name.state)
      .Set("generation", name.generation)
      .Set("device", Json::TextOrNull(name.device))
      .Set("size", name.size)
      .Set("range_count", name.range_count)
      .Set("metadata_size", name.metadata_size)
      .Set("persistent", name.persistent)
      .Set("time_to_live", name.time_to_live)
      .Set("attachments", name.attachments)
      .Set("writer_pid", name.writer_pid != 0 ? Json(name.writer_pid) : Json())
      .Set("tenant", name.key.tenant)
      .Set("device_uuid", name.device_uuid)
      .Set("publisher", name.publisher ? ProcessJson(*name.publisher) : Json())
      .Set("age", name.age)
      .Set("idle", name.idle);
}

std::string NamesAsTable(const std::vector<NameEntry>& names, const Palette& palette) {
  Table table({{"UID", Table::kRight},
               {"STATE"},
               {"DEVICE"},
               {"SIZE", Table::kRight},
               {"AGE", Table::kRight},
               {"LAST USE"},
               {"UNTIL"},
               {"NAME"}});
  uint64_t persistent = 0;
  for (const NameEntry& name : names) {
    if (name.persistent) persistent += name.size;
    table.AddRow({Concat(name.key.uid), name.state, name.device.empty() ? "-" : name.device,
                  ShortSize(name.size), name.age ? HumanAge(*name.age) : "-", LastUse(name),
                  Lifetime(name), name.key.text});
  }
  const std::vector<Line> rows = table.Lines(0);
  const size_t indent = rows[0].text.find("STATE");
  std::string text = palette.Paint(rows[0].style, rows[0].text + "\n");
  for (size_t i = 0; i < names.size(); ++i) {
    text += rows[i + 1].text + "\n" +
            palette.Paint(Style::kFaint, Paragraph(Provenance(names[i]), indent));
  }
  return Concat(names.empty() ? "" : text + "\n", Count(names.size(), "name"), ", ",
                HumanSize(persistent), " persistent\n");
}

std::string NamesAsJson(const std::vector<NameEntry>& names,
                        const std::vector<std::string>& unseen) {
  Json json = Json::Object().Set("names", JsonArray(names, NameJson));
  SetPartial(unseen, &json);
  return json.text() + "\n";
}

}  // namespace peermap::cli
