#include "client/api/policy.h"

#include <cstdlib>
#include <initializer_list>

#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/channels/copier.h"
#include "common/os/environment.h"

namespace peermap::internal {
namespace {

// In lower case, without white space or quotes round it. Empty if it is not set.
std::string WordIn(const char* name) {
  std::string word(Strip(Variable(name), " \t\r\n\"'"));
  for (char& c : word) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return word;
}

// `words` are the values from 1 up.
template <typename Enum>
Status Choose(int option, const char* variable, std::initializer_list<std::string_view> words,
              Enum* value) {
  if (option < 0 || std::cmp_greater(option, words.size())) {
    return Fail(Code::kInvalidArgument, "the policy's field for ", variable, " cannot be ", option);
  }
  std::string word = option == 0 ? WordIn(variable) : "";
  if (option != 0) *value = static_cast<Enum>(option);
  if (word.empty()) return {};
  const std::string given = word;
  if (word == "1" || word == "true" || word == "on") word = "yes";
  if (word == "0" || word == "false" || word == "off") word = "no";
  if (const auto found = std::ranges::find(words, word); found != words.end()) {
    *value = static_cast<Enum>(found - words.begin() + 1);
    return {};
  }
  std::string all;
  for (const std::string_view one : words) all += Concat(all.empty() ? "" : ", ", one);
  return Fail(Code::kInvalidArgument, variable, " is \"", Printable(given), "\"; give one of ",
              all);
}

// Every GPU that the process can see. It starts the drivers.
std::vector<Backends::Device> AllGpus() {
  std::vector<Backends::Device> gpus;
  for (const BackendKind kind : kGpuBackends) {
    const Result<Backend*> backend = PerProcess<Backends>().Load(kind);
    const Result<int> count = backend.ok() ? (*backend)->DeviceCount() : backend.status();
    for (int device = 0; count.ok() && device < *count; ++device)
      gpus.push_back({*backend, device});
  }
  return gpus;
}

Status CheckPeerToPeer() {
  const std::vector<Backends::Device> gpus = AllGpus();
  for (const auto& [backend, device] : gpus) {
    for (const auto& [other, peer] : gpus) {
      PEERMAP_LET(const bool can, backend == other ? backend->CanAccessPeer(device, peer) : false);
      if (can) continue;
      return Fail(Code::kUnsupported, DeviceName(backend->kind(), device),
                  " has no peer access to ", DeviceName(other->kind(), peer),
                  "; prefer it instead, or hide one of the two");
    }
  }
  return {};
}

Status CheckSmallCopies(const HandlePolicy& policy) {
  if (policy.device_api == Choice::kNo) return Fail(Code::kUnsupported, "they need the device API");
  const std::vector<Backends::Device> gpus = AllGpus();
  if (gpus.empty()) return Fail(Code::kUnsupported, "this process sees no GPU");
  for (const Backends::Device& gpu : gpus) PEERMAP_TRY(PerProcess<Copier>().CheckSmallCopies(gpu));
  return {};
}

}  // namespace

Result<HandlePolicy> ReadPolicy(const peermap_policy* options) {
  PEERMAP_LET(const peermap_policy given, ReadOptions(options));
  HandlePolicy policy;
  PEERMAP_TRY(Choose(NumberOf(given.peer_to_peer), "PEERMAP_PEER_TO_PEER",
                     {"enabled", "required", "preferred", "disabled"}, &policy.peer_to_peer));
  PEERMAP_TRY(
      Choose(NumberOf(given.device_api), "PEERMAP_DEVICE_API", {"yes", "no"}, &policy.device_api));
  PEERMAP_TRY(Choose(NumberOf(given.small_copies), "PEERMAP_SMALL_COPIES", {"yes", "no", "auto"},
                     &policy.small_copies));
  if (given.small_copy_limit != 0) {
    policy.small_copy_limit = given.small_copy_limit;
  } else if (const std::string text = WordIn("PEERMAP_SMALL_COPY_LIMIT"); !text.empty()) {
    const std::optional<uint64_t> limit = ParseSize(text);
    if (!limit) {
      return Fail(Code::kInvalidArgument, "PEERMAP_SMALL_COPY_LIMIT is \"", Printable(text),
                  "\"; give a size, such as 4096 or 16KiB");
    }
    policy.small_copy_limit = *limit;
  }
  if (policy.peer_to_peer == PeerToPeer::kRequired)
    PEERMAP_TRY(CheckPeerToPeer().While("peer-to-peer is required"));
  if (policy.small_copies == Choice::kYes)
    PEERMAP_TRY(CheckSmallCopies(policy).While("small copies are demanded"));
  return policy;
}

}  // namespace peermap::internal

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

peermap_status peermap_get_policy(peermap_client client, peermap_policy* policy) {
  return Guarded([&]() -> Status {
    HandlePolicy own;
    PEERMAP_TRY(ReadClient(client, &own).status());
    return WriteSized<peermap_policy>(
        {.peer_to_peer = static_cast<peermap_peer_to_peer>(own.peer_to_peer),
         .device_api = static_cast<peermap_choice>(own.device_api),
         .small_copies = static_cast<peermap_choice>(own.small_copies),
         .small_copy_limit = own.small_copy_limit},
        policy);
  });
}
