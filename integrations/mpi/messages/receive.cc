#include "integrations/mpi/messages/receive.h"

#include "integrations/mpi/base/handle_table.h"
#include "integrations/mpi/buffers/shadow.h"
#include "integrations/mpi/messages/inbox.h"
#include "integrations/mpi/messages/transfer.h"
#include "integrations/mpi/streams/lane.h"

namespace peermap::mpi {
namespace {

// A message that a probe has taken.
struct Matched {
  Offer* offer;
  MPI_Comm comm;
};
using MatchedMessages = HandleTable<MPI_Message, Matched>;

[[noreturn]] void ThrowTruncated() {
  throw Failure(MPI_ERR_TRUNCATE, "the message is longer than the receive buffer");
}

// Not for a probe's status, in which MPICH leaves this as it was.
bool IsCancelled(const MPI_Status& status) {
  int cancelled = 0;
  HOST(Test_cancelled)(&status, &cancelled);
  return cancelled != 0;
}

std::shared_ptr<Incoming> Fetch(Offer& offer, const Elements& room, std::optional<Device> gpu) {
  auto incoming = std::make_shared<Incoming>(offer, room, gpu);
  PerProcess<Progress>().Add(incoming);
  return incoming;
}

void Describe(const Incoming& incoming, MPI_Status& status) {
  SetBytes(status, static_cast<MPI_Count>(incoming.size()));
  incoming.ThrowIfFailed();
  if (incoming.truncated()) ThrowTruncated();
}

bool MayBeFromNode(const Communicator* communicator, int peer) {
  if (communicator == nullptr || communicator->neighbours.empty()) return false;
  return peer == MPI_ANY_SOURCE || communicator->FindOnNode(peer);
}

class Receiving final : public Request, private Inbox::Open {
 public:
  Receiving(const char* call, Form form, const Message& message, std::optional<Device> gpu)
      : Request(call, {message.comm}, form),
        message_(message),
        room_(message.elements()),
        gpu_(gpu) {
    if (gpu && !room_.SuitHost(*gpu)) {
      shadow_.emplace(std::vector{room_}, gpu);
      message_.buffer = shadow_->Translate(room_.address);
    }
    // Without room for a byte, a truncated message would look like an empty one.
    if (room_.has_no_bytes())
      message_ = {&spare_, 1, MPI_BYTE, message.peer, message.tag, message.comm};
  }

  void Post() {
    const auto& [given, count, type, peer, tag, comm] = message_;
    void* buffer = const_cast<void*>(given);
    const Lock lock;
    Check(persistent() ? HOST_COUNTED(Recv_init, buffer, count, type, peer, tag, comm, &handle)
                       : HOST_COUNTED(Irecv, buffer, count, type, peer, tag, comm, &handle));
    if (!persistent()) Enter();
  }

  void PostMatched(MPI_Message* matched, Offer* offer) {
    void* buffer = const_cast<void*>(message_.buffer);
    const Lock lock;
    Check(HOST_COUNTED(Imrecv, buffer, message_.count, message_.type, matched, &handle));
    if (offer != nullptr) incoming_ = Fetch(*offer, room_, gpu_);
  }

  bool IsReady() override { return Resolve() && (!incoming_ || incoming_->ended()); }

 private:
  void Begin() override {
    const Lock lock;
    incoming_ = nullptr;
    Request::Begin();
    Enter();
  }

  void Enter() {
    if (!MayBeFromNode(communicator(), message_.peer)) return;
    sender_ = communicator()->FindOnNode(message_.peer);
    place_ = PerProcess<Inbox>().Add(*this);
    if (gpu_) sweeping_ = PerProcess<Inbox>().KeepSweeping();
  }

  bool CouldMatch(const Address& address) const override {
    return address.communicator == communicator()->id &&
           (message_.tag == MPI_ANY_TAG || message_.tag == address.tag) &&
           (!sender_ || sender_ == address.sender);
  }

  bool Resolve() override {
    if (!Request::IsReady()) return false;
    if (!place_) return true;
    Inbox& inbox = PerProcess<Inbox>();
    const auto address = Inbox::AddressOf(*communicator(), status_);
    if (address && host_result_ == MPI_SUCCESS && !IsCancelled(status_)) {
      if (!inbox.IsTurnOf(*place_, *address)) return false;
      if (Offer* offer = inbox.Take(*address)) incoming_ = Fetch(*offer, room_, gpu_);
    }
    inbox.Close(*place_);
    place_.reset();
    sweeping_ = nullptr;
    return true;
  }

  void Deliver() override {
    if (shadow_ && !incoming_ && !IsCancelled(status_)) shadow_->Upload(BytesIn(status_));
  }

  void Amend(MPI_Status& status) override {
    if (incoming_) return Describe(*incoming_, status);
    if (!room_.has_no_bytes() || IsCancelled(status) || BytesIn(status) == 0) return;
    SetBytes(status, 0);
    if (host_result_ == MPI_SUCCESS) ThrowTruncated();
  }

  // As the host is given it.
  Message message_;
  const Elements room_;
  const std::optional<Device> gpu_;
  std::optional<Shadow> shadow_;
  char spare_ = 0;
  std::optional<int> sender_;
  std::optional<Inbox::Place> place_;
  std::shared_ptr<void> sweeping_;
  std::shared_ptr<Incoming> incoming_;
};

// Completes the status of a probe that has found a message. The Lock must be held.
void Identify(MPI_Comm comm, const MPI_Message* matched, MPI_Status& status) {
  const auto communicator = Communicator::Of(comm);
  const auto address = communicator ? Inbox::AddressOf(*communicator, status) : std::nullopt;
  Inbox& inbox = PerProcess<Inbox>();
  if (address) inbox.AwaitLastTurn(*address);
  if (const Offer* offer = address ? inbox.Peek(*address) : nullptr) {
    SetBytes(status, static_cast<MPI_Count>(offer->size()));
  }
  if (matched == nullptr || *matched == MPI_MESSAGE_NO_PROC) return;
  Offer* offer = address ? inbox.Take(*address) : nullptr;
  PerProcess<MatchedMessages>().Set(*matched, std::make_shared<Matched>(offer, comm));
}

}  // namespace

int ReceiveInHost(const HostCall& call, const Message& message, MPI_Status*& status) {
  MPI_Status own;
  MPI_Status* const given = status;
  MPI_Status& filled = given != MPI_STATUS_IGNORE ? *given : own;
  status = &filled;
  const int result = call();
  status = given;
  if (result != MPI_SUCCESS || BytesIn(filled) != 0) return result;
  const auto communicator = Communicator::Of(message.comm);
  const auto address = communicator ? Inbox::AddressOf(*communicator, filled) : std::nullopt;
  if (!address) return result;
  const Lock lock;
  PerProcess<Inbox>().AwaitLastTurn(*address);
  if (Offer* offer = PerProcess<Inbox>().Take(*address)) {
    const auto incoming = Fetch(*offer, message.elements(), std::nullopt);
    Await([&] { return incoming->ended(); });
    Describe(*incoming, filled);
  }
  return result;
}

int Receive(const HostCall& call, const Message& message, MPI_Status*& status) {
  Lane::RefuseUnqueued(message.comm);
  if (message.peer == MPI_PROC_NULL) return call();
  const std::optional<Device> gpu = message.elements().FindGpu();
  if (!gpu && call.form() == Form::kBlocking && MayBlockInHost()) {
    return ReceiveInHost(call, message, status);
  }
  const bool suits_host = !gpu || message.elements().SuitHost(*gpu);
  if (suits_host && !MayBeFromNode(Communicator::Of(message.comm).get(), message.peer)) {
    return call();
  }
  const auto receiving = std::make_shared<Receiving>(call.name(), call.form(), message, gpu);
  receiving->Post();
  if (!gpu && !has_threads) return receiving->Conclude(call, status);
  return ConcludeAll(call, {message.comm}, {receiving}, status);
}

std::shared_ptr<Request> StartReceive(const char* call, const Message& message) {
  const auto receiving =
      std::make_shared<Receiving>(call, Form::kStarted, message, message.elements().FindGpu());
  receiving->Post();
  return receiving;
}

int Probe(int peer, int tag, MPI_Comm comm, int* flag, MPI_Message* matched, MPI_Status* status) {
  MPI_Status own;
  MPI_Status& filled = status != MPI_STATUS_IGNORE ? *status : own;
  const auto probe = [&] {
    int found = 0;
    Check(matched != nullptr ? HOST(Improbe)(peer, tag, comm, &found, matched, &filled)
                             : HOST(Iprobe)(peer, tag, comm, &found, &filled));
    if (found != 0) Identify(comm, matched, filled);
    return found != 0;
  };
  if (flag != nullptr) {
    *flag = Poll(probe) ? 1 : 0;
  } else {
    Await(probe);
  }
  return MPI_SUCCESS;
}

int ReceiveMatched(const HostCall& call, void* buffer, MPI_Count count, MPI_Datatype type,
                   MPI_Message* matched, MPI_Status* status) {
  const auto known = matched != nullptr ? PerProcess<MatchedMessages>().Take(*matched) : nullptr;
  if (!known) return call();
  const Message message{buffer, count, type, MPI_ANY_SOURCE, MPI_ANY_TAG, known->comm};
  const std::optional<Device> gpu = message.elements().FindGpu();
  if (!gpu && known->offer == nullptr) return call();
  const auto receiving = std::make_shared<Receiving>(call.name(), call.form(), message, gpu);
  receiving->PostMatched(matched, known->offer);
  return ConcludeAll(call, {message.comm}, {receiving}, status);
}

}  // namespace peermap::mpi
