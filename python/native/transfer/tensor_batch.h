// Tensors that are about to be shared or published, sorted into the blocks that they lie in.
#ifndef PEERMAP_PYTHON_NATIVE_TRANSFER_TENSOR_BATCH_H_
#define PEERMAP_PYTHON_NATIVE_TRANSFER_TENSOR_BATCH_H_

#include <vector>

#include "python/native/tensors/sources.h"
#include "python/native/transfer/envelope.h"

namespace peermap::python {

class TensorBatch {
 public:
  // Overlapping tensors share a block, so that they overlap in the receiver too.
  struct Block {
    char* data = nullptr;
    size_t size = 0;
    peermap_device device{};
    bool read_only = false;
    std::vector<nb::object> owners;
    std::shared_ptr<MemoryRef> hold;

    // Whether the block lies in a peermap buffer that the daemon can keep.
    bool CanPersist() const;
  };

  // `tensors` is one tensor for kTensor, a list for kList, and otherwise a mapping from names to
  // tensors.
  TensorBatch(Envelope::Kind kind, nb::handle tensors, nb::handle stream,
              Envelope::Notes notes = {});

  std::vector<Block>& blocks() { return blocks_; }
  // The streams whose work must end before the contents are ready.
  const std::vector<StreamRef>& streams() const { return streams_; }

  // Waits for the streams, then copies the blocks that `pick` selects into one new buffer on each
  // device.
  void Gather(const std::function<bool(const Block&)>& pick, const InterruptibleDeadline& deadline);

  // Like Gather, for any blocks whose contents are already written.
  static void GatherNow(std::vector<Block*> picked);

  // Adds the name of the block's tensor to a failure's message.
  Failure Blame(const Failure& failure, size_t block) const;

  // Moves the entries into an envelope, which has no tokens or fences yet.
  Envelope TakeEnvelope();

 private:
  void Sort(std::vector<Source> sources);
  static void GatherOn(const peermap_device& device, const std::vector<Block*>& moved);

  Envelope envelope_;
  std::vector<Block> blocks_;
  std::vector<StreamRef> streams_;
};

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TRANSFER_TENSOR_BATCH_H_
