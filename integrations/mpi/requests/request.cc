#include "integrations/mpi/requests/request.h"

#include <utility>

#include "integrations/mpi/base/handle_table.h"
#include "integrations/mpi/requests/progress.h"

namespace peermap::mpi {

using Requests = HandleTable<MPI_Request, Request>;

namespace {

std::atomic<size_t> tracked = 0;
std::atomic<size_t> beyond_host = 0;

}  // namespace

// Finishes a request that the program has freed.
class Request::Orphan final : public Task {
 public:
  explicit Orphan(std::shared_ptr<Request> request) : request_(std::move(request)) {}

  Next Step(Copies& /*copies*/) override {
    return request_->IsReady() ? Next::kEnded : Next::kWaits;
  }
  void End(std::exception_ptr /*failure*/) override {
    request_->Finish(MPI_STATUS_IGNORE);
    if (request_->handle != MPI_REQUEST_NULL) request_->Free();
  }

 private:
  const std::shared_ptr<Request> request_;
};

std::shared_ptr<Request> Request::Of(MPI_Request handle) {
  return PerProcess<Requests>().Find(handle);
}

bool Request::HostCanCompleteAll() { return beyond_host == 0; }

bool Request::NoneAreTracked() { return tracked == 0; }

Request::Request(const char* call, const Subject& subject, Form form)
    : call_(call),
      subject_(subject),
      communicator_(Communicator::Of(subject.comm)),
      persistent_(form == Form::kPersistent),
      active_(!persistent_) {}

void Request::Track() {
  tracked_ = handle;
  ++tracked;
  if (!HostCanComplete()) ++beyond_host;
  PerProcess<Requests>().Set(handle, shared_from_this());
}

int Request::Fail() const {
  return Raise(call_, communicator_ && communicator_->freed ? Subject() : subject_);
}

// The host may give the handle to another thread as soon as it has been freed.
void Request::Untrack() {
  if (tracked_ == MPI_REQUEST_NULL) return;
  --tracked;
  if (!HostCanComplete()) --beyond_host;
  PerProcess<Requests>().Take(std::exchange(tracked_, MPI_REQUEST_NULL), this);
}

void Request::NoteCompleted(const MPI_Status& status, int result) {
  Untrack();
  handle = MPI_REQUEST_NULL;
  status_ = status;
  host_result_ = result;
}

// MPICH gives a persistent request's status only once, even to MPI_Request_get_status.
bool Request::IsReady() {
  if (host_result_) return true;
  int done = 0;
  const int result = MustKeepHandle() ? HOST(Request_get_status)(handle, &done, &status_)
                                      : HOST(Test)(&handle, &done, &status_);
  if (done != 0 || result != MPI_SUCCESS) host_result_ = result;
  return host_result_.has_value();
}

int Request::Close() {
  if (!persistent_ && handle != MPI_REQUEST_NULL) host_result_ = HOST(Wait)(&handle, &status_);
  return host_result_.value_or(MPI_SUCCESS);
}

int Request::Cancel() {
  const Lock lock;
  return host_result_ ? MPI_SUCCESS : HOST(Cancel)(&handle);
}

void Request::Begin() { Check(HOST(Start)(&handle)); }

int Request::Start() try {
  if (active_) throw Failure(MPI_ERR_REQUEST, "the request is still active");
  host_result_.reset();
  delivered_ = false;
  // Open MPI may start a buffered send under a new handle.
  Untrack();
  Begin();
  Track();
  active_ = true;
  return MPI_SUCCESS;
} catch (const std::exception&) {
  if (tracked_ == MPI_REQUEST_NULL) Track();
  return Fail();
}

int Request::Report(MPI_Status* status) {
  int result = MPI_SUCCESS;
  MPI_Status amended = status_;
  try {
    if (!std::exchange(delivered_, true)) Deliver();
    Amend(amended);
  } catch (const std::exception&) {
    result = Fail();
  }
  if (status != MPI_STATUS_IGNORE) {
    amended.MPI_ERROR = status->MPI_ERROR;
    *status = amended;
  }
  return result;
}

int Request::Finish(MPI_Status* status) {
  const auto self = shared_from_this();
  Untrack();
  const int result = Close();
  active_ = false;
  // Some hosts free a persistent request that has failed.
  if (persistent_ && handle != MPI_REQUEST_NULL) Track();
  const int own = Report(status);
  return result != MPI_SUCCESS ? result : own;
}

int Request::Wait(MPI_Status* status) {
  Await([this] { return IsReady(); });
  return Finish(status);
}

int Request::Conclude(const HostCall& call, MPI_Status* status) {
  if (call.form() == Form::kBlocking) return Wait(status);
  Track();
  *call.request() = handle;
  return MPI_SUCCESS;
}

int Request::Free() {
  const auto self = shared_from_this();
  Untrack();
  if (!active_) return HOST(Request_free)(&handle);
  const Lock lock;
  if (IsReady()) {
    Orphan(self).End(nullptr);
  } else {
    PerProcess<Progress>().Add(std::make_shared<Orphan>(self));
  }
  return MPI_SUCCESS;
}

namespace {

class Composite final : public Request {
 public:
  Composite(const HostCall& call, const Subject& subject,
            std::vector<std::shared_ptr<Request>> parts)
      : Request(call.name(), subject, call.form()), parts_(std::move(parts)) {
    if (call.form() == Form::kBlocking) return;
    handle = StartOwnHandle();
  }

  bool IsReady() override {
    bool ready = true;
    for (const auto& part : parts_) ready &= part->IsReady();
    if (!ready) return false;
    for (const auto& part : std::exchange(parts_, {})) {
      if (const int result = part->Finish(&status_); result != MPI_SUCCESS) result_ = result;
    }
    return true;
  }

  bool WaitInStream(MPI_Status* status) override {
    if (!parts_.empty()) return parts_[0]->WaitInStream(status);
    if (status != MPI_STATUS_IGNORE) *status = status_;
    return true;
  }

  int Cancel() override {
    const Lock lock;
    return parts_.size() == 1 ? parts_[0]->Cancel() : MPI_SUCCESS;
  }

 private:
  bool HostCanComplete() const override { return false; }
  int Close() override { return handle != MPI_REQUEST_NULL ? EndOwnHandle(handle) : MPI_SUCCESS; }
  void Amend(MPI_Status& /*status*/) override { Check(result_); }

  std::vector<std::shared_ptr<Request>> parts_;
  int result_ = MPI_SUCCESS;
};

}  // namespace

MPI_Request StartOwnHandle() {
  MPI_Request handle = MPI_REQUEST_NULL;
  Check(HOST(Grequest_start)(
      [](void* /*none*/, MPI_Status* status) -> int {
        *status = EmptyStatus();
        return MPI_SUCCESS;
      },
      [](void* /*none*/) -> int { return MPI_SUCCESS; },
      [](void* /*none*/, int /*complete*/) -> int { return MPI_SUCCESS; }, nullptr, &handle));
  return handle;
}

int EndOwnHandle(MPI_Request& handle) {
  HOST(Grequest_complete)(handle);
  return HOST(Wait)(&handle, MPI_STATUS_IGNORE);
}

int ConcludeAll(const HostCall& call, const Subject& subject,
                std::vector<std::shared_ptr<Request>> parts, MPI_Status* status) {
  if (parts.size() == 1 && call.form() != Form::kStarted) return parts[0]->Conclude(call, status);
  return std::make_shared<Composite>(call, subject, std::move(parts))->Conclude(call, status);
}

}  // namespace peermap::mpi
