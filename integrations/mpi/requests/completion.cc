#include "integrations/mpi/requests/completion.h"

#include <algorithm>
#include <utility>

#include "integrations/mpi/requests/host_completion.h"
#include "integrations/mpi/requests/progress.h"
#include "integrations/mpi/requests/request.h"
#include "integrations/mpi/requests/results.h"

namespace peermap::mpi {
namespace {

#if MPI_VERSION >= 4
#define HOST_TEST(family, kind, ...)                                        \
  ((family) == Family::kLook ? HOST(Request_get_status_##kind)(__VA_ARGS__) \
                             : HOST(Test##kind)(__VA_ARGS__))
#else
#define HOST_TEST(family, kind, ...) HOST(Test##kind)(__VA_ARGS__)
#endif

// A call's requests, divided into the layer's active ones and the rest.
class Division {
 public:
  explicit Division(const Completion& completion)
      : family_(completion.family), handles_(const_cast<MPI_Request*>(completion.handles)) {
    for (int i = 0; handles_ != nullptr && i < completion.count; ++i) {
      auto request = Request::Of(handles_[i]);
      if (request && request->active()) own.emplace_back(i, std::move(request));
    }
    if (own.empty() && PerProcess<Progress>().idle()) return;
    if (handles_ == nullptr || completion.count <= 0) return;
    rest.assign(handles_, handles_ + completion.count);
    for (const auto& [index, request] : own) rest[index] = MPI_REQUEST_NULL;
  }

  // Whether the host can be left to do the whole call.
  bool plain() const { return rest.empty(); }

  // Waits for `done`, or tests it once, as the family demands.
  template <typename Done>
  bool Settle(Done done) const {
    if (family_ != Family::kWait) return Poll(done);
    Await(done);
    return true;
  }

  // MPICH advances a file's request only while it is tested. This test completes no request, except
  // that MPICH 4 completes all that it can once one has failed. The call must then report that.
  int AdvanceRest(MPI_Status* statuses) {
    if (std::ranges::count(rest, MPI_REQUEST_NULL) == std::ssize(rest)) return MPI_SUCCESS;
    std::vector<MPI_Request> tested = rest;
    tested.push_back(StartOwnHandle());
    std::vector<MPI_Status> found(tested.size());
    int ended = 0;
    const int result = HOST_TEST(family_, all, static_cast<int>(tested.size()), tested.data(),
                                 &ended, found.data());
    EndOwnHandle(tested.back());
    tested.pop_back();
    if (std::exchange(rest, tested) == tested) return MPI_SUCCESS;
    for (const auto& [index, request] : own) found[index].MPI_ERROR = MPI_ERR_PENDING;
    if (statuses != MPI_STATUSES_IGNORE) std::copy_n(found.begin(), rest.size(), statuses);
    return result;
  }

  // Gives the program what the host has done to the rest.
  void Restore() {
    if (family_ == Family::kLook) return;
    for (const auto& [index, request] : own) rest[index] = handles_[index];
    std::ranges::copy(rest, handles_);
  }

  int Complete(int index, Request& request, MPI_Status* status) const {
    if (family_ == Family::kLook) return request.Report(status);
    const int result = request.Finish(status);
    handles_[index] = request.handle;
    return result;
  }

  std::vector<std::pair<int, std::shared_ptr<Request>>> own;
  std::vector<MPI_Request> rest;

 private:
  Family family_;
  MPI_Request* handles_;
};

void SetFlag(int* flag, bool value) {
  if (flag != nullptr) *flag = value ? 1 : 0;
}

}  // namespace

int Completion::One(int* flag, MPI_Status*& status) const {
  if (SuitsHost(*this)) return CompleteInHost(*this, status, Reports::kOne);
  Division division(*this);
  if (division.plain()) return call();
  auto* handle = const_cast<MPI_Request*>(handles);
  Request* own = division.own.empty() ? nullptr : division.own[0].second.get();
  int result = MPI_SUCCESS;
  const bool done = division.Settle([&] {
    if (own != nullptr) return own->IsReady();
    int ended = 0;
    result = family == Family::kLook ? HOST(Request_get_status)(*handle, &ended, status)
                                     : HOST(Test)(handle, &ended, status);
    return ended != 0 || result != MPI_SUCCESS;
  });
  SetFlag(flag, done);
  return done && own != nullptr ? division.Complete(0, *own, status) : result;
}

int Completion::All(int* flag, MPI_Status*& statuses) const {
  if (SuitsHost(*this)) return CompleteInHost(*this, statuses, Reports::kEach);
  Division division(*this);
  if (division.plain()) return call();
  int result = MPI_SUCCESS;
  bool ready = false;
  const bool done = division.Settle([&] {
    // Every request is asked each time, since that advances it.
    ready = true;
    for (const auto& [index, request] : division.own) ready &= request->IsReady();
    if (!ready) {
      result = division.AdvanceRest(statuses);
      return result != MPI_SUCCESS;
    }
    int ended = 0;
    result = HOST_TEST(family, all, count, division.rest.data(), &ended, statuses);
    return ended != 0 || result != MPI_SUCCESS;
  });
  SetFlag(flag, done && ready);
  if (!done) return result;
  division.Restore();
  if (!ready) return result;
  Results results(result, statuses);
  for (const auto& [index, request] : division.own) {
    results.Add(index, division.Complete(index, *request, results.StatusAt(index)), count);
  }
  return results.result();
}

int Completion::Any(int* index, int* flag, MPI_Status*& status) const {
  if (SuitsHost(*this)) return CompleteInHost(*this, status, Reports::kOne);
  Division division(*this);
  if (division.plain()) return call();
  int result = MPI_SUCCESS;
  Request* ready = nullptr;
  const bool done = division.Settle([&] {
    for (const auto& [place, request] : division.own) {
      if (!request->IsReady()) continue;
      *index = place;
      ready = request.get();
      return true;
    }
    int ended = 0;
    result = HOST_TEST(family, any, count, division.rest.data(), index, &ended, status);
    return result != MPI_SUCCESS ||
           (ended != 0 && (*index != MPI_UNDEFINED || division.own.empty()));
  });
  SetFlag(flag, done);
  division.Restore();
  return ready != nullptr ? division.Complete(*index, *ready, status) : result;
}

int Completion::Some(int* found, int* indices, MPI_Status*& statuses) const {
  if (SuitsHost(*this)) return CompleteInHost(*this, statuses, Reports::kListed, found, indices);
  Division division(*this);
  if (division.plain()) return call();
  int result = MPI_SUCCESS;
  std::vector<std::pair<int, Request*>> ready;
  division.Settle([&] {
    for (const auto& [index, request] : division.own) {
      if (request->IsReady()) ready.emplace_back(index, request.get());
    }
    result = HOST_TEST(family, some, count, division.rest.data(), found, indices, statuses);
    if (*found == MPI_UNDEFINED && !division.own.empty()) *found = 0;
    return result != MPI_SUCCESS || *found != 0 || !ready.empty();
  });
  division.Restore();
  Results results(result, statuses);
  for (const auto& [index, request] : ready) {
    const int place = (*found)++;
    indices[place] = index;
    results.Add(place, division.Complete(index, *request, results.StatusAt(place)), place);
  }
  return results.result();
}

int StartAll(const HostCall& call, int count, MPI_Request* handles) {
  const auto is_own = [](MPI_Request handle) { return Request::Of(handle) != nullptr; };
  if (handles == nullptr || count <= 0 || std::none_of(handles, handles + count, is_own)) {
    return call();
  }
  for (int i = 0; i < count; ++i) {
    const auto request = Request::Of(handles[i]);
    const int result = request ? request->Start() : HOST(Start)(&handles[i]);
    if (result != MPI_SUCCESS) return result;
    if (request) handles[i] = request->handle;
  }
  return MPI_SUCCESS;
}

int Cancel(const HostCall& call, const MPI_Request* handle) {
  const auto request = handle != nullptr ? Request::Of(*handle) : nullptr;
  return request && request->active() ? request->Cancel() : call();
}

int Free(const HostCall& call, MPI_Request* handle) {
  const auto request = handle != nullptr ? Request::Of(*handle) : nullptr;
  if (!request) return call();
  *handle = MPI_REQUEST_NULL;
  const int result = request->Free();
  // Freed requests keep their buffers' copies and their offers until they have been seen to end.
  const Lock lock;
  PerProcess<Progress>().MakeIfDoubled();
  return result;
}

}  // namespace peermap::mpi
