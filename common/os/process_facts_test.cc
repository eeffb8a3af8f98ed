#include "common/os/process_facts.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace peermap::internal {
namespace {

constexpr const char* kId = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

std::string Where(const std::string& cgroups) { return FactsOfCgroups(cgroups).Whereabouts(); }

std::string Script(std::string words) {
  std::ranges::replace(words, ' ', '\0');
  return ScriptOf(words);
}

TEST(Facts, ComeFromTheCgroupsOfEachRuntime) {
  const std::string id = kId;
  const std::string pod = "pod uid 3f2a9c1e-7b4d-4e8a-9c2f-1a2b3c4d5e6f, container 0123456789ab";
  EXPECT_EQ(Where("0::/system.slice/docker-" + id + ".scope\n"), "container 0123456789ab");
  EXPECT_EQ(Where("4:memory:/docker/" + id + "\n0::/\n"), "container 0123456789ab");
  EXPECT_EQ(Where("0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod3f2a9c1e_7b4d_"
                  "4e8a_9c2f_1a2b3c4d5e6f.slice/cri-containerd-" +
                  id + ".scope\n"),
            pod);
  EXPECT_EQ(Where("3:cpu,cpuacct:/kubepods/pod3f2a9c1e-7b4d-4e8a-9c2f-1a2b3c4d5e6f/" + id), pod);
  EXPECT_EQ(Where("6:freezer:/slurm/uid_1000/job_42/step_batch\n"), "job 42, step batch");
  EXPECT_EQ(Where("0::/system.slice/slurmstepd.scope/job_42/step_3/user/task_0\n"),
            "job 42, step 3");
  EXPECT_EQ(Where("0::/user.slice/user-1000.slice/session-3.scope\n"), "");
  EXPECT_EQ(Where(""), "");
}

TEST(Facts, DoNotComeFromFoldersThatAProcessCanMake) {
  const std::string fake = "/slurm/job_1/step_1/docker-" + std::string(64, 'f') + ".scope\n";
  EXPECT_EQ(Where("0::/user.slice/user-1000.slice/user@1000.service" + fake), "");
  EXPECT_EQ(Where(std::string("0::/docker/") + kId + fake), "container 0123456789ab");
  EXPECT_EQ(Where("0::/slurm/job_42/step_0" + fake), "job 42, step 0");
}

TEST(Facts, HaveAScriptButNoOtherArgument) {
  EXPECT_EQ(Script("/usr/bin/python3.12 /srv/train.py --token secret"), "train.py");
  EXPECT_EQ(Script("python -u -W ignore -Xdev serve.py secret"), "serve.py");
  EXPECT_EQ(Script("python3 -Bm vllm.server --api-key secret"), "-m vllm.server");
  EXPECT_EQ(Script("python3 -mhttp.server secret"), "-m http.server");
  EXPECT_EQ(Script("python3 -uc secret secret"), "-c");
  for (const char* line : {"python3 - secret", "python3", "./app secret", "bash -c secret", ""}) {
    EXPECT_EQ(Script(line), "") << line;
  }
}

TEST(Facts, ThatAreClaimedFollowTheKernelsAndCannotPassForThem) {
  Facts facts;
  facts.Set("job", "7", true);
  facts.Set("pod", "a, job 1\n\x1b", true);
  facts.Set("namespace", "team-a", true);
  facts.Set("colour", "red", true);
  facts.Correct(FactsOfCgroups("0::/slurm/job_42"));
  EXPECT_EQ(facts.Whereabouts(), "job 42, claims pod team-a/a??job?1??");
  facts.Set("rank", std::string(1000, '1'), true);
  EXPECT_EQ(facts[FactKey::kRank].value.size(), 128U);
}

}  // namespace
}  // namespace peermap::internal
