#include "common/protocol/facts.h"

#include <algorithm>
#include <cctype>

#include "common/base/text.h"

namespace peermap::internal {
namespace {

constexpr size_t kMaxFactBytes = 128;
// As `docker ps` and `crictl ps` show an id.
constexpr size_t kContainerIdBytes = 64;
constexpr size_t kShortContainerIdBytes = 12;

}  // namespace

void Facts::Set(FactKey key, std::string_view value, bool claimed) {
  if (value.empty()) return;
  std::string text = Printable(value.substr(0, kMaxFactBytes));
  // Without spaces and commas, one fact cannot pass for another in a message.
  const auto is_odd = [](unsigned char c) {
    return (c > '~' || std::isalnum(c) == 0) && c != '.' && c != '_' && c != '-';
  };
  if (key != FactKey::kScript) std::ranges::replace_if(text, is_odd, '?');
  facts_.at(static_cast<size_t>(key)) = {std::move(text), claimed};
}

void Facts::Set(std::string_view word, std::string_view value, bool claimed) {
  const auto* found = std::ranges::find(kFactWords, word);
  if (found != kFactWords.end())
    Set(static_cast<FactKey>(found - kFactWords.begin()), value, claimed);
}

void Facts::Correct(const Facts& better) {
  better.ForEach(
      [this](const char* word, const Fact& fact) { Set(word, fact.value, fact.claimed); });
}

std::string Facts::Command(const std::string& program) const {
  const std::string& script = (*this)[FactKey::kScript].value;
  return script.empty() ? program : program + " " + script;
}

std::string Facts::Whereabouts() const {
  std::string known;
  std::string claims;
  const auto add = [&](FactKey key, const char* word, const std::string& value) {
    std::string& text = (*this)[key].claimed ? claims : known;
    if (!(*this)[key].value.empty()) text += Concat(text.empty() ? "" : ", ", word, " ", value);
  };
  const auto value = [this](FactKey key) { return (*this)[key].value; };

  const Fact& uid = (*this)[FactKey::kPodUid];
  if (!uid.claimed || value(FactKey::kPod).empty()) add(FactKey::kPodUid, "pod uid", uid.value);
  const std::string space = value(FactKey::kNamespace);
  add(FactKey::kPod, "pod", (space.empty() ? "" : space + "/") + value(FactKey::kPod));
  std::string container = value(FactKey::kContainer);
  if (container.size() == kContainerIdBytes) container.resize(kShortContainerIdBytes);
  add(FactKey::kContainer, "container", container);
  add(FactKey::kJob, "job", value(FactKey::kJob));
  add(FactKey::kStep, "step", value(FactKey::kStep));
  add(FactKey::kRank, "rank", value(FactKey::kRank));
  return claims.empty() ? known : Concat(known, known.empty() ? "" : ", ", "claims ", claims);
}

}  // namespace peermap::internal
