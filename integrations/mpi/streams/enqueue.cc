#include "integrations/mpi/streams/enqueue.h"

#include "integrations/mpi/collectives/arithmetic.h"
#include "integrations/mpi/node/node.h"
#include "integrations/mpi/requests/progress.h"
#include "integrations/mpi/requests/request.h"
#include "integrations/mpi/streams/lane.h"

namespace peermap::mpi {
namespace {

class Enqueued final : public Request {
 public:
  Enqueued(const HostCall& call, std::shared_ptr<Lane> lane, const Message& message, bool sends)
      : Request(call.name(), {message.comm}, Form::kStarted),
        lane_(std::move(lane)),
        transfer_(lane_->Post(message, sends, /*waits=*/false)),
        source_(sends ? std::nullopt : std::optional(message.peer)) {}

  bool IsReady() override {
    if (in_stream_ || !transfer_) return true;
    PerProcess<Node>().AdvanceHost();
    return peermap_request_synchronize(transfer_->get(), 0, nullptr) != PEERMAP_TIMEOUT;
  }
  int Cancel() override { return MPI_SUCCESS; }

  bool WaitInStream(MPI_Status* status) override {
    if (transfer_) transfer_->Wait(lane_->stream());
    if (source_) lane_->FillLater(transfer_, *source_, status);
    return in_stream_ = true;
  }

 private:
  int Close() override { return MPI_SUCCESS; }
  void Amend(MPI_Status& status) override {
    if (!in_stream_) FillStatus(transfer_.get(), source_.value_or(MPI_ANY_SOURCE), status);
    lane_->CheckEarlier();
  }

  const std::shared_ptr<Lane> lane_;
  const std::shared_ptr<peermap::Request> transfer_;
  const std::optional<int> source_;
  bool in_stream_ = false;
};

int LeaveToHost(const HostCall& call) {
  if (HostHasStreams()) return call();
  throw Failure(MPI_ERR_ARG, "the communicator or request has no GPU stream");
}

uint64_t BytesOnGpu(const Elements& elements) { return elements.FindGpu() ? elements.size() : 0; }

}  // namespace

int EnqueueMessage(const HostCall& call, const Message& message, bool sends, MPI_Status* status) {
  const std::shared_ptr<Lane> lane = Lane::Of(message.comm);
  if (!lane) return LeaveToHost(call);
  if (sends && message.peer != MPI_PROC_NULL) {
    PerProcess<Traffic>().enqueued += BytesOnGpu(message.elements());
  }
  if (call.form() == Form::kStarted) {
    return ConcludeAll(call, {message.comm},
                       {std::make_shared<Enqueued>(call, lane, message, sends)}, status);
  }
  if (sends && lane->TryToBuffer(message)) return MPI_SUCCESS;
  lane->FillLater(lane->Post(message, sends, /*waits=*/true), message.peer, status);
  return MPI_SUCCESS;
}

int EnqueueWaits(const HostCall& call, int count, MPI_Request* handles, MPI_Status* statuses) {
  for (int i = 0; i < count; ++i) {
    if (handles[i] == MPI_REQUEST_NULL) continue;
    const std::shared_ptr<Request> request = Request::Of(handles[i]);
    MPI_Status* status = statuses != MPI_STATUSES_IGNORE ? &statuses[i] : MPI_STATUS_IGNORE;
    if (!request || !request->WaitInStream(status)) return LeaveToHost(call);
    handles[i] = MPI_REQUEST_NULL;
    Check(request->Wait(MPI_STATUS_IGNORE));
  }
  return MPI_SUCCESS;
}

int EnqueueAllReduce(const HostCall& call, const Collective& collective) {
  const std::shared_ptr<Lane> lane = Lane::Of(collective.comm);
  if (!lane) return LeaveToHost(call);
  lane->CheckEarlier();
  const Operand& output = collective.output;
  const Elements elements = Elements::Of(*output.buffer, output.count, output.type);
  if (const auto how = elements.type ? FindArithmetic(output.type, collective.op) : std::nullopt) {
    const void* input = *collective.input.buffer;
    detail::Check(peermap_all_reduce(lane->group().get(),
                                     input != MPI_IN_PLACE ? input : *output.buffer, *output.buffer,
                                     elements.size() / how->element_bytes, how->type,
                                     how->reduction, lane->stream(), PEERMAP_FOREVER, nullptr));
    PerProcess<Traffic>().own_collectives +=
        BytesOnGpu(elements) +
        (input != MPI_IN_PLACE ? BytesOnGpu(Elements::At(input, elements)) : 0);
    return MPI_SUCCESS;
  }
  if (output.count > INT_MAX) throw Failure(MPI_ERR_COUNT, "this reduction has too many elements");
  peermap_status status = PEERMAP_TIMEOUT;
  Await([&] {
    PerProcess<Node>().AdvanceHost();
    if (status == PEERMAP_TIMEOUT) status = peermap_stream_synchronize(lane->stream(), 0);
    return status != PEERMAP_TIMEOUT;
  });
  detail::Check(status);
  const auto blocking = [&] {
    return HOST(Allreduce)(*collective.input.buffer, *output.buffer, static_cast<int>(output.count),
                           output.type, collective.op, collective.comm);
  };
  return collective.Run(HostCall(call.name(), blocking, Form::kBlocking, nullptr));
}

int FreeCommunicator(const HostCall& call, const MPI_Comm* comm) {
  int earlier = MPI_SUCCESS;
  std::shared_ptr<Lane> lane = comm != nullptr ? Lane::Of(*comm) : nullptr;
  try {
    if (lane) lane->CheckEarlier();
  } catch (const std::exception&) {
    earlier = Raise(call.name(), {*comm});
  }
  const int result = Communicator::End(call, comm);
  Lane::Retire(std::move(lane));
  return result != MPI_SUCCESS ? result : earlier;
}

}  // namespace peermap::mpi
