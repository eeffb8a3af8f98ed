// What publishing and attaching have in common.
#ifndef PEERMAP_PYTHON_NATIVE_BINDING_NAMES_H_
#define PEERMAP_PYTHON_NATIVE_BINDING_NAMES_H_

#include "python/native/binding/client.h"

namespace peermap::python {

using User = std::optional<uint32_t>;

// The fields of a peermap.NameInfo.
nb::tuple ToFields(const peermap_name_info& info);

// A peermap_name_callback whose argument is a CallbackKey.
void OnNameChange(const peermap_name_info* info, void* key);

void BindAttachments(nb::module_& module);
void BindModels(nb::module_& module);

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_BINDING_NAMES_H_
