// Loading checkpoints, and putting names to sleep and waking them.
#include "python/native/binding/names.h"

namespace peermap::python {
namespace {

// Calls the library with a progress callback that lets Ctrl-C stop it.
template <typename Call>
void AwaitInterruptibly(Seconds timeout, Call call) {
  const auto check = [](uint64_t /*done*/, uint64_t /*total*/, void* /*none*/) {
    const WithGil gil;
    return gil ? PyErr_CheckSignals() : 0;
  };
  const peermap_status status = InterruptibleDeadline(timeout).Try(
      [&](auto slice) { return call(peermap_progress_report{check, nullptr}, slice); });
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  Check(status);
}

nb::tuple Load(const Client& client, const nb::bytes& path, const std::optional<std::string>& name,
               nb::handle device, Seconds time_to_live, const Admitted& admitted, Seconds timeout) {
  const std::string where(path.c_str(), path.size());
  peermap_load_options options{.struct_size = sizeof options,
                               .name = name ? ToCString(*name, "a name") : nullptr,
                               .device = ReadDevice(device),
                               .time_to_live = ToTerm(time_to_live),
                               .access = ToAccess(admitted)};
  peermap_name_info info{.struct_size = sizeof info};
  AwaitInterruptibly(
      timeout, [&, id = client.id(), text = ToCString(where, "a path")](auto progress, auto slice) {
        options.progress = progress;
        return peermap_load(id, text, &options, slice, &info);
      });
  return ToFields(info);
}

void MoveName(const Client& client, const std::string& name, bool sleeps, Seconds timeout) {
  AwaitInterruptibly(
      timeout, [&, id = client.id(), text = ToCString(name, "a name")](auto progress, auto slice) {
        const peermap_move_options options{sizeof options, progress};
        return (sleeps ? peermap_name_sleep : peermap_name_wake)(id, text, &options, slice);
      });
}

// The generation and the metadata.
nb::tuple ReadMetadata(const Client& client, const std::string& name, Seconds timeout) {
  peermap_name_info info{.struct_size = sizeof info};
  std::string metadata;
  do {
    metadata.resize(info.metadata_size);
    AwaitInterruptibly(timeout, [&, id = client.id(), text = ToCString(name, "a name")](
                                    auto /*progress*/, auto slice) {
      return peermap_name_read_metadata(id, text, metadata.data(), metadata.size(), slice, &info);
    });
  } while (info.metadata_size != metadata.size());
  return nb::make_tuple(info.generation, nb::bytes(metadata.data(), metadata.size()));
}

}  // namespace

void BindModels(nb::module_& module) {
  Define(module, "load", Load);
  Define(module, "name_move", MoveName);
  Define(module, "name_read_metadata", ReadMetadata);
}

}  // namespace peermap::python
