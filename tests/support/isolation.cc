#include "tests/support/isolation.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include "tests/support/link.h"

namespace peermap::testing {
namespace {

// Skips the sanitizers' exit work, which is for the rank to do.
[[noreturn]] void Leave(int status) {
  syscall(SYS_exit_group, status);
  std::abort();
}

// Returns in a child. The caller lets go of the rank's links, waits, and ends as the child did.
void ContinueInChild() {
  const pid_t child = fork();
  if (child < 0) Leave(EXIT_FAILURE);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return;
  }
  for (int fd = STDERR_FILENO + 1; fd < FD_SETSIZE; ++fd) syscall(SYS_close, fd);
  int status = 0;
  while (wait(&status) != child) {
  }
  Leave(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

void WriteProcFile(pid_t pid, const std::string& name, const std::string& text) {
  const std::string path = "/proc/" + std::to_string(pid) + "/" + name;
  const Descriptor file(CheckCall(open(path.c_str(), O_WRONLY | O_CLOEXEC), name));
  CheckCall(write(file.get(), text.data(), text.size()), name);
}

void MapOwnIds(pid_t pid) {
  const auto same = [](unsigned id) {
    return std::to_string(id) + " " + std::to_string(id) + " 1";
  };
  WriteProcFile(pid, "setgroups", "deny");
  WriteProcFile(pid, "uid_map", same(geteuid()));
  WriteProcFile(pid, "gid_map", same(getegid()));
}

// Not fork() and unshare(): TSan starts a thread after a fork, which rules out a user namespace.
pid_t CloneIntoNamespaces() {
  constexpr int kFlags = SIGCHLD | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWNET;
  const auto clone = [](int flags) { return syscall(SYS_clone, flags, 0, 0, 0, 0); };
  if (const auto pid = clone(kFlags); pid >= 0) return static_cast<pid_t>(pid);

  const auto [parent_end, child_end] = Link::MakePair();
  const pid_t pid = CheckCall(clone(kFlags | CLONE_NEWUSER), "making namespaces");
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    child_end.ReceiveText();
    return 0;
  }
  try {
    MapOwnIds(pid);
  } catch (const std::system_error&) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    throw;
  }
  parent_end.SendText("mapped");
  return pid;
}

void UsePidsBelow(pid_t first_free) {
  for (pid_t used = 1; used + 1 < first_free;) {
    used = fork();
    if (used <= 0) Leave(EXIT_FAILURE);
    waitpid(used, nullptr, 0);
  }
}

void SetCapabilities(uint32_t mask) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  sets[0] = {.effective = mask, .permitted = mask, .inheritable = mask};
  CheckCall(syscall(SYS_capset, &header, sets.data()), "dropping capabilities");
}

}  // namespace

pid_t ForkRank(const std::optional<Container>& container) {
  const pid_t pid = container ? CloneIntoNamespaces() : fork();
  if (pid < 0) throw std::runtime_error("cannot fork a rank");
  setpgid(pid, pid);  // On both sides, whichever runs first.
  if (pid != 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!container) return 0;
  if (unshare(CLONE_NEWPID) != 0) Leave(EXIT_FAILURE);
  ContinueInChild();
  if (container->pid != 1) {
    UsePidsBelow(container->pid);
    ContinueInChild();
  }
  return 0;
}

void MountPrivateFolders() {
  CheckCall(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "making mounts private");
  CheckCall(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr),
            "mounting /proc");
  CheckCall(mount("shm", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777"),
            "mounting /dev/shm");
}

void ReplaceTmp(const char* options) {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const std::string kept =
      program.starts_with("/tmp/") ? program.substr(0, program.find('/', sizeof "/tmp")) : "";
  const int hidden = open(kept.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  CheckCall(mount("tmpfs", "/tmp", "tmpfs", 0, options), "mounting /tmp");
  if (hidden < 0) return;
  std::filesystem::create_directory(kept);
  const std::string source = "/proc/self/fd/" + std::to_string(hidden);
  CheckCall(mount(source.c_str(), kept.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
            "mounting the test program's folder");
  close(hidden);
}

void DropRights(const RankOptions& options) {
  if (options.uid) {
    if (options.reads_any_file) {
      CheckCall(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "keeping a capability");
    }
    CheckCall(setgroups(options.groups.size(), options.groups.data()), "becoming another user");
    CheckCall(setgid(*options.uid), "becoming another user");
    CheckCall(setuid(*options.uid), "becoming another user");
    if (options.reads_any_file) {
      SetCapabilities(CAP_TO_MASK(CAP_DAC_READ_SEARCH));
      CheckCall(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_READ_SEARCH, 0, 0), "prctl");
    }
    // As after an exec; otherwise the rank could not read its own /proc entries.
    CheckCall(prctl(PR_SET_DUMPABLE, 1), "prctl");
  }
  if (options.container && options.container->unprivileged) {
    CheckCall(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    SetCapabilities(0);
  }
}

}  // namespace peermap::testing
