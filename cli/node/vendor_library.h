// A C library that is loaded at run time, and whose functions return 0 for success.
#ifndef PEERMAP_CLI_NODE_VENDOR_LIBRARY_H_
#define PEERMAP_CLI_NODE_VENDOR_LIBRARY_H_

#include <dlfcn.h>

#include <initializer_list>

namespace peermap::cli {

// It is never unloaded.
class VendorLibrary {
 public:
  static constexpr int kLacksFunction = -1;

  // Loads the first of these files that exists.
  VendorLibrary(std::initializer_list<const char*> files) {
    for (const char* file : files) {
      if (handle_ == nullptr) handle_ = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    }
  }

  explicit operator bool() const { return handle_ != nullptr; }

  // The arguments must have exactly the types of the function's parameters.
  template <typename... Arguments>
  int Call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(handle_, name));
    return function != nullptr ? function(arguments...) : kLacksFunction;
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_NODE_VENDOR_LIBRARY_H_
