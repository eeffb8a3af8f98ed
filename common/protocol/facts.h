// What helps an operator to find a process, besides its PID and its user.
#ifndef PEERMAP_COMMON_PROTOCOL_FACTS_H_
#define PEERMAP_COMMON_PROTOCOL_FACTS_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace peermap::internal {

enum class FactKey : uint8_t { kScript, kContainer, kPod, kPodUid, kNamespace, kJob, kStep, kRank };

// Indexed by FactKey. The protocol, the records, JSON and the metrics use these words.
inline constexpr std::array<const char*, 8> kFactWords{"script",    "container", "pod",  "pod_uid",
                                                       "namespace", "job",       "step", "rank"};

class Facts {
 public:
  struct Fact {
    // Empty if it is not known.
    std::string value;
    // Whether it is only the process's own word, and not the kernel's.
    bool claimed = false;
  };

  const Fact& operator[](FactKey key) const { return facts_.at(static_cast<size_t>(key)); }

  // Makes the value short and harmless. An empty value or an unknown word changes nothing.
  void Set(FactKey key, std::string_view value, bool claimed);
  void Set(std::string_view word, std::string_view value, bool claimed);
  // Replaces these facts with those that `better` has.
  void Correct(const Facts& better);

  // Calls `visit(word, fact)` for each fact that is known.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (size_t i = 0; i < facts_.size(); ++i) {
      if (!facts_.at(i).value.empty()) visit(kFactWords.at(i), facts_.at(i));
    }
  }

  // "python3 train.py"
  std::string Command(const std::string& program) const;
  // All but the script, such as "job 42, step 0, claims pod team-a/serve, rank 3". It may be empty.
  std::string Whereabouts() const;

 private:
  std::array<Fact, kFactWords.size()> facts_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_PROTOCOL_FACTS_H_
