#include "python/native/tensors/side_streams.h"

#include <map>
#include <thread>
#include <utility>

#include "python/native/binding/calls.h"

namespace peermap::python {
namespace {

// PyTorch takes its streams from a small pool, and never destroys them.
struct SideStreams {
  uint64_t time = 0;
  // By thread and GPU.
  std::map<std::pair<std::thread::id, int32_t>, uintptr_t> current;
  std::map<uintptr_t, uint64_t> left_at;
};

// `handle` is 0 for a stream that is not to be followed.
void NoteCurrentStream(int32_t gpu, uintptr_t handle) {
  auto& [time, current, left_at] = PerProcess<SideStreams>();
  const std::pair key(std::this_thread::get_id(), gpu);
  if (const auto left = current.extract(key)) left_at[left.mapped()] = ++time;
  if (handle != 0) current[key] = handle;
}

}  // namespace

uint64_t SideStreamTime() { return PerProcess<SideStreams>().time; }

std::vector<StreamRef> SideStreamsSince(uint64_t time) {
  const auto& known = PerProcess<SideStreams>();
  std::vector<uintptr_t> handles;
  for (const auto& [where, handle] : known.current) handles.push_back(handle);
  for (const auto& [handle, left_at] : known.left_at) {
    if (left_at > time) handles.push_back(handle);
  }
  // Naming a stream can run other threads, which may change the maps.
  std::vector<StreamRef> streams;
  for (const uintptr_t handle : handles) AddOnce(streams, NativeStream(handle, kUnnamedDevice));
  return streams;
}

void BindSideStreams(nb::module_& module) {
  Define(module, "note_current_stream", NoteCurrentStream);
}

}  // namespace peermap::python
