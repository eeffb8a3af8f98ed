#include "daemon/keeper/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <csignal>
#include <string_view>

#include "common/os/descriptor.h"

namespace peermap::internal {

Result<pid_t> Spawn(const std::string& program, std::vector<std::string> arguments,
                    const std::map<int, int>& descriptors) {
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  std::vector<char*> variables;
  for (char** next = environ; *next != nullptr; ++next) {
    if (!std::string_view(*next).starts_with("PEERMAP_")) variables.push_back(*next);
  }
  variables.push_back(nullptr);

  // Duplicate the sources above all the child's numbers, so that no dup2 overwrites the source of a
  // later dup2.
  std::map<int, Descriptor> copies;
  for (const auto& [number, own] : descriptors) {
    const int above = descriptors.rbegin()->first + 1;
    copies[number] = Descriptor::From([&] { return fcntl(own, F_DUPFD_CLOEXEC, above); });
    if (!copies[number]) return SystemFailure(Concat("cannot start ", arguments[0]));
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [number, copy] : copies)
    posix_spawn_file_actions_adddup2(&actions, copy.get(), number);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, program.c_str(), &actions, &attributes, words.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return pid;
  return SystemFailure(Concat("cannot start ", arguments[0]), error,
                       error == EAGAIN ? Code::kExhausted : Code::kInternal);
}

}  // namespace peermap::internal
