#include <algorithm>

#include "cli/commands/why/reasons.h"
#include "cli/output/entry_format.h"
#include "console/output/text.h"

namespace peermap::cli {
namespace {

std::string Story(const Object& object) {
  const std::string owner = "Its owner, " + FullProcessText(object.owner) + ",";
  const std::string ago = HumanAge(object.ended_ago) + " ago";
  if (object.live()) return owner + " has not retired it.";
  if (object.state == "withdrawn") return owner + " freed or retired it " + ago + ".";
  if (object.state == "orphaned") return owner + " went " + ago + ".";
  if (object.state == "revoked") return owner + " had it revoked " + ago + ".";
  return owner + " freed it or went " + ago + ".";
}

// Advice that several reasons share is printed once, after the last of them.
std::string Bullets(const std::vector<Reason>& reasons, bool blocks) {
  std::string text;
  for (size_t i = 0; i < reasons.size(); ++i) {
    if (reasons[i].blocks != blocks) continue;
    text += Paragraph(reasons[i].fact, 2).replace(0, 1, "-");
    const bool last = i + 1 == reasons.size() || reasons[i + 1].blocks != blocks ||
                      reasons[i + 1].advice != reasons[i].advice;
    if (last) text += Paragraph(reasons[i].advice, 4);
  }
  return text;
}

std::string Description(const Object& object) {
  if (object.sort() == Sort::kEvent) return "an event on " + object.device;
  const std::string size = HumanSize(object.size);
  if (object.sort() == Sort::kRange) return "a range of " + size + " on " + object.device;
  return Concat(size, " of ", object.kind, " memory",
                object.kind == "host" ? "" : " on " + object.device);
}

std::vector<std::string> Unseen(const Evidence& evidence) {
  if (!evidence.partial) return {};
  return {
      "other users' holders, and the names and loans, which only the owner's user and the socket's "
      "admins see"};
}

Json ReasonJson(const Reason& reason) {
  Json json = Json::Object();
  json.Set("type", reason.type).Set("blocks", reason.blocks);
  if (reason.process) json.Set("process", ProcessJson(*reason.process));
  if (reason.process && reason.type != "absent") {
    json.Set("views", reason.views).Set("through", JsonArray(reason.through, IdText));
  }
  if (reason.type == "name") json.Set("name", Json::Exact(reason.name));
  if (reason.type == "loans") json.Set("loans", JsonArray(reason.loans, LoanJson));
  return json.Set("text", reason.fact).Set("advice", reason.advice);
}

}  // namespace

std::string ReasonsAsText(const Evidence& evidence, const Palette& palette) {
  const Object& object = evidence.object;
  const std::string heading =
      Concat(IdText(object.id), ": ", Description(object), ", ", object.state);
  std::string text = palette.Paint(Style::kHeading, Paragraph(Printable(heading)));
  text += Paragraph(Story(object)) + "\n";

  const std::vector<Reason> reasons = FindReasons(evidence);
  const std::string blocking = Bullets(reasons, true);
  const std::string others = Bullets(reasons, false);
  if (!blocking.empty()) {
    text += palette.Paint(Style::kAlert,
                          object.live() ? "A retire would wait for:\n" : "It is kept by:\n") +
            blocking;
  } else {
    text += palette.Paint(Style::kGood, evidence.partial ? "Nothing of yours blocks a retire.\n"
                                                         : "Nothing blocks a retire.\n");
  }
  if (!others.empty()) text += "\n" + palette.Paint(Style::kHeading, "Not in the way:\n") + others;
  return text + PartialParagraph(Unseen(evidence), palette);
}

std::string ReasonsAsJson(const Evidence& evidence) {
  const std::vector<Reason> reasons = FindReasons(evidence);
  Json json = Json::Object();
  json.Set("object", ObjectJson(evidence.object))
      .Set("blocked", std::ranges::any_of(reasons, &Reason::blocks))
      .Set("reasons", JsonArray(reasons, ReasonJson));
  SetPartial(Unseen(evidence), &json);
  return json.text() + "\n";
}

}  // namespace peermap::cli
