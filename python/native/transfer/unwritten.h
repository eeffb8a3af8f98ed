// Tells the program that a stream has continued without a tensor's contents, because the sender
// died.
//
// A framework's own synchronise call cannot report that. So an exception, called the alarm, is
// raised in the main thread, as for a signal. The alarm is pending before the stream is released.
#ifndef PEERMAP_PYTHON_NATIVE_TRANSFER_UNWRITTEN_H_
#define PEERMAP_PYTHON_NATIVE_TRANSFER_UNWRITTEN_H_

#include "python/native/transfer/ready_fence.h"

namespace peermap::python {

// Call once for each sender's timeline. Checks for lost fences when the timeline ends.
void AlarmAtEndOf(const Handle& timeline);

// Raises the alarm before a stream is released from one of the group's collectives. The exception
// comes from the function that peermap._unwritten.groups has for `key`.
void AlarmAtLossOf(const Handle& group, uintptr_t key);

// Call on the main thread, just before making the stream wait for the fence.
void AlarmIfNeverReached(const ReadyFence& fence, const StreamRef& stream);

// Cancels the alarm for this fence's sender, because the caller is about to raise the error itself.
void CallOffAlarm(const ReadyFence& fence);

// Throws now, instead of raising an alarm later, if the stream has continued without a tensor.
void RaiseUnwrittenOn(const peermap_stream& stream);

// Returns true, once, if an alarm has already told the program why the stream was released.
bool TakeAlarmedStream(const StreamRef& stream);

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TRANSFER_UNWRITTEN_H_
