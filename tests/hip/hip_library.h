// A HIP shim as a table of functions, found with dlopen.
#ifndef PEERMAP_TESTS_HIP_HIP_LIBRARY_H_
#define PEERMAP_TESTS_HIP_HIP_LIBRARY_H_

#include "tests/hip/hip_api.h"

namespace peermap::testing {

struct HipLibrary {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PEERMAP_DECLARE(function, parameters) decltype(&::function) function = nullptr;
  PEERMAP_HIP_API(PEERMAP_DECLARE)
#undef PEERMAP_DECLARE
};

// The shim that is resident or on LD_LIBRARY_PATH. Throws std::runtime_error if there is none.
const HipLibrary& Hip();

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_HIP_HIP_LIBRARY_H_
