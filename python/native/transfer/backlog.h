// Limits the backlog: memory that the program has dropped, but that queued GPU work still uses.
//
// A receiver that has dropped a tensor may tell the sender, which then expects the memory back.
// So a drop waits for all of the tensor's streams while the backlog is over its limit.
#ifndef PEERMAP_PYTHON_NATIVE_TRANSFER_BACKLOG_H_
#define PEERMAP_PYTHON_NATIVE_TRANSFER_BACKLOG_H_

#include <memory>

namespace peermap::python {

// Counts `bytes` in the backlog until the last copy of the result releases `memory`, on any thread.
std::shared_ptr<const void> CountInBacklog(std::shared_ptr<const void> memory, size_t bytes);

// Waits, without the GIL, until the backlog is small.
void AwaitSmallBacklog();

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TRANSFER_BACKLOG_H_
