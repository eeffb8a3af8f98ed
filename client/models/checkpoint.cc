#include "client/models/checkpoint.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

namespace peermap::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEnding = ".safetensors";
constexpr std::string_view kIndexEnding = ".safetensors.index.json";
constexpr std::string_view kCachePrefix = "models--";
// A file's times do not tell two writes apart that are closer than the kernel's tick.
constexpr auto kTick = std::chrono::milliseconds(20);

std::string StampOf(const struct stat& facts) {
  return Concat(facts.st_size, " ", facts.st_ino, " ", facts.st_mtim.tv_sec, ".",
                facts.st_mtim.tv_nsec, " ", facts.st_ctim.tv_sec, ".", facts.st_ctim.tv_nsec);
}

Status InFile(const fs::path& path, const Status& status) {
  return status.While(Printable(path.filename().string()));
}

Result<Checkpoint::File> OpenFile(const fs::path& path) {
  // A pipe must not block the open.
  Descriptor file =
      Descriptor::From([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  struct stat facts{};
  if (!file || fstat(file.get(), &facts) != 0) {
    if (errno == ENOENT) return InFile(path, Fail(Code::kNotFound, "there is no such file"));
    return InFile(path, SystemFailure("cannot open it", errno, Code::kInvalidArgument));
  }
  if (!S_ISREG(facts.st_mode)) return InFile(path, Fail(Code::kInvalidArgument, "it is no file"));
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::seconds(facts.st_ctim.tv_sec) -
                   std::chrono::nanoseconds(facts.st_ctim.tv_nsec);
  if (std::chrono::abs(age) < kTick) std::this_thread::sleep_for(kTick);
  return Checkpoint::File{path, std::move(file), StampOf(facts),
                          static_cast<uint64_t>(facts.st_size)};
}

// A model's folder in the Hugging Face cache stands for the snapshot of its main branch.
Result<fs::path> FollowMainBranch(const fs::path& folder) {
  const Result<Checkpoint::File> main = OpenFile(folder / "refs/main");
  if (!folder.filename().string().starts_with(kCachePrefix) || !main.ok()) return folder;
  std::string revision(std::min<uint64_t>(main->size, 100), 0);
  PEERMAP_TRY(ReadAt(main->descriptor, 0, revision.data(), revision.size()));
  return folder / "snapshots" / Strip(revision, " \r\n");
}

// Returns the one file, or the index, that the folder's model is in.
Result<fs::path> ChooseIn(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator next(folder, error); !error && next != end(next);
       next.increment(error)) {
    std::string name = next->path().filename();
    // macOS leaves a file "._NAME" beside each file that it copies.
    if (!name.starts_with('.')) names.insert(std::move(name));
  }
  if (error) return SystemFailure("cannot list it", error.value(), Code::kInvalidArgument);
  for (const std::string_view ending : {kEnding, kIndexEnding}) {
    if (const std::string usual = Concat("model", ending); names.contains(usual))
      return folder / usual;
  }
  for (const std::string_view ending : {kIndexEnding, kEnding}) {
    std::vector<std::string> found;
    std::ranges::copy_if(names, std::back_inserter(found),
                         [&](const std::string& name) { return name.ends_with(ending); });
    if (found.empty()) continue;
    if (found[0].find("-of-0") != std::string::npos) {
      return Fail(Code::kNotFound, "it has the shard ", Printable(found[0]), ", but no index");
    }
    if (found.size() == 1) return folder / found[0];
    return Fail(Code::kInvalidArgument, "it has both ", Printable(found[0]), " and ",
                Printable(found[1]), "; name the file to load");
  }
  return Fail(Code::kNotFound, "it has no safetensors file; other formats must be converted first");
}

// `chosen` is the file or the index.
std::string TitleOf(const fs::path& chosen) {
  const fs::path folder = chosen.parent_path();
  const std::string file = chosen.filename();
  const bool usual = file == Concat("model", kEnding) || file == Concat("model", kIndexEnding);
  std::string id = folder.parent_path().parent_path().filename();
  if (folder.parent_path().filename() != "snapshots" || !id.starts_with(kCachePrefix)) {
    return usual ? folder : chosen;
  }
  id.erase(0, kCachePrefix.size());
  if (const size_t dashes = id.find("--"); dashes != std::string::npos) id.replace(dashes, 2, "/");
  return usual ? id : Concat(id, "/", file);
}

}  // namespace

Result<Checkpoint> Checkpoint::Open(const std::string& path) {
  std::error_code error;
  const fs::path given = fs::absolute(path, error);
  const bool is_folder = fs::is_directory(given, error);
  // The file itself is not resolved, since in the Hugging Face cache it is a link to a hash.
  fs::path chosen = fs::weakly_canonical(is_folder ? given : given.parent_path(), error);
  if (error) return SystemFailure("cannot find it", error.value(), Code::kInvalidArgument);
  if (is_folder) {
    PEERMAP_LET(chosen, FollowMainBranch(chosen));
    PEERMAP_LET(chosen, ChooseIn(chosen));
  } else {
    chosen /= given.filename();
  }
  Checkpoint checkpoint{.title = TitleOf(chosen)};
  PEERMAP_LET(checkpoint.files.emplace_back(), OpenFile(chosen));
  if (chosen.extension() != ".json") return checkpoint;
  auto shards = ReadIndex(checkpoint.files[0].descriptor, checkpoint.files[0].size);
  PEERMAP_TRY(InFile(chosen, shards.status()));
  checkpoint.shards = std::move(*shards);
  std::set<std::string> names;
  for (auto& [tensor, shard] : checkpoint.shards)
    names.insert(shard = chosen.parent_path() / shard);
  for (const std::string& shard : names) {
    Result<File> file = OpenFile(shard);
    PEERMAP_TRY(file.status().While("a shard is missing or unusable"));
    checkpoint.files.push_back(std::move(*file));
  }
  return checkpoint;
}

Status Checkpoint::ReadHeaders() {
  std::set<std::string> seen;
  for (File& file : std::span(files).subspan(shards.empty() ? 0 : 1)) {
    auto tensors = ReadSafetensors(file.descriptor, file.size);
    PEERMAP_TRY(InFile(file.path, tensors.status()));
    for (StoredTensor& tensor : *tensors) {
      // If two shards have a tensor, the index says which one counts.
      const auto listed = shards.find(tensor.name);
      if (listed != shards.end() && listed->second != file.path.native()) continue;
      if (!seen.insert(tensor.name).second) {
        return Fail(Code::kInvalidArgument, "two shards have the tensor ", Printable(tensor.name));
      }
      file.tensors.push_back(std::move(tensor));
    }
  }
  for (const auto& [tensor, shard] : shards) {
    if (seen.contains(tensor)) continue;
    return InFile(shard, Fail(Code::kInvalidArgument, "it lacks the tensor ", Printable(tensor),
                              ", which the index says that it has"));
  }
  return {};
}

Status Checkpoint::CheckUnchanged() const {
  for (const File& file : files) {
    struct stat facts{};
    if (fstat(file.descriptor.get(), &facts) == 0 && StampOf(facts) == file.stamp) continue;
    return InFile(file.path, Fail(Code::kStale, "it has changed while it was being read"));
  }
  return {};
}

std::string Checkpoint::Source() const {
  std::string lines;
  for (const File& file : files)
    lines += Concat(Printable(file.path.filename().string()), " ", file.stamp, "\n");
  return lines;
}

}  // namespace peermap::internal
