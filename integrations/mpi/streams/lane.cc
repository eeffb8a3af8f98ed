#include "integrations/mpi/streams/lane.h"

#include "integrations/mpi/base/failure.h"
#include "integrations/mpi/buffers/gpu.h"
#include "integrations/mpi/node/node.h"
#include "integrations/mpi/node/team_streams.h"

namespace peermap::mpi {
namespace {

std::atomic<bool> any_lanes = false;

// Guarded by the Lock.
struct Retired {
  std::vector<std::shared_ptr<Lane>> lanes;
};

struct Filling {
  std::shared_ptr<peermap::Request> receive;
  int source;
  MPI_Status* status;
  std::shared_ptr<Timeline> filled;
  uint64_t number;
};

void Fill(void* argument) {
  const std::unique_ptr<Filling> filling(static_cast<Filling*>(argument));
  try {
    FillStatus(filling->receive.get(), filling->source, *filling->status);
  } catch (const Error&) {
    filling->status->MPI_ERROR = MPI_ERR_OTHER;
  }
  peermap_timeline_signal(filling->filled->get(), filling->number);
}

}  // namespace

void FillStatus(const peermap::Request* request, int source, MPI_Status& status) {
  const TransferInfo info = request != nullptr ? request->Synchronize() : TransferInfo{};
  status = EmptyStatus();
  status.MPI_SOURCE = source;
  if (request != nullptr) status.MPI_TAG = info.tag;
  if ((info.flags & PEERMAP_TRUNCATED) != 0) status.MPI_ERROR = MPI_ERR_TRUNCATE;
  SetBytes(status, static_cast<MPI_Count>(info.size));
}

std::shared_ptr<Lane> Lane::Of(MPI_Comm comm) {
  const auto communicator = any_lanes ? Communicator::Of(comm) : nullptr;
  return communicator ? communicator->lane : nullptr;
}

void Lane::RefuseUnqueued(MPI_Comm comm) {
  if (!Of(comm)) return;
  throw Failure(MPI_ERR_COMM, "a communicator with a GPU stream has only the _enqueue messages");
}

void Lane::Retire(std::shared_ptr<Lane> lane) {
  if (!any_lanes) return;
  const Lock lock;
  auto& lanes = PerProcess<Retired>().lanes;
  if (lane) lanes.push_back(std::move(lane));
  std::erase_if(lanes, [](const auto& retired) { return retired->buffers_.IsIdle(); });
}

void Lane::ForgetRetired() {
  const Lock lock;
  PerProcess<Retired>().lanes.clear();
}

Lane::Lane(const Communicator& communicator, const peermap_stream& stream)
    : stream_(stream),
      group_(PerProcess<Node>().client().JoinGroup("mpi-stream",
                                                   {.rank = communicator.team->rank(),
                                                    .size = communicator.team->size(),
                                                    .job = std::to_string(communicator.id)})),
      filled_(std::make_shared<Timeline>(PerProcess<Node>().client().CreateTimeline())) {
  for (int rank = 0; rank < group_.size(); ++rank) channels_.push_back(group_.GetChannel(rank));
  // Ordinary calls need streams too, which could not be created behind this lane's waits.
  const Device gpu = GetDeviceInfo(kDefaultDevice).device;
  Gpu::Of(gpu);
  PerProcess<TeamStreams>().MakeInAdvance(gpu);
  any_lanes = true;
}

Block Lane::BlockOf(const Message& message, bool sends) const {
  if (message.peer < 0 || message.peer >= std::ssize(channels_)) {
    throw Failure(MPI_ERR_RANK, "an enqueued message must name a rank of the communicator");
  }
  const bool any_tag = !sends && message.tag == MPI_ANY_TAG;
  if (message.tag < 0 && !any_tag) throw Failure(MPI_ERR_TAG, "the tag is negative");
  const Elements elements = message.elements();
  if (!elements.type) throw Failure(MPI_ERR_ARG, "the count is negative or the datatype is null");
  const std::optional<Block> block =
      elements.has_no_bytes() ? BlockAt(nullptr, 0) : elements.AsGpuBlock(elements.size());
  if (!block) {
    throw Failure(MPI_ERR_TYPE, "an enqueued message must be contiguous, or a 2D or 3D block");
  }
  return *block;
}

bool Lane::TryToBuffer(const Message& message) {
  CheckEarlier();
  if (message.peer == MPI_PROC_NULL) return false;
  const Block block = BlockOf(message, /*sends=*/true);
  return buffers_.TryToSend(block, channels_[message.peer], message.tag, stream_);
}

std::shared_ptr<peermap::Request> Lane::Post(const Message& message, bool sends, bool waits) {
  CheckEarlier();
  if (message.peer == MPI_PROC_NULL) return nullptr;
  const Block block = BlockOf(message, sends);
  const peermap_channel channel = channels_[message.peer].get();
  const int tag = message.tag == MPI_ANY_TAG ? kAnyTag : message.tag;
  const uint32_t flags = waits ? 0 : PEERMAP_START;
  peermap_request posted{};
  detail::Check(sends ? peermap_send_strided(channel, block.data(), &block.layout, tag, flags,
                                             stream_, PEERMAP_FOREVER, &posted)
                      : peermap_receive_strided(channel, block.data(), &block.layout, tag, flags,
                                                stream_, PEERMAP_FOREVER, &posted));
  auto request = std::make_shared<peermap::Request>(posted);
  if (!sends) receives_.push_back(request);
  return request;
}

void Lane::FillLater(std::shared_ptr<peermap::Request> receive, int source, MPI_Status* status) {
  if (status == MPI_STATUS_IGNORE) return;
  if (!receive) return FillStatus(nullptr, source, *status);
  auto filling = std::make_unique<Filling>(std::move(receive), source, status, filled_, fills_ + 1);
  StreamRef(stream_).Notify(Fill, filling.get());
  static_cast<void>(filling.release());
  filled_->Wait(stream_, ++fills_);
}

// A receive that has ended still takes one of its channel's slots while it is kept here.
void Lane::CheckEarlier() {
  constexpr size_t kMostUnchecked = 32;
  const bool all = receives_.size() >= pending_ + kMostUnchecked;
  for (auto next = receives_.begin(); next != receives_.end();) {
    auto info = detail::Sized<TransferInfo>();
    const peermap_status status = peermap_request_synchronize((*next)->get(), 0, &info);
    if (status == PEERMAP_TIMEOUT && !all) break;
    next = status == PEERMAP_TIMEOUT ? std::next(next) : receives_.erase(next);
    if (status != PEERMAP_TIMEOUT) detail::Check(status);
    if ((info.flags & PEERMAP_TRUNCATED) != 0) {
      throw Failure(MPI_ERR_TRUNCATE, "an earlier enqueued message was longer than its buffer");
    }
  }
  if (all || receives_.size() < pending_) pending_ = receives_.size();
}

}  // namespace peermap::mpi
