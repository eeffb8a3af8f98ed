// The library's kernels as PTX text, which the build generates from kernels.cu.
#ifndef PEERMAP_CLIENT_BACKEND_KERNELS_MODULES_H_
#define PEERMAP_CLIENT_BACKEND_KERNELS_MODULES_H_

#include <array>
#include <cstddef>

#include "client/backend/kernels/reduction.h"

namespace peermap::internal {

// A reduction's module has the number of its Element, and the others follow.
enum class Module : uint8_t { kCopy = static_cast<uint8_t>(Element::kCount), kScatter };
constexpr Module ModuleOf(Element element) { return static_cast<Module>(element); }

extern const std::array<const char*, static_cast<size_t>(Module::kScatter) + 1> kModules;

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_BACKEND_KERNELS_MODULES_H_
