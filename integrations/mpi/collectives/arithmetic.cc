#include "integrations/mpi/collectives/arithmetic.h"

#include <algorithm>
#include <bit>

#include "integrations/mpi/buffers/datatype.h"

namespace peermap::mpi {
namespace {

bool IsOneOf(MPI_Datatype type, std::initializer_list<MPI_Datatype> types) {
  return std::ranges::count(types, type) != 0;
}

std::optional<peermap_reduction> FindReduction(MPI_Op op, bool bitwise) {
  if (op == MPI_SUM) return PEERMAP_SUM;
  if (op == MPI_PROD) return PEERMAP_PRODUCT;
  if (op == MPI_MIN) return PEERMAP_MIN;
  if (op == MPI_MAX) return PEERMAP_MAX;
  if (bitwise && op == MPI_BAND) return PEERMAP_BIT_AND;
  if (bitwise && op == MPI_BOR) return PEERMAP_BIT_OR;
  if (bitwise && op == MPI_BXOR) return PEERMAP_BIT_XOR;
  return std::nullopt;
}

}  // namespace

std::optional<Arithmetic> FindArithmetic(MPI_Datatype type, MPI_Op op) {
  auto bytes = static_cast<size_t>(Datatype::Of(type)->size);
  const bool is_complex =
      IsOneOf(type, {MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_DOUBLE_COMPLEX});
  const bool is_real = IsOneOf(type, {MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION});
  // The standard has no arithmetic on MPI_CHAR, but every host does.
  const bool is_signed =
      IsOneOf(type, {MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_SHORT, MPI_SIGNED_CHAR, MPI_CHAR,
                     MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_INTEGER});
  const bool is_unsigned =
      (type == MPI_BYTE && (op == MPI_BAND || op == MPI_BOR || op == MPI_BXOR)) ||
      IsOneOf(type, {MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UNSIGNED_SHORT,
                     MPI_UNSIGNED_CHAR, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T});
  const std::optional<peermap_reduction> reduction = FindReduction(op, is_signed || is_unsigned);
  if (is_complex) bytes /= 2;
  if (!reduction || bytes > 8) return std::nullopt;
  if (is_real || (is_complex && op == MPI_SUM)) {
    return Arithmetic{bytes == 4 ? PEERMAP_FLOAT32 : PEERMAP_FLOAT64, *reduction, bytes};
  }
  if (!is_signed && !is_unsigned) return std::nullopt;
  const int smallest = is_signed ? PEERMAP_INT8 : PEERMAP_UINT8;
  return Arithmetic{static_cast<peermap_type>(smallest + (2 * std::countr_zero(bytes))), *reduction,
                    bytes};
}

}  // namespace peermap::mpi
