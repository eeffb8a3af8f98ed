// Namespaces and credentials for ranks. What the kernel forbids throws std::system_error.
#ifndef PEERMAP_TESTS_SUPPORT_ISOLATION_H_
#define PEERMAP_TESTS_SUPPORT_ISOLATION_H_

#include <sys/types.h>

#include <optional>

#include "tests/support/ranks.h"

namespace peermap::testing {

// Like fork(), but the child leads a process group and dies with the caller. With a container, 0 is
// returned in a descendant inside it, and the child only passes on how that ended.
pid_t ForkRank(const std::optional<Container>& container);

// In a container: mounts its /proc and /dev/shm.
void MountPrivateFolders();

// In a container: mounts a tmpfs with these options on /tmp. If the test program was built under
// /tmp, its folder there stays visible.
void ReplaceTmp(const char* options);

void DropRights(const RankOptions& options);

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_SUPPORT_ISOLATION_H_
