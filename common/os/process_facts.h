// Finds out where a process runs, from /proc and from its launcher's variables.
#ifndef PEERMAP_COMMON_OS_PROCESS_FACTS_H_
#define PEERMAP_COMMON_OS_PROCESS_FACTS_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "common/protocol/facts.h"

namespace peermap::internal {

// The inode of this process's PID namespace, or 0.
uint64_t OwnPidNamespace();

// A file in /proc/PID. It is empty if it cannot be read, or if /proc is another PID namespace's.
std::string ReadProcFile(pid_t pid, std::string_view file);

// The container, pod, job and step that the text of /proc/PID/cgroup shows. A process cannot choose
// these, and reading that file never waits for the process.
Facts FactsOfCgroups(std::string_view text);

// The script or module that the text of /proc/PID/cmdline runs, if its program is Python. It never
// gives another argument, since those may be secrets.
std::string ScriptOf(std::string_view command_line);

// What this process can tell of itself, all marked as claims.
Facts OwnFacts();

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_OS_PROCESS_FACTS_H_
