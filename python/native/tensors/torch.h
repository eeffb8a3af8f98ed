// PyTorch's tensors and streams, through its Python interface. The extension does not link PyTorch.
#ifndef PEERMAP_PYTHON_NATIVE_TENSORS_TORCH_H_
#define PEERMAP_PYTHON_NATIVE_TENSORS_TORCH_H_

#include "python/native/tensors/array.h"
#include "python/native/tensors/sources.h"

namespace peermap::python {

// Does not import PyTorch unless the object comes from PyTorch.
bool IsTorchTensor(nb::handle object);

bool IsTorchStorage(nb::handle object);

// The source's owner is the storage.
Source ReadTorchTensor(nb::handle tensor);

StreamRef CurrentTorchStream(const peermap_device& device);
// Waits for that stream, unless a graph is being captured.
void FinishCurrentTorchStream(const peermap_device& device);
// Waits for every stream of the GPU. Returns false if it cannot, as while a graph is being
// captured.
bool FinishAllTorchStreams(const peermap_device& device);

// Implements Tensor.record_stream for received tensors and lent tensors. `stock` is PyTorch's own
// method, which ignores both kinds. Returns false if the storage is of neither kind.
bool RecordTorchStream(nb::handle storage, nb::handle stream, nb::handle stock);

// Throws if this PyTorch cannot represent a tensor with this layout on this device.
void CheckTorchCanHave(const Layout& layout, const peermap_device& device);

// Returns a tensor with a new storage, which covers all of the array's memory and keeps it mapped.
nb::object ToTorchTensor(Array array);
nb::object StorageOf(nb::handle tensor);
// Returns another tensor on a storage from ToTorchTensor.
nb::object AliasTorchStorage(nb::handle storage, const Layout& layout);
nb::object ApplyTraits(nb::object tensor, uint8_t traits);

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TENSORS_TORCH_H_
