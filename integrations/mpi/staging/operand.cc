#include "integrations/mpi/staging/operand.h"

namespace peermap::mpi {

Elements Operand::PieceOf(int rank) const {
  if (rank < 64 && (absent >> rank & 1U) != 0) return {};
  if (!counts) {
    Elements piece = Elements::Of(*buffer, count, type);
    if (piece.type) piece.address += rank * count * piece.type->extent;
    return piece;
  }
  if (counts[rank] <= 0) return {};
  Elements piece = Elements::Of(*buffer, counts[rank], types != nullptr ? types[rank] : type);
  if (piece.type)
    piece.address += displacements[rank] * (types != nullptr ? 1 : piece.type->extent);
  return piece;
}

std::vector<Elements> Operand::Divide(int rank, int ranks, size_t most) const {
  std::vector<Elements> pieces;
  const auto add = [&](Elements piece) {
    if (piece.size() != 0) pieces.push_back(std::move(piece));
  };
  if ((counts && displacements) || (shape == Shape::kEach && absent != 0)) {
    for (int other = 0; other < ranks && pieces.size() < most; ++other) add(PieceOf(other));
    return pieces;
  }
  MPI_Count total = shape == Shape::kEach ? count * ranks : count;
  if (counts && shape == Shape::kOwn) total = counts[rank];
  for (int other = 0; counts && shape == Shape::kUneven && other < ranks; ++other) {
    total += counts[other];
  }
  // The datatype need not be valid if there are no elements.
  if (total > 0) add(Elements::Of(*buffer, total, type));
  return pieces;
}

}  // namespace peermap::mpi
