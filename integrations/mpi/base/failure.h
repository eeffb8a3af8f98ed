// Errors travel as exceptions inside the layer, and reach the program as MPI errors.
#ifndef PEERMAP_INTEGRATIONS_MPI_BASE_FAILURE_H_
#define PEERMAP_INTEGRATIONS_MPI_BASE_FAILURE_H_

#include <stdexcept>
#include <string>

#include "integrations/mpi/base/host.h"

namespace peermap::mpi {

class Failure : public std::runtime_error {
 public:
  Failure(int error_class, const std::string& message)
      : std::runtime_error(message), error_class_(error_class) {}
  int error_class() const { return error_class_; }

 private:
  int error_class_;
};

// An error of the host's, which has been given to the program's error handler already.
struct HostFailure : std::exception {
  explicit HostFailure(int code) : code(code) {}
  int code;
};

inline void Check(int code) {
  if (code != MPI_SUCCESS) throw HostFailure(code);
}

// The object whose error handler a call uses.
struct Subject {
  MPI_Comm comm = MPI_COMM_SELF;
  MPI_Win window = MPI_WIN_NULL;
  MPI_File file = MPI_FILE_NULL;
};

// Call this in a catch block. It gives the error to the subject's handler, and returns a code whose
// text names the call. An exception from one of the program's own callbacks is thrown on.
int Raise(const char* call, const Subject& subject);

// Writes a line to standard error.
void Say(const std::string& text);

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BASE_FAILURE_H_
