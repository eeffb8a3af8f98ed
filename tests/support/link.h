// Messages between the processes of a test.
#ifndef PEERMAP_TESTS_SUPPORT_LINK_H_
#define PEERMAP_TESTS_SUPPORT_LINK_H_

#include <cstddef>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/support/process.h"

namespace peermap::testing {

template <typename T>
concept PlainValue = std::is_trivially_copyable_v<T>;

// Thrown by a call that needs the other end of a link, when that has gone.
class LinkClosed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One end of an ordered connection, for one thread at a time. Each Send pairs with one Receive of
// the same kind at the other end.
class Link {
 public:
  static std::pair<Link, Link> MakePair();
  Link() = default;

  void SendText(std::string_view text) const;
  std::string ReceiveText() const;

  template <PlainValue T>
  void Send(const T& value) const {
    SendText({reinterpret_cast<const char*>(&value), sizeof value});  // NOLINT(bugprone-sizeof-*)
  }
  template <PlainValue T>
  T Receive() const {
    const std::vector<std::byte> bytes = ReceiveVector<std::byte>();
    T value{};
    // NOLINTBEGIN(bugprone-sizeof-*)
    if (bytes.size() != sizeof value) throw std::runtime_error("received a value of another size");
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
    // NOLINTEND(bugprone-sizeof-*)
    return value;
  }

  template <PlainValue T>
  void SendVector(const std::vector<T>& values) const {
    SendText({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  }
  template <PlainValue T>
  std::vector<T> ReceiveVector() const {
    const std::string bytes = ReceiveText();
    std::vector<T> values(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

  void SendDescriptor(int fd) const;
  Descriptor ReceiveDescriptor() const;

  // Returns once the other end has called it too.
  void Sync() const;

  int fd() const { return socket_.get(); }

 private:
  explicit Link(int fd) : socket_(fd) {}

  Descriptor socket_;
};

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_SUPPORT_LINK_H_
