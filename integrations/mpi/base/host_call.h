// The program's call, as the layer may pass it on to the host.
#ifndef PEERMAP_INTEGRATIONS_MPI_BASE_HOST_CALL_H_
#define PEERMAP_INTEGRATIONS_MPI_BASE_HOST_CALL_H_

#include "integrations/mpi/base/host.h"

namespace peermap::mpi {

enum class Form { kBlocking, kStarted, kPersistent };

// It refers to the call's parameters, so it sees a buffer that the layer has replaced.
class HostCall {
 public:
  template <typename Function>
  HostCall(const char* name, const Function& function, Form form, MPI_Request* request)
      : name_(name),
        function_(&function),
        invoke_([](const void* given) -> int { return (*static_cast<const Function*>(given))(); }),
        form_(form),
        request_(request) {}

  int operator()() const { return invoke_(function_); }
  const char* name() const { return name_; }
  Form form() const { return form_; }
  // Where the call leaves its request, unless it blocks.
  MPI_Request* request() const { return request_; }

 private:
  const char* name_;
  const void* function_;
  int (*invoke_)(const void*);
  Form form_;
  MPI_Request* request_;
};

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_BASE_HOST_CALL_H_
