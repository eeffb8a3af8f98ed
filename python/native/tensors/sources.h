// Finds the memory behind any object that a caller passes as a tensor or a range.
#ifndef PEERMAP_PYTHON_NATIVE_TENSORS_SOURCES_H_
#define PEERMAP_PYTHON_NATIVE_TENSORS_SOURCES_H_

#include <memory>
#include <vector>

#include "python/native/tensors/layout.h"
#include "python/native/tensors/memory_ref.h"

namespace peermap::python {

// What PyTorch knows of a tensor besides its layout. peermap/_pytorch.py has the same numbers.
enum Traits : uint8_t { kRequiresGrad = 1, kParameter = 2, kConjugate = 4, kNegated = 8 };

struct Source {
  // For a PyTorch tensor, the whole storage. Otherwise only the bytes that the layout touches.
  char* data = nullptr;
  size_t size = 0;
  // kUnnamedDevice if the object does not say which GPU it is on, or names no device at all.
  peermap_device device = kUnnamedDevice;
  bool read_only = false;
  uint8_t traits = 0;
  Layout layout;
  // Keeps the memory from being freed or reused.
  nb::object owner;
  // Set if the object is one of peermap's own arrays.
  std::shared_ptr<MemoryRef> hold;
  // The streams whose work must end before the contents are ready.
  std::vector<StreamRef> streams;

  // For a layout whose first element is at `first`.
  static Source Round(char* first, Layout layout);
  // Leaves out the bytes that the layout does not touch.
  void Narrow();
};

// Orders the contents on `stream`, or on the object's own streams if `stream` is None.
Source ReadTensor(nb::handle object, nb::handle stream);

// Reads a contiguous tensor for a collective. Also accepts an (address, size) pair.
Source ReadElements(nb::handle object, nb::handle stream, bool written);

// Reads the memory for a stream copy or a message, which may also be a 2D or 3D block.
std::pair<Source, peermap_layout> ReadBlock(nb::handle object, nb::handle stream, bool written);

inline size_t BytesIn(const peermap_layout& block) {
  return block.row_bytes * block.rows * block.planes;
}

// Reads the memory for an export, with no stream ordering. Also accepts an (address, size) pair.
peermap_range ReadRange(nb::handle object);

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TENSORS_SOURCES_H_
