#include "integrations/mpi/node/node.h"

#include "integrations/mpi/base/failure.h"

namespace peermap::mpi {
namespace {

constexpr auto kDaemonPatience = std::chrono::seconds(10);
constexpr auto kDaemonAbsence = std::chrono::seconds(100);

}  // namespace

void Node::Join(MPI_Comm world) {
  try {
    client_ = Client::Connect({.timeout = kDaemonPatience, .autostart = true});
  } catch (const Error& error) {
    Say(std::string("this rank's GPU buffers will be staged through the host: ") + error.what());
  }
  MPI_Comm candidates = MPI_COMM_NULL;
  Check(HOST(Comm_split_type)(world, client_ ? int{MPI_COMM_TYPE_SHARED} : MPI_UNDEFINED, 0,
                              MPI_INFO_NULL, &candidates));
  // The ranks of one machine may use several daemons. Each round settles the first candidate.
  while (candidates != MPI_COMM_NULL) {
    int rank = 0;
    Check(HOST(Comm_rank)(candidates, &rank));
    const bool member = ShareMemory(candidates);
    MPI_Comm part = MPI_COMM_NULL;
    Check(HOST(Comm_split)(candidates, member ? 0 : rank == 0 ? MPI_UNDEFINED : 1, 0, &part));
    Check(HOST(Comm_free)(&candidates));
    (member ? comm_ : candidates) = part;
  }
  if (memory_ == nullptr) return;
  Check(HOST(Comm_rank)(comm_, &index_));
  Check(HOST(Comm_size)(comm_, &size_));
  sem_init(&mailbox(index_).bell, /*pshared=*/1, 0);
}

bool Node::ShareMemory(MPI_Comm candidates) {
  int rank = 0;
  int size = 0;
  Check(HOST(Comm_rank)(candidates, &rank));
  Check(HOST(Comm_size)(candidates, &size));
  Token token{};
  try {
    if (rank == 0) {
      owned_ = Buffer::Alloc(size * (sizeof(Mailbox) + (size * sizeof(Empties))), kHost);
      token = client_.Export(owned_);
      memory_ = owned_.data();
    }
  } catch (const Error& error) {
    Say(std::string("this rank's GPU buffers will be staged through the host: ") + error.what());
  }
  Check(HOST(Bcast)(&token, sizeof token, MPI_BYTE, 0, candidates));
  if (rank != 0) {
    opened_ = Open(token, kHost);
    memory_ = opened_.data();
  }
  return memory_ != nullptr;
}

void Node::Leave() {
  if (comm_ != MPI_COMM_NULL) HOST(Comm_free)(&comm_);
  size_ = 0;
  opened_ = {};
  owned_ = {};
  client_ = {};
}

std::atomic<uint32_t>& Node::EmptiesFor(const Address& address, int receiver) const {
  Empties& pair = reinterpret_cast<Empties*>(&mailbox(size_))[(receiver * size_) + address.sender];
  return pair[(address.communicator + address.tag) % pair.size()];
}

void Node::AdvanceHost() const {
  int found = 0;
  HOST(Iprobe)(0, 0, comm_, &found, MPI_STATUS_IGNORE);
}

void* Node::SmallSpillOf(const Offer& offer) const {
  Mailbox& box = mailbox(offer.address.sender);
  return box.small_spills.at(&offer - box.offers.data()).data();
}

void Node::Release(Offer& offer) const {
  const bool has_buffer = offer.state == Offer::kSpilled && offer.size() > Offer::kSmall;
  sem_t& bell = mailbox(offer.address.sender).bell;
  if (--offer.users == 0 && has_buffer) sem_post(&bell);
}

std::optional<Exported> Node::Export(const Block& block) try {
  if (Clock::now() < away_until_.load()) return std::nullopt;
  return Exported{client_.Export(block.data(), block.span(), {.timeout = kDaemonPatience}),
                  block.layout};
} catch (const Error& error) {
  NoteFailure(error);
  return std::nullopt;
}

View Node::Open(const Token& token, Device device) try {
  return client_.Open(token, {.device = device, .timeout = kDaemonPatience});
} catch (const Error& error) {
  NoteFailure(error);
  return {};
}

void Node::NoteFailure(const Error& error) {
  if (error.code() == PEERMAP_TIMEOUT || error.code() == PEERMAP_UNAVAILABLE) {
    away_until_ = Clock::now() + kDaemonAbsence;
  }
}

}  // namespace peermap::mpi
