#include "daemon/store/name_record.h"

#include <array>
#include <bit>
#include <sstream>
#include <vector>

namespace peermap::internal {
namespace {

constexpr std::string_view kHeading = "peermap-name ";
constexpr uint64_t kFormat = 2;
constexpr int kWidth = 16;

using Halves = std::array<uint64_t, 2>;

std::string Line(std::string_view field, std::initializer_list<uint64_t> numbers, int width = 0) {
  std::string line(field);
  for (const uint64_t number : numbers) line += " " + Hex(number, width);
  return line + "\n";
}

// The line has `numbers`, and then the bytes of `text`.
std::string LineWithText(std::string_view field, std::initializer_list<uint64_t> numbers,
                         std::string_view text) {
  std::string line = Line(field, numbers);
  line.pop_back();
  for (const char byte : text) line += " " + Hex(static_cast<uint8_t>(byte));
  return line + "\n";
}

std::string TextFrom(const std::vector<uint64_t>& numbers, size_t first) {
  return {numbers.begin() + static_cast<ptrdiff_t>(first), numbers.end()};
}

// Returns false if the field has too few numbers.
bool ReadPublisher(const std::string& field, const std::vector<uint64_t>& n, Process* publisher) {
  constexpr std::string_view kFact = "fact-";
  if (field == "publisher") {
    if (n.size() < 3) return false;
    *publisher = {.client = static_cast<ClientId>(n[0]),
                  .pid = static_cast<int32_t>(n[1]),
                  .name = Printable(TextFrom(n, 3)),
                  .own_pid = static_cast<int32_t>(n[2])};
  } else if (field.starts_with(kFact)) {
    if (n.empty()) return false;
    publisher->facts.Set(field.substr(kFact.size()), TextFrom(n, 1), n[0] != 0);
  }
  return true;
}

// Returns false if the field has too few numbers.
bool ReadField(const std::string& field, const std::vector<uint64_t>& n, ParsedRecord* parsed) {
  EditionRecord* record = &parsed->record;
  if (field == "edition") {
    if (n.size() < 7) return false;
    record->name.user = n[0];
    record->state = FromNumber(static_cast<int>(n[1]), NameState::kTorn);
    record->generation = n[2];
    record->persistent = n[3] != 0;
    record->expires_at = static_cast<int64_t>(n[4]);
    record->writer = n[5];
    record->committer = n[6];
    record->mixed = n.size() > 7 ? n[7] != 0 : record->state == NameState::kTorn;
    if (n.size() > 9) {
      record->published_at = static_cast<int64_t>(n[8]);
      record->idle_since = static_cast<int64_t>(n[9]);
    }
    if (n.size() > 10) record->advances_with = n[10];
  } else if (field == "seals") {
    if (n.size() < 5) return false;
    parsed->seals = {true, n[0], {n[1], n[2]}, {n[3], n[4]}};
  } else if (field == "piece") {
    if (n.size() < 11) return false;
    record->contents.pieces.push_back({.id = n[0],
                                       .secret = {{n[1], n[2]}},
                                       .kind = FromNumber(static_cast<int>(n[3]), Kind::kEvent),
                                       .backend = FromNumber(static_cast<int>(n[4]), kLastBackend),
                                       .device_ordinal = static_cast<int32_t>(n[5]),
                                       .device_uuid = std::bit_cast<Uuid>(Halves{n[6], n[7]}),
                                       .base = n[8],
                                       .size = n[9],
                                       .slot = static_cast<uint32_t>(n[10])});
  } else if (field == "range") {
    if (n.size() < 2) return false;
    record->contents.ranges.push_back({n[0], n[1]});
  } else if (field == "moved") {
    if (n.size() < 2) return false;
    record->origin = n[0];
    record->asleep = n[1] != 0;
  } else if (field == "name") {
    record->name.text = TextFrom(n, 0);
  } else if (field == "users" || field == "groups") {
    (field == "users" ? record->access.users : record->access.groups).assign(n.begin(), n.end());
  }
  return true;
}

std::string CheckLine(std::string_view head) {
  return Line("check", {Seal::Of(head).checksum}, kWidth);
}

bool MatchesSeals(std::string_view text, const RecordSeals& seals) {
  const size_t check = text.find("\ncheck ");
  if (!seals.present || check == std::string_view::npos) return false;
  const std::string line = CheckLine(text.substr(0, check + 1));
  const std::string_view rest = text.substr(check + 1);
  return rest.starts_with(line) && Seal::Of(rest.substr(line.size())) == seals.body;
}

}  // namespace

std::string RecordHead(const EditionRecord& record, const RecordSeals& seals) {
  std::string text = Concat(kHeading, kFormat, "\n");
  text +=
      Line("edition",
           {record.name.user.value_or(0), static_cast<uint64_t>(record.state), record.generation,
            record.persistent ? 1U : 0U, static_cast<uint64_t>(record.expires_at), record.writer,
            record.committer, record.mixed ? 1U : 0U, static_cast<uint64_t>(record.published_at),
            static_cast<uint64_t>(record.idle_since), record.advances_with},
           kWidth);
  text += Line("seals",
               {seals.metadata_file, seals.metadata.length, seals.metadata.checksum,
                seals.body.length, seals.body.checksum},
               kWidth);
  return text + CheckLine(text);
}

std::string RecordBody(const EditionRecord& record) {
  std::string text = LineWithText("name", {}, record.name.text) + "users";
  for (const uint32_t user : record.access.users) text += " " + Hex(user);
  text += "\ngroups";
  for (const uint32_t group : record.access.groups) text += " " + Hex(group);
  text += "\n";
  if (record.origin != 0) text += Line("moved", {record.origin, record.asleep ? 1U : 0U});
  if (const Process* publisher = record.publisher.get()) {
    text += LineWithText("publisher",
                         {publisher->client, static_cast<uint32_t>(publisher->pid),
                          static_cast<uint32_t>(publisher->own_pid)},
                         publisher->name);
    publisher->facts.ForEach([&](const char* word, const Facts::Fact& fact) {
      text += LineWithText(Concat("fact-", word), {fact.claimed ? 1U : 0U}, fact.value);
    });
  }
  for (const Object& piece : record.contents.pieces) {
    const auto uuid = std::bit_cast<Halves>(piece.device_uuid);
    text += Line("piece", {piece.id, piece.secret.words[0], piece.secret.words[1],
                           static_cast<uint64_t>(piece.kind), static_cast<uint64_t>(piece.backend),
                           static_cast<uint32_t>(piece.device_ordinal), uuid[0], uuid[1],
                           piece.base, piece.size, piece.slot});
  }
  for (const Contents::Range& range : record.contents.ranges) {
    text += Line("range", {range.address, range.length});
  }
  return text + "end\n";
}

Result<ParsedRecord> ParseEdition(EditionId id, const std::string& text) {
  const Status damaged = Fail(Code::kInvalidArgument, "it is damaged");
  std::istringstream lines(text);
  std::string line;
  uint64_t format = 0;
  if (std::getline(lines, line) && line.starts_with(kHeading)) {
    std::istringstream(line.substr(kHeading.size())) >> format;
  }
  if (format > kFormat) return Fail(Code::kUnsupported, "it is of a later release");
  if (format == 0 || id == 0 || !text.ends_with("\nend\n")) return damaged;

  ParsedRecord parsed{.record = {.id = id}};
  Process publisher;
  while (std::getline(lines, line)) {
    std::istringstream words(line);
    std::string field;
    words >> field >> std::hex;
    std::vector<uint64_t> numbers;
    for (uint64_t number = 0; words >> number;) numbers.push_back(number);
    if (!ReadField(field, numbers, &parsed) || !ReadPublisher(field, numbers, &publisher))
      return damaged;
  }
  publisher.uid = parsed.record.name.user.value_or(0);
  if (publisher.client != 0)
    parsed.record.publisher = std::make_shared<Process>(std::move(publisher));
  const EditionRecord& record = parsed.record;
  if ((format == 1 ? parsed.seals.present : !MatchesSeals(text, parsed.seals)) ||
      !record.name.user || !CheckName(record.name.text).ok() || !record.contents.Locate().ok()) {
    return damaged;
  }
  return parsed;
}

}  // namespace peermap::internal
