#include "client/transport/descriptor_link.h"

#include <poll.h>

namespace peermap::internal {

Status NoAnswer() {
  return Fail(Code::kTimeout, "the daemon has not answered in time; is it paused or overloaded?");
}

Status DescriptorLink::Send(const Frame& frame, std::span<const int> descriptors,
                            Deadline deadline) {
  if (awaits_answer_) PEERMAP_TRY(Receive(deadline).status());
  PEERMAP_TRY(SendFrame(socket_, frame, descriptors));
  awaits_answer_ = true;
  return {};
}

Result<ReceivedFrame> DescriptorLink::Receive(Deadline deadline) {
  while (socket_.Await(POLLIN, deadline)) {
    PEERMAP_LET(std::optional<ReceivedFrame> received, reader_.Read(socket_));
    if (!received) continue;
    awaits_answer_ = false;
    return std::move(*received);
  }
  return NoAnswer();
}

}  // namespace peermap::internal
