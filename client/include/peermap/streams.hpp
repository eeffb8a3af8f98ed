// Streams. A part of peermap.hpp.
#ifndef PEERMAP_STREAMS_HPP_
#define PEERMAP_STREAMS_HPP_

#include "base.hpp"

// What cudaStream_t and hipStream_t point to.
struct CUstream_st;   // NOLINT(readability-identifier-naming)
struct ihipStream_t;  // NOLINT(readability-identifier-naming)

namespace peermap {

// The layouts of contiguous memory, and of a 2D and a 3D block. Strides are in bytes.
constexpr Layout Contiguous(size_t bytes) { return {bytes, 1, 0, 1, 0}; }
constexpr Layout Block2D(size_t row_bytes, size_t rows, size_t row_stride) {
  return {row_bytes, rows, row_stride, 1, 0};
}
constexpr Layout Block3D(size_t row_bytes, size_t rows, size_t row_stride, size_t planes,
                         size_t plane_stride) {
  return {row_bytes, rows, row_stride, planes, plane_stride};
}

class Stream;

// Any stream, borrowed: a peermap::Stream, a cudaStream_t or a hipStream_t.
// NOLINTBEGIN(google-explicit-constructor)
class StreamRef {
 public:
  StreamRef(const peermap_stream& stream) : stream_(stream) {}
  StreamRef(const Stream& stream);
  StreamRef(CUstream_st* stream) : stream_(peermap_native_stream(PEERMAP_BACKEND_CUDA, stream)) {}
  StreamRef(ihipStream_t* stream) : stream_(peermap_native_stream(PEERMAP_BACKEND_HIP, stream)) {}
  const peermap_stream& get() const noexcept { return stream_; }

  void Copy(void* to, const void* from, size_t size) const {
    detail::Check(peermap_stream_copy(stream_, to, from, size));
  }
  void CopyStrided(void* to, const Layout& to_layout, const void* from,
                   const Layout& from_layout) const {
    detail::Check(peermap_stream_copy_strided(stream_, to, &to_layout, from, &from_layout));
  }
  void Scatter(const Range* to, size_t count, const void* from) const {
    detail::Check(peermap_stream_scatter(stream_, to, count, from));
  }
  void Call(void (*function)(void*), void* argument) const {
    detail::Check(peermap_stream_call(stream_, function, argument));
  }
  void Synchronize(Timeout timeout = kForever) const {
    detail::Check(peermap_stream_synchronize(stream_, timeout.count()));
  }
  void Notify(void (*on_done)(void*), void* argument) const {
    detail::Check(peermap_stream_notify(stream_, on_done, argument));
  }
  // Returns the word that tells the stream's kernels of a release. See
  // peermap_stream_get_lost_word.
  const volatile uint64_t* GetLostWord() const {
    const volatile uint64_t* word = nullptr;
    detail::Check(peermap_stream_get_lost_word(stream_, &word));
    return word;
  }

 private:
  peermap_stream stream_;
};
// NOLINTEND(google-explicit-constructor)

class Stream : public detail::Owner<peermap_stream, detail::Close> {
 public:
  using Owner::Owner;
  static Stream Create(Device device = kDefaultDevice) {
    peermap_stream stream{};
    detail::Check(peermap_stream_create(device, &stream));
    return Stream(stream);
  }
  static Stream GetDefault(Device device = kDefaultDevice) {
    peermap_stream stream{};
    detail::Check(peermap_stream_get_default(device, &stream));
    return Stream(stream);
  }
  // The cudaStream_t or hipStream_t, to launch kernels on.
  void* native() const noexcept { return get().native; }
  CUstream_st* cuda() const noexcept { return static_cast<CUstream_st*>(native()); }
  ihipStream_t* hip() const noexcept { return static_cast<ihipStream_t*>(native()); }
  void Copy(void* to, const void* from, size_t size) const {
    StreamRef(get()).Copy(to, from, size);
  }
  void CopyStrided(void* to, const Layout& to_layout, const void* from,
                   const Layout& from_layout) const {
    StreamRef(get()).CopyStrided(to, to_layout, from, from_layout);
  }
  void Scatter(const Range* to, size_t count, const void* from) const {
    StreamRef(get()).Scatter(to, count, from);
  }
  void Call(void (*function)(void*), void* argument) const {
    StreamRef(get()).Call(function, argument);
  }
  void Notify(void (*on_done)(void*), void* argument) const {
    StreamRef(get()).Notify(on_done, argument);
  }
  void Synchronize(Timeout timeout = kForever) const { StreamRef(get()).Synchronize(timeout); }
  const volatile uint64_t* GetLostWord() const { return StreamRef(get()).GetLostWord(); }
};

inline StreamRef::StreamRef(const Stream& stream) : stream_(stream.get()) {}

}  // namespace peermap

#endif  // PEERMAP_STREAMS_HPP_
