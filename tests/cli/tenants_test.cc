// The command on a node with a tenant and several users.
#include <sys/mount.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "common/os/process_facts.h"
#include "tests/cli/scene.h"

namespace peermap::testing {
namespace {

class NodeTest : public CommandTest {
 protected:
  NodeTest() { environment_["PEERMAP_SOCKET"] = daemon_.socket(); }

  static void Persist(const std::string& socket, const std::string& name, size_t mebibytes,
                      const RankOptions& options = {}) {
    const auto publish = [&] {
      const Buffer buffer = Buffer::Alloc(mebibytes << 20, kHost);
      Client::Connect({.socket = socket}).Publish(name, {{buffer.data(), 0}}, {.persistent = true});
    };
    RunAlone(publish, options);
  }

  // Such as "a/w /v ".
  std::string Names(std::vector<std::string> options = {}) const {
    options.insert(options.begin(), {"ls", "--json"});
    const Json listed = Json::Parse(Peermap(options).out);
    std::string names;
    for (const Json& name : listed["names"].items())
      names += name["tenant"].text() + "/" + name["name"].text() + " ";
    return names;
  }

  void ExpectPartial(const std::string& socket, const std::string& lacking) const {
    for (std::vector<std::string> words : {std::vector<std::string>{"top", "--once"},
                                           {"dump"},
                                           {"ls"},
                                           {"status"},
                                           {"why", "--device", "host"}}) {
      words.insert(words.end(), {"--socket", socket});
      EXPECT_TRUE(Says(Peermap(words).out, "This view is partial. It lacks " + lacking))
          << words[0];
      words.emplace_back("--json");
      EXPECT_TRUE(Json::Parse(Peermap(words).out)["partial"].boolean()) << words[0];
    }
    Running watch({CliProgram(), "watch", "--socket", socket}, {});
    EXPECT_TRUE(watch.Await("This view is partial"));
  }

  const std::string tenant_ = Path("a/peermap.sock");
  Daemon daemon_{{"--tenant", "a=" + tenant_, "--admin-users", std::to_string(geteuid())}};
};

TEST_F(NodeTest, ItsAdminSeesAndWatchesEveryTenant) {
  Running watch({CliProgram(), "watch"}, environment_);
  ASSERT_TRUE(watch.Await("TYPE"));
  Persist(tenant_, "w", 2);
  Persist(daemon_.socket(), "w", 1);
  ASSERT_TRUE(watch.Await("published"));
  EXPECT_TRUE(Says(watch.Line(), "[tenant a]"));
  EXPECT_EQ(Names(), "/w a/w ");
  EXPECT_EQ(Names({"--tenant", "a"}), "a/w ");
  EXPECT_EQ(Names({"--tenant", ""}), "/w ");
  EXPECT_EQ(Names({"--sort", "size"}), "a/w /w ");
  EXPECT_TRUE(Eventually([&] {
    return Says(Peermap({"status"}).out,
                "Tenants: a 0 clients, 2 names 0 B shared, 0 B retained, 3.0 MiB persistent");
  }));
  const Json why = Json::Parse(Peermap({"why", "w", "--json"}).out);
  EXPECT_EQ(why["names"].size(), 2U);
  EXPECT_EQ(why["causes"][0]["names"][0]["tenant"].text(), "a");
  const ProgramResult unknown = Peermap({"top", "--once", "--tenant", "b"});
  EXPECT_TRUE(Exits(unknown, 2));
  EXPECT_TRUE(Says(unknown.err, "no tenant \"b\"; the daemon has a"));
}

TEST_F(NodeTest, LsPutsTheOldestOrTheLongestUnusedNameFirst) {
  for (const char* name : {"c", "a", "b"}) Persist(daemon_.socket(), name, 1);
  RunAlone([&] { Client::Connect({.socket = daemon_.socket()}).Attach("c"); });
  EXPECT_EQ(Names(), "/a /b /c ");
  EXPECT_EQ(Names({"--sort", "age"}), "/c /a /b ");
  RunAlone([&] { Client::Connect({.socket = daemon_.socket()}).Attach("a"); });
  EXPECT_TRUE(Eventually([&] { return Names({"--sort", "idle"}) == "/b /c /a "; }));
}

TEST_F(NodeTest, ARunningDaemonEndsANameAtEitherLimit) {
  for (const std::string limit : {"max-name-idle-time", "max-name-lifetime"}) {
    const Daemon limited({"--" + limit, "300ms"});
    Persist(limited.socket(), "w", 1);
    EXPECT_TRUE(Eventually([&] { return Says(limited.Log(), "the daemon's " + limit); }));
    EXPECT_EQ(Names({"--socket", limited.socket()}), "");
  }
}

TEST_F(NodeTest, AnyOtherViewSaysThatItIsPartial) {
  Persist(daemon_.socket(), "w", 1);
  ExpectPartial(tenant_, "other tenants");
  for (const char* command : {"ls", "dump", "watch"}) {
    EXPECT_EQ(Peermap({command, "--socket", tenant_, "--tenant", "b"}).exit_status, 6) << command;
  }
  const auto look = [&] {
    ExpectPartial(daemon_.socket(), "other users");
    EXPECT_EQ(Names(), "");
    EXPECT_TRUE(Exits(Peermap({"rm", "--tenant", "a", "w"}), 6));
  };
  RunAlone(look, {.uid = kOtherUser, .reads_any_file = true});
}

TEST_F(NodeTest, RmSaysWhichOptionsSelectAnotherUsersName) {
  Persist(tenant_, "w", 1, {.uid = kOtherUser, .reads_any_file = true});
  const ProgramResult refused = Peermap({"rm", "w"});
  EXPECT_TRUE(Exits(refused, 5));
  EXPECT_TRUE(Says(refused.err, "run `peermap rm --tenant=a --user 65534 w`"));
  EXPECT_TRUE(Says(Peermap({"why", "w"}).out, "of user 65534 in tenant a has 1.0 MiB"));
  EXPECT_TRUE(Exits(Peermap({"rm", "--tenant=a", "--user", "65534", "w"}), 0));
  EXPECT_EQ(Names(), "");
  EXPECT_TRUE(Exits(Peermap({"why", "w"}), 5));
}

TEST_F(NodeTest, WhoAProcessIsAndWhoPublishedSurviveATakeover) {
  if (ReadFile("/proc/self/cgroup").find("/job_") != std::string::npos)
    GTEST_SKIP() << "in a real Slurm job, the kernel overrules the variables";
  const RankOptions task{
      .environment = {{"SLURM_JOB_ID", "42"}, {"SLURM_STEP_ID", "3"}, {"SLURM_PROCID", "7"}}};
  Running watch({CliProgram(), "watch"}, environment_);
  ASSERT_TRUE(watch.Await("TYPE"));
  Persist(tenant_, "ours", 1, task);
  ASSERT_TRUE(watch.Await("exported"));
  EXPECT_TRUE(Says(watch.Line(), "job 42, step 3, rank 7"));
  Persist(tenant_, "theirs", 1, {.environment = {{"SLURM_JOB_ID", "43"}}});
  const auto stay = [&] {
    const Client client = Client::Connect({.socket = tenant_});
    daemon_.TakeOver();
    client.Ping();
    const Json who = daemon_.Dump({"--pid", std::to_string(getpid())})["clients"][0]["identity"];
    EXPECT_EQ(who["job"].text() + " " + who["step"].text() + " " + who["rank"].text(), "42 3 7");
    EXPECT_EQ(who["tenant"].text(), "a");
    EXPECT_TRUE(Says(Peermap({"ls", "--job", "42"}).out, "job 42, step 3, rank 7] 1 name"));
    EXPECT_TRUE(Exits(Peermap({"rm", "--job", "42"}), 0));
    EXPECT_EQ(Names(), "a/theirs ");
    client.RemoveName("theirs");
    EXPECT_TRUE(Eventually(
        [&] { return Says(daemon_.Log(), "[tenant a, claims job 42, step 3, rank 7]"); }));
  };
  RunAlone(stay, task);
}

TEST_F(NodeTest, ARankIsThatOfTheInnermostLauncher) {
  const auto check = [&] {
    const Client client = Client::Connect({.socket = tenant_});
    const Json dump = daemon_.Dump({"--pid", std::to_string(getpid())});
    EXPECT_EQ(dump["clients"][0]["identity"]["rank"].text(), "5");
  };
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"}) {
    SCOPED_TRACE(variable);
    RunAlone(check,
             {.environment = {{variable, "5"}, {"SLURM_STEP_ID", "0"}, {"SLURM_PROCID", "1"}}});
  }
}

TEST_F(NodeTest, AnUnmodifiedPodIsKnownByWhatTheKubeletGivesIt) {
  const std::string uid = "3f2a9c1e-7b4d-4e8a-9c2f-1a2b3c4d5e6f";
  const std::string log = Path("pods/" + uid + "/containers/server/0a1b");
  const auto check = [&] {
    const std::string account = "/var/run/secrets/kubernetes.io/serviceaccount";
    std::filesystem::create_directories(std::filesystem::path(log).parent_path());
    std::ofstream(log).flush();
    // These mounts are the container's own.
    ASSERT_EQ(mount("", "/var/run", "tmpfs", 0, nullptr), 0);
    std::filesystem::create_directories(account);
    std::ofstream(account + "/namespace") << "team-a";
    ASSERT_EQ(mount("", "/dev", "tmpfs", 0, nullptr), 0);
    std::ofstream("/dev/termination-log").flush();
    ASSERT_EQ(mount(log.c_str(), "/dev/termination-log", "", MS_BIND, nullptr), 0);
    const std::string told = internal::OwnFacts().Whereabouts();
    for (const char* fact : {"pod team-a/serve-0", "container server"})
      EXPECT_TRUE(Says(told, fact));
    EXPECT_EQ(internal::OwnFacts()[internal::FactKey::kPodUid].value, uid);
  };
  RunAlone(check,
           {.environment = {{"KUBERNETES_SERVICE_HOST", "127.0.0.1"}, {"HOSTNAME", "serve-0"}},
            .container = Container{}});
}

}  // namespace
}  // namespace peermap::testing
