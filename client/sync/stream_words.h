// Cells private to this process, through which its streams and the host signal each other.
#ifndef PEERMAP_CLIENT_SYNC_STREAM_WORDS_H_
#define PEERMAP_CLIENT_SYNC_STREAM_WORDS_H_

#include <bit>
#include <map>
#include <memory>
#include <vector>

#include "client/backend/backend.h"
#include "client/backend/cell.h"
#include "common/os/mutex.h"
#include "common/os/shared_memory.h"

namespace peermap::internal {

// The destructor returns the word for reuse. The memory itself is never freed.
class StreamWord {
 public:
  StreamWord() = default;
  explicit operator bool() const { return word_ != nullptr; }
  // The next seven cells are the owner's too, but are not set to 0.
  Cell& cell() const { return *word_->cell; }
  // The word's address for the streams of its device context.
  uintptr_t address() const { return word_->address; }

 private:
  friend class StreamWords;
  struct Word {
    Cell* cell;
    uintptr_t address;
    std::vector<Word*>* spare;
  };
  struct GiveBack {
    void operator()(Word* word) const;
  };

  std::unique_ptr<Word, GiveBack> word_;
};

// Thread-safe.
class StreamWords {
 public:
  // Returns a word that is set to 0.
  Result<StreamWord> Take(const Stream& stream);

 private:
  friend struct StreamWord::GiveBack;
  using Word = StreamWord::Word;

  struct Slab {
    FileMapping memory;
    std::unique_ptr<Pinned> pinned;
    std::vector<Word> words;
  };

  static Result<Slab> MakeSlab(const Stream& stream);

  Mutex mutex_;
  std::vector<Slab> slabs_ PEERMAP_GUARDED_BY(mutex_);
  // By backend and device context id.
  std::map<std::pair<BackendKind, uint64_t>, std::vector<Word*>> spare_ PEERMAP_GUARDED_BY(mutex_);
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_SYNC_STREAM_WORDS_H_
