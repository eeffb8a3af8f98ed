// Sends and receives. Each rank sends to the next.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <random>
#include <set>
#include <thread>

#include "tests/mpi/program.h"

namespace peermap::testing {
namespace {

constexpr std::array kPlaces{Place::kHost, Place::kGpu, Place::kManaged};

TEST(Messages, GoBetweenAllPlacesInEveryMode) {
  std::vector<char> attached((kLarge * sizeof(int) * 4) + 4096);
  MPI_Buffer_attach(attached.data(), static_cast<int>(attached.size()));
  for (const auto send : {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend}) {
    for (int i = 0; i < 18; ++i) {
      const int count = i < 9 ? 3 : kLarge;
      const Array out(Counting(count, Rank() + i), kPlaces.at(i % 3));
      const Array in(Words(count + 1, -1), kPlaces.at(i / 3 % 3));
      MPI_Request request;
      MPI_Status status;
      MPI_Irecv(in.data(), count + 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                &request);
      MPI_Barrier(MPI_COMM_WORLD);
      send(out.data(), count, MPI_INT, Next(), i, MPI_COMM_WORLD);
      out.Write(Words(count, 0));
      MPI_Wait(&request, &status);
      Words expected = Counting(count, Previous() + i);
      expected.push_back(-1);
      ASSERT_EQ(in.Read(), expected) << i;
      EXPECT_EQ(std::tuple(status.MPI_SOURCE, status.MPI_TAG, CountOf(status)),
                std::tuple(Previous(), i, count));
    }
  }
  void* detached = nullptr;
  int size = 0;
  MPI_Buffer_detach(static_cast<void*>(&detached), &size);
}

TEST(Messages, OfEveryStartedModeHaveArrivedWhenTheirStatusSaysSo) {
  std::vector<char> attached(kLarge * sizeof(int) * 4);
  MPI_Buffer_attach(attached.data(), static_cast<int>(attached.size()));
  const std::array sends{std::pair(&MPI_Ibsend, false), std::pair(&MPI_Irsend, false),
                         std::pair(&MPI_Ssend_init, true), std::pair(&MPI_Rsend_init, true)};
  for (int i = 0; i < 8; ++i) {
    const auto [send, persistent] = sends.at(i % 4);
    const int count = i < 4 ? 3 : kLarge;
    const Array out(Counting(count, Rank() + i));
    const Array in(Words(count, -1));
    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(in.data(), count, MPI_INT, Previous(), i, MPI_COMM_WORLD, &requests[1]);
    MPI_Barrier(MPI_COMM_WORLD);
    send(out.data(), count, MPI_INT, Next(), i, MPI_COMM_WORLD, requests.data());
    if (persistent) MPI_Start(requests.data());
    MPI_Status status;
    for (MPI_Request request : requests) {
      for (int done = 0; done == 0;) MPI_Request_get_status(request, &done, &status);
    }
    EXPECT_EQ(std::pair(status.MPI_TAG, CountOf(status)), std::pair(i, count));
    EXPECT_EQ(in.Read(), Counting(count, Previous() + i)) << i;
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    if (persistent) MPI_Request_free(requests.data());
  }
  void* detached = nullptr;
  int size = 0;
  MPI_Buffer_detach(static_cast<void*>(&detached), &size);
}

TEST(Messages, ProbesThatDoNotWaitGiveTheSize) {
  for (const int count : {3, kLarge}) {
    const Array out(Counting(count, Rank()));
    const Array in(Words(count, -1));
    MPI_Request request;
    MPI_Message matched;
    std::array<MPI_Status, 3> statuses{};
    MPI_Isend(out.data(), count, MPI_INT, Next(), 0, MPI_COMM_WORLD, &request);
    int found = 0;
    while (found == 0) MPI_Iprobe(Previous(), 0, MPI_COMM_WORLD, &found, statuses.data());
    MPI_Improbe(Previous(), 0, MPI_COMM_WORLD, &found, &matched, &statuses[1]);
    ASSERT_NE(found, 0);
    MPI_Mrecv(in.data(), count, MPI_INT, &matched, &statuses[2]);
    for (const MPI_Status& status : statuses) EXPECT_EQ(CountOf(status), count);
    EXPECT_EQ(in.Read(), Counting(count, Previous()));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

// Receives message `index` in the way that `how` picks. It may leave a request.
void ReceiveSomehow(unsigned how, int tag, int count, const Array& in, MPI_Request& request) {
  const int peer = how / 8 % 2 == 0 ? Previous() : MPI_ANY_SOURCE;
  const int wanted = how / 16 % 2 == 0 ? tag : MPI_ANY_TAG;
  MPI_Status status;
  std::memset(&status, 0xff, sizeof status);
  MPI_Message matched;
  if (how % 8 == 0 || how % 8 == 1) {
    if (how % 8 == 1) {
      MPI_Probe(peer, wanted, MPI_COMM_WORLD, &status);
      EXPECT_EQ(CountOf(status), count);
    }
    MPI_Recv(in.data(), in.count(), MPI_INT, peer, wanted, MPI_COMM_WORLD, &status);
    EXPECT_EQ(CountOf(status), count);
  } else if (how % 8 == 2) {
    MPI_Mprobe(peer, wanted, MPI_COMM_WORLD, &matched, &status);
    EXPECT_EQ(CountOf(status), count);
    MPI_Imrecv(in.data(), in.count(), MPI_INT, &matched, &request);
  } else if (how % 8 == 3) {
    MPI_Recv_init(in.data(), in.count(), MPI_INT, peer, wanted, MPI_COMM_WORLD, &request);
    MPI_Start(&request);
  } else {
    MPI_Irecv(in.data(), in.count(), MPI_INT, peer, wanted, MPI_COMM_WORLD, &request);
  }
}

// Truly empty messages are mixed with those of GPU buffers, and requests end in any order.
TEST(Messages, RandomOnesArriveInOrder) {
  constexpr int kMessages = 24;
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    std::vector<Array> outs;
    std::vector<Array> ins;
    std::vector<int> tags;
    std::vector<MPI_Request> sends(kMessages);
    std::vector<MPI_Request> receives(kMessages, MPI_REQUEST_NULL);
    for (int i = 0; i < kMessages; ++i) {
      const int count = random() % 8 < seed % 4 ? 0 : std::array{1, 5, 20'000}.at(random() % 3);
      outs.emplace_back(Counting(count, (1000 * i) + Rank()), kPlaces.at(random() % 4 != 0));
      ins.emplace_back(Words(count, -1), kPlaces.at(random() % 2));
      tags.push_back(static_cast<int>(random() % 2));
      MPI_Isend(outs[i].data(), count, MPI_INT, Next(), tags[i], MPI_COMM_WORLD, &sends[i]);
    }
    for (int i = 0; i < kMessages; ++i) {
      ReceiveSomehow(random(), tags[i], ins[i].count(), ins[i], receives[i]);
    }
    Words order = Counting(kMessages, 0);
    std::ranges::shuffle(order, random);
    for (const int i : order) {
      MPI_Wait(&receives[i], MPI_STATUS_IGNORE);
      if (receives[i] != MPI_REQUEST_NULL) MPI_Request_free(&receives[i]);
      ASSERT_EQ(ins[i].Read(), Counting(ins[i].count(), (1000 * i) + Previous()))
          << "seed " << seed << ", message " << i;
    }
    MPI_Waitall(kMessages, sends.data(), MPI_STATUSES_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

// Completes some of the requests with one of MPI's calls, and returns how many.
int CompleteSome(int how, std::vector<MPI_Request>& requests, std::vector<MPI_Status>& statuses) {
  const int count = static_cast<int>(requests.size());
  Words indices(count);
  std::vector<MPI_Status> some(count);
  int found = 1;
  if (how == 0) MPI_Waitany(count, requests.data(), indices.data(), some.data());
  if (how == 1) MPI_Testany(count, requests.data(), indices.data(), &found, some.data());
  if (how == 2) MPI_Waitsome(count, requests.data(), &found, indices.data(), some.data());
  if (how == 3) MPI_Testsome(count, requests.data(), &found, indices.data(), some.data());
  if (how == 4) {
    MPI_Testall(count, requests.data(), &found, statuses.data());
    return found * (count - 1);
  }
  for (int i = 0; i < found; ++i) statuses.at(indices[i]) = some[i];
  return found;
}

// This rank has no request that its MPI cannot complete by itself.
TEST(Messages, ARankWithOnlyHostBuffersReceivesInAnyOrder) {
  constexpr int kMessages = 6;
  for (int how = 0; how < 5; ++how) {
    const Array array(Counting(kMessages, Rank() == 0 ? how : -9), kPlaces.at(Rank() == 0));
    std::vector<MPI_Request> requests(kMessages + 1, MPI_REQUEST_NULL);
    std::vector<MPI_Status> statuses(kMessages + 1);
    for (int i = 0; i < kMessages && Rank() < 2; ++i) {
      if (Rank() == 0) MPI_Send(array.data() + i, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
      if (Rank() == 1) {
        MPI_Irecv(array.data() + i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &requests[kMessages - i]);
      }
    }
    if (Rank() != 1) continue;
    for (int done = 0; done < kMessages;) done += CompleteSome(how, requests, statuses);
    EXPECT_EQ(array.Read(), Counting(kMessages, how));
    EXPECT_EQ(CountOf(statuses[1]), 1);
  }
}

TEST(Messages, ABufferedPersistentSendIsStartedAgainBeforeItIsReceived) {
  const Array attached(Words(4 * kLarge));
  MPI_Buffer_attach(attached.data(), attached.count() * sizeof(int));
  const Array array(Words(kLarge, 0));
  MPI_Request request;
  MPI_Bsend_init(array.data(), kLarge, MPI_INT, Next(), 0, MPI_COMM_WORLD, &request);
  for (int round = 0; round < 3; ++round) {
    array.Write(Words(kLarge, round));
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  for (int round = 0; round < 3; ++round) {
    MPI_Recv(array.data(), kLarge, MPI_INT, Previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EXPECT_EQ(array.Read(), Words(kLarge, round));
  }
  MPI_Request_free(&request);
  void* detached = nullptr;
  int size = 0;
  MPI_Buffer_detach(static_cast<void*>(&detached), &size);
  EXPECT_EQ(detached, attached.data());
}

TEST(Messages, ASmallSendIsBuffered) {
  const Array array(Counting(4, Rank()));
  MPI_Send(array.data(), 4, MPI_INT, Next(), 0, MPI_COMM_WORLD);
  MPI_Recv(array.data(), 4, MPI_INT, Previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT_EQ(array.Read(), Counting(4, Previous()));
}

TEST(Messages, ASynchronousSendWaitsForItsReceive) {
  const Array out({7});
  const Array in({0});
  MPI_Request request;
  MPI_Issend(out.data(), 1, MPI_INT, Next(), 0, MPI_COMM_WORLD, &request);
  int done = 0;
  for (const double start = MPI_Wtime(); done == 0 && MPI_Wtime() < start + 0.05;) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  EXPECT_EQ(done, 0);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Recv(in.data(), 1, MPI_INT, Previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(in.Read(), Words{7});
}

TEST(Messages, EndWhileTheOtherRankIsInABarrier) {
  for (int i = 0; i < 4; ++i) {
    const int waiter = i % 2;
    const Array array(Counting(kLarge, Rank()), Rank() == 0 ? Place::kGpu : kPlaces.at(i / 2));
    MPI_Request request = MPI_REQUEST_NULL;
    if (Rank() == 0) MPI_Isend(array.data(), kLarge, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    if (Rank() == 1) MPI_Irecv(array.data(), kLarge, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    if (Rank() == waiter) MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_EQ(array.Read(), Counting(kLarge, Rank() == 1 ? 0 : Rank()));
  }
}

TEST(Messages, MoreThanTheMailboxHoldsArrive) {
  constexpr int kMany = 1200;
  const Array out(Counting(kMany, Rank()));
  const Array in(Words(kMany, -1));
  std::vector<MPI_Request> requests(size_t{2} * kMany);
  for (int i = 0; i < kMany; ++i) {
    MPI_Isend(out.data() + i, 1, MPI_INT, Next(), 0, MPI_COMM_WORLD, &requests[i]);
  }
  for (int i = 0; i < kMany; ++i) {
    MPI_Irecv(in.data() + i, 1, MPI_INT, Previous(), 0, MPI_COMM_WORLD, &requests[kMany + i]);
  }
  MPI_Waitall(2 * kMany, requests.data(), MPI_STATUSES_IGNORE);
  EXPECT_EQ(in.Read(), Counting(kMany, Previous()));
}

TEST(Messages, ALongOneIsTruncatedWithAnError) {
  MPI_Comm comm;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  for (int i = 0; i < 8; ++i) {
    const int room = i / 4 * 2;
    const Array out(Counting(3, 1), kPlaces.at(i % 2));
    const Array in(Words(3, -1), kPlaces.at(i / 2 % 2));
    MPI_Request request;
    MPI_Isend(out.data(), 3, MPI_INT, Next(), 0, comm, &request);
    const int error = MPI_Recv(in.data(), room, MPI_INT, Previous(), 0, comm, MPI_STATUS_IGNORE);
    EXPECT_EQ(ClassOf(error), MPI_ERR_TRUNCATE) << i;
    EXPECT_EQ(in.Read().at(room), -1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Comm_free(&comm);
}

TEST(Messages, ACancelledReceiveLeavesItsBuffer) {
  const Array in(Words(4, -1));
  MPI_Request request;
  MPI_Status status;
  for (const int count : {4, 0}) {
    // UCX leaves an earlier message's size in the status.
    const Words out(4);
    Words earlier(4);
    MPI_Irecv(earlier.data(), 4, MPI_INT, Previous(), 1, MPI_COMM_WORLD, &request);
    MPI_Send(out.data(), 4, MPI_INT, Next(), 1, MPI_COMM_WORLD);
    MPI_Wait(&request, &status);
    MPI_Irecv(in.data(), count, MPI_INT, Previous(), 0, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    int cancelled = 0;
    MPI_Test_cancelled(&status, &cancelled);
    EXPECT_EQ(cancelled, 1);
    EXPECT_EQ(in.Read(), Words(4, -1));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST(Messages, ASendWhoseCancellationFailsIsDelivered) {
  if (!HasGpu()) GTEST_SKIP() << "needs a GPU, since an MPI may cancel its own sends";
  const Array out(Counting(kLarge, Rank()));
  const Array in(Words(kLarge, -1));
  MPI_Request request;
  MPI_Status status;
  MPI_Isend(out.data(), kLarge, MPI_INT, Next(), 0, MPI_COMM_WORLD, &request);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  int cancelled = 1;
  MPI_Test_cancelled(&status, &cancelled);
  ASSERT_EQ(cancelled, 0);
  out.Write(Words(kLarge, -2));
  MPI_Recv(in.data(), kLarge, MPI_INT, Previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT_EQ(in.Read(), Counting(kLarge, Previous()));
}

TEST(Messages, PersistentOnesCarryEachStartsData) {
  for (const int count : {0, 2, kLarge}) {
    const Array out(Words(count, 0));
    const Array in(Words(count, 0));
    std::array<MPI_Request, 2> requests{};
    MPI_Send_init(out.data(), count, MPI_INT, Next(), 0, MPI_COMM_WORLD, requests.data());
    MPI_Recv_init(in.data(), count, MPI_INT, Previous(), 0, MPI_COMM_WORLD, &requests[1]);
    for (int round = 0; round < 5; ++round) {
      out.Write(Counting(count, round + Rank()));
      MPI_Startall(2, requests.data());
      MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
      ASSERT_EQ(in.Read(), Counting(count, round + Previous()));
    }
    for (MPI_Request& request : requests) MPI_Request_free(&request);
  }
}

TEST(Messages, EveryWayToCompleteThemMixesWithOtherRequests) {
  for (int how = 0; how < 5; ++how) {
    const Array out(Counting(5, Rank() + how));
    const Array in(Words(9, -1));
    std::vector<MPI_Request> requests(4, MPI_REQUEST_NULL);
    std::vector<MPI_Status> statuses(4);
    MPI_Irecv(in.data(), 9, MPI_INT, Previous(), how, MPI_COMM_WORLD, &requests[3]);
    MPI_Ibarrier(MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(out.data(), 5, MPI_INT, Next(), how, MPI_COMM_WORLD, requests.data());
    for (int done = 0; done < 3;) done += CompleteSome(how, requests, statuses);
    EXPECT_EQ(requests, std::vector<MPI_Request>(4, MPI_REQUEST_NULL));
    EXPECT_EQ(CountOf(statuses[3]), 5);
    EXPECT_EQ(in.Read().at(4), Previous() + how + 4);
  }
}

TEST(Messages, AFreedSendArrives) {
  const Array out(Counting(kLarge, Rank()));
  const Array in(Words(kLarge, -1));
  MPI_Request request;
  MPI_Isend(out.data(), kLarge, MPI_INT, Next(), 0, MPI_COMM_WORLD, &request);
  MPI_Request_free(&request);
  MPI_Recv(in.data(), kLarge, MPI_INT, Previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT_EQ(in.Read(), Counting(kLarge, Previous()));
  MPI_Barrier(MPI_COMM_WORLD);
}

// More than a rank can offer at once, from a rank that never waits for a request.
TEST(Messages, FreedSendsEnd) {
  const Array array(Words(4, Rank()));
  for (int i = 0; i < 600; ++i) {
    MPI_Request request;
    if (Rank() == 0) {
      MPI_Isend(array.data(), 4, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
      MPI_Request_free(&request);
    } else if (Rank() == 1) {
      MPI_Recv(array.data(), 4, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }
  EXPECT_EQ(array.Read(), Words(4, Rank() == 1 ? 0 : Rank()));
}

// Across nodes or without a daemon, the truncated receive is the host MPI's own request.
TEST(Messages, ATruncationIsReportedBesideAReceiveThatIsPending) {
  MPI_Comm comm;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  for (MPI_Comm one : {comm, MPI_COMM_WORLD}) MPI_Comm_set_errhandler(one, MPI_ERRORS_RETURN);
  const Array in({-1});
  const Words out{7, 8};
  int room = 0;
  std::array<MPI_Request, 2> requests{};
  std::array<MPI_Status, 2> statuses{};
  MPI_Irecv(&room, 1, MPI_INT, Previous(), 0, comm, requests.data());
  MPI_Irecv(in.data(), 1, MPI_INT, Previous(), 1, comm, &requests[1]);
  MPI_Send(out.data(), 2, MPI_INT, Next(), 0, comm);
  MPI_Barrier(comm);
  std::set<int> failures;
  for (int tries = 0, ended = 0; tries < 100; ++tries) {
    if (MPI_Testall(2, requests.data(), &ended, statuses.data()) == MPI_SUCCESS) continue;
    failures.insert(ClassOf(statuses[0].MPI_ERROR));
    EXPECT_EQ(statuses[1].MPI_ERROR, MPI_ERR_PENDING);
  }
  MPI_Barrier(comm);
  MPI_Send(out.data(), 1, MPI_INT, Next(), 1, comm);
  for (MPI_Request& request : requests) {
    const int result = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (result != MPI_SUCCESS) failures.insert(ClassOf(result));
  }
  EXPECT_EQ(failures, std::set<int>{MPI_ERR_TRUNCATE});
  EXPECT_EQ(in.Read(), Words{7});
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_free(&comm);
}

TEST(Messages, ExchangesWorkWithItselfAndWithNobody) {
  for (int i = 0; i < 4; ++i) {
    const Array array(Counting(kLarge, Rank()), kPlaces.at((i + (i / 2 * Rank())) % 2));
    const Array other(Words(kLarge, -1));
    MPI_Status status;
    MPI_Sendrecv_replace(array.data(), kLarge, MPI_INT, Next(), 0, Previous(), 0, MPI_COMM_WORLD,
                         &status);
    EXPECT_EQ(CountOf(status), kLarge);
    MPI_Sendrecv(array.data(), kLarge, MPI_INT, 0, 0, other.data(), kLarge, MPI_INT, 0, 0,
                 MPI_COMM_SELF, &status);
    MPI_Sendrecv(array.data(), kLarge, MPI_INT, MPI_PROC_NULL, 0, other.data(), kLarge, MPI_INT,
                 MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    EXPECT_EQ(std::pair(status.MPI_SOURCE, CountOf(status)), std::pair(int{MPI_PROC_NULL}, 0));
    ASSERT_EQ(other.Read(), Counting(kLarge, Previous()));
    MPI_Sendrecv_replace(other.data(), 1, MPI_INT, Rank() == 0 ? 1 : MPI_PROC_NULL, 0,
                         Rank() == 1 ? 0 : MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    EXPECT_EQ(other.Read()[0], Rank() == 1 ? Size() - 1 : Previous());
  }
}

TEST(Messages, CommunicatorsAreKeptApart) {
  std::array<MPI_Comm, 4> comms{};
  MPI_Request request;
  MPI_Comm half;
  MPI_Comm between;
  MPI_Comm_dup(MPI_COMM_WORLD, comms.data());
  MPI_Comm_idup(MPI_COMM_WORLD, &comms[1], &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_split(MPI_COMM_WORLD, 0, -Rank(), &comms[2]);
  MPI_Comm_split(MPI_COMM_WORLD, Rank() == 0 ? 0 : 1, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, Rank() == 0 ? 1 : 0, 0, &between);
  MPI_Intercomm_merge(between, 0, &comms[3]);
  const Array out(Counting(4, 10));
  const Array in(Words(4, -1));
  std::array<MPI_Request, 4> sends{};
  for (int i = 0; i < 4; ++i) {
    MPI_Comm comm = comms.at(i);
    MPI_Isend(out.data() + i, 1, MPI_INT, (Rank(comm) + 1) % Size(), 0, comm, &sends.at(i));
  }
  for (int i = 3; i >= 0; --i) {
    MPI_Recv(in.data() + i, 1, MPI_INT, MPI_ANY_SOURCE, 0, comms.at(i), MPI_STATUS_IGNORE);
    MPI_Comm_free(&comms.at(i));
  }
  MPI_Waitall(4, sends.data(), MPI_STATUSES_IGNORE);
  EXPECT_EQ(in.Read(), Counting(4, 10));
  if (Rank() < 2) {
    out.Write({Rank()});
    MPI_Sendrecv(out.data(), 1, MPI_INT, 0, 0, in.data(), 1, MPI_INT, 0, 0, between,
                 MPI_STATUS_IGNORE);
    EXPECT_EQ(in.Read()[0], 1 - Rank());
  }
  MPI_Comm_free(&between);
  MPI_Comm_free(&half);
}

TEST(Threads, ShareATagAndLoseNoMessage) {
  constexpr int kThreads = 3;
  constexpr int kEach = 30;
  std::atomic<int64_t> sum = 0;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      const Array out({0, 0}, kPlaces.at(thread != 0));
      const Array in({0, 0}, kPlaces.at(thread != 1));
      for (int i = 1; i <= kEach; ++i) {
        MPI_Status status;
        out.Write({i, -i});
        MPI_Sendrecv(out.data(), i % 5 == 0 ? 0 : 2, MPI_INT, Next(), 0, in.data(), 2, MPI_INT,
                     Previous(), 0, MPI_COMM_WORLD, &status);
        const Words got = in.Read();
        EXPECT_EQ(got[0], -got[1]);
        if (CountOf(status) != 0) sum += got[0];
      }
    });
  }
  threads.clear();
  EXPECT_EQ(sum, kThreads * (465 - 105));
}

}  // namespace
}  // namespace peermap::testing
