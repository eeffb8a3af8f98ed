#ifndef PEERMAP_COMMON_TOKEN_H_
#define PEERMAP_COMMON_TOKEN_H_

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/protocol.h"
#include "common/status.h"

namespace peermap::internal {

// The 64 bytes of a peermap_token.
struct Token {
  static constexpr uint8_t kVersion = 1;
  enum class Names : uint8_t { kMemory = 1, kEvent = 2 };

  uint8_t version = kVersion;
  Names names = Names::kMemory;
  BackendKind backend = BackendKind::kNone;
  uint8_t reserved = 0;
  uint32_t checksum = 0;
  // The boot in the high half, and the daemon's socket in the low half.
  uint64_t realm = 0;
  ObjectId id = 0;
  Secret secret;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t loan = 0;

  // Catches accidents, not forgery: that is the secret's job. Warm calls compute it.
  uint32_t Checksum() const {
    const auto words = std::bit_cast<std::array<uint64_t, 8>>(*this);
    const uint64_t sum =
        Mix(static_cast<uint32_t>(words[0]) ^ 0x9e3779b97f4a7c15, words[1] ^ 0x243f6a8885a308d3) +
        Mix(words[2] ^ 0x13198a2e03707344, words[3] ^ 0xa4093822299f31d0) +
        Mix(words[4] ^ 0x082efa98ec4e6c89, words[5] ^ 0x452821e638d01377) +
        Mix(words[6] ^ 0xbe5466cf34e90c6c, words[7] ^ 0xc0ac29b7c97c50dd);
    return sum ^ sum >> 32;
  }

  bool Intact() const {
    return checksum == Checksum() && version == kVersion && reserved == 0 &&
           backend != BackendKind::kNone && static_cast<size_t>(backend) < kBackendKinds;
  }

  // Says why a token is not intact.
  Status Check() const;
  // Says also whether it is of that realm, and names that sort of thing.
  Status CheckFor(uint64_t own_realm, Names wanted) const;

  std::string ToText() const;
  static Result<Token> FromText(std::string_view text);
  static Result<Token> FromBytes(std::string_view bytes);

 private:
  static uint64_t Mix(uint64_t a, uint64_t b) {
    const auto product = static_cast<__uint128_t>(a) * b;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }
};

static_assert(sizeof(Token) == 64 && std::endian::native == std::endian::little);

}  // namespace peermap::internal

#endif  // PEERMAP_COMMON_TOKEN_H_
