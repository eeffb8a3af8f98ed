// What the command calls the GPUs, and what it reads from their vendors' libraries.
#include <unistd.h>

#include "tests/cli/scene.h"

namespace peermap::testing {
namespace {

class GpusTest : public SceneTest {
 protected:
  // From a process that sees only that GPU, and so calls it number 0.
  void PersistOn(peermap_backend backend, int gpu, const std::string& name,
                 Environment more = {}) const {
    more["CUDA_VISIBLE_DEVICES"] = more["HIP_VISIBLE_DEVICES"] = std::to_string(gpu);
    const auto publish = [&] {
      const Buffer buffer = Buffer::Alloc(size_t{2} << (20 + gpu), {backend, 0});
      Connect("load").Publish(name, {{buffer.data(), 0}}, {.persistent = true});
    };
    RunAlone(publish, {.environment = more});
    ASSERT_TRUE(Eventually([&] { return daemon_.Dump()["clients"].size() == 0; }));
  }

  static void ShareWhileViewed(const Daemon& daemon, Peer& viewer) {
    const Client client = Client::Connect({.socket = daemon.socket()});
    const Buffer shared = Buffer::Alloc(64 << 20, Cuda(0));
    client.Export(shared);
    viewer.Sync();
    viewer.AwaitExit();
  }

  std::string DevicesOfNames() const {
    const Json listed = JsonOf({"ls"});
    std::string devices;
    for (const Json& name : listed["names"].items()) devices += name["device"].text() + " ";
    return devices;
  }
};

TEST_F(GpusTest, HaveTheNumbersOfNvidiaSmiWhateverTheirOwnersCallThem) {
  Running watch = Start({"watch", "--device", "1"});
  ASSERT_TRUE(watch.Await("TYPE"));
  PersistOn(PEERMAP_BACKEND_CUDA, 0, "a");
  PersistOn(PEERMAP_BACKEND_CUDA, 1, "b");
  EXPECT_EQ(DevicesOfNames(), "cuda:0 cuda:1 ");
  ASSERT_TRUE(watch.Await("exported"));
  EXPECT_TRUE(Says(watch.Line(), "cuda:1 4.0M"));
  for (const char* filter : {"cuda:1", "1", "GPU-f1f1"}) {
    const Json dump = JsonOf({"dump", "--device", filter});
    ASSERT_EQ(dump["allocations"].size(), 1U);
    EXPECT_EQ(dump["allocations"][0]["device"].text(), "cuda:1");
    const Json top = JsonOf({"top", "--once", "--device", filter});
    ASSERT_EQ(top["devices"].size(), 1U);
    EXPECT_EQ(top["devices"][0]["persistent_bytes"].integer(), 4 << 20);
    EXPECT_EQ(top["devices"][0]["used_bytes"].integer(), 4 << 20);
    EXPECT_FALSE(top["partial"].boolean());
  }
  EXPECT_TRUE(Exits(Peermap({"why", "--device", "7"}), 2));
  environment_["FAKE_NVML_MIG"] = "1";
  EXPECT_EQ(DevicesOfNames(), "cuda:0/0 cuda:0/1 ");
  EXPECT_EQ(JsonOf({"dump", "--device", "MIG-f1f1"})["allocations"][0]["device"].text(),
            "cuda:0/1");
  EXPECT_TRUE(Says(Peermap({"why", "--device", "cuda:0"}).err, "only cuda:0/0, cuda:0/1"));
}

TEST_F(GpusTest, WithoutALibraryThatAnswersTheyGoByUuidAndTheViewIsPartial) {
  PersistOn(PEERMAP_BACKEND_CUDA, 0, "a");
  PersistOn(PEERMAP_BACKEND_CUDA, 1, "b");
  const ProgramResult hung =
      Peermap({"top", "--once", "--timeout", "2s"}, {{"FAKE_NVML_HANG", "1"}});
  EXPECT_TRUE(
      Says(hung.out, "partial. It lacks the GPUs' own figures, since their driver has not"));
  environment_["FAKE_GPU_DEVICES"] = "0";
  EXPECT_EQ(DevicesOfNames(), "GPU-f0f0f0f0 GPU-f1f1f1f1 ");
  const Json top = JsonOf({"top", "--once", "--device", "GPU-f1f1f1f1"});
  EXPECT_TRUE(top["partial"].boolean());
  EXPECT_EQ(top["devices"][0]["persistent_bytes"].integer(), 4 << 20);
  EXPECT_TRUE(top["devices"][0]["used_bytes"].is_null());
  // Both owners call their GPU number 0.
  const std::string lack = "It lacks memory whose owner has another number for that GPU";
  EXPECT_TRUE(Says(Peermap({"top", "--once", "--device", "cuda:1"}).out, lack));
  for (const char* command : {"why", "dump"})
    EXPECT_TRUE(Says(Peermap({command, "--device", "cuda:1"}).out, lack)) << command;
  EXPECT_TRUE(Start({"watch", "--device", "cuda:1"}).Await("This view is partial"));
  EXPECT_FALSE(JsonOf({"dump", "--device", "GPU-f1f1f1f1"})["partial"].boolean());
}

TEST_F(GpusTest, ShowTheirTotal) {
  PersistOn(PEERMAP_BACKEND_CUDA, 0, "a");
  const Json top = JsonOf({"top", "--once", "--device", "0"});
  EXPECT_EQ(top["devices"][0]["total_bytes"].integer(), int64_t{64} << 30);
  EXPECT_TRUE(Says(Peermap({"top", "--once"}).out, "2.0M 64.0G"));
  EXPECT_TRUE(Says(Peermap({"why", "--device", "0"}).out, "cuda:0: 2.0 MiB of 64.0 GiB is used"));
}

TEST_F(GpusTest, EachHaveAQuotaOfTheirOwn) {
  const Daemon limited({"--max-persistent-bytes-per-gpu", "3M"});
  RunAlone([&] {
    const Client client = Client::Connect({.socket = limited.socket()});
    const auto persist = [&](const char* name, int gpu) {
      const Buffer buffer = Buffer::Alloc(2 << 20, Cuda(gpu));
      client.Publish(name, {{buffer.data(), 0}}, {.persistent = true});
    };
    persist("a", 0);
    persist("b", 1);
    try {
      persist("c", 0);
      ADD_FAILURE() << "the quota let it pass";
    } catch (const Error& error) {
      EXPECT_TRUE(Says(error.what(), "max-persistent-bytes-per-gpu"));
    }
  });
}

TEST_F(GpusTest, SharedMemoryThatAViewHidesDoesNotPassForPrivate) {
  const std::string tenant = Path("a/peermap.sock");
  const Daemon node({"--tenant", "a=" + tenant, "--admin-users", std::to_string(geteuid())});
  const auto hide = [&](Peer& viewer) { ShareWhileViewed(node, viewer); };
  const auto look = [&](Peer& hidden) {
    const Client client = Client::Connect({.socket = tenant});
    const Buffer shared = Buffer::Alloc(2 << 20, Cuda(0));
    const Buffer unshared = Buffer::Alloc(4 << 20, Cuda(0));
    client.Export(shared);
    hidden.Sync();
    for (const Json& why :
         {JsonOf({"why", "--device", "0", "--socket", tenant}),
          JsonOf({"why", "--device", "0", "--socket", node.socket(), "--tenant", "a"})}) {
      EXPECT_TRUE(why["partial"].boolean());
      EXPECT_GE(why["devices"][0]["other_bytes"].integer(), 64 << 20);
      ASSERT_EQ(why["causes"].size(), 1U);
      EXPECT_EQ(why["causes"][0]["processes"][0]["pid"].integer(), getpid());
      EXPECT_GE(why["causes"][0]["private_bytes"].integer(), 4 << 20);
    }
  };
  RunPair(hide, look);
}

TEST_F(GpusTest, AUserSeesThePrivateMemoryOfItsOwnProcessesAlone) {
  const auto hide = [&](Peer& viewer) { ShareWhileViewed(daemon_, viewer); };
  const auto look = [&](Peer& hidden) {
    const Buffer unshared = Buffer::Alloc(4 << 20, Cuda(0));
    hidden.Sync();
    const Json why = JsonOf({"why", "--device", "0"});
    EXPECT_GE(why["devices"][0]["other_bytes"].integer(), 64 << 20);
    ASSERT_EQ(why["causes"].size(), 1U);
    EXPECT_EQ(why["causes"][0]["processes"][0]["pid"].integer(), getpid());
  };
  RunPair(hide, look, {}, {.uid = kOtherUser, .reads_any_file = true});
}

TEST_F(GpusTest, OfAmdHaveTheNumbersOfRocmSmi) {
  environment_["LD_LIBRARY_PATH"] = "tests/fake_gpu/monitors";
  for (const std::string kind :
       {"FAKE_HIP_ORDINARY", "FAKE_HIP_PARTITIONS", "FAKE_HIP_NO_UUID", "FAKE_RSMI_NO_OCCUPANCY"}) {
    environment_[kind] = "1";
    const auto own = [&] {
      const Client client = Connect("train");
      const Buffer shared = Buffer::Alloc(4 << 20, {PEERMAP_BACKEND_HIP, 0});
      const Buffer unshared = Buffer::Alloc(2 << 20, {PEERMAP_BACKEND_HIP, 0});
      client.Export(shared);
      const Json top = JsonOf({"top", "--once", "--device", "hip:1"});
      EXPECT_EQ(top["partial"].boolean(), kind == "FAKE_HIP_PARTITIONS") << kind;
      ASSERT_EQ(top["devices"].size(), 1U) << kind;
      const Json& gpu = top["devices"][0];
      EXPECT_EQ(gpu["device"].text(), "hip:1");
      EXPECT_EQ(gpu["live_bytes"].integer(), 4 << 20);
      EXPECT_EQ(gpu["private_bytes"].integer(), gpu["used_bytes"].integer() - (4 << 20));
      EXPECT_GE(gpu["private_bytes"].integer(), 2 << 20) << kind;
      EXPECT_TRUE(Says(Peermap({"top", "--once"}, {{"FAKE_RSMI_NO_PERMISSION", "1"}}).out,
                       "the private memory on hip:1, since ROCm SMI gives error 4"));
    };
    RunAlone(own, {.environment = {{"HIP_VISIBLE_DEVICES", "1"}, {kind, "1"}}});
    ASSERT_TRUE(Eventually([&] { return daemon_.Dump()["allocations"].size() == 0; }));
    environment_.erase(kind);
  }
}

}  // namespace
}  // namespace peermap::testing
