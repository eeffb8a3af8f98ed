#include "client/transport/descriptor_link.h"

#include <thread>

#include "client/transport/answer.h"

namespace peermap::internal {

Status DescriptorLink::Send(const Frame& frame, std::span<const int> descriptors,
                            Deadline deadline) {
  if (awaits_answer_) PEERMAP_TRY(Receive(deadline).status());
  // The kernel counts the descriptors in flight of all a user's processes against this one's limit.
  const Deadline patience = Deadline::In(std::chrono::seconds(5));
  Status sent = SendFrame(socket_, frame, descriptors);
  while (sent.code() == Code::kExhausted && !patience.passed()) {
    if (deadline.passed()) return NoAnswer();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    sent = SendFrame(socket_, frame, descriptors);
  }
  PEERMAP_TRY(sent);
  awaits_answer_ = true;
  return {};
}

Result<ReceivedFrame> DescriptorLink::Receive(Deadline deadline) {
  for (const AnswerWait wait(deadline); wait.ForMore(socket_);) {
    PEERMAP_LET(std::optional<ReceivedFrame> received, reader_.Read(socket_));
    if (!received) continue;
    awaits_answer_ = false;
    return std::move(*received);
  }
  return NoAnswer();
}

}  // namespace peermap::internal
