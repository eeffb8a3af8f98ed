// A buffer parameter of a call, with the parameters that say which of its bytes the call uses.
#ifndef PEERMAP_INTEGRATIONS_MPI_STAGING_OPERAND_H_
#define PEERMAP_INTEGRATIONS_MPI_STAGING_OPERAND_H_

#include <vector>

#include "integrations/mpi/buffers/elements.h"

namespace peermap::mpi {

// Counts or displacements, in any of MPI's integer types.
class Numbers {
 public:
  Numbers() = default;
  template <typename Number>
  Numbers(const Number* array)  // NOLINT(google-explicit-constructor)
      : array_(array), wide_(sizeof(Number) == sizeof(int64_t)) {}

  explicit operator bool() const { return array_ != nullptr; }
  int64_t operator[](int index) const {
    return wide_ ? static_cast<const int64_t*>(array_)[index]
                 : static_cast<const int*>(array_)[index];
  }

 private:
  const void* array_ = nullptr;
  bool wide_ = false;
};

// Refers to the parameter, so that the layer can replace the buffer.
class Parameter {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Parameter(void*& buffer) : buffer_(&buffer) {}
  Parameter(const void*& buffer) : buffer_(const_cast<void**>(&buffer)) {}
  // NOLINTEND(google-explicit-constructor)
  void*& operator*() const { return *buffer_; }

 private:
  void** buffer_;
};

struct Operand {
  // In a collective, how the buffer is divided among the ranks.
  enum class Shape {
    // Not at all.
    kOne,
    // Each rank has `count` elements.
    kEach,
    // Each rank has its own count, and its own displacement or none.
    kUneven,
    // The buffer has only this rank's one of the counts.
    kOwn,
  };

  // Leaves out the empty pieces, and gives at most `most`.
  std::vector<Elements> Divide(int rank, int ranks, size_t most = SIZE_MAX) const;
  // With `types`, the displacements count bytes.
  Elements PieceOf(int rank) const;

  Parameter buffer;
  Shape shape = Shape::kOne;
  MPI_Count count = 0;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  Numbers counts;
  Numbers displacements;
  const MPI_Datatype* types = nullptr;
  // A bit for each of the first ranks whose piece the call leaves alone.
  uint64_t absent = 0;
};

inline Operand One(Parameter buffer, MPI_Count count, MPI_Datatype type) {
  return {buffer, Operand::Shape::kOne, count, type};
}
inline Operand Each(Parameter buffer, MPI_Count count, MPI_Datatype type) {
  return {buffer, Operand::Shape::kEach, count, type};
}
inline Operand Uneven(Parameter buffer, Numbers counts, Numbers displacements, MPI_Datatype type) {
  return {buffer, Operand::Shape::kUneven, 0, type, counts, displacements};
}
inline Operand Mixed(Parameter buffer, Numbers counts, Numbers displacements,
                     const MPI_Datatype* types) {
  return {buffer, Operand::Shape::kUneven, 0, MPI_DATATYPE_NULL, counts, displacements, types};
}
inline Operand Own(Parameter buffer, Numbers counts, MPI_Datatype type) {
  return {buffer, Operand::Shape::kOwn, 0, type, counts};
}

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_STAGING_OPERAND_H_
