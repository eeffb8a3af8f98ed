#include "integrations/mpi/streams/stream_objects.h"

#include <bit>
#include <charconv>
#include <span>

#include "integrations/mpi/base/failure.h"
#include "integrations/mpi/base/handle_table.h"
#include "integrations/mpi/node/communicator.h"
#include "integrations/mpi/node/node.h"
#include "integrations/mpi/streams/lane.h"

namespace peermap::mpi {
namespace {

// A stream of the layer's that is no GPU's has no backend.
using Streams = HandleTable<MPIX_Stream, const peermap_stream>;

bool HostHasGpuStreams() {
  return HostHasStreams() && (HostKnows(PEERMAP_BACKEND_CUDA) || HostKnows(PEERMAP_BACKEND_HIP));
}

std::string ReadInfo(MPI_Info info, const char* key) {
  std::array<char, 64> value{};
  int found = 0;
  if (info != MPI_INFO_NULL) {
    Check(HOST(Info_get)(info, key, value.size() - 1, value.data(), &found));
  }
  return value.data();
}

void* ReadNativeStream(MPI_Info info) {
  const std::string text = ReadInfo(info, "value");
  uint64_t bytes = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), bytes, 16).ptr;
  if (text.size() != 2 * sizeof bytes || end != text.data() + text.size()) {
    throw Failure(MPI_ERR_INFO_VALUE, "give the stream as the key \"value\", by MPIX_Info_set_hex");
  }
  return std::bit_cast<void*>(__builtin_bswap64(bytes));
}

bool AllSay(bool yes, MPI_Comm comm) {
  int all = yes ? 1 : 0;
  Check(HOST(Allreduce)(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_MIN, comm));
  return all != 0;
}

void OpenLane(MPI_Comm comm, const peermap_stream* stream) {
  const auto communicator = Communicator::Of(comm);
  if (!AllSay(stream != nullptr && communicator && communicator->team, comm)) {
    throw Failure(MPI_ERR_COMM,
                  "if one rank attaches a GPU stream, all must, and all must be on one node");
  }
  std::exception_ptr failure;
  try {
    communicator->lane = std::make_shared<Lane>(*communicator, *stream);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  if (AllSay(!failure, comm)) return;
  if (failure) std::rethrow_exception(failure);
  throw Failure(MPI_ERR_OTHER, "another rank could not attach its stream");
}

}  // namespace

int SetHex(const HostCall& call, MPI_Info info, const char* key, const void* value, int size) {
  if (HostHasGpuStreams()) return call();
  if (size < 0) throw Failure(MPI_ERR_ARG, "the size is negative");
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string text;
  for (const uint8_t byte : std::span(static_cast<const uint8_t*>(value), size)) {
    text += {kDigits[byte / 16], kDigits[byte % 16]};
  }
  return HOST(Info_set)(info, key, text.c_str());
}

int CreateStream(const HostCall& call, MPI_Info info, MPIX_Stream* stream) {
  // No handle of MPICH's is so low.
  static std::atomic<MPIX_Stream> latest = 0;
  const std::string type = ReadInfo(info, "type");
  const bool on_gpu = type == "cudaStream_t" || type == "hipStream_t";
  if (on_gpu ? HostHasGpuStreams() : HostHasStreams()) return call();
  const auto made = std::make_shared<peermap_stream>();
  if (on_gpu) {
    *made = peermap_native_stream(type[0] == 'c' ? PEERMAP_BACKEND_CUDA : PEERMAP_BACKEND_HIP,
                                  ReadNativeStream(info));
  }
  PerProcess<Streams>().Set(*stream = ++latest, made);
  return MPI_SUCCESS;
}

int FreeStream(const HostCall& call, MPIX_Stream* stream) {
  if (!PerProcess<Streams>().Take(*stream)) return call();
  *stream = MPIX_STREAM_NULL;
  return MPI_SUCCESS;
}

int ProgressStream(const HostCall& call, MPIX_Stream stream) {
  return HostHasStreams() && !PerProcess<Streams>().Find(stream) ? call() : MPI_SUCCESS;
}

int CreateStreamComm(const HostCall& call, MPI_Comm comm, MPIX_Stream stream, MPI_Comm* made) {
  if (HostHasGpuStreams()) return call();
  const auto own = PerProcess<Streams>().Find(stream);
  const bool on_gpu = own && own->backend != PEERMAP_BACKEND_DEFAULT;
  const bool no_gpus = AllSay(!on_gpu, comm);
  if (no_gpus && HostHasStreams()) return call();
  Check(Communicator::Made(HOST(Comm_dup)(comm, made), comm, made));
  if (const auto communicator = Communicator::Of(*made)) communicator->stream = stream;
  try {
    if (!no_gpus) OpenLane(*made, on_gpu ? own.get() : nullptr);
  } catch (const std::exception&) {
    const auto free = [&] { return HOST(Comm_free)(made); };
    Communicator::End(HostCall(call.name(), free, Form::kBlocking, nullptr), made);
    throw;
  }
  return MPI_SUCCESS;
}

int GetStream(const HostCall& call, MPI_Comm comm, int index, MPIX_Stream* stream) {
  const auto communicator = Communicator::Of(comm);
  const std::optional<int> own = communicator ? communicator->stream : std::nullopt;
  if (!own && HostHasStreams()) return call();
  *stream = index == 0 ? own.value_or(MPIX_STREAM_NULL) : MPIX_STREAM_NULL;
  return MPI_SUCCESS;
}

}  // namespace peermap::mpi
