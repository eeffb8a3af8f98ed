#include "client/collectives/signature.h"

#include <array>
#include <numeric>

#include "client/backend/kernels/on_host.h"

namespace peermap::internal {
namespace {

// A peer can write any number into the shared memory.
template <size_t kCount>
const char* Pick(const std::array<const char*, kCount>& names, auto number) {
  return names.at(static_cast<size_t>(number) % kCount);
}

const char* TypeName(uint8_t type) {
  return Pick(std::array{"int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
                         "float16", "bfloat16", "float32", "float64", "bool"},
              type);
}

const char* OperatorName(Operator operation) {
  return Pick(std::array{"sum", "product", "min", "max", "average", "and", "or", "xor"}, operation);
}

bool HasRoot(Verb verb) {
  return verb == Verb::kReduce || verb == Verb::kBroadcast || verb == Verb::kGather ||
         verb == Verb::kScatter;
}

Status CheckReduction(const Arguments& arguments, const Sizes& sizes) {
  const Signature& signature = arguments.signature;
  const bool is_bool = signature.type == Signature::kBool;
  const bool is_float = !is_bool && static_cast<Element>(signature.type) >= Element::kFloat16;
  if ((is_float && signature.operation >= Operator::kAnd) ||
      (is_bool && signature.operation == Operator::kAverage)) {
    return Fail(Code::kInvalidArgument, TypeName(signature.type), " has no operation \"",
                OperatorName(signature.operation), "\"");
  }
  const uintptr_t both =
      (sizes.input != 0 ? arguments.input : 0) | (sizes.output != 0 ? arguments.output : 0);
  if (both % signature.ElementBytes() == 0) return {};
  return Fail(Code::kInvalidArgument, "a buffer is not aligned for ", TypeName(signature.type));
}

}  // namespace

size_t Signature::ElementBytes() const {
  return type == kBool ? 1 : SizeOf(static_cast<Element>(type));
}

std::pair<Element, Operator> Signature::Arithmetic() const {
  if (type != kBool) return {ElementFor(static_cast<Element>(type), operation), operation};
  return {Element::kUint8, operation == Operator::kSum ? Operator::kOr : operation};
}

const char* Signature::VerbName() const {
  return Pick(std::array{"barrier", "all-reduce", "reduce", "reduce-scatter", "broadcast",
                         "all-gather", "gather", "scatter", "all-to-all", "uneven all-to-all"},
              verb);
}

std::string Signature::Describe() const {
  const std::string_view name = VerbName();
  std::string text = Concat(name[0] == 'a' || name[0] == 'u' ? "an " : "a ", name);
  if (verb == Verb::kUnevenAllToAll) {
    text += Concat(" of ", TypeName(type), " elements");
  } else if (verb != Verb::kBarrier) {
    text += Concat(" of ", count, " ", TypeName(type), count == 1 ? " element" : " elements");
  }
  if (Reduces()) text += Concat(" by ", OperatorName(operation));
  if (HasRoot(verb)) text += Concat(" with root ", root);
  return captured != 0 ? text + " in a graph" : text;
}

Result<Sizes> Measure(const Arguments& arguments, int rank, int ranks) {
  const Signature& signature = arguments.signature;
  if (signature.root < 0 || signature.root >= ranks) {
    return Fail(Code::kInvalidArgument, "a group of ", ranks, " has no rank ", signature.root);
  }
  const Verb verb = signature.verb;
  const bool is_root = rank == signature.root;
  const __uint128_t one = signature.count;
  const __uint128_t each = one * ranks;
  __uint128_t input = one;
  __uint128_t output = one;
  if (verb == Verb::kReduceScatter || verb == Verb::kScatter || verb == Verb::kAllToAll)
    input = each;
  if (verb == Verb::kAllGather || verb == Verb::kGather || verb == Verb::kAllToAll) output = each;
  if (!is_root && (verb == Verb::kBroadcast || verb == Verb::kScatter)) input = 0;
  if (!is_root && (verb == Verb::kReduce || verb == Verb::kGather)) output = 0;
  if (is_root && verb == Verb::kBroadcast) output = 0;
  if (verb == Verb::kUnevenAllToAll) {
    const auto sum = [](std::span<const size_t> counts) {
      return std::accumulate(counts.begin(), counts.end(), __uint128_t{0});
    };
    input = sum(arguments.send_counts);
    output = sum(arguments.receive_counts);
  }
  const size_t bytes = signature.ElementBytes();
  // More than a token can name.
  if (std::max(input, output) * bytes >= size_t{1} << 47)
    return Fail(Code::kInvalidArgument, "no buffer is that large");
  const Sizes sizes{static_cast<size_t>(input * bytes), static_cast<size_t>(output * bytes)};
  if (signature.Reduces()) PEERMAP_TRY(CheckReduction(arguments, sizes));
  return sizes;
}

bool Clobbers(const Arguments& arguments, const Sizes& sizes, int rank) {
  const auto& [signature, input, output, send_counts, receive_counts] = arguments;
  if (sizes.input == 0 || sizes.output == 0) return false;
  if (input + sizes.input <= output || output + sizes.output <= input) return false;
  if (signature.verb >= Verb::kAllToAll) return true;
  // The smaller buffer must be the rank's own block of the larger.
  if (sizes.input < sizes.output) return input != output + (rank * sizes.input);
  return output != input + (sizes.input == sizes.output ? 0 : rank * sizes.output);
}

void ForEachMove(const Signature& signature, int ranks, std::span<const size_t> counts,
                 const std::function<void(const Move&)>& visit) {
  constexpr int kEvery = Move::kEveryRank;
  const auto [verb, root, count] = std::tuple(signature.verb, signature.root, signature.count);
  if (verb == Verb::kAllReduce) return visit({{kEvery, 0}, {kEvery, 0}, count});
  if (verb == Verb::kReduce) return visit({{kEvery, 0}, {root, 0}, count});
  std::vector<size_t> sent(verb >= Verb::kAllToAll ? ranks : 0);
  for (int to = 0; to < ranks; ++to) {
    if (verb == Verb::kReduceScatter) visit({{kEvery, to * count}, {to, 0}, count});
    if (verb == Verb::kBroadcast && to != root) visit({{root, 0}, {to, 0}, count});
    if (verb == Verb::kScatter) visit({{root, to * count}, {to, 0}, count});
    const bool gathers = verb == Verb::kAllGather || (verb == Verb::kGather && to == root);
    size_t received = 0;
    for (int from = 0; from < ranks && (gathers || !sent.empty()); ++from) {
      const size_t moved = counts.empty() ? count : counts[(from * ranks) + to];
      visit({{from, gathers ? 0 : std::exchange(sent[from], sent[from] + moved)},
             {to, std::exchange(received, received + moved)},
             moved});
    }
  }
}

}  // namespace peermap::internal
