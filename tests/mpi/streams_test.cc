// MPICH's stream extensions. They are found at run time, since the program does not link the layer.
#include <dlfcn.h>

#include "peermap_mpi.h"
#include "tests/mpi/program.h"

#define CALL(name) reinterpret_cast<decltype(&MPIX_##name)>(dlsym(RTLD_DEFAULT, "MPIX_" #name))

namespace peermap::testing {
namespace {

class Streams : public ::testing::Test {
 protected:
  Streams() {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cudaStream_t");
    CALL(Info_set_hex)(info, "value", static_cast<const void*>(&native), sizeof native);
    CALL(Stream_create)(info, &stream);
    MPI_Info_free(&info);
    // The first launch of a kernel waits for all streams.
    Gpu().LaunchAdd(native, in.data(), 1, 0);
    Gpu().LaunchFill(native, out.data(), 1, 0);
    Gpu().LaunchDelay(native, {});
    CALL(Stream_comm_create)(MPI_COMM_WORLD, stream, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  }
  void TearDown() override {
    EXPECT_EQ(MPI_Comm_free(&comm), MPI_SUCCESS);
    CALL(Stream_free)(&stream);
    Gpu().DestroyStream(native);
  }

  void* native = Gpu().CreateStream();
  const Array out{Words(8, 0)};
  const Array in{Words(8, 0)};
  MPIX_Stream stream = MPIX_STREAM_NULL;
  MPI_Comm comm = MPI_COMM_NULL;
};

// Rank 1 makes its calls only after rank 0's have returned.
TEST_F(Streams, MessagesRunInStreamOrderAndTheCallsDoNotWait) {
  MPI_Status status{};
  if (Rank() == 0) {
    CALL(Recv_enqueue)(in.data(), 8, MPI_INT, 1, MPI_ANY_TAG, comm, &status);
    Gpu().LaunchAdd(native, in.data(), 8, 100);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (Rank() == 1) {
    Gpu().LaunchDelay(native, std::chrono::milliseconds(20));
    Gpu().LaunchFill(native, out.data(), 8, 1);
    CALL(Send_enqueue)(out.data(), 3, MPI_INT, 0, 9, comm);
  }
  Gpu().SynchronizeStream(native);
  if (Rank() != 0) return;
  EXPECT_EQ(in.Read(), (Words{101, 102, 103, 100, 100, 100, 100, 100}));
  EXPECT_EQ(std::tuple(status.MPI_SOURCE, status.MPI_TAG, CountOf(status)), std::tuple(1, 9, 3));
}

TEST_F(Streams, StartedMessagesAndAReductionFollowEachOther) {
  const Array host(Words(2, 0), Place::kHost);
  std::array<MPI_Request, 4> requests{};
  std::array<MPI_Status, 3> statuses{};
  Gpu().LaunchFill(native, out.data(), 8, Rank());
  CALL(Irecv_enqueue)(in.data(), 8, MPI_INT, Previous(), 0, comm, requests.data());
  CALL(Irecv_enqueue)(host.data(), 2, MPI_INT, Previous(), 1, comm, &requests[3]);
  CALL(Isend_enqueue)(out.data(), 8, MPI_INT, Next(), 0, comm, &requests[1]);
  CALL(Isend_enqueue)(out.data(), 2, MPI_INT, Next(), 1, comm, &requests[2]);
  EXPECT_EQ(CALL(Waitall_enqueue)(3, requests.data(), statuses.data()), MPI_SUCCESS);
  EXPECT_EQ(CALL(Wait_enqueue)(&requests[3], MPI_STATUS_IGNORE), MPI_SUCCESS);
  CALL(Allreduce_enqueue)(MPI_IN_PLACE, in.data(), 8, MPI_INT, MPI_MAX, comm);
  CALL(Allreduce_enqueue)(in.data(), out.data(), 8, MPI_INT, MPI_LAND, comm);
  Gpu().SynchronizeStream(native);
  EXPECT_EQ(in.Read(), Counting(8, Size() - 1));
  EXPECT_EQ(out.Read(), Words(8, 1));
  EXPECT_EQ(host.Read(), Counting(2, Previous()));
  EXPECT_EQ(CountOf(statuses[0]), 8);
}

TEST_F(Streams, EveryRankMaySendASmallMessageBeforeItReceives) {
  const Array host(Counting(2, Rank()), Place::kHost);
  for (int round = 0; round < 100; ++round) {
    Gpu().LaunchFill(native, out.data(), 8, round + Rank());
    CALL(Send_enqueue)(out.data(), 8, MPI_INT, Next(), 0, comm);
    CALL(Send_enqueue)(host.data(), 2, MPI_INT, Next(), 1, comm);
    CALL(Send_enqueue)(nullptr, 0, MPI_INT, Next(), 2, comm);
    Gpu().LaunchFill(native, out.data(), 8, 0);
    CALL(Recv_enqueue)(in.data(), 8, MPI_INT, Previous(), 0, comm, MPI_STATUS_IGNORE);
    CALL(Recv_enqueue)(out.data(), 2, MPI_INT, Previous(), 1, comm, MPI_STATUS_IGNORE);
    CALL(Recv_enqueue)(nullptr, 0, MPI_INT, Previous(), 2, comm, MPI_STATUS_IGNORE);
    Gpu().SynchronizeStream(native);
    ASSERT_EQ(in.Read(), Counting(8, round + Previous()));
    ASSERT_EQ(out.Read()[1], Previous() + 1);
  }
}

TEST_F(Streams, ASmallMessageOutlastsItsSendersCommunicator) {
  MPI_Comm brief = MPI_COMM_NULL;
  CALL(Stream_comm_create)(MPI_COMM_WORLD, stream, &brief);
  Gpu().LaunchFill(native, out.data(), 8, 5);
  if (Rank() == 0) CALL(Send_enqueue)(out.data(), 8, MPI_INT, 1, 0, brief);
  Gpu().SynchronizeStream(native);
  if (Rank() != 1) MPI_Comm_free(&brief);
  MPI_Barrier(MPI_COMM_WORLD);
  if (Rank() != 1) return;
  CALL(Recv_enqueue)(in.data(), 8, MPI_INT, 0, 0, brief, MPI_STATUS_IGNORE);
  Gpu().SynchronizeStream(native);
  EXPECT_EQ(in.Read(), Counting(8, 5));
  EXPECT_EQ(MPI_Comm_free(&brief), MPI_SUCCESS);
}

TEST_F(Streams, ManyMessagesPassOneThatIsStillAwaited) {
  std::array<MPI_Request, 2> requests{};
  CALL(Irecv_enqueue)(in.data() + 1, 1, MPI_INT, Rank(), 1, comm, &requests[1]);
  for (int i = 0; i < 600; ++i) {
    CALL(Irecv_enqueue)(in.data(), 1, MPI_INT, Rank(), 0, comm, requests.data());
    CALL(Send_enqueue)(out.data(), 1, MPI_INT, Rank(), 0, comm);
    ASSERT_EQ(MPI_Wait(requests.data(), MPI_STATUS_IGNORE), MPI_SUCCESS);
  }
  CALL(Send_enqueue)(out.data(), 1, MPI_INT, Rank(), 1, comm);
  EXPECT_EQ(MPI_Wait(&requests[1], MPI_STATUS_IGNORE), MPI_SUCCESS);
  Gpu().SynchronizeStream(native);
}

// There are more communicators than streams for their collectives.
TEST_F(Streams, OrdinaryCallsPassAnEnqueuedReceive) {
  const Array first({1, 0});
  std::array<MPI_Comm, 10> others{};
  for (MPI_Comm& other : others) MPI_Comm_dup(MPI_COMM_WORLD, &other);
  const Array sum({0});
  if (Rank() == 0) CALL(Recv_enqueue)(in.data(), 1, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
  MPI_Sendrecv(first.data(), 1, MPI_INT, Next(), 0, first.data() + 1, 1, MPI_INT, Previous(), 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (MPI_Comm other : others) {
    MPI_Allreduce(first.data() + 1, sum.data(), 1, MPI_INT, MPI_SUM, other);
  }
  if (Rank() == 1) CALL(Send_enqueue)(sum.data(), 1, MPI_INT, 0, 0, comm);
  Gpu().SynchronizeStream(native);
  EXPECT_EQ((Rank() == 0 ? in : sum).Read()[0], Size());
  for (MPI_Comm& other : others) MPI_Comm_free(&other);
}

TEST_F(Streams, EachCommunicatorKeepsItsMessagesApart) {
  MPI_Comm other = MPI_COMM_NULL;
  CALL(Stream_comm_create)(MPI_COMM_WORLD, stream, &other);
  Gpu().LaunchFill(native, out.data(), 8, 1);
  CALL(Send_enqueue)(out.data(), 1, MPI_INT, Next(), 0, comm);
  CALL(Send_enqueue)(out.data() + 1, 1, MPI_INT, Next(), 0, other);
  CALL(Recv_enqueue)(in.data(), 1, MPI_INT, Previous(), 0, other, MPI_STATUS_IGNORE);
  CALL(Recv_enqueue)(in.data() + 1, 1, MPI_INT, Previous(), 0, comm, MPI_STATUS_IGNORE);
  Gpu().SynchronizeStream(native);
  EXPECT_EQ(in.Read(), (Words{2, 1, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(MPI_Comm_free(&other), MPI_SUCCESS);
}

#ifdef MPICH_VERSION
TEST_F(Streams, AMultiplexSendWithAGpuBufferNamesItself) {
  if (std::getenv("PEERMAP_TEST_REAL_GPU") != nullptr) GTEST_SKIP() << "needs the fake GPU";
  const int error = CALL(Stream_send)(out.data(), 1, MPI_INT, Next(), 0, comm, 0, 0);
  EXPECT_NE(TextOf(error).find("MPIX_Stream_send: this MPI cannot use GPU"), std::string::npos);
}
#endif

TEST_F(Streams, WhatCannotBeEnqueuedGivesAnError) {
  MPIX_Stream attached = MPIX_STREAM_NULL;
  CALL(Comm_get_stream)(comm, 0, &attached);
  EXPECT_EQ(attached, stream);
  EXPECT_EQ(CALL(Query_cuda_support)(), 1);
  EXPECT_EQ(ClassOf(MPI_Send(out.data(), 1, MPI_INT, Next(), 0, comm)), MPI_ERR_COMM);
  const auto receive = [&](int source) {
    return CALL(Recv_enqueue)(in.data(), 1, MPI_INT, source, 0, comm, MPI_STATUS_IGNORE);
  };
  EXPECT_EQ(ClassOf(receive(MPI_ANY_SOURCE)), MPI_ERR_RANK);
  EXPECT_EQ(CALL(Send_enqueue)(nullptr, 0, MPI_INT, MPI_PROC_NULL, 0, comm), MPI_SUCCESS);
  MPI_Request request;
  CALL(Isend_enqueue)(out.data(), 2, MPI_INT, Next(), 0, comm, &request);
  EXPECT_EQ(receive(Previous()), MPI_SUCCESS);
  Gpu().SynchronizeStream(native);
  EXPECT_EQ(ClassOf(MPI_Wait(&request, MPI_STATUS_IGNORE)), MPI_ERR_TRUNCATE);
  CALL(Isend_enqueue)(nullptr, 0, MPI_INT, Next(), 0, comm, &request);
  EXPECT_EQ(receive(Previous()), MPI_SUCCESS);
  EXPECT_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
  Gpu().SynchronizeStream(native);
}

}  // namespace
}  // namespace peermap::testing
