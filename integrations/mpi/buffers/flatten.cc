#include "integrations/mpi/buffers/flatten.h"

#include <algorithm>
#include <span>

#include "integrations/mpi/base/failure.h"

namespace peermap::mpi {
namespace {

// How many arguments of each kind a datatype's constructor was given.
struct Envelope {
  explicit Envelope(MPI_Datatype type) {
#if MPI_VERSION >= 4
    static const bool kHasLarge = FindInHost("PMPI_Type_get_envelope_c") != nullptr;
    if (kHasLarge) {
      Check(HOST(Type_get_envelope_c)(type, &integers, &addresses, &counts, &types, &combiner));
      return;
    }
#endif
    std::array<int, 3> small{};
    Check(HOST(Type_get_envelope)(type, small.data(), &small[1], &small[2], &combiner));
    std::tie(integers, addresses, types) = std::tuple_cat(small);
  }

  bool predefined() const {
    return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
           combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
  }

  MPI_Count integers = 0;
  MPI_Count addresses = 0;
  MPI_Count counts = 0;
  MPI_Count types = 0;
  int combiner = 0;
};

// A constructor's arguments.
struct Contents {
  Contents(MPI_Datatype type, const Envelope& envelope) : types(envelope.types) {
    std::vector<int> integers(envelope.integers);
    std::vector<MPI_Aint> addresses(envelope.addresses);
    std::vector<MPI_Count> counts(envelope.counts);
    if (counts.empty()) {
      Check(HOST(Type_get_contents)(type, std::ssize(integers), std::ssize(addresses),
                                    std::ssize(types), integers.data(), addresses.data(),
                                    types.data()));
    } else {
#if MPI_VERSION >= 4
      Check(HOST(Type_get_contents_c)(type, envelope.integers, envelope.addresses, envelope.counts,
                                      envelope.types, integers.data(), addresses.data(),
                                      counts.data(), types.data()));
#endif
    }
    const int before_counts = envelope.combiner == MPI_COMBINER_DARRAY     ? 3
                              : envelope.combiner == MPI_COMBINER_SUBARRAY ? 1
                                                                           : 0;
    numbers.assign(integers.begin(), integers.end());
    numbers.insert(numbers.begin() + before_counts, counts.begin(), counts.end());
    numbers.insert(numbers.end(), addresses.begin(), addresses.end());
  }
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents() {
    for (MPI_Datatype& type : types) {
      if (!IsPredefined(type)) HOST(Type_free)(&type);
    }
  }

  // In the order of the constructor's parameters.
  std::vector<int64_t> numbers;
  std::vector<MPI_Datatype> types;
};

// A datatype that another is made of.
struct Ingredient {
  explicit Ingredient(MPI_Datatype type) : blocks(Flatten(type)) {
    MPI_Count lower = 0;
    Check(HOST(Type_get_extent_x)(type, &lower, &extent));
  }
  void AppendTo(Blocks& whole, int64_t start, int64_t count) const {
    AppendRepeated(whole, blocks, start, count, extent);
  }

  Blocks blocks;
  MPI_Count extent = 0;
};

// The indices that a subarray or distributed array takes in one dimension.
struct Dimension {
  int64_t size;
  int64_t first;
  int64_t run;
  int64_t period;
};

Blocks FlattenArray(Ingredient part, std::vector<Dimension> dimensions, int64_t order) {
  if (order == MPI_ORDER_C) std::ranges::reverse(dimensions);
  for (const auto& [size, first, run, period] : dimensions) {
    Blocks taken;
    for (int64_t index = first; index < size; index += period) {
      part.AppendTo(taken, index * part.extent, std::min(run, size - index));
    }
    part.blocks = std::move(taken);
    part.extent *= size;
  }
  return part.blocks;
}

Blocks FlattenSubarray(Ingredient part, std::span<const int64_t> numbers) {
  const int64_t count = numbers[0];
  std::vector<Dimension> dimensions;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t size = numbers[1 + i];
    dimensions.push_back({size, numbers[1 + (2 * count) + i], numbers[1 + count + i], size});
  }
  return FlattenArray(std::move(part), std::move(dimensions), numbers.back());
}

Blocks FlattenDistributedArray(Ingredient part, std::span<const int64_t> numbers) {
  int64_t rank = numbers[1];
  const int64_t count = numbers[2];
  std::vector<Dimension> dimensions(count);
  // The grid of processes is row-major, whatever the array's order.
  for (int64_t i = count - 1; i >= 0; --i) {
    const auto argument = [&](int which) { return numbers[3 + (which * count) + i]; };
    const int64_t size = argument(0);
    const int64_t processes = argument(3);
    int64_t run = argument(2);
    if (argument(1) == MPI_DISTRIBUTE_NONE || run == MPI_DISTRIBUTE_DFLT_DARG) {
      run = argument(1) == MPI_DISTRIBUTE_CYCLIC ? 1 : (size + processes - 1) / processes;
    }
    dimensions[i] = {size, rank % processes * run, run, processes * run};
    rank /= processes;
  }
  return FlattenArray(std::move(part), std::move(dimensions), numbers.back());
}

Blocks FlattenPredefined(MPI_Datatype type) {
  // It is the only one with a gap between its bytes.
  if (type == MPI_SHORT_INT) return {{0, Contiguous(2)}, {4, Contiguous(4)}};
  int size = 0;
  Check(HOST(Type_size)(type, &size));
  return size == 0 ? Blocks() : Blocks{{0, Contiguous(size)}};
}

}  // namespace

bool IsPredefined(MPI_Datatype type) { return Envelope(type).predefined(); }

Blocks Flatten(MPI_Datatype type) {
  const Envelope envelope(type);
  if (envelope.predefined()) return FlattenPredefined(type);
  const Contents contents(type, envelope);
  const std::vector<int64_t>& numbers = contents.numbers;
  const int combiner = envelope.combiner;
  Blocks blocks;
  if (combiner == MPI_COMBINER_STRUCT) {
    for (int64_t i = 0; i < numbers[0]; ++i) {
      Ingredient(contents.types[i]).AppendTo(blocks, numbers[1 + numbers[0] + i], numbers[1 + i]);
    }
    return blocks;
  }
  const Ingredient part(contents.types.at(0));
  const bool in_bytes = combiner == MPI_COMBINER_HVECTOR || combiner == MPI_COMBINER_HINDEXED ||
                        combiner == MPI_COMBINER_HINDEXED_BLOCK;
  const int64_t unit = in_bytes ? 1 : part.extent;
  switch (combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
      return part.blocks;
    case MPI_COMBINER_CONTIGUOUS:
      part.AppendTo(blocks, 0, numbers[0]);
      return blocks;
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR: {
      Blocks row;
      part.AppendTo(row, 0, numbers[1]);
      AppendRepeated(blocks, row, 0, numbers[0], numbers[2] * unit);
      return blocks;
    }
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_HINDEXED:
      for (int64_t i = 0; i < numbers[0]; ++i) {
        part.AppendTo(blocks, numbers[1 + numbers[0] + i] * unit, numbers[1 + i]);
      }
      return blocks;
    case MPI_COMBINER_INDEXED_BLOCK:
    case MPI_COMBINER_HINDEXED_BLOCK:
      for (int64_t i = 0; i < numbers[0]; ++i)
        part.AppendTo(blocks, numbers[2 + i] * unit, numbers[1]);
      return blocks;
    case MPI_COMBINER_SUBARRAY:
      return FlattenSubarray(part, numbers);
    case MPI_COMBINER_DARRAY:
      return FlattenDistributedArray(part, numbers);
    default:
      throw Failure(MPI_ERR_TYPE,
                    "the datatype was built by the unknown combiner " + std::to_string(combiner));
  }
}

}  // namespace peermap::mpi
