// A process may have two copies of the library, as when a wheel and an MPI each bring one.
#include <dlfcn.h>
#include <sys/wait.h>

#include <filesystem>

#include "tests/conformance/fixture.h"

namespace peermap::testing {
namespace {

// The file of the copy that this program links, loaded once more, and connected.
class SecondCopy {
 public:
  SecondCopy() {
    Dl_info first{};
    dladdr(peermap_version(), &first);
    const std::string path = folder_.path() + "/libpeermap.so.1";
    std::filesystem::copy_file(first.dli_fname, path);
    library_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library_ == nullptr) throw std::runtime_error(dlerror());
    EXPECT_EQ(Find<decltype(peermap_connect)>("peermap_connect")(nullptr, kPatient, &client_),
              PEERMAP_OK);
  }

  template <typename Function>
  Function* Find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(library_, name));
  }
  peermap_client client() const { return client_; }

 private:
  TempFolder folder_;
  void* library_ = nullptr;
  peermap_client client_{};
};

#define SECOND(function) second.Find<decltype(function)>(#function)

using TwoCopies = DaemonTest;

TEST_F(TwoCopies, EachKeepsItsOwnViewOfAPeersMemoryAndTheRetireWaitsForBoth) {
  RunForEachKind(
      [](Peer& importer, const Client& client, peermap_memory_kind kind) {
        const Memory memory(kChunk, kind);
        importer.Send(ExportFilled(client, memory, 5));
        importer.Sync();
        EXPECT_REFUSED(TIMEOUT, "", client.Retire(memory.data(), std::chrono::milliseconds(50)));
        importer.Sync();
        client.Retire(memory.data(), kPatience);
      },
      [](Peer& owner, const Client& client, peermap_memory_kind /*kind*/) {
        const SecondCopy second;
        const auto token = owner.Receive<Token>();
        View view = client.Open(token);
        peermap_view other{};
        EXPECT_EQ(SECOND(peermap_open)(second.client(), &token, nullptr, kPatient, &other),
                  PEERMAP_OK)
            << SECOND(peermap_last_error)();
        EXPECT_REFUSED(INVALID_ARGUMENT, "not open", peermap_close(&other));
        EXPECT_REFUSED(INVALID_ARGUMENT, "not valid", peermap_ping(second.client(), kPatient));
        view.Close();
        client.Trim();
        owner.Sync();
        owner.Sync();
        EXPECT_TRUE(other.data != nullptr && Holds(other.data, other.size, 5));
        EXPECT_EQ(SECOND(peermap_close)(&other), PEERMAP_OK);
      });
}

TEST_F(TwoCopies, OneOpensWhatTheOtherAllocatedAndBothGoWithTheProcessNotWithItsChild) {
  RunAlone([&] {
    const Client client = Attach();
    const SecondCopy second;
    const Buffer buffer = Buffer::Alloc(kChunk, kHost);
    *static_cast<char*>(buffer.data()) = 7;
    const Token token = client.Export(buffer);
    waitpid(InChild([&] {
              EXPECT_EQ(SECOND(peermap_ping)(second.client(), 0), PEERMAP_INVALID_ARGUMENT);
            }),
            nullptr, 0);
    peermap_view view{};
    ASSERT_EQ(SECOND(peermap_open)(second.client(), &token, nullptr, kPatient, &view), PEERMAP_OK);
    EXPECT_EQ(*static_cast<char*>(view.data), 7);
    EXPECT_EQ(Listed("clients"), 2);
  });
  EXPECT_EVENTUALLY(Listed("clients") == 0 && Listed() == 0);
}

}  // namespace
}  // namespace peermap::testing
