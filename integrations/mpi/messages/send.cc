#include "integrations/mpi/messages/send.h"

#include "integrations/mpi/buffers/shadow.h"
#include "integrations/mpi/messages/outbox.h"
#include "integrations/mpi/messages/transfer.h"
#include "integrations/mpi/streams/lane.h"

namespace peermap::mpi {
namespace {

std::optional<int> FindReceiver(const Communicator* communicator, int peer) {
  return communicator != nullptr ? communicator->FindOnNode(peer) : std::nullopt;
}

Address AddressFromHere(const Communicator& communicator, int tag) {
  return {communicator.id, tag, PerProcess<Node>().index()};
}

int PostSend(Mode mode, bool persistent, const Message& message, MPI_Request* request) {
  const auto& [buffer, count, type, peer, tag, comm] = message;
#define PEERMAP_POST(started, init)                                               \
  (persistent ? HOST_COUNTED(init, buffer, count, type, peer, tag, comm, request) \
              : HOST_COUNTED(started, buffer, count, type, peer, tag, comm, request))
  if (mode == Mode::kStandard) return PEERMAP_POST(Isend, Send_init);
  if (mode == Mode::kSynchronous) return PEERMAP_POST(Issend, Ssend_init);
  return mode == Mode::kReady ? PEERMAP_POST(Irsend, Rsend_init) : PEERMAP_POST(Ibsend, Bsend_init);
#undef PEERMAP_POST
}

// A persistent one has two requests of the host, and each start uses one of them: `handle` for the
// bytes themselves, or the placeholder for an offer.
class Sending final : public Request {
 public:
  Sending(const char* call, Form form, Mode mode, const Message& message, std::optional<Device> gpu)
      : Request(call, {message.comm}, form),
        mode_(mode),
        message_(message),
        elements_(message.elements()),
        gpu_(message.peer != MPI_PROC_NULL ? gpu : std::nullopt),
        receiver_(FindReceiver(communicator(), message.peer)) {}
  Sending(const Sending&) = delete;
  Sending& operator=(const Sending&) = delete;
  ~Sending() override {
    if (placeholder_ != MPI_REQUEST_NULL) HOST(Request_free)(&placeholder_);
  }

  // Whether the host can be given the buffer as it is.
  bool plain() const { return !gpu_ || (!receiver_ && elements_.SuitHost(*gpu_)); }

  void Post(bool copy) {
    if (gpu_ && receiver_ && mode_ != Mode::kBuffered && !copy) {
      block_ = elements_.AsGpuBlock(elements_.size());
    }
    if (!persistent() && TryToOffer()) return;
    Message posted = message_;
    if (copy ? elements_.size() != 0 && message_.peer != MPI_PROC_NULL : !plain()) {
      shadow_.emplace(std::vector{elements_}, gpu_);
      posted.buffer = shadow_->Translate(elements_.address);
    }
    if (!persistent()) Prepare();
    Check(PostSend(mode_, persistent(), posted, &handle));
    if (persistent() && block_) PostPlaceholder(&placeholder_);
  }

  // For giving the bytes themselves to the host.
  void Prepare() {
    if (elements_.has_no_bytes()) CountEmpty(communicator(), message_.peer, message_.tag);
    if (shadow_) shadow_->Download();
    Traffic& traffic = PerProcess<Traffic>();
    if (gpu_) (shadow_ ? traffic.staged : traffic.passed) += elements_.size();
  }

  bool IsReady() override { return outgoing_ ? outgoing_->ended() : Request::IsReady(); }

  // A cancellation may fail, but the send must then end without the receiver's help.
  int Cancel() override {
    if (!outgoing_) return Request::Cancel();
    const Lock lock;
    outgoing_->Hurry();
    return MPI_SUCCESS;
  }

 private:
  void Begin() override {
    outgoing_ = nullptr;
    // The previous message may have been spilled, and still be unmatched.
    int free = 0;
    if (block_) Check(HOST(Test)(&placeholder_, &free, MPI_STATUS_IGNORE));
    if (free != 0 && TryToOffer()) return;
    Prepare();
    Request::Begin();
  }

  int Close() override {
    if (!outgoing_) return Request::Close();
    return persistent() ? MPI_SUCCESS : HOST(Request_free)(&handle);
  }

  void Amend(MPI_Status& /*status*/) override {
    if (outgoing_) outgoing_->ThrowIfFailed();
  }

  void PostPlaceholder(MPI_Request* request) const {
    const Message empty{nullptr, 0, MPI_BYTE, message_.peer, message_.tag, message_.comm};
    Check(PostSend(Mode::kSynchronous, persistent(), empty, request));
  }

  bool TryToOffer() {
    if (!block_ || !receiver_ || !gpu_ || message_.tag < 0) return false;
    Node& node = PerProcess<Node>();
    const std::optional<Exported> source = node.Export(*block_);
    const Address address = AddressFromHere(*communicator(), message_.tag);
    const Lock lock;
    if (!source || node.EmptiesFor(address, *receiver_) != 0) return false;
    Offer* offer = PerProcess<Outbox>().Publish(address, *receiver_, *source, *block_, *gpu_);
    if (offer == nullptr) return false;
    if (persistent()) {
      Check(HOST(Start)(&placeholder_));
    } else {
      PostPlaceholder(&handle);
    }
    // Many programs count on MPI to buffer a small message.
    const bool eager = mode_ != Mode::kSynchronous && block_->size() <= Offer::kSmall;
    outgoing_ = std::make_shared<Outgoing>(*offer, *gpu_, *block_,
                                           persistent() ? placeholder_ : handle, eager);
    PerProcess<Progress>().Add(outgoing_);
    return true;
  }

  const Mode mode_;
  const Message message_;
  const Elements elements_;
  const std::optional<Device> gpu_;
  const std::optional<int> receiver_;
  // Set if the buffer can be offered.
  std::optional<Block> block_;
  std::optional<Shadow> shadow_;
  MPI_Request placeholder_ = MPI_REQUEST_NULL;
  std::shared_ptr<Outgoing> outgoing_;
};

}  // namespace

void CountEmpty(const Communicator* communicator, int peer, int tag) {
  const std::optional<int> receiver = FindReceiver(communicator, peer);
  if (!receiver || tag < 0) return;
  const Lock lock;
  ++PerProcess<Node>().EmptiesFor(AddressFromHere(*communicator, tag), *receiver);
}

int Send(const HostCall& call, Mode mode, const Message& message) {
  Lane::RefuseUnqueued(message.comm);
  const Elements elements = message.elements();
  const std::optional<Device> gpu = elements.FindGpu();
  if (!gpu && !elements.has_no_bytes()) return call();
  if (!gpu && call.form() != Form::kPersistent) {
    CountEmpty(Communicator::Of(message.comm).get(), message.peer, message.tag);
    return call();
  }
  const auto sending = std::make_shared<Sending>(call.name(), call.form(), mode, message, gpu);
  if (gpu && sending->plain()) {
    sending->Prepare();
    return call();
  }
  sending->Post(/*copy=*/false);
  return ConcludeAll(call, {message.comm}, {sending}, MPI_STATUS_IGNORE);
}

std::shared_ptr<Request> StartSend(const char* call, const Message& message, bool copy) {
  const auto sending = std::make_shared<Sending>(call, Form::kStarted, Mode::kStandard, message,
                                                 message.elements().FindGpu());
  sending->Post(copy);
  return sending;
}

}  // namespace peermap::mpi
