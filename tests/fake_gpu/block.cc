#include "tests/fake_gpu/block.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>

namespace peermap::fake_gpu {
namespace {

constexpr uint64_t kMagic = 0x757067656b6166;
constexpr size_t kHeaderSpace = 4096;

std::string& Folder() {
  static auto* folder = new std::string;
  return *folder;
}

std::string Path(const std::string& name) { return Folder() + "/" + name; }

class File {
 public:
  explicit File(const std::string& name, int flags = 0)
      : descriptor_(open(Path(name).c_str(), O_RDWR | O_CLOEXEC | flags, 0666)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int get() const { return descriptor_; }
  int Release() { return std::exchange(descriptor_, -1); }

  bool Lock() const {
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
    return fcntl(descriptor_, F_OFD_SETLK, &lock) == 0;
  }
  bool LockedByOthers() const {
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return fcntl(descriptor_, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  }

 private:
  int descriptor_;
};

// Gives the block's header if it is in use, and deletes it if it is not.
std::optional<Block::Header> Sweep(const std::string& name) {
  const File file(name);
  // The creator locks before it writes the header, so a block in the making is left alone.
  const auto header = Block::HeaderOf(file.get());
  if (!header || file.LockedByOthers()) return header;
  // A creator that has let go since the open has also renamed the file, and may have reused the
  // name. One that died has not, and never will.
  const auto now = Block::HeaderOf(File(name).get());
  if (now && now->id == header->id) unlink(Path(name).c_str());
  return std::nullopt;
}

std::shared_ptr<Block> Map(int descriptor, const std::string& name) {
  const auto header = Block::HeaderOf(descriptor);
  if (!header) return nullptr;
  const size_t length = kHeaderSpace + header->size;
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (mapping == MAP_FAILED) return nullptr;
  madvise(mapping, length, MADV_DONTFORK);
  return std::make_shared<Block>(static_cast<std::byte*>(mapping), length,
                                 name.empty() ? Block::NameOf(header->id) : name);
}

}  // namespace

uint64_t RandomId() {
  uint64_t id = 0;
  while (getrandom(&id, sizeof id, 0) != sizeof id) {
    if (errno != EINTR) std::abort();
  }
  return id;
}

bool Block::UseFolder(const std::string& folder) {
  // A folder of our own has no sticky bit, so that any user can delete what another left.
  Folder() = folder + "/blocks";
  if (mkdir(Folder().c_str(), 0777) != 0 && errno != EEXIST) return false;
  chmod(Folder().c_str(), 0777);
  return true;
}

size_t Block::UsedOn(int node_device) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(Folder().c_str()), closedir);
  size_t used = 0;
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    const auto header = Sweep(entry->d_name);
    if (header && header->node_device == node_device) used += header->charge;
  }
  return used;
}

std::optional<Block::Header> Block::HeaderOf(int descriptor) {
  Header header{};
  if (pread(descriptor, &header, sizeof header, 0) != sizeof header) return std::nullopt;
  return header.magic == kMagic ? std::optional(header) : std::nullopt;
}

std::string Block::NameOf(uint64_t id) { return std::to_string(id); }

std::shared_ptr<Block> Block::Create(Header header, const std::string& name) {
  header.magic = kMagic;
  header.id = RandomId();
  header.creator_pid = getpid();
  const File file(name.empty() ? NameOf(header.id) : name, O_CREAT | O_EXCL);
  const bool made = fchmod(file.get(), 0666) == 0 && file.Lock() &&
                    ftruncate(file.get(), kHeaderSpace + header.size) == 0 &&
                    pwrite(file.get(), &header, sizeof header, 0) == sizeof header;
  return made ? Map(file.get(), name) : nullptr;
}

std::shared_ptr<Block> Block::Open(const std::string& name) {
  const File file(name);
  return file.Lock() ? Map(file.get(), name) : nullptr;
}

std::shared_ptr<Block> Block::Import(int descriptor) { return Map(descriptor, {}); }

Block::~Block() {
  munmap(mapping_, length_);
  Sweep(name_);
}

std::byte* Block::data() const { return mapping_ + kHeaderSpace; }

void Block::SetCharge(uint64_t charge) {
  std::atomic_ref(reinterpret_cast<Header*>(mapping_)->charge).store(charge);
}

int Block::Export() const {
  File file(name_);
  return file.Lock() ? file.Release() : -1;
}

void Block::DropName() {
  const std::string name = NameOf(header().id);
  if (std::rename(Path(name_).c_str(), Path(name).c_str()) == 0) name_ = name;
}

bool Block::InUse(const std::string& name) { return File(name).LockedByOthers(); }

bool Block::BelongsToThisUser() const {
  // The kernel translates the file's owner into this user namespace; a stored number would not be.
  struct stat status = {};
  return stat(Path(name_).c_str(), &status) == 0 && status.st_uid == geteuid();
}

}  // namespace peermap::fake_gpu
