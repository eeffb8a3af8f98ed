// Host memory that the library shares for purposes of its own, and that streams can reach.
#ifndef PEERMAP_CLIENT_SYNC_REGION_H_
#define PEERMAP_CLIENT_SYNC_REGION_H_

#include <map>
#include <memory>

#include "client/core/client.h"
#include "common/os/mutex.h"

namespace peermap::internal {

// One location in host memory, as addressed by the host and by the streams of one device context.
// Either address may be 0.
struct Location {
  uintptr_t host = 0;
  uintptr_t device = 0;

  Location operator+(size_t offset) const {
    return {host != 0 ? host + offset : 0, device != 0 ? device + offset : 0};
  }
};

// It starts as zeros. Dropping it never blocks or calls a driver. Thread-safe.
class Region {
 public:
  static Result<std::shared_ptr<Region>> Create(std::shared_ptr<Client> client, size_t size);
  // The token must name that sort of thing, and at least `size` bytes from the start.
  static Result<std::shared_ptr<Region>> Open(std::shared_ptr<Client> client, const Token& token,
                                              Token::Names names, size_t size, Deadline deadline);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  Client& client() const { return *client_; }
  const std::shared_ptr<Client>& shared_client() const { return client_; }
  bool created() const { return view_ == 0; }
  // Only if it was opened.
  const Owner& owner() const { return owner_; }
  // Whether its creator still has it.
  bool Lives() const;
  uintptr_t address() const { return address_; }
  size_t size() const { return size_; }
  template <typename T>
  T& As() const {
    return *std::bit_cast<T*>(address_);
  }

  // A region that was opened returns the token it was opened with.
  Result<Token> Export(Token::Names names, const Access& access, Deadline deadline) const;
  // Makes the region's tokens stale, if this process created it.
  void Withdraw() const;
  // Pins the region for the device context, on the first call for that context.
  Result<Location> At(Backend& backend, const DeviceContext& place);

 private:
  Region(std::shared_ptr<Client> client, size_t size) : client_(std::move(client)), size_(size) {}
  ~Region();
  static std::shared_ptr<Region> Make(std::shared_ptr<Client> client, size_t size);

  const std::shared_ptr<Client> client_;
  const size_t size_;
  uintptr_t address_ = 0;
  std::shared_ptr<Memory> memory_;
  ViewId view_ = 0;
  Token token_;
  Owner owner_;

  Mutex mutex_;
  std::map<std::pair<BackendKind, uint64_t>, std::unique_ptr<Pinned>> pins_
      PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_REGION_H_
