// Memory that processes share: sparse files in the node's folder.
//
// Every open file description of one carries a shared OFD lock. The kernel keeps that until the
// last descriptor or mapping of the description has gone, in whichever process, so a file is in use
// exactly as long as real device memory would be.
#ifndef PEERMAP_TESTS_FAKE_GPU_BLOCK_H_
#define PEERMAP_TESTS_FAKE_GPU_BLOCK_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace peermap::fake_gpu {

enum class BlockKind : uint32_t { kProcess, kContext, kLegacy, kChunk, kPool, kEvent };

// This process's mapping of one file. It holds no descriptor, and a forked child does not inherit
// it.
class Block {
 public:
  // The start of the file.
  struct Header {
    uint64_t magic;
    uint64_t id;
    uint64_t size;
    // How much of the device's memory it takes.
    uint64_t charge;
    BlockKind kind;
    int node_device;
    // In its own PID namespace.
    int creator_pid;
  };

  // Comes before everything else. False if the folder cannot be used.
  static bool UseFolder(const std::string& folder);
  // Sums the charges of all blocks in use, and deletes the others.
  static size_t UsedOn(int node_device);

  // Each gives null on failure. Create fills in `magic`, `id` and `creator_pid`, and by default
  // names the block after its id.
  static std::shared_ptr<Block> Create(Header header, const std::string& name = {});
  static std::shared_ptr<Block> Open(const std::string& name);
  static std::shared_ptr<Block> Import(int descriptor);

  static std::optional<Header> HeaderOf(int descriptor);
  static bool InUse(const std::string& name);
  static std::string NameOf(uint64_t id);

  Block(std::byte* mapping, size_t length, std::string name)
      : mapping_(mapping), length_(length), name_(std::move(name)) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  const Header& header() const { return *reinterpret_cast<const Header*>(mapping_); }
  std::byte* data() const;
  void SetCharge(uint64_t charge);

  // A new descriptor that keeps the block in use, or -1.
  int Export() const;
  // Frees the block's name for another block.
  void DropName();
  bool BelongsToThisUser() const;

 private:
  std::byte* mapping_;
  size_t length_;
  std::string name_;
};

uint64_t RandomId();

}  // namespace peermap::fake_gpu

#endif  // PEERMAP_TESTS_FAKE_GPU_BLOCK_H_
