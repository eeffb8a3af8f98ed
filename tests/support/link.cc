#include "tests/support/link.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace peermap::testing {
namespace {

constexpr std::string_view kSyncText = "sync";

size_t Moved(ssize_t result) {
  if (result == 0 || (result < 0 && (errno == EPIPE || errno == ECONNRESET))) {
    throw LinkClosed("the process at the other end has gone");
  }
  return CheckCall(result, "moving a message");
}

void ReceiveExactly(int socket, char* data, size_t size) {
  for (size_t done = 0; done < size;) {
    done += Moved(TEMP_FAILURE_RETRY(recv(socket, data + done, size - done, 0)));
  }
}

// One byte, with room for a descriptor beside it.
struct DescriptorMessage {
  char byte = 0;
  iovec data{.iov_base = &byte, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

std::pair<Link, Link> Link::MakePair() {
  std::array<int, 2> ends{};
  CheckCall(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  return {Link(ends[0]), Link(ends[1])};
}

void Link::SendText(std::string_view text) const {
  const size_t size = text.size();
  std::string frame(reinterpret_cast<const char*>(&size), sizeof size);
  frame += text;
  for (std::string_view rest = frame; !rest.empty();) {
    rest.remove_prefix(
        Moved(TEMP_FAILURE_RETRY(send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL))));
  }
}

std::string Link::ReceiveText() const {
  size_t size = 0;
  ReceiveExactly(fd(), reinterpret_cast<char*>(&size), sizeof size);
  std::string text(size, '\0');
  ReceiveExactly(fd(), text.data(), size);
  return text;
}

void Link::SendDescriptor(int fd) const {
  DescriptorMessage message;
  const cmsghdr rights{
      .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(message.control.data(), &rights, sizeof rights);
  std::memcpy(&message.control[CMSG_LEN(0)], &fd, sizeof fd);
  Moved(TEMP_FAILURE_RETRY(sendmsg(socket_.get(), &message.header, MSG_NOSIGNAL)));
}

Descriptor Link::ReceiveDescriptor() const {
  DescriptorMessage message;
  Moved(TEMP_FAILURE_RETRY(recvmsg(fd(), &message.header, MSG_CMSG_CLOEXEC)));
  int received = -1;
  if (message.header.msg_controllen < CMSG_LEN(sizeof received)) {
    throw std::runtime_error("the message holds no descriptor");
  }
  std::memcpy(&received, &message.control[CMSG_LEN(0)], sizeof received);
  return Descriptor(received);
}

void Link::Sync() const {
  SendText(kSyncText);
  if (ReceiveText() != kSyncText) throw std::runtime_error("the ends of a link are out of step");
}

}  // namespace peermap::testing
