#include "cli/output/entry_format.h"

#include <pwd.h>

#include <cctype>
#include <charconv>
#include <functional>
#include <map>

#include "console/output/text.h"

namespace peermap::cli {
namespace {

constexpr size_t kNameWidth = 30;

Json HolderJson(const Holder& holder) {
  return ProcessJson(holder.process).Set("views", holder.views);
}

Json IdentityJson(const Identity& identity) {
  Json json = Json::Object();
  Json claimed = Json::Array();
  json.Set("tenant", identity.tenant).Set("own_pid", identity.own_pid);
  identity.facts.ForEach([&](const char* word, const internal::Facts::Fact& fact) {
    json.Set(word, fact.value);
    if (fact.claimed) claimed.Push(word);
  });
  return json.Set("claimed", claimed);
}

// One word that a shell turns back into the text.
std::string ShellWord(const std::string& text) {
  const auto is_inert = [](unsigned char c) {
    return (c <= '~' && std::isalnum(c) != 0) ||
           std::string_view("-_./:@#").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.starts_with('#') && std::ranges::all_of(text, is_inert)) return text;
  if (Printable(text) == text && text.find('\'') == std::string::npos) return "'" + text + "'";
  std::string word = "$'";
  for (const unsigned char c : text) {
    word +=
        is_inert(c) ? std::string(1, static_cast<char>(c)) : Concat("\\", c / 64, c / 8 % 8, c % 8);
  }
  return word + "'";
}

Json PolicyJson(const PolicyEntry& policy) {
  return Json::Object()
      .Set("peer_to_peer", policy.peer_to_peer)
      .Set("device_api", policy.device_api)
      .Set("small_copies", policy.small_copies)
      .Set("small_copy_limit", policy.small_copy_limit);
}

}  // namespace

std::string IdText(uint64_t id) { return Hex(id, 16); }

std::optional<uint64_t> ParseId(const std::string& text) {
  uint64_t id = 0;
  const char* end = text.data() + text.size();
  if (text.size() != 16 || std::from_chars(text.data(), end, id, 16).ptr != end)
    return std::nullopt;
  return id;
}

std::string PidText(const Process& process) {
  return process.pid == 0 ? "?" : std::to_string(process.pid);
}

std::string NameText(const Process& process) {
  return Shorten(Printable(process.who().facts.Command(process.name)), kNameWidth);
}

std::string ProcessText(const Process& process) {
  return PidText(process) + (process.name.empty() ? "" : " (" + NameText(process) + ")");
}

std::string WhereText(const Process& process) {
  const Identity& who = process.who();
  std::vector<std::string> parts;
  if (!who.tenant.empty()) parts.push_back("tenant " + Printable(who.tenant));
  if (const std::string facts = who.facts.Whereabouts(); !facts.empty()) parts.push_back(facts);
  if (process.pid == 0 && who.own_pid != 0) parts.push_back(Concat("its own PID ", who.own_pid));
  return Join(parts, ", ");
}

std::string WhereSuffix(const Process& process) {
  const std::string where = WhereText(process);
  return where.empty() ? "" : " [" + where + "]";
}

std::string NameAndWhereText(const Process& process) {
  const std::string where = WhereText(process);
  return NameText(process) + (where.empty() ? "" : ", " + where);
}

std::string UserText(const Process& process) {
  if (process.uid == kUnknownUser) return "?";
  // A container's users are not the machine's.
  const Identity& who = process.who();
  if (!who.tenant.empty() || !who.facts[internal::FactKey::kContainer].value.empty())
    return Concat(process.uid);
  static auto* const kKnown = new std::map<uint32_t, std::string>;
  const auto [known, added] = kKnown->try_emplace(process.uid, Concat(process.uid));
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only the main thread formats
  if (const passwd* user = added ? getpwuid(process.uid) : nullptr)
    known->second = Printable(user->pw_name);
  return known->second;
}

std::string FullProcessText(const Process& process) {
  return Concat("PID ", ProcessText(process), " of user ", UserText(process), WhereSuffix(process));
}

std::string RemovalCommand(const NameKey& name, const std::optional<std::string>& socket) {
  std::string command = "peermap rm";
  if (socket) command += " --socket " + ShellWord(*socket);
  if (!name.tenant.empty()) command += " --tenant=" + ShellWord(name.tenant);
  return Concat(command, " --user ", name.uid, name.text.starts_with('-') ? " -- " : " ",
                ShellWord(name.text));
}

std::string PartialText(const std::vector<std::string>& unseen) {
  if (unseen.empty()) return "";
  return Printable("This view is partial. It lacks " + Join(unseen, "; and ") + ".");
}

std::string PartialParagraph(const std::vector<std::string>& unseen, const Palette& palette) {
  return unseen.empty() ? ""
                        : "\n" + palette.Paint(Style::kWarning, Paragraph(PartialText(unseen)));
}

void SetPartial(const std::vector<std::string>& unseen, Json* report) {
  report->Set("partial", !unseen.empty()).Set("unseen", JsonArray(unseen, std::identity()));
}

Json ProcessJson(const Process& process) {
  return Json::Object()
      .Set("pid", process.pid)
      .Set("uid", process.uid)
      .Set("name", process.name)
      .Set("client", process.client)
      .Set("identity", IdentityJson(process.who()));
}

Json LoanJson(const LoanEntry& loan) {
  return Json::Object()
      .Set("offset", loan.offset)
      .Set("size", loan.size)
      .Set("untaken", loan.untaken)
      .Set("taken", loan.taken);
}

Json ObjectJson(const Object& object) {
  Json json = Json::Object();
  json.Set("id", IdText(object.id))
      .Set("device", object.device)
      .Set("device_uuid", object.device_uuid)
      .Set("state", object.state)
      .Set("ended_ago", object.live() ? Json() : Json(object.ended_ago))
      .Set("owner", ProcessJson(object.owner))
      .Set("holders", JsonArray(object.holders, HolderJson))
      .Set("absent", JsonArray(object.absent, ProcessJson));
  if (object.sort() == Sort::kEvent) return json;
  json.Set("base", object.base)
      .Set("size", object.size)
      .Set("kind", object.kind)
      .Set("names", JsonArray(object.names, Json::Exact))
      .Set("loans", JsonArray(object.loans, LoanJson));
  if (object.sort() == Sort::kRange) json.Set("parts", JsonArray(object.parts, IdText));
  return json;
}

Json ClientJson(const ClientEntry& client) {
  return ProcessJson(client.process)
      .Set("connected", client.connected)
      .Set("exports", client.exports)
      .Set("holds", client.holds)
      .Set("policies", JsonArray(client.policies, PolicyJson));
}

}  // namespace peermap::cli
