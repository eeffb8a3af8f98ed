// Groups and their collectives. A part of peermap.hpp.
#ifndef PEERMAP_GROUPS_HPP_
#define PEERMAP_GROUPS_HPP_

#include <string>
#include <type_traits>
#include <vector>

#include "channels.hpp"

// The 16-bit floats of CUDA and HIP.
// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
struct __half;
struct __nv_bfloat16;
struct __hip_bfloat16;
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

namespace peermap {

struct GroupOptions {
  // If `size` is 0, the launcher supplies the rank and the size.
  int32_t rank = 0;
  int32_t size = 0;
  std::string job{};
  Device device = kDefaultDevice;
  Timeout timeout = kDefaultTimeout;
};

// The peermap_type of an element. Specialise it for other 16-bit floats.
template <typename T>
struct TypeOf {
 private:
  static constexpr peermap_type Find() {
    if constexpr (std::is_same_v<T, __half>) {
      return PEERMAP_FLOAT16;
    } else if constexpr (std::is_same_v<T, __nv_bfloat16> || std::is_same_v<T, __hip_bfloat16>) {
      return PEERMAP_BFLOAT16;
    } else {
      static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "peermap has no such type");
      if (std::is_same_v<T, bool>) return PEERMAP_BOOL;
      if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? PEERMAP_FLOAT32 : PEERMAP_FLOAT64;
      int type = std::is_signed_v<T> ? PEERMAP_INT8 : PEERMAP_UINT8;
      for (size_t bytes = sizeof(T); bytes > 1; bytes /= 2) type += 2;
      return static_cast<peermap_type>(type);
    }
  }

 public:
  static constexpr peermap_type kValue = Find();
};

class Group : public detail::Owner<peermap_group, detail::Close> {
 public:
  using Owner::Owner;
  int32_t rank() const { return GetInfo().rank; }
  int32_t size() const { return GetInfo().size; }
  Channel GetChannel(int32_t rank) const {
    peermap_channel channel{};
    detail::Check(peermap_group_get_channel(get(), rank, &channel));
    return Channel(channel);
  }
  Group JoinSubgroup(const std::vector<int32_t>& ranks, Timeout timeout = kDefaultTimeout) const {
    peermap_group group{};
    detail::Check(
        peermap_group_join_subgroup(get(), ranks.data(), ranks.size(), timeout.count(), &group));
    return Group(group);
  }
  void Abort() const { detail::Check(peermap_group_abort(get())); }
  void Barrier(StreamRef stream) const {
    detail::Check(peermap_group_barrier(get(), stream.get()));
  }

  // A count is the number of elements that one rank contributes to one rank.
  template <typename T>
  Request AllReduce(const T* input, T* output, size_t count, peermap_reduction reduction,
                    StreamRef stream, Timeout timeout = kForever) const {
    return Post(peermap_all_reduce, stream, timeout, input, output, count, TypeOf<T>::kValue,
                reduction);
  }
  template <typename T>
  Request Reduce(const T* input, T* output, size_t count, peermap_reduction reduction, int32_t root,
                 StreamRef stream, Timeout timeout = kForever) const {
    return Post(peermap_reduce, stream, timeout, input, output, count, TypeOf<T>::kValue, reduction,
                root);
  }
  template <typename T>
  Request ReduceScatter(const T* input, T* output, size_t count, peermap_reduction reduction,
                        StreamRef stream, Timeout timeout = kForever) const {
    return Post(peermap_reduce_scatter, stream, timeout, input, output, count, TypeOf<T>::kValue,
                reduction);
  }
  template <typename T>
  Request Broadcast(T* data, size_t count, int32_t root, StreamRef stream,
                    Timeout timeout = kForever) const {
    return Post(peermap_broadcast, stream, timeout, data, count, TypeOf<T>::kValue, root);
  }
  template <typename T>
  Request AllGather(const T* input, T* output, size_t count, StreamRef stream,
                    Timeout timeout = kForever) const {
    return Post(peermap_all_gather, stream, timeout, input, output, count, TypeOf<T>::kValue);
  }
  template <typename T>
  Request Gather(const T* input, T* output, size_t count, int32_t root, StreamRef stream,
                 Timeout timeout = kForever) const {
    return Post(peermap_gather, stream, timeout, input, output, count, TypeOf<T>::kValue, root);
  }
  template <typename T>
  Request Scatter(const T* input, T* output, size_t count, int32_t root, StreamRef stream,
                  Timeout timeout = kForever) const {
    return Post(peermap_scatter, stream, timeout, input, output, count, TypeOf<T>::kValue, root);
  }
  template <typename T>
  Request AllToAll(const T* input, T* output, size_t count, StreamRef stream,
                   Timeout timeout = kForever) const {
    return Post(peermap_all_to_all, stream, timeout, input, output, count, TypeOf<T>::kValue);
  }
  template <typename T>
  Request AllToAll(const T* input, const std::vector<size_t>& input_counts, T* output,
                   const std::vector<size_t>& output_counts, StreamRef stream,
                   Timeout timeout = kForever) const {
    const auto ranks = static_cast<size_t>(size());
    if (input_counts.size() != ranks || output_counts.size() != ranks) {
      throw Error(PEERMAP_INVALID_ARGUMENT, "an uneven all-to-all needs a count for each rank");
    }
    return Post(peermap_all_to_all_uneven, stream, timeout, input, input_counts.data(), output,
                output_counts.data(), TypeOf<T>::kValue);
  }

 private:
  peermap_group_info GetInfo() const {
    auto info = detail::Sized<peermap_group_info>();
    detail::Check(peermap_group_get_info(get(), &info));
    return info;
  }
  template <typename Call, typename... Arguments>
  Request Post(Call call, StreamRef stream, Timeout timeout, Arguments... arguments) const {
    peermap_request request{};
    detail::Check(call(get(), arguments..., stream.get(), timeout.count(), &request));
    return Request(request);
  }
};

}  // namespace peermap

#endif  // PEERMAP_GROUPS_HPP_
