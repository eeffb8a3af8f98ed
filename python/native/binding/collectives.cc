// Collectives.
#include <algorithm>
#include <array>
#include <numeric>

#include "python/native/binding/client.h"
#include "python/native/tensors/sources.h"

namespace peermap::python {
namespace {

// These match the numbers in peermap/_groups.py.
enum Verb : uint8_t {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kBroadcast,
  kAllGather,
  kGather,
  kScatter,
  kAllToAll,
};

using Counts = std::optional<std::pair<std::vector<size_t>, std::vector<size_t>>>;

peermap_reduction ReadReduction(std::string_view name) {
  constexpr std::array<std::string_view, 8> kNames{"sum",     "product", "min", "max",
                                                   "average", "and",     "or",  "xor"};
  const auto* found = std::ranges::find(kNames, name);
  if (found != kNames.end()) return static_cast<peermap_reduction>(found - kNames.begin() + 1);
  throw BadArgument("op must be sum, product, min, max, average, and, or or xor, not '" +
                    std::string(name) + "'");
}

// The library's type for a dtype, and how many of it make one element.
std::pair<peermap_type, size_t> ReadType(const Dtype& dtype, bool reduces, peermap_reduction how) {
  constexpr std::array<std::string_view, 13> kNames{
      "int8",   "uint8",   "int16",    "uint16",  "int32",   "uint32", "int64",
      "uint64", "float16", "bfloat16", "float32", "float64", "bool"};
  const auto* found = std::ranges::find(kNames, dtype.name);
  if (found != kNames.end()) return {static_cast<peermap_type>(found - kNames.begin() + 1), 1};
  if (!reduces) return {PEERMAP_UINT8, dtype.size()};
  if (dtype.dlpack.code != kDLComplex || (how != PEERMAP_SUM && how != PEERMAP_AVERAGE)) {
    throw Failure(PEERMAP_UNSUPPORTED,
                  std::string("peermap cannot do that reduction of ") + dtype.name);
  }
  if (dtype.size() == 4) return {PEERMAP_FLOAT16, 2};
  return {dtype.size() == 8 ? PEERMAP_FLOAT32 : PEERMAP_FLOAT64, 2};
}

// The tensors of a call. One that this rank does not need is left empty.
struct Operands {
  Source input;
  Source output;
  const Dtype* dtype = nullptr;

  size_t Length(const Source& tensor) const { return tensor.size / dtype->size(); }
  void Expect(const Source& tensor, const char* name, size_t length) const {
    if (tensor.layout.dtype == nullptr) return;
    if (tensor.layout.dtype != dtype) throw BadArgument("the input and output differ in dtype");
    if (Length(tensor) == length) return;
    throw BadArgument(std::string("the ") + name + " has " + std::to_string(Length(tensor)) +
                      " elements, but must have " + std::to_string(length));
  }
};

// Returns the elements that one rank gives to one rank.
size_t CheckLengths(const Operands& tensors, Verb verb, size_t ranks, const Counts& counts) {
  if (counts) {
    if (counts->first.size() != ranks || counts->second.size() != ranks)
      throw BadArgument("each list of counts must have a number for each rank");
    const auto sum = [](const std::vector<size_t>& all) {
      return std::reduce(all.begin(), all.end());
    };
    tensors.Expect(tensors.input, "input", sum(counts->first));
    tensors.Expect(tensors.output, "output", sum(counts->second));
    return 0;
  }
  const size_t inputs = verb == kReduceScatter || verb >= kScatter ? ranks : 1;
  const size_t outputs = verb == kAllGather || verb == kGather || verb == kAllToAll ? ranks : 1;
  const size_t count = tensors.input.layout.dtype != nullptr && inputs == 1
                           ? tensors.Length(tensors.input)
                           : tensors.Length(tensors.output) / outputs;
  tensors.Expect(tensors.input, "input", count * inputs);
  tensors.Expect(tensors.output, "output", count * outputs);
  return count;
}

Handle PostCollective(const Handle& handle, int verb_number, nb::handle input, nb::handle output,
                      const std::string& op, int32_t root, Counts counts, nb::handle stream,
                      nb::handle device, bool keeps, Seconds timeout) {
  const auto group = handle.As<peermap_group>();
  const auto verb = static_cast<Verb>(verb_number);
  peermap_group_info info{.struct_size = sizeof info};
  Check(peermap_group_get_info(group, &info));
  const StreamRef queue = ReadStream(stream, ReadDevice(device));
  const bool is_root = info.rank == root;
  Operands tensors;
  if (is_root || (verb != kScatter && verb != kBroadcast))
    tensors.input = ReadElements(input, stream, false);
  if (verb == kBroadcast ? !is_root : is_root || (verb != kGather && verb != kReduce))
    tensors.output = ReadElements(output, stream, true);
  const Source& known = tensors.input.layout.dtype != nullptr ? tensors.input : tensors.output;
  tensors.dtype = known.layout.dtype;
  const peermap_reduction how = ReadReduction(op);
  const auto [type, parts] = ReadType(*tensors.dtype, verb <= kReduceScatter, how);
  const size_t count = CheckLengths(tensors, verb, info.size, counts) * parts;
  for (int rank = 0; counts && rank < info.size; ++rank) {
    counts->first[rank] *= parts;
    counts->second[rank] *= parts;
  }

  peermap_request posted;
  InterruptibleDeadline(timeout).Await([&](auto slice) {
    const auto post = [&](auto call, auto... arguments) {
      return call(group, arguments..., queue.stream, slice, &posted);
    };
    const char* from = tensors.input.data;
    char* to = tensors.output.data;
    if (verb == kAllReduce) return post(peermap_all_reduce, from, to, count, type, how);
    if (verb == kReduce) return post(peermap_reduce, from, to, count, type, how, root);
    if (verb == kReduceScatter) return post(peermap_reduce_scatter, from, to, count, type, how);
    if (verb == kBroadcast) return post(peermap_broadcast, known.data, count, type, root);
    if (verb == kAllGather) return post(peermap_all_gather, from, to, count, type);
    if (verb == kGather) return post(peermap_gather, from, to, count, type, root);
    if (verb == kScatter) return post(peermap_scatter, from, to, count, type, root);
    if (!counts) return post(peermap_all_to_all, from, to, count, type);
    return post(peermap_all_to_all_uneven, from, counts->first.data(), to, counts->second.data(),
                type);
  });
  nb::list kept;
  for (const nb::object& owner : {tensors.input.owner, tensors.output.owner}) {
    if (keeps && owner) kept.append(owner);
  }
  return KeepUntilComplete(posted, keeps ? nb::object(kept) : nb::object());
}

}  // namespace

void BindCollectives(nb::module_& module) { Define(module, "collective", PostCollective); }

}  // namespace peermap::python
