// peermap._native. It is not part of the package's public interface; _native.pyi has its types.
#include "python/native/binding/client.h"
#include "python/native/tensors/array.h"
#include "python/native/tensors/side_streams.h"
#include "python/native/transfer/leftovers.h"
#include "python/native/transfer/reclaiming.h"

NB_MODULE(_native, module) {  // NOLINT(readability-identifier-naming)
  namespace python = peermap::python;
  // Objects that a peer still borrows at exit are deliberately left for the kernel to free.
  nanobind::set_leak_warnings(false);
  python::WatchInterpreter();
  python::TranslateFailures();
  python::BindDevices(module);
  python::BindStreams(module);
  python::BindSideStreams(module);
  python::BindArray(module);
  python::BindClient(module);
  python::BindMemory(module);
  python::BindSending(module);
  python::BindReceiving(module);
  python::BindLeftovers(module);
  python::BindReclaiming(module);
  python::BindOrdering(module);
  python::BindChannels(module);
  python::BindGroups(module);
  python::BindCollectives(module);
  python::BindNames(module);
}
