#ifndef PEERMAP_COMMON_OS_ENVIRONMENT_H_
#define PEERMAP_COMMON_OS_ENVIRONMENT_H_

#include <cstdlib>
#include <string>

namespace peermap::internal {

// Empty if the environment variable is not set, and in a set-user-ID program.
inline std::string Variable(const std::string& name) {
  const char* value = secure_getenv(name.c_str());
  return value != nullptr ? value : "";
}

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_OS_ENVIRONMENT_H_
