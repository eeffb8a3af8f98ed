#include "console/output/failure.h"

#include "common/base/status.h"
#include "console/output/text.h"

namespace peermap::cli {

int ExitCodeOrReport(const char* program, const std::function<int()>& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    PrintError(program, error.what());
    return CodeOf(error);
  }
}

ExitCode ExitCodeOfStatus(int status) {
  switch (static_cast<internal::Code>(status)) {
    case internal::Code::kInvalidArgument:
      return kExitUsage;
    case internal::Code::kUnavailable:
      return kExitNoDaemon;
    case internal::Code::kTimeout:
      return kExitTimeout;
    case internal::Code::kNotFound:
      return kExitNoObject;
    case internal::Code::kDenied:
      return kExitDenied;
    default:
      return kExitFailed;
  }
}

ExitCode CodeOf(const std::exception& error) {
  const auto* failure = dynamic_cast<const Failure*>(&error);
  return failure != nullptr ? failure->code() : kExitFailed;
}

}  // namespace peermap::cli
