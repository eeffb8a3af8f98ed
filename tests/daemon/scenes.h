// Host memory in the states that the tests of the service need.
#ifndef PEERMAP_TESTS_DAEMON_SCENES_H_
#define PEERMAP_TESTS_DAEMON_SCENES_H_

#include <gtest/gtest.h>

#include <cstring>
#include <string>
#include <vector>

#include "peermap.hpp"
#include "tests/daemon/caller.h"
#include "tests/support/ranks.h"

namespace peermap::testing {

inline constexpr size_t kPage = 4096;

inline Buffer HostBuffer(size_t size = kPage) {
  return Buffer::Alloc(size, {PEERMAP_BACKEND_HOST, 0});
}

inline ProgramResult Cli(const std::string& socket, std::vector<std::string> words) {
  words.insert(words.begin(), CliProgram());
  return RunProgram(words, {{"PEERMAP_SOCKET", socket}});
}

// From a process that then leaves. The i-th of its allocations is filled with `first` + i.
inline void Persist(const std::string& socket, const std::string& name, size_t count = 1,
                    int first = 1) {
  RunAlone([&] {
    const Client client = Client::Connect({.socket = socket});
    std::vector<Buffer> buffers;
    std::vector<Range> ranges;
    for (size_t i = 0; i < count; ++i) {
      void* data = buffers.emplace_back(HostBuffer()).data();
      std::memset(data, first + static_cast<int>(i), kPage);
      ranges.push_back({data, kPage});
    }
    client.Publish(name, ranges, {.persistent = true});
  });
  ASSERT_TRUE(Eventually(
      [&] { return Json::Parse(Cli(socket, {"dump", "--json"}).out)["clients"].size() == 0; }));
}

inline void ExpectPersisted(const std::string& socket, const std::string& name, size_t count = 1,
                            int first = 1) {
  RunAlone([&] {
    const Attachment attached = Client::Connect({.socket = socket}).Attach(name);
    const std::vector<AttachedRange> ranges = attached.GetRanges();
    ASSERT_EQ(ranges.size(), count);
    for (size_t i = 0; i < count; ++i) {
      EXPECT_EQ(static_cast<const uint8_t*>(ranges[i].data)[kPage - 1],
                static_cast<uint8_t>(first + i));
    }
  });
}

// The status with which the call fails.
template <typename Call>
peermap_status StatusOf(Call call) {
  try {
    call();
    return PEERMAP_OK;
  } catch (const Error& error) {
    return error.code();
  }
}

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_DAEMON_SCENES_H_
