#include "integrations/mpi/requests/host_completion.h"

#include <algorithm>

#include "integrations/mpi/requests/progress.h"
#include "integrations/mpi/requests/request.h"
#include "integrations/mpi/requests/results.h"

namespace peermap::mpi {

bool SuitsHost(const Completion& completion) {
  return completion.family != Family::kLook && MayBlockInHost() && Request::HostCanCompleteAll();
}

int CompleteInHost(const Completion& completion, MPI_Status*& statuses, Reports reports,
                   const int* found, const int* indices) {
  const auto& [call, family, count, handles] = completion;
  if (Request::NoneAreTracked() || handles == nullptr || count <= 0) return call();
  const std::vector<MPI_Request> before(handles, handles + count);
  std::vector<MPI_Status> own;
  if (statuses == MPI_STATUSES_IGNORE) {
    own.resize(reports == Reports::kOne ? 1 : count);
    statuses = own.data();
  }
  const int result = call();
  const int listed = reports == Reports::kListed ? std::min(*found, count) : count;
  std::vector<std::pair<int, std::shared_ptr<Request>>> ended;
  for (int i = 0; i < listed; ++i) {
    const int index = reports == Reports::kListed ? indices[i] : i;
    auto request = handles[index] != before[index] ? Request::Of(before[index]) : nullptr;
    if (!request) continue;
    const int place = reports == Reports::kOne ? 0 : i;
    const bool in_status = reports != Reports::kOne && result != MPI_SUCCESS;
    request->NoteCompleted(statuses[place], in_status ? statuses[place].MPI_ERROR : result);
    ended.emplace_back(place, std::move(request));
  }
  Results results(result, statuses);
  for (const auto& [place, request] : ended) {
    const int code = request->Wait(&statuses[place]);
    if (reports == Reports::kOne) return code;
    results.Add(place, code, listed);
  }
  return results.result();
}

}  // namespace peermap::mpi
