#include "daemon/store/client_record.h"

#include <sstream>

#include "daemon/store/seal.h"

namespace peermap::internal {
namespace {

constexpr std::string_view kClientHeading = "peermap-client 1";

std::string SealLine(std::string_view lines) {
  const Seal seal = Seal::Of(lines);
  return Concat("seal ", Hex(seal.length), " ", Hex(seal.checksum), "\n");
}

}  // namespace

std::string RecordText(const ClientRecord& record) {
  const Credentials& credentials = record.credentials;
  std::string text = Concat("key ", Hex(record.key.words[0]), " ", Hex(record.key.words[1]),
                            "\nuser ", credentials.uid, "\npid ", credentials.pid, "\ngroups");
  for (const uint32_t group : credentials.groups) text += Concat(" ", group);
  text += Concat("\nname ", Printable(record.name), "\nown-pid ", record.own_pid, "\n");
  record.facts.ForEach([&](const char* word, const Facts::Fact& fact) {
    text += Concat(fact.claimed ? "claimed " : "known ", word, " ", fact.value, "\n");
  });
  if (record.pid_counts_in) text += Concat("pid-counts-in ", Hex(*record.pid_counts_in), "\n");
  text = Concat(kClientHeading, "\n", SealLine(text), text);
  for (const ObjectId id : record.revoked) text += RevokedLine(id);
  return text;
}

std::string RevokedLine(ObjectId id) { return Concat("revoked ", Hex(id), "\n"); }

size_t LengthWithoutRevoked(const std::string& text) {
  const size_t first = text.find("\nrevoked ");
  return first == std::string::npos ? text.size() : first + 1;
}

std::optional<ClientRecord> ParseRecord(ClientId client, const std::string& text) {
  std::istringstream lines(text);
  std::string line;
  if (!std::getline(lines, line) || line != kClientHeading) return std::nullopt;
  ClientRecord record{.client = client};
  bool has_user = false;
  while (std::getline(lines, line)) {
    std::istringstream words(line);
    std::string field;
    words >> field;
    if (size_t length = 0; field == "seal") {
      words >> std::hex >> length;
      const auto start = static_cast<size_t>(lines.tellg());
      if (start > text.size() || line + "\n" != SealLine(text.substr(start, length))) return {};
    }
    if (field == "key") words >> std::hex >> record.key.words[0] >> record.key.words[1];
    if (field == "user") has_user = static_cast<bool>(words >> record.credentials.uid);
    if (field == "pid") words >> record.credentials.pid;
    if (field == "pid-counts-in") words >> std::hex >> record.pid_counts_in.emplace();
    if (field == "name") std::getline(words >> std::ws, record.name);
    if (field == "own-pid") words >> record.own_pid;
    if (std::string word, value;
        (field == "known" || field == "claimed") && std::getline(words >> word >> std::ws, value)) {
      record.facts.Set(word, value, field == "claimed");
    }
    for (uint32_t group = 0; field == "groups" && words >> group;) {
      record.credentials.groups.push_back(group);
    }
    if (ObjectId id = 0; field == "revoked" && words >> std::hex >> id)
      record.revoked.push_back(id);
  }
  return has_user && record.key != Secret{} ? std::optional(record) : std::nullopt;
}

}  // namespace peermap::internal
