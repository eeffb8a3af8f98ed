#include "integrations/mpi/base/failure.h"

#include <cstdio>
#include <map>

#include "common/os/mutex.h"
#include "integrations/mpi/base/process.h"

namespace peermap::mpi {
namespace {

// MPI cannot free an error code, and has room for only some thousands.
class ErrorCodes {
 public:
  int For(int error_class, std::string text) {
    constexpr size_t kMostCodes = 1000;
    // The least MPI_MAX_ERROR_STRING among the hosts, without the final zero.
    constexpr size_t kLongestText = 255;
    if (text.size() > kLongestText) text.resize(kLongestText);
    const internal::MutexLock lock(mutex_);
    if (const auto known = codes_.find(text); known != codes_.end()) return known->second;
    if (codes_.size() == kMostCodes) return error_class;
    int code = 0;
    HOST(Add_error_code)(error_class, &code);
    HOST(Add_error_string)(code, text.c_str());
    return codes_[text] = code;
  }

 private:
  internal::Mutex mutex_;
  std::map<std::string, int> codes_ PEERMAP_GUARDED_BY(mutex_);
};

int ClassOf(const Error& error) {
  if (error.code() == PEERMAP_EXHAUSTED) return MPI_ERR_NO_MEM;
  return error.code() == PEERMAP_INVALID_ARGUMENT ? MPI_ERR_BUFFER : MPI_ERR_OTHER;
}

}  // namespace

int Raise(const char* call, const Subject& subject) {
  int code = MPI_SUCCESS;
  const auto describe = [&](int error_class, const char* why) {
    code = PerProcess<ErrorCodes>().For(error_class, std::string("peermap: ") + call + ": " + why);
  };
  try {
    throw;
  } catch (const HostFailure& failure) {
    return failure.code;
  } catch (const Failure& failure) {
    describe(failure.error_class(), failure.what());
  } catch (const Error& error) {
    describe(ClassOf(error), error.what());
  } catch (const std::bad_alloc&) {
    describe(MPI_ERR_NO_MEM, "there is not enough host memory");
  }
  if (subject.file != MPI_FILE_NULL) {
    HOST(File_call_errhandler)(subject.file, code);
  } else if (subject.window != MPI_WIN_NULL) {
    HOST(Win_call_errhandler)(subject.window, code);
  } else {
    HOST(Comm_call_errhandler)(subject.comm, code);
  }
  return code;
}

void Say(const std::string& text) { std::fputs(("peermap: " + text + "\n").c_str(), stderr); }

}  // namespace peermap::mpi
