#include "python/native/tensors/torch.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "python/native/tensors/allocator_hooks.h"
#include "python/native/tensors/dlpack.h"
#include "python/native/transfer/custody.h"

namespace peermap::python {
namespace {

nb::object Intern(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

// DLPack's C functions, which PyTorch has from 2.10 on.
const DLPackExchangeAPI* FindExchange(nb::handle tensor_class) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(tensor_class, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  const bool usable = api->header.version.major == DLPACK_MAJOR_VERSION &&
                      api->dltensor_from_py_object_no_sync != nullptr;
  return usable ? api : nullptr;
}

// These are looked up once, because a state dict has hundreds of tensors and the budget for each is
// a few microseconds.
struct Torch {
  nb::module_ bridge = nb::module_::import_("peermap._pytorch");
  nb::object tensor_class = bridge.attr("Tensor");
  nb::object parameter_class = bridge.attr("Parameter");
  nb::object storage_class = bridge.attr("Storage");
  nb::object int8 = bridge.attr("INT8");
  nb::object uint8 = bridge.attr("UINT8");
  nb::object has_names = bridge.attr("has_names");
  nb::object from_capsule = bridge.attr("from_capsule");
  nb::object current_stream = bridge.attr("current_stream");
  nb::object describe_current_stream = bridge.attr("describe_current_stream");
  nb::object is_capturing = bridge.attr("is_capturing");
  nb::object stream_class = bridge.attr("Stream");
  nb::object alias = bridge.attr("alias");
  nb::object apply_traits = bridge.attr("apply_traits");
  peermap_backend gpus =
      nb::cast<bool>(bridge.attr("IS_HIP")) ? PEERMAP_BACKEND_HIP : PEERMAP_BACKEND_CUDA;
  const DLPackExchangeAPI* exchange = FindExchange(tensor_class);

  nb::object data_ptr = Intern("data_ptr");
  nb::object dtype = Intern("dtype");
  nb::object is_conj = Intern("is_conj");
  nb::object is_neg = Intern("is_neg");
  nb::object nbytes = Intern("nbytes");
  nb::object requires_grad = Intern("requires_grad");
  nb::object untyped_storage = Intern("untyped_storage");

  // The stream that was last waited for, as describe_current_stream gives it, and its method.
  nb::object last_stream = nb::none();
  nb::object finish_last_stream;

  // The dtypes that this PyTorch is known to support.
  std::vector<const Dtype*> dtypes;
};

Torch* loaded = nullptr;

Torch& Load() {
  if (loaded == nullptr) loaded = new Torch;
  return *loaded;
}

bool IsA(nb::handle object, nb::handle type) {
  return PyType_IsSubtype(Py_TYPE(object.ptr()), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

bool IsTrue(const nb::object& flag) { return flag.ptr() == Py_True; }

// Leaves any unusual tensor to ReadSlowly, which also has the right error messages.
std::optional<Source> ReadQuickly(const Torch& torch, nb::handle tensor) {
  if (torch.exchange == nullptr ||
      !(tensor.type().is(torch.tensor_class) || tensor.type().is(torch.parameter_class))) {
    return std::nullopt;
  }
  DLTensor described{};
  if (torch.exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &described) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  if (described.data == nullptr) return std::nullopt;
  // Integers of fewer than 8 bits are described as bytes.
  if (described.dtype.bits == 8 && described.dtype.code <= kDLUInt) {
    const nb::object dtype = tensor.attr(torch.dtype);
    if (!dtype.is(torch.uint8) && !dtype.is(torch.int8)) return std::nullopt;
  }
  if (!torch.has_names.is_none() && IsTrue(torch.has_names(tensor))) return std::nullopt;
  return FromDlpack(described);
}

// The result's `data` is null, and its offset counts from the start of the storage.
Source ReadSlowly(const Torch& torch, nb::handle tensor) {
  const nb::object found = torch.bridge.attr("describe")(tensor);
  const Dtype& dtype = FindDtype(nb::cast<std::string>(found.attr("dtype")));
  const auto gpu = nb::cast<int32_t>(found.attr("gpu"));
  return {.device = gpu < 0 ? kHost : peermap_device{torch.gpus, gpu},
          .layout = {.dtype = &dtype,
                     .offset = nb::cast<int64_t>(found.attr("offset")) * dtype.size(),
                     .shape = nb::cast<std::vector<int64_t>>(found.attr("shape")),
                     .strides = nb::cast<std::vector<int64_t>>(found.attr("strides"))}};
}

// Whether PyTorch can build the tensor directly from a capsule. PyTorch sizes the storage of such a
// tensor to fit the tensor, and its releases differ in which of the newer dtypes they accept.
bool FitsCapsule(const Array& array) {
  const Layout& layout = array.layout;
  return layout.offset == 0 && !layout.empty() &&
         std::cmp_equal(layout.Measure().end, array.size) && layout.dtype->dlpack.code <= kDLBool;
}

}  // namespace

bool IsTorchTensor(nb::handle object) {
  if (loaded == nullptr && !nb::hasattr(object.type(), "untyped_storage")) return false;
  return IsA(object, Load().tensor_class);
}

bool IsTorchStorage(nb::handle object) {
  return loaded != nullptr && IsA(object, loaded->storage_class);
}

Source ReadTorchTensor(nb::handle tensor) {
  const Torch& torch = Load();
  std::optional<Source> quick = ReadQuickly(torch, tensor);
  Source source = quick ? *std::move(quick) : ReadSlowly(torch, tensor);
  source.owner = StorageOf(tensor);
  if (IsGpu(source.device)) HookTorchAllocator();
  char* const start =
      std::bit_cast<char*>(nb::cast<uintptr_t>(source.owner.attr(torch.data_ptr)()));
  if (source.data != nullptr) source.layout.offset += source.data - start;
  source.data = start;
  source.size = nb::cast<size_t>(source.owner.attr(torch.nbytes)());
  // The storage may have been resized to zero bytes, as sharded training does.
  source.layout.CheckFits(source.size);
  if (IsTrue(tensor.attr(torch.requires_grad))) source.traits |= kRequiresGrad;
  if (IsA(tensor, torch.parameter_class)) source.traits |= kParameter;
  if (IsTrue(tensor.attr(torch.is_neg)())) source.traits |= kNegated;
  if (source.layout.dtype->dlpack.code == kDLComplex && IsTrue(tensor.attr(torch.is_conj)())) {
    source.traits |= kConjugate;
  }
  return source;
}

StreamRef CurrentTorchStream(const peermap_device& device) {
  return NativeStream(nb::cast<uintptr_t>(Load().current_stream(device.ordinal)), device);
}

// It runs no Python code, where a pending exception of the program's would be raised and lost.
void FinishCurrentTorchStream(const peermap_device& device) try {
  Torch& torch = Load();
  if (IsTrue(torch.is_capturing())) return;
  const nb::object found = torch.describe_current_stream(device.ordinal);
  if (!found.equal(torch.last_stream)) {
    torch.finish_last_stream =
        torch
            .stream_class(nb::arg("stream_id") = found[0], nb::arg("device_index") = found[1],
                          nb::arg("device_type") = found[2])
            .attr("synchronize");
    torch.last_stream = found;
  }
  // The call releases the GIL, so another thread may replace the member meanwhile.
  const nb::object finish = torch.finish_last_stream;
  finish();
} catch (nb::python_error& error) {
  error.discard_as_unraisable("the wait for a dropped tensor's stream");
}

bool FinishAllTorchStreams(const peermap_device& device) try {
  const Torch& torch = Load();
  if (IsTrue(torch.is_capturing())) return false;
  torch.bridge.attr("synchronize")(device.ordinal);
  return true;
} catch (nb::python_error& error) {
  error.discard_as_unraisable("the wait for a dropped tensor's GPU");
  return false;
}

bool RecordTorchStream(nb::handle storage, nb::handle stream, nb::handle stock) {
  const DataPointer pointer = DataPointerOf(storage);
  const std::vector<std::shared_ptr<MemoryRef>> holds = MemoryRef::FindAll(pointer.data, 1);
  const std::optional<DataPointer> original = OriginalOf(pointer);
  if (holds.empty() && !original) return false;
  const Torch& torch = Load();
  for (const auto& hold : holds) hold->Use(ReadStream(stream, kUnnamedDevice));
  if (!original || stock.is_none()) return true;
  // PyTorch's allocator looks only at the address and the deleter, so a stand-in tensor can present
  // the original data pointer to it.
  const nb::object stand_in = torch.bridge.attr("empty_tensor")(storage.attr("device"));
  DataPointer& shown = DataPointerOf(StorageOf(stand_in));
  shown = *original;
  stock(stand_in, stream);
  return true;
}

void CheckTorchCanHave(const Layout& layout, const peermap_device& device) {
  Torch& torch = Load();
  const auto refuse = [](const std::string& what) {
    return Failure(PEERMAP_UNSUPPORTED, "this PyTorch has no " + what + "; use Client.receive");
  };
  if (IsGpu(device) && (device.backend != torch.gpus || torch.current_stream.is_none())) {
    throw refuse("support for " + DeviceName(device));
  }
  if (IsGpu(device)) HookTorchAllocator();
  if (std::ranges::any_of(layout.strides, [](int64_t stride) { return stride < 0; }) ||
      layout.offset % layout.dtype->size() != 0) {
    throw refuse("negative strides or unaligned elements");
  }
  if (std::ranges::find(torch.dtypes, layout.dtype) != torch.dtypes.end()) return;
  if (!IsTrue(torch.bridge.attr("has_dtype")(layout.dtype->name))) {
    throw refuse(std::string("dtype ") + layout.dtype->name);
  }
  torch.dtypes.push_back(layout.dtype);
}

nb::object ToTorchTensor(Array array) {
  const Torch& torch = Load();
  if (FitsCapsule(array)) return torch.from_capsule(ToCapsule(std::move(array), false));
  const Layout layout = std::exchange(array.layout, Layout::OfBytes(array.size));
  if (array.size == 0) {
    const int gpu = IsGpu(array.device) ? array.device.ordinal : -1;
    return AliasTorchStorage(torch.bridge.attr("empty_storage")(gpu), layout);
  }
  return AliasTorchStorage(StorageOf(torch.from_capsule(ToCapsule(std::move(array), false))),
                           layout);
}

nb::object StorageOf(nb::handle tensor) { return tensor.attr(Load().untyped_storage)(); }

nb::object AliasTorchStorage(nb::handle storage, const Layout& layout) {
  return Load().alias(storage, layout.dtype->name, layout.offset / layout.dtype->size(),
                      layout.shape, layout.strides);
}

nb::object ApplyTraits(nb::object tensor, uint8_t traits) {
  return traits == 0 ? std::move(tensor) : Load().apply_traits(tensor, traits);
}

}  // namespace peermap::python
