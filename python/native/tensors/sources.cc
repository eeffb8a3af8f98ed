#include "python/native/tensors/sources.h"

#include <bit>

#include "python/native/tensors/array.h"
#include "python/native/tensors/dlpack.h"
#include "python/native/tensors/torch.h"

namespace peermap::python {
namespace {

// Tells the Read functions which stream to order the contents on. A null handle means no ordering.
struct Ordering {
  nb::handle stream;
  // Whether the caller needs a tensor, with its device and dtype, and not just bytes.
  bool typed = false;

  bool named() const { return stream.is_valid() && !stream.is_none(); }
  bool left_to_object() const { return stream.is_valid() && stream.is_none(); }
};

Source ReadArray(const Array& array, const Ordering& ordering) {
  Source source = Source::Round(array.Checked().first(), array.layout);
  source.device = array.device;
  source.read_only = array.read_only;
  source.hold = array.hold;
  // Keep a copy, which stays open if the caller closes its own array.
  source.owner = nb::cast(array, nb::rv_policy::copy);
  if (!source.hold) return source;
  if (ordering.named()) {
    source.streams = {ReadStream(ordering.stream, source.device)};
    source.hold->Use(source.streams[0]);
  } else if (ordering.left_to_object()) {
    if (!source.hold->IsReady()) source.hold->Use(NativeStream(0, source.device));
    source.streams = source.hold->Streams();
  }
  return source;
}

// A DLPack producer makes the stream that it is given wait for the producer's own work.
Source ReadDlpack(nb::handle object, const Ordering& ordering) {
  const auto [type, ordinal] =
      nb::cast<std::pair<nb::object, int32_t>>(object.attr("__dlpack_device__")());
  const peermap_device device =
      FromDlpack({static_cast<DLDeviceType>(nb::cast<int32_t>(nb::int_(type))), ordinal});
  std::vector<StreamRef> streams;
  if (ordering.named()) streams = {ReadStream(ordering.stream, device)};
  if (ordering.left_to_object() && IsGpu(device)) streams = {NativeStream(0, device)};
  nb::object number = nb::none();
  if (IsGpu(device) && !streams.empty() && streams[0].stream.backend == device.backend) {
    const auto native = std::bit_cast<uintptr_t>(streams[0].stream.native);
    number = nb::int_(native == 0 && device.backend == PEERMAP_BACKEND_CUDA ? 1 : native);
  }
  Source source =
      FromCapsule(nb::module_::import_("peermap._foreign").attr("get_capsule")(object, number));
  source.streams = std::move(streams);
  return source;
}

peermap_device DeviceAt(const void* data) {
  peermap_pointer_info info{.struct_size = sizeof info};
  Check(Unlocked([&] { return peermap_pointer_get_info(data, &info); }));
  if (info.kind != PEERMAP_MEMORY_UNKNOWN) return info.device;
  throw BadArgument("its __cuda_array_interface__ gives an address that no GPU driver knows");
}

// Reads __cuda_array_interface__, or NumPy's __array_interface__ for a dtype that NumPy does not
// export through DLPack.
Source ReadInterface(nb::handle object, const Ordering& ordering) {
  const nb::object found = nb::module_::import_("peermap._foreign").attr("read_interface")(object);
  Layout layout{.dtype = &FindDtype(nb::cast<std::string>(found.attr("dtype"))),
                .shape = nb::cast<std::vector<int64_t>>(found.attr("shape"))};
  if (!nb::try_cast(found.attr("strides"), layout.strides)) layout.MakeContiguous();
  Source source = Source::Round(std::bit_cast<char*>(nb::cast<uintptr_t>(found.attr("address"))),
                                std::move(layout));
  source.read_only = nb::cast<bool>(found.attr("read_only"));
  source.owner = nb::borrow(object);
  if (!nb::cast<bool>(found.attr("on_gpu"))) {
    source.device = kHost;
  } else if (ordering.typed) {
    source.device = source.size == 0 ? CurrentDevice() : DeviceAt(source.data);
  }
  if (ordering.named()) source.streams = {ReadStream(ordering.stream, source.device)};
  // The stream is None if the producer has no work queued, or is too old to report a stream.
  const nb::object own = found.attr("stream");
  if (ordering.typed && nb::cast<bool>(found.attr("on_gpu")) &&
      !(own.is_none() && ordering.named())) {
    const peermap_device gpu = IsGpu(source.device) ? source.device : CurrentDevice();
    AddOnce(source.streams, NativeStream(own.is_none() ? 0 : nb::cast<uintptr_t>(own), gpu));
  }
  return source;
}

Source ReadBuffer(nb::handle object, const Ordering& ordering) {
  // While this memoryview exists, the object cannot be resized.
  const nb::object pinned = nb::steal(PyMemoryView_FromObject(object.ptr()));
  if (!pinned) throw nb::python_error();
  Layout layout;
  if (ordering.typed) {
    const nb::object found = nb::module_::import_("peermap._foreign").attr("read_buffer")(pinned);
    layout = {.dtype = &FindDtype(nb::cast<std::string>(found[0])),
              .shape = nb::cast<std::vector<int64_t>>(found[1]),
              .strides = nb::cast<std::vector<int64_t>>(found[2])};
  }
  Py_buffer view;
  if (PyObject_GetBuffer(pinned.ptr(), &view, ordering.typed ? PyBUF_STRIDES : PyBUF_SIMPLE) != 0) {
    throw nb::python_error();
  }
  Source source = Source::Round(static_cast<char*>(view.buf),
                                ordering.typed ? layout : Layout::OfBytes(view.len));
  source.device = kHost;
  source.read_only = view.readonly != 0;
  source.owner = pinned;
  PyBuffer_Release(&view);
  if (ordering.named()) source.streams = {ReadStream(ordering.stream, kHost)};
  return source;
}

Source Read(nb::handle object, const Ordering& ordering) {
  if (IsTorchTensor(object)) {
    Source source = ReadTorchTensor(object);
    if (ordering.named()) source.streams = {ReadStream(ordering.stream, source.device)};
    if (ordering.left_to_object() && IsGpu(source.device)) {
      source.streams = {CurrentTorchStream(source.device)};
    }
    return source;
  }
  if (nb::isinstance<Array>(object)) return ReadArray(nb::cast<const Array&>(object), ordering);
  if (ordering.typed) nb::module_::import_("peermap._foreign").attr("check_plain")(object);
  const auto has_interface = [object] {
    return nb::hasattr(object, "__cuda_array_interface__") ||
           nb::hasattr(object, "__array_interface__");
  };
  if (nb::hasattr(object, "__dlpack__")) {
    try {
      return ReadDlpack(object, ordering);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_BufferError) || !has_interface()) throw;
    }
  }
  if (has_interface()) return ReadInterface(object, ordering);
  if (PyObject_CheckBuffer(object.ptr()) != 0) return ReadBuffer(object, ordering);
  RefuseType("memory must have DLPack, __cuda_array_interface__ or the buffer protocol", object);
}

Source ReadNarrow(nb::handle object, const Ordering& ordering) {
  if (!nb::isinstance<nb::tuple>(object)) {
    Source source = Read(object, ordering);
    source.Narrow();
    return source;
  }
  std::pair<uintptr_t, int64_t> range;
  if (!nb::try_cast(object, range) || range.second < 0) {
    throw BadArgument("a tuple for memory must be an address and a size, neither negative");
  }
  return Source::Round(std::bit_cast<char*>(range.first), Layout::OfBytes(range.second));
}

Source ReadPlain(nb::handle object, const Ordering& ordering, bool written) {
  Source source = ReadNarrow(object, ordering);
  if ((source.traits & (kConjugate | kNegated)) != 0) {
    throw BadArgument("the tensor is lazily conjugated or negated; make a plain copy");
  }
  if (written && source.read_only) throw BadArgument("the memory to be written is read-only");
  return source;
}

}  // namespace

Source Source::Round(char* first, Layout layout) {
  layout.offset = 0;
  Source source{.data = first, .layout = std::move(layout)};
  source.Narrow();
  return source;
}

void Source::Narrow() {
  const Extent extent = layout.Measure();
  data += extent.begin;
  size = extent.end - extent.begin;
  layout.offset -= extent.begin;
}

Source ReadTensor(nb::handle object, nb::handle stream) { return Read(object, {stream, true}); }

Source ReadElements(nb::handle object, nb::handle stream, bool written) {
  Source source = ReadPlain(object, {stream, true}, written);
  if (!source.layout.IsContiguous()) throw BadArgument("the tensor is not contiguous; copy it");
  return source;
}

std::pair<Source, peermap_layout> ReadBlock(nb::handle object, nb::handle stream, bool written) {
  Source source = ReadPlain(object, {stream}, written);
  const Layout& layout = source.layout;
  if (layout.IsContiguous()) return {source, {source.size, 1, 0, 1, 0}};
  // Counts and strides in bytes, from the innermost. Dimensions that leave no gap are merged.
  std::vector<std::pair<int64_t, int64_t>> levels{{layout.dtype->size(), 1}};
  bool rises = true;
  for (size_t i = layout.shape.size(); i-- > 0;) {
    const int64_t stride = layout.strides[i] * layout.dtype->size();
    auto& [count, step] = levels.back();
    if (layout.shape[i] == 1) continue;
    rises &= stride > (count - 1) * step;
    if (stride == count * step) {
      count *= layout.shape[i];
    } else {
      levels.emplace_back(layout.shape[i], stride);
    }
  }
  if (!rises || levels.size() > 3) {
    throw BadArgument("the memory is not contiguous, nor a 2D or 3D block; make a plain copy");
  }
  levels.resize(3, {1, 0});
  const auto part = [](int64_t number) { return static_cast<size_t>(number); };
  return {source,
          {part(levels[0].first), part(levels[1].first), part(levels[1].second),
           part(levels[2].first), part(levels[2].second)}};
}

peermap_range ReadRange(nb::handle object) {
  const Source source = ReadNarrow(object, {});
  // The library reads a size of 0 as the rest of the allocation. Only an (address, size) pair may
  // ask for that.
  if (source.size == 0 && source.owner)
    throw BadArgument("the memory is empty, so it has no range");
  return {source.data, source.size};
}

}  // namespace peermap::python
