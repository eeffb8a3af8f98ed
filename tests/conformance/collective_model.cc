#include "tests/conformance/collective_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "tests/gpu/cuda_api.h"

namespace peermap::testing {
namespace {

constexpr std::array<size_t, 14> kTypeBytes{0, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1};

bool IsFloat(peermap_type type) { return type >= PEERMAP_FLOAT16 && type <= PEERMAP_FLOAT64; }

// An element's bits, as a number and back.
double ToReal(peermap_type type, uint64_t bits) {
  if (type == PEERMAP_FLOAT16) return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  if (type == PEERMAP_FLOAT64) return std::bit_cast<double>(bits);
  return std::bit_cast<float>(static_cast<uint32_t>(type == PEERMAP_BFLOAT16 ? bits << 16U : bits));
}

uint64_t FromReal(peermap_type type, double value) {
  if (type == PEERMAP_FLOAT16) return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  if (type == PEERMAP_FLOAT64) return std::bit_cast<uint64_t>(value);
  if (type == PEERMAP_FLOAT32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  int exponent = 0;
  const double rounded = std::nearbyint(std::ldexp(std::frexp(value, &exponent), 8));
  return std::bit_cast<uint32_t>(static_cast<float>(std::ldexp(rounded, exponent - 8))) >> 16U;
}

template <typename Real>
uint64_t ReduceReals(peermap_type type, peermap_reduction how, const std::vector<uint64_t>& all) {
  auto result = static_cast<Real>(ToReal(type, all[0]));
  for (size_t i = 1; i < all.size(); ++i) {
    const auto next = static_cast<Real>(ToReal(type, all[i]));
    if (how == PEERMAP_SUM || how == PEERMAP_AVERAGE) result += next;
    if (how == PEERMAP_PRODUCT) result *= next;
    if (how == PEERMAP_MIN) result = std::min(result, next);
    if (how == PEERMAP_MAX) result = std::max(result, next);
  }
  return FromReal(type, how == PEERMAP_AVERAGE ? result / static_cast<Real>(all.size()) : result);
}

uint64_t ReduceIntegers(peermap_type type, peermap_reduction how,
                        const std::vector<uint64_t>& all) {
  const __int128_t range = __int128_t{1} << (8 * kTypeBytes.at(type));
  const bool is_signed = type != PEERMAP_BOOL && type % 2 == 1;
  const auto value = [&](uint64_t bits) {
    return is_signed && bits >= range / 2 ? bits - range : bits;
  };
  __int128_t result = value(all[0]);
  for (size_t i = 1; i < all.size(); ++i) {
    if (how == PEERMAP_SUM || how == PEERMAP_AVERAGE) result += value(all[i]);
    if (how == PEERMAP_PRODUCT) result = uint64_t{static_cast<uint64_t>(result) * all[i]};
    if (how == PEERMAP_MIN) result = std::min(result, value(all[i]));
    if (how == PEERMAP_MAX) result = std::max(result, value(all[i]));
    if (how == PEERMAP_BIT_AND) result &= all[i];
    if (how == PEERMAP_BIT_OR) result |= all[i];
    if (how == PEERMAP_BIT_XOR) result ^= all[i];
  }
  if (how == PEERMAP_AVERAGE) result /= static_cast<int>(all.size());
  return type == PEERMAP_BOOL ? static_cast<uint64_t>(result != 0) : static_cast<uint64_t>(result);
}

void AppendElement(RandomCollective::Bytes& bytes, uint64_t bits, size_t size) {
  const auto all = std::bit_cast<std::array<uint8_t, 8>>(bits);
  bytes.insert(bytes.end(), all.begin(), all.begin() + size);
}

}  // namespace

RandomCollective::RandomCollective(uint32_t seed, int ranks) : seed_(seed), ranks_(ranks) {
  std::mt19937_64 random(seed);
  const uint32_t turn = seed % kRound;
  verb_ = static_cast<Verb>(turn < 13 * 8 ? random() % 3 : kBroadcast + (turn % 6));
  type_ = static_cast<peermap_type>(1 + (turn % 13));
  reduction_ = static_cast<peermap_reduction>(1 + (turn / 13 % 8));
  if (IsFloat(type_) ? reduction_ > PEERMAP_AVERAGE
                     : type_ == PEERMAP_BOOL && reduction_ == PEERMAP_AVERAGE) {
    reduction_ = PEERMAP_SUM;
  }
  root_ = static_cast<int>(random() % ranks);
  bytes_ = kTypeBytes.at(type_);
  const auto pick_count = [&] {
    const size_t most =
        std::array<size_t, 8>{1, 4, 70, 70, 70, 300, 300, kMostCount}.at(random() % 8);
    return random() % (ranks > 4 ? std::min<size_t>(most, 70) : most);
  };
  count_ = pick_count();
  while (verb_ == kUneven && std::ssize(uneven_) < ptrdiff_t{ranks} * ranks)
    uneven_.push_back(pick_count());
  std::uniform_real_distribution<double> real(0.25, 2);
  for (int rank = 0; rank < ranks; ++rank) {
    size_t count = Start(rank, ranks - 1) + Count(rank, ranks - 1);
    if (verb_ == kReduce || verb_ == kGather) count = count_;
    if (verb_ == kBroadcast && rank == root_) count = count_;
    Bytes& input = inputs_.emplace_back();
    for (size_t i = 0; i < count; ++i) {
      uint64_t bits = type_ == PEERMAP_BOOL ? random() % 2 : random();
      if (IsFloat(type_)) bits = FromReal(type_, bits % 2 == 0 ? real(random) : -real(random));
      AppendElement(input, bits, bytes_);
    }
  }
}

size_t RandomCollective::Count(int from, int to) const {
  if (verb_ == kUneven) return uneven_[(from * ranks_) + to];
  if ((verb_ == kBroadcast || verb_ == kScatter) && from != root_) return 0;
  return (verb_ == kReduce || verb_ == kGather) && to != root_ ? 0 : count_;
}

size_t RandomCollective::Start(int from, int to) const {
  size_t start = 0;
  const bool has_blocks = verb_ == kReduceScatter || verb_ >= kScatter;
  for (int earlier = 0; has_blocks && earlier < to; ++earlier) start += Count(from, earlier);
  return start;
}

RandomCollective::Bytes RandomCollective::Output(int rank) const {
  const auto element = [&](int from, size_t index) {
    uint64_t bits = 0;
    std::memcpy(&bits, &inputs_[from].at((Start(from, rank) + index) * bytes_), bytes_);
    return bits;
  };
  Bytes output;
  for (int from = 0; verb_ > kReduceScatter && from < ranks_; ++from) {
    for (size_t i = 0; i < Count(from, rank); ++i) AppendElement(output, element(from, i), bytes_);
  }
  std::vector<uint64_t> all(ranks_);
  for (size_t i = 0; verb_ <= kReduceScatter && i < Count(0, rank); ++i) {
    for (int from = 0; from < ranks_; ++from) all[from] = element(from, i);
    auto* reduce = type_ == PEERMAP_FLOAT64 ? ReduceReals<double> : ReduceReals<float>;
    AppendElement(output, (IsFloat(type_) ? reduce : ReduceIntegers)(type_, reduction_, all),
                  bytes_);
  }
  return output;
}

std::pair<size_t, size_t> RandomCollective::Offsets(int rank) const {
  std::mt19937 random((seed_ * 8) + rank);
  const size_t first = random() % 2 == 0 ? 0 : bytes_ * (random() % 5);
  const size_t own_block = first + (rank * count_ * bytes_);
  const uint32_t how = verb_ == kBroadcast ? 0 : random() % 5;
  if (how == 1) return {first, first + bytes_};
  if (how > 1) return {first, kMostCount * 8 * (ranks_ + 1)};
  if (verb_ == kReduceScatter || verb_ == kScatter) return {first, own_block};
  return {verb_ == kAllGather || verb_ == kGather ? own_block : first, first};
}

void RandomCollective::Post(const Group& group, const void* input, void* output,
                            StreamRef stream) const {
  const auto post = [&](auto call, auto... arguments) {
    detail::Check(call(group.get(), arguments..., stream.get(), PEERMAP_FOREVER, nullptr));
  };
  if (verb_ == kAllReduce) post(peermap_all_reduce, input, output, count_, type_, reduction_);
  if (verb_ == kReduce) post(peermap_reduce, input, output, count_, type_, reduction_, root_);
  if (verb_ == kReduceScatter)
    post(peermap_reduce_scatter, input, output, count_, type_, reduction_);
  if (verb_ == kBroadcast) post(peermap_broadcast, output, count_, type_, root_);
  if (verb_ == kAllGather) post(peermap_all_gather, input, output, count_, type_);
  if (verb_ == kGather) post(peermap_gather, input, output, count_, type_, root_);
  if (verb_ == kScatter) post(peermap_scatter, input, output, count_, type_, root_);
  if (verb_ == kAllToAll) post(peermap_all_to_all, input, output, count_, type_);
  if (verb_ != kUneven) return;
  std::vector<size_t> sent;
  std::vector<size_t> received;
  for (int other = 0; other < ranks_; ++other) {
    sent.push_back(Count(group.rank(), other));
    received.push_back(Count(other, group.rank()));
  }
  post(peermap_all_to_all_uneven, input, sent.data(), output, received.data(), type_);
}

std::string RandomCollective::Describe() const {
  std::string text;
  for (const auto& [name, number] : {std::pair<const char*, size_t>("seed", seed_),
                                     {", verb", verb_},
                                     {", type", type_},
                                     {", reduction", reduction_},
                                     {", count", count_}}) {
    text += std::string(name) + " " + std::to_string(number);
  }
  return text;
}

void ExpectLikeTheModel(const Group& group, const Stream& stream, const std::vector<void*>& arenas,
                        uint32_t first_seed, uint32_t count, bool in_graphs) {
  const int rank = group.rank();
  // Each arena is used once in a burst, so the collectives of a burst are in flight together.
  for (uint32_t seed = first_seed; seed < first_seed + count; seed += arenas.size()) {
    std::vector<RandomCollective> burst;
    const auto arena = [&](size_t i) {
      return arenas[(seed + i + (rank * (seed / 7))) % arenas.size()];
    };
    while (burst.size() < arenas.size()) burst.emplace_back(seed + burst.size(), group.size());
    const auto post = [&] {
      for (size_t i = 0; i < burst.size(); ++i) {
        const auto [input, output] = burst[i].Offsets(rank);
        burst[i].Post(group, At(arena(i), input), At(arena(i), output), stream);
      }
    };
    std::optional<Graph> graph;
    if (in_graphs) graph.emplace(stream.native(), post);
    for (int launch = 0; launch < (in_graphs ? 2 : 1); ++launch) {
      for (size_t i = 0; i < burst.size(); ++i) {
        const auto [input, output] = burst[i].Offsets(rank);
        Put(At(arena(i), output), RandomCollective::Bytes(burst[i].Output(rank).size(), 0xee));
        Put(At(arena(i), input), burst[i].input(rank));
      }
      graph ? graph->Launch(stream.native()) : post();
      stream.Synchronize(kPatience);
      for (size_t i = 0; i < burst.size(); ++i) {
        const RandomCollective::Bytes expected = burst[i].Output(rank);
        ASSERT_EQ(Get<uint8_t>(At(arena(i), burst[i].Offsets(rank).second), expected.size()),
                  expected)
            << burst[i].Describe();
      }
    }
  }
}

Arenas::Arenas(int ranks) : pageable_(RandomCollective::kMostCount * (2 * ranks + 2)) {
  std::vector<peermap_memory_kind> kinds = Kinds();
  kinds.push_back(PlainKind());
  for (const peermap_memory_kind kind : kinds)
    all.push_back(memory_.emplace_back(kChunk, kind).data());
  all.push_back(pageable_.data());
  if (!OnHost()) all.push_back(Gpu().PoolAlloc(nullptr, kChunk));
}

}  // namespace peermap::testing
