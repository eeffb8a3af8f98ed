#include "client/models/safetensors.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace peermap::internal {
namespace {

using Json = nlohmann::json;

// The format's own limit.
constexpr uint64_t kMostJsonBytes = 100'000'000;
// Each costs the parser some 60 bytes. A tensor has three.
constexpr int64_t kMostBrackets = 1'000'000;
constexpr size_t kMostDimensions = 64;

struct StoredDtype {
  std::string_view name;
  envelope_format::Dtype dtype;
};

constexpr auto kStoredDtypes = std::to_array<StoredDtype>({
    {"I8", {0, 8}},       {"I16", {0, 16}},         {"I32", {0, 32}},     {"I64", {0, 64}},
    {"U8", {1, 8}},       {"U16", {1, 16}},         {"U32", {1, 32}},     {"U64", {1, 64}},
    {"F16", {2, 16}},     {"F32", {2, 32}},         {"F64", {2, 64}},     {"BF16", {4, 16}},
    {"C64", {5, 64}},     {"BOOL", {6, 8}},         {"F8_E4M3", {10, 8}}, {"F8_E4M3FNUZ", {11, 8}},
    {"F8_E5M2", {12, 8}}, {"F8_E5M2FNUZ", {13, 8}}, {"F8_E8M0", {14, 8}}, {"F4", {17, 4, 2}},
});

template <typename... Pieces>
Status Malformed(const Pieces&... pieces) {
  return Fail(Code::kInvalidArgument, pieces...);
}

std::string Quoted(std::string_view text) {
  return Concat("\"", Printable(text.substr(0, 200)), "\"");
}

Result<Json> ReadObject(const Descriptor& file, uint64_t offset, uint64_t size, const char* what) {
  if (size > kMostJsonBytes) return Malformed(what, " has ", size, " bytes; the limit is 100 MB");
  std::string text(size, 0);
  PEERMAP_TRY(ReadAt(file, offset, text.data(), size));
  if (std::ranges::count_if(text, [](char c) { return c == '[' || c == '{'; }) > kMostBrackets) {
    return Malformed(what, " has more than a million lists and objects");
  }
  try {
    Json parsed = Json::parse(text);
    if (parsed.is_object()) return parsed;
    return Malformed(what, " is not a JSON object");
  } catch (const Json::exception& error) {
    return Malformed(what,
                     " is not JSON: ", Printable(std::string_view(error.what()).substr(0, 200)));
  }
}

std::optional<std::vector<int64_t>> ReadCounts(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& count : *list) {
    if (!count.is_number_unsigned() || count.get<int64_t>() < 0) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

Result<StoredTensor> ReadTensor(const std::string& name, const Json& entry) {
  const auto type = entry.find("dtype");
  const auto shape = ReadCounts(entry, "shape");
  const auto offsets = ReadCounts(entry, "data_offsets");
  if (type == entry.end() || !type->is_string() || !shape || !offsets || offsets->size() != 2 ||
      (*offsets)[0] > (*offsets)[1]) {
    return Malformed("it lacks a valid dtype, shape or pair of data_offsets");
  }
  const auto& type_name = type->get_ref<const std::string&>();
  const auto* known = std::ranges::find(kStoredDtypes, type_name, &StoredDtype::name);
  if (known == kStoredDtypes.end()) {
    return Fail(Code::kUnsupported, "peermap has no dtype ", Quoted(type_name));
  }
  if (shape->size() > kMostDimensions) return Malformed("it has more than 64 dimensions");
  StoredTensor tensor{name, known->dtype, *shape, static_cast<uint64_t>((*offsets)[0]),
                      static_cast<uint64_t>((*offsets)[1] - (*offsets)[0])};
  // The file counts 4-bit numbers, where the frameworks count pairs of them.
  if (const int lanes = tensor.dtype.lanes; lanes != 1) {
    if (shape->empty() || shape->back() % lanes != 0)
      return Malformed("its rows are not whole bytes");
    tensor.shape.back() /= lanes;
  }
  int64_t bytes = tensor.dtype.bits * tensor.dtype.lanes / 8;
  for (const int64_t length : tensor.shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(length, 1), &bytes)) {
      return Malformed("its shape is larger than any memory");
    }
  }
  if (std::ranges::count(tensor.shape, 0) != 0) bytes = 0;
  if (std::cmp_equal(bytes, tensor.size)) return tensor;
  return Malformed("its shape and dtype need ", bytes, " bytes, but it has ", tensor.size);
}

// Says what a file is that people often take for safetensors.
const char* Recognise(std::string_view start) {
  if (start == "version ") return "it is a Git LFS pointer; run `git lfs pull`";
  if (start.starts_with("PK\3\4"))
    return "it is a zip file, as torch.save writes; convert it to safetensors";
  return start.starts_with("GGUF") ? "it is GGUF, not safetensors" : nullptr;
}

}  // namespace

Status ReadAt(const Descriptor& file, uint64_t offset, char* to, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count =
        pread(file.get(), to + done, size - done, static_cast<off_t>(offset + done));
    if (count == 0) return Malformed("it has been cut short");
    if (count < 0 && errno != EINTR) return SystemFailure("cannot read it");
    done += std::max<ssize_t>(count, 0);
  }
  return {};
}

Result<std::vector<StoredTensor>> ReadSafetensors(const Descriptor& file, uint64_t file_size) {
  std::array<char, sizeof(uint64_t)> start{};
  PEERMAP_TRY(ReadAt(file, 0, start.data(), start.size()));
  const auto header_size = std::bit_cast<uint64_t>(start);
  if (header_size > file_size - start.size()) {
    if (const char* other = Recognise({start.data(), start.size()})) return Malformed(other);
    return Malformed("it has ", file_size, " bytes, but claims a header of ", header_size,
                     "; it is cut short, or is not safetensors");
  }
  PEERMAP_LET(const Json header, ReadObject(file, start.size(), header_size, "its header"));
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    Result<StoredTensor> tensor = ReadTensor(name, entry);
    if (!tensor.ok()) return tensor.status().While("the tensor ", Quoted(name));
    tensor->offset += start.size() + header_size;
    tensors.push_back(std::move(*tensor));
  }
  std::ranges::stable_sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.offset, tensor.size);
  });
  uint64_t end = start.size() + header_size;
  const StoredTensor* last = nullptr;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset < end && last != nullptr) {
      return Malformed("the tensors ", Quoted(last->name), " and ", Quoted(tensor.name),
                       " overlap");
    }
    if (tensor.offset > end)
      return Malformed("the bytes before ", Quoted(tensor.name), " belong to no tensor");
    end += tensor.size;
    last = &tensor;
  }
  if (end > file_size)
    return Malformed("it is cut short: it has ", file_size, " of its ", end, " bytes");
  if (end < file_size) return Malformed("its last ", file_size - end, " bytes belong to no tensor");
  return tensors;
}

Result<std::map<std::string, std::string>> ReadIndex(const Descriptor& file, uint64_t file_size) {
  PEERMAP_LET(const Json index, ReadObject(file, 0, file_size, "it"));
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    return Malformed("it has no weight_map, and so is no index of a checkpoint");
  }
  std::map<std::string, std::string> shards;
  for (const auto& [name, shard] : map->get_ref<const Json::object_t&>()) {
    if (!shard.is_string()) return Malformed("it names no file for ", Quoted(name));
    shards.emplace_hint(shards.end(), name, shard.get_ref<const std::string&>());
  }
  return shards;
}

}  // namespace peermap::internal
