// The encoding of an envelope of tensors, which is also a published dict's metadata.
//
// It is little-endian: the header, the fences, the blocks, the entries, and an 8-byte checksum.
// Version 2 has a spare token for each block after the blocks. Version 3 has the notes instead,
// right after the header: the lengths of the source and of the extras, and then both.
#ifndef PEERMAP_COMMON_PROTOCOL_ENVELOPE_FORMAT_H_
#define PEERMAP_COMMON_PROTOCOL_ENVELOPE_FORMAT_H_

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace peermap::envelope_format {

enum class Kind : uint8_t { kTensor = 1, kDict = 2, kPublished = 3, kList = 4 };

inline constexpr std::array kMagic{'p', 'm', 'a', 'p', 'T', 'N'};
inline constexpr uint8_t kVersion = 1;
inline constexpr uint8_t kVersionWithSpares = 2;
inline constexpr uint8_t kVersionWithNotes = 3;

struct Header {
  std::array<char, 6> magic = kMagic;
  uint8_t version = kVersion;
  Kind kind{};
  uint64_t sender = 0;
  uint64_t serial = 0;
  uint32_t fences = 0;
  uint32_t blocks = 0;
  uint64_t entries = 0;
};

struct NotesHeader {
  uint64_t source_size = 0;
  uint64_t extras_size = 0;
};

// A run of bytes that one or more tensors lie in.
template <typename Token>
struct Block {
  // All zeros if the block is empty or published. A name's ranges correspond, in order, to the
  // blocks that are not empty.
  Token token{};
  // The block's offset within the token's range.
  uint64_t start = 0;
  uint64_t size = 0;
  std::array<uint8_t, 16> device{};
  uint32_t backend = 0;
  uint32_t read_only = 0;
};

// As in DLPack.
struct Dtype {
  uint8_t code = 0;
  uint8_t bits = 0;
  uint16_t lanes = 1;
};

// The entry's name, shape and strides follow this header.
struct EntryHeader {
  int64_t offset = 0;
  uint32_t block = 0;
  uint32_t name_size = 0;
  Dtype dtype;
  uint16_t dimensions = 0;
  uint16_t traits = 0;
};

static_assert(std::endian::native == std::endian::little && sizeof(Header) == 40 &&
              sizeof(EntryHeader) == 24);

template <typename Items>
void PutAll(std::string& out, const Items& items) {
  out.append(reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes());
}

template <typename T>
void Put(std::string& out, const T& value) {
  PutAll(out, std::span(&value, 1));
}

inline void PutNotes(std::string& out, std::string_view source, std::string_view extras) {
  Put(out, NotesHeader{source.size(), extras.size()});
  out.append(source).append(extras);
}

// Whether the bytes are an envelope that says it was made from `source`.
inline bool HasSource(std::string_view bytes, std::string_view source) {
  Header header;
  NotesHeader notes;
  if (bytes.size() < sizeof header + sizeof notes) return false;
  std::memcpy(&header, bytes.data(), sizeof header);
  std::memcpy(&notes, bytes.data() + sizeof header, sizeof notes);
  return header.magic == kMagic && header.version == kVersionWithNotes &&
         bytes.substr(sizeof header + sizeof notes, notes.source_size) == source;
}

// Detects accidental damage, not forgery. Each step is a bijection, so a change to any single word
// changes the checksum.
inline uint64_t Checksum(std::string_view bytes) {
  uint64_t sum = bytes.size();
  for (size_t at = 0; at < bytes.size(); at += sizeof sum) {
    uint64_t word = 0;
    if (bytes.size() - at >= sizeof word) {
      std::memcpy(&word, bytes.data() + at, sizeof word);
    } else {
      std::memcpy(&word, bytes.data() + at, bytes.size() - at);
    }
    sum = std::rotl((sum ^ word) * 0x9e3779b97f4a7c15, 29);
  }
  return sum;
}

}  // namespace peermap::envelope_format

#endif  // PEERMAP_COMMON_PROTOCOL_ENVELOPE_FORMAT_H_
