#include "python/native/tensors/side_streams.h"

#include <map>
#include <thread>
#include <utility>

#include "python/native/binding/values.h"

namespace peermap::python {
namespace {

// Stands for every ExternalStream. Its owner may destroy such a stream at any time, so its handle
// is of no use later.
constexpr uintptr_t kExternal = 0;

// PyTorch takes its own streams from a small pool, and never destroys them.
struct SideStreams {
  uint64_t time = 0;
  // By thread and GPU.
  std::map<std::pair<std::thread::id, int32_t>, uintptr_t> current;
  std::map<uintptr_t, uint64_t> left_at;
};

// `torch` is the module torch._C.
void NoteCurrentStream(nb::handle torch) {
  const auto gpu = nb::cast<int32_t>(torch.attr("_cuda_getDevice")());
  const auto handle = nb::cast<uintptr_t>(torch.attr("_cuda_getCurrentRawStream")(gpu));
  const auto id = nb::cast<int64_t>(torch.attr("_cuda_getCurrentStream")(gpu)[0]);
  auto& [time, current, left_at] = PerProcess<SideStreams>();
  const std::pair key(std::this_thread::get_id(), gpu);
  if (const auto left = current.extract(key)) left_at[left.mapped()] = ++time;
  // An ExternalStream has its handle as its id.
  if (handle != 0) current[key] = std::cmp_equal(handle, id) ? kExternal : handle;
}

// The wrappers are not written in Python, since torch.compile would compile such a function and
// leave the call of `stock` out.
nb::object NotingTheStream(const nb::object& stock, const nb::object& torch) {
  return nb::cpp_function([stock, torch](const nb::args& arguments, const nb::kwargs& keywords) {
    nb::object result = stock(*arguments, **keywords);
    NoteCurrentStream(torch);
    return result;
  });
}

nb::object WithoutMarkers(const nb::object& stock) {
  return nb::cpp_function([stock](const nb::args& arguments, const nb::kwargs& keywords) {
    const std::shared_ptr<void> held_back = HoldBackMarkers();
    return stock(*arguments, **keywords);
  });
}

}  // namespace

uint64_t SideStreamTime() { return PerProcess<SideStreams>().time; }

UsedStreams SideStreamsSince(uint64_t time) {
  const auto& known = PerProcess<SideStreams>();
  std::vector<uintptr_t> handles;
  handles.reserve(known.current.size() + known.left_at.size());
  for (const auto& [where, handle] : known.current) handles.push_back(handle);
  for (const auto& [handle, left_at] : known.left_at) {
    if (left_at > time) handles.push_back(handle);
  }
  // Naming a stream can run other threads, which may change the maps.
  UsedStreams used{.any_external = std::erase(handles, kExternal) != 0};
  for (const uintptr_t handle : handles) AddOnce(used.own, NativeStream(handle, kUnnamedDevice));
  return used;
}

void BindSideStreams(nb::module_& module) {
  Define(module, "noting_the_stream", NotingTheStream);
  Define(module, "without_markers", WithoutMarkers);
}

}  // namespace peermap::python
