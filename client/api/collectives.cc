// Collectives.
#include <bit>

#include "client/api/boundary.h"
#include "client/api/handles.h"
#include "client/groups/group.h"
#include "peermap.h"

using namespace peermap::internal;  // NOLINT(google-build-using-namespace): C names are global

namespace {

static_assert(PEERMAP_BOOL - 1 == Signature::kBool);
static_assert(PEERMAP_FLOAT16 - 1 == static_cast<int>(Element::kFloat16));
static_assert(PEERMAP_BIT_XOR - 1 == static_cast<int>(Operator::kXor));

// A call's arguments as the caller gave them.
struct Given {
  Verb verb;
  const void* input;
  void* output;
  size_t count;
  int type;
  int reduction = PEERMAP_SUM;
  int32_t root = 0;
  const size_t* input_counts = nullptr;
  const size_t* output_counts = nullptr;
};

Result<Arguments> ReadArguments(const Given& given, size_t ranks) {
  if (given.type < PEERMAP_INT8 || given.type > PEERMAP_BOOL) {
    return Fail(Code::kInvalidArgument, given.type, " is not a peermap_type");
  }
  if (given.reduction < PEERMAP_SUM || given.reduction > PEERMAP_BIT_XOR) {
    return Fail(Code::kInvalidArgument, given.reduction, " is not a peermap_reduction");
  }
  Arguments arguments{.signature = {.verb = given.verb,
                                    .type = static_cast<uint8_t>(given.type - 1),
                                    .operation = static_cast<Operator>(given.reduction - 1),
                                    .root = given.root,
                                    .count = given.count},
                      .input = std::bit_cast<uintptr_t>(given.input),
                      .output = std::bit_cast<uintptr_t>(given.output)};
  if (given.verb != Verb::kUnevenAllToAll) return arguments;
  PEERMAP_TRY(CheckGiven(given.input_counts, "the array of input counts"));
  PEERMAP_TRY(CheckGiven(given.output_counts, "the array of output counts"));
  arguments.send_counts = {given.input_counts, ranks};
  arguments.receive_counts = {given.output_counts, ranks};
  return arguments;
}

peermap_status PostCollective(peermap_group group, const Given& given, peermap_stream stream,
                              peermap_timeout timeout, peermap_request* request) {
  return Guarded([&]() -> Status {
    PEERMAP_LET(const auto joined, ReadHandle<Group>(group.id, "group"));
    PEERMAP_LET(const Arguments arguments, ReadArguments(given, joined->membership().size));
    PEERMAP_LET(const auto queue, ReadStream(joined->policy(), stream));
    auto posted = joined->poster().Post(arguments, *queue, request != nullptr, After(timeout));
    PEERMAP_TRY(posted.status().While("cannot post the ", arguments.signature.VerbName()));
    if (request != nullptr) request->id = PerProcess<Handles<Posted>>().Add(std::move(*posted));
    return {};
  });
}

}  // namespace

peermap_status peermap_group_barrier(peermap_group group, peermap_stream stream) {
  return PostCollective(group, {Verb::kBarrier, nullptr, nullptr, 0, PEERMAP_INT8}, stream,
                        PEERMAP_FOREVER, nullptr);
}

peermap_status peermap_all_reduce(peermap_group group, const void* input, void* output,
                                  size_t count, peermap_type type, peermap_reduction reduction,
                                  peermap_stream stream, peermap_timeout timeout,
                                  peermap_request* request) {
  return PostCollective(
      group, {Verb::kAllReduce, input, output, count, NumberOf(type), NumberOf(reduction)}, stream,
      timeout, request);
}

peermap_status peermap_reduce(peermap_group group, const void* input, void* output, size_t count,
                              peermap_type type, peermap_reduction reduction, int32_t root,
                              peermap_stream stream, peermap_timeout timeout,
                              peermap_request* request) {
  return PostCollective(
      group, {Verb::kReduce, input, output, count, NumberOf(type), NumberOf(reduction), root},
      stream, timeout, request);
}

peermap_status peermap_reduce_scatter(peermap_group group, const void* input, void* output,
                                      size_t count, peermap_type type, peermap_reduction reduction,
                                      peermap_stream stream, peermap_timeout timeout,
                                      peermap_request* request) {
  return PostCollective(
      group, {Verb::kReduceScatter, input, output, count, NumberOf(type), NumberOf(reduction)},
      stream, timeout, request);
}

peermap_status peermap_broadcast(peermap_group group, void* data, size_t count, peermap_type type,
                                 int32_t root, peermap_stream stream, peermap_timeout timeout,
                                 peermap_request* request) {
  return PostCollective(group,
                        {Verb::kBroadcast, data, data, count, NumberOf(type), PEERMAP_SUM, root},
                        stream, timeout, request);
}

peermap_status peermap_all_gather(peermap_group group, const void* input, void* output,
                                  size_t count, peermap_type type, peermap_stream stream,
                                  peermap_timeout timeout, peermap_request* request) {
  return PostCollective(group, {Verb::kAllGather, input, output, count, NumberOf(type)}, stream,
                        timeout, request);
}

peermap_status peermap_gather(peermap_group group, const void* input, void* output, size_t count,
                              peermap_type type, int32_t root, peermap_stream stream,
                              peermap_timeout timeout, peermap_request* request) {
  return PostCollective(group,
                        {Verb::kGather, input, output, count, NumberOf(type), PEERMAP_SUM, root},
                        stream, timeout, request);
}

peermap_status peermap_scatter(peermap_group group, const void* input, void* output, size_t count,
                               peermap_type type, int32_t root, peermap_stream stream,
                               peermap_timeout timeout, peermap_request* request) {
  return PostCollective(group,
                        {Verb::kScatter, input, output, count, NumberOf(type), PEERMAP_SUM, root},
                        stream, timeout, request);
}

peermap_status peermap_all_to_all(peermap_group group, const void* input, void* output,
                                  size_t count, peermap_type type, peermap_stream stream,
                                  peermap_timeout timeout, peermap_request* request) {
  return PostCollective(group, {Verb::kAllToAll, input, output, count, NumberOf(type)}, stream,
                        timeout, request);
}

peermap_status peermap_all_to_all_uneven(peermap_group group, const void* input,
                                         const size_t* input_counts, void* output,
                                         const size_t* output_counts, peermap_type type,
                                         peermap_stream stream, peermap_timeout timeout,
                                         peermap_request* request) {
  return PostCollective(group,
                        {Verb::kUnevenAllToAll, input, output, 0, NumberOf(type), PEERMAP_SUM, 0,
                         input_counts, output_counts},
                        stream, timeout, request);
}
