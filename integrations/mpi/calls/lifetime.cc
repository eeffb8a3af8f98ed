#include "integrations/mpi/calls/lifetime.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "integrations/mpi/base/failure.h"
#include "integrations/mpi/messages/outbox.h"
#include "integrations/mpi/node/communicator.h"
#include "integrations/mpi/requests/progress.h"
#include "integrations/mpi/streams/lane.h"

namespace peermap::mpi {
namespace {

constexpr int kDefaultInitSeconds = 30;

bool reports = false;

int ReadInitSeconds() {
  const char* text = std::getenv("PEERMAP_MPI_INIT_TIMEOUT");
  if (text == nullptr) return kDefaultInitSeconds;
  char* end = nullptr;
  const int64_t seconds = std::strtol(text, &end, 10);
  if (*end != '\0' || seconds < 1 || seconds > INT_MAX) {
    throw Failure(MPI_ERR_ARG, std::string("PEERMAP_MPI_INIT_TIMEOUT is \"") + text +
                                   "\", but must be a whole number of seconds");
  }
  return static_cast<int>(seconds);
}

// The launcher has copied the socket of `peermap run` from another node, so this one needs its own.
void ForgetForeignSocket() {
  const char* socket = std::getenv("PEERMAP_SOCKET");
  if (socket == nullptr || *socket != '/') return;
  const std::string folder(socket, std::strrchr(socket, '/') + 1);
  if (access(folder.c_str(), F_OK) != 0 && errno == ENOENT) unsetenv("PEERMAP_SOCKET");
}

bool IsDone(MPI_Request& request) {
  int done = 0;
  Check(HOST(Test)(&request, &done, MPI_STATUS_IGNORE));
  return done != 0;
}

// A rank without the layer would take an offer for an empty message, so the job must not go on.
MPI_Comm MeetAllRanks() {
  const int seconds = ReadInitSeconds();
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(seconds);
  MPI_Comm world = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  const auto await = [&] {
    Await([&] { return IsDone(request) || Clock::now() > deadline; });
    if (request == MPI_REQUEST_NULL) return;
    Say("MPI_Init: some ranks have not answered in " + std::to_string(seconds) +
        " s. Every rank must load libpeermap_mpi.so, so check that LD_PRELOAD reaches all nodes. "
        "If the ranks are only slow, raise PEERMAP_MPI_INIT_TIMEOUT.");
    // A launcher may drop the output that it has not passed on when the job is aborted.
    sleep(1);
    HOST(Abort)(MPI_COMM_WORLD, 1);
  };
  Check(HOST(Comm_idup)(MPI_COMM_WORLD, &world, &request));
  await();
  Check(HOST(Ibarrier)(world, &request));
  await();
  return world;
}

// A launcher need not pass the variable on to other nodes.
bool WantsReport(MPI_Comm world) {
  const char* value = std::getenv("PEERMAP_MPI_REPORT");
  int wanted = value != nullptr && std::string_view(value) == "1" ? 1 : 0;
  Check(HOST(Allreduce)(MPI_IN_PLACE, &wanted, 1, MPI_INT, MPI_MAX, world));
  return wanted != 0;
}

void Report() {
  int rank = 0;
  HOST(Comm_rank)(MPI_COMM_WORLD, &rank);
  const Traffic& traffic = PerProcess<Traffic>();
  Say("rank " + std::to_string(rank) + ", bytes of GPU buffers: direct=" +
      std::to_string(traffic.direct) + " spilled=" + std::to_string(traffic.spilled) +
      " staged=" + std::to_string(traffic.staged) + " passed=" + std::to_string(traffic.passed) +
      " enqueued=" + std::to_string(traffic.enqueued) +
      " own_collectives=" + std::to_string(traffic.own_collectives) +
      " staged_calls=" + std::to_string(traffic.staged_calls));
}

int Finalize(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*extra*/) try {
  Node& node = PerProcess<Node>();
  if (node.joined()) {
    // Until then, other ranks may still need this rank's offers.
    MPI_Request barrier = MPI_REQUEST_NULL;
    Check(HOST(Ibarrier)(node.comm(), &barrier));
    Await([&] { return IsDone(barrier); });
    Poll([] { return false; });
    PerProcess<Outbox>().Stop();
  }
  if (reports) Report();
  Communicator::ForgetAll();
  Lane::ForgetRetired();
  node.Leave();
  return MPI_SUCCESS;
} catch (const std::exception&) {
  return Raise("MPI_Finalize", {});
}

// MPI_Finalize begins by deleting these attributes, the oldest last. The program's own may still
// communicate.
void FinalizeLast() {
  int key = 0;
  const auto never_copy = [](MPI_Comm, int, void*, void*, void*, int* copied) -> int {
    *copied = 0;
    return MPI_SUCCESS;
  };
  Check(HOST(Comm_create_keyval)(never_copy, Finalize, &key, nullptr));
  Check(HOST(Comm_set_attr)(MPI_COMM_SELF, key, nullptr));
  Check(HOST(Comm_free_keyval)(&key));
}

}  // namespace

int Initialize(const HostCall& call) {
  ForgetForeignSocket();
  Check(call());
  int level = 0;
  Check(HOST(Query_thread)(&level));
  if (level == MPI_THREAD_MULTIPLE) has_threads = true;
  MPI_Comm world = MeetAllRanks();
  reports = WantsReport(world);
  PerProcess<Node>().Join(world);
  Check(HOST(Comm_free)(&world));
  Communicator::Adopt(MPI_COMM_WORLD);
  Communicator::Adopt(MPI_COMM_SELF);
  FinalizeLast();
  return MPI_SUCCESS;
}

}  // namespace peermap::mpi
