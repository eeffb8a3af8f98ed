#include "common/os/process_facts.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "common/os/environment.h"

namespace peermap::internal {
namespace {

constexpr size_t kIdDigits = 64;
constexpr size_t kUidBytes = 36;

std::string ReadWhole(const std::string& path) {
  const Descriptor file =
      Descriptor::From([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0; (size = read(file.get(), piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), size);
  }
  return text;
}

// Removes the text up to the first separator, and returns it.
std::string_view TakeUntil(std::string_view* text, char separator) {
  const std::string_view first = text->substr(0, text->find(separator));
  text->remove_prefix(std::min(first.size() + 1, text->size()));
  return first;
}

// The text after the last `mark`, or nothing.
std::string_view AfterLast(std::string_view text, std::string_view mark) {
  const size_t at = text.rfind(mark);
  return at == std::string_view::npos ? "" : text.substr(at + mark.size());
}

std::string_view FileNameOf(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool IsContainerId(std::string_view text) {
  return text.size() == kIdDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Only the outermost folders count. A container, a job or a user's systemd can make others below.
void ReadCgroupPath(std::string_view path, Facts* facts) {
  bool in_kubernetes = false;
  bool in_slurm = false;
  while (!path.empty()) {
    const std::string_view folder = TakeUntil(&path, '/');
    // With systemd's driver, folders are like "cri-containerd-ID.scope" and "...-podUID.slice".
    const std::string_view stem = folder.substr(0, folder.rfind('.'));
    const std::string_view last = stem.substr(stem.rfind('-') + 1);
    if (folder.starts_with("user@")) return;
    if (IsContainerId(last)) return facts->Set(FactKey::kContainer, last, false);
    if (in_slurm && folder.starts_with("step_")) {
      return facts->Set(FactKey::kStep, folder.substr(5), false);
    }
    if (in_slurm && folder.starts_with("job_")) facts->Set(FactKey::kJob, folder.substr(4), false);
    if (std::string uid(AfterLast(stem, "pod")); in_kubernetes && uid.size() == kUidBytes) {
      std::ranges::replace(uid, '_', '-');
      facts->Set(FactKey::kPodUid, uid, false);
    }
    in_kubernetes |= folder.find("kubepods") != std::string_view::npos;
    in_slurm |= folder.starts_with("slurm") || folder.ends_with("slurmstepd.scope");
  }
}

// A container's own cgroup namespace hides its id, but the sources of its mounts do not.
void ReadMounts(std::string_view mounts, Facts* facts) {
  while (!mounts.empty()) {
    std::string_view line = TakeUntil(&mounts, '\n');
    for (int field = 0; field < 3; ++field) TakeUntil(&line, ' ');
    const std::string_view source = TakeUntil(&line, ' ');
    const std::string_view place = TakeUntil(&line, ' ');
    std::string_view below = AfterLast(source, "containers/");
    const std::string_view container = TakeUntil(&below, '/');
    if (place == "/dev/termination-log") {
      facts->Set(FactKey::kPodUid, AfterLast(source, "pods/").substr(0, kUidBytes), true);
      return facts->Set(FactKey::kContainer, container, true);
    }
    if (place == "/etc/hostname" && IsContainerId(container)) {
      facts->Set(FactKey::kContainer, container, true);
    }
  }
}

std::string FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = Variable(name); !value.empty()) return value;
  }
  return "";
}

}  // namespace

uint64_t OwnPidNamespace() {
  struct stat space{};
  return stat("/proc/self/ns/pid", &space) == 0 ? space.st_ino : 0;
}

std::string ReadProcFile(pid_t pid, std::string_view file) {
  std::array<char, 16> self{};
  if (readlink("/proc/self", self.data(), self.size() - 1) <= 0 ||
      Concat(getpid()) != self.data()) {
    return "";
  }
  return ReadWhole(Concat("/proc/", pid, "/", file));
}

Facts FactsOfCgroups(std::string_view text) {
  Facts facts;
  while (!text.empty()) {
    std::string_view line = TakeUntil(&text, '\n');
    TakeUntil(&line, ':');
    TakeUntil(&line, ':');
    ReadCgroupPath(line, &facts);
  }
  return facts;
}

std::string ScriptOf(std::string_view command_line) {
  const auto next = [&] { return TakeUntil(&command_line, '\0'); };
  if (!FileNameOf(next()).starts_with("python")) return "";
  while (!command_line.empty()) {
    const std::string_view word = next();
    if (word == "-") break;
    if (!word.starts_with('-')) return std::string(FileNameOf(Strip(word, "/")));
    // These options take a value, in the same word or in the next.
    const size_t letter =
        word.starts_with("--") ? std::string_view::npos : word.find_first_of("cmWX");
    if (letter == std::string_view::npos) continue;
    if (word[letter] == 'c') return "-c";
    const std::string_view value = letter + 1 < word.size() ? word.substr(letter + 1) : next();
    if (word[letter] == 'm') return Concat("-m ", value);
  }
  return "";
}

Facts OwnFacts() {
  Facts facts;
  const auto claim = [&](FactKey key, std::string_view value) { facts.Set(key, value, true); };
  claim(FactKey::kScript, ScriptOf(ReadWhole("/proc/self/cmdline")));
  FactsOfCgroups(ReadWhole("/proc/self/cgroup")).ForEach([&](const char* word, const auto& fact) {
    facts.Set(word, fact.value, true);
  });
  ReadMounts(ReadWhole("/proc/self/mountinfo"), &facts);
  if (!Variable("KUBERNETES_SERVICE_HOST").empty()) {
    const std::string space = ReadWhole("/var/run/secrets/kubernetes.io/serviceaccount/namespace");
    claim(FactKey::kNamespace, Strip(space, "\n"));
    claim(FactKey::kNamespace, Variable("POD_NAMESPACE"));
    claim(FactKey::kPod, FirstVariable({"POD_NAME", "HOSTNAME"}));
  }
  claim(FactKey::kJob, Variable("SLURM_JOB_ID"));
  claim(FactKey::kStep, Variable("SLURM_STEP_ID"));
  // The innermost launcher comes first. A batch script has a SLURM_PROCID too, but no step.
  if (!Variable("SLURM_STEP_ID").empty()) claim(FactKey::kRank, Variable("SLURM_PROCID"));
  claim(FactKey::kRank, FirstVariable({"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"}));
  return facts;
}

}  // namespace peermap::internal
