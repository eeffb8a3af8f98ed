// What the files that speak upb share.
#ifndef PEERMAP_CLIENT_TRANSPORT_UPB_H_
#define PEERMAP_CLIENT_TRANSPORT_UPB_H_

#include <algorithm>
#include <new>
#include <span>
#include <vector>

#include "common/protocol/messages.h"
#include "peermap/v1/peermap.upb.h"

namespace peermap::internal {

// upb says that it is out of memory with a null.
template <typename T>
T* Made(T* pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return pointer;
}

inline upb_StringView ToUpb(std::string_view text) {
  return upb_StringView_FromDataAndSize(text.data(), text.size());
}

inline std::string_view Text(upb_StringView text) { return {text.data, text.size}; }

template <typename Message, typename Element>
std::span<Element> Repeated(Element* (*field)(const Message*, size_t*), const Message* message) {
  size_t size = 0;
  Element* first = field(message, &size);
  return {first, size};
}

template <typename Message, typename Id>
void SetIds(Id* (*resize)(Message*, size_t, upb_Arena*), Message* message,
            const std::vector<Id>& ids, upb_Arena* arena) {
  if (!ids.empty()) std::ranges::copy(ids, Made(resize(message, ids.size(), arena)));
}

template <typename Message>
std::vector<ObjectId> GetIds(const uint64_t* (*field)(const Message*, size_t*),
                             const Message* message) {
  const auto ids = Repeated(field, message);
  return {ids.begin(), ids.end()};
}

// ---- messages.cc ----

Object ReadObject(const peermap_v1_Object* wire);

// ---- name_messages.cc ----

void Write(const NameRequest& request, peermap_v1_SessionRequest* wire, upb_Arena* arena);
void Write(const Restake& request, peermap_v1_SessionRequest* wire, upb_Arena* arena);
void Write(const PutMetadata& request, peermap_v1_SessionRequest* wire, upb_Arena* arena);
void Write(const DropStake& request, peermap_v1_SessionRequest* wire, upb_Arena* arena);
void Write(const ReaderState& request, peermap_v1_SessionRequest* wire, upb_Arena* arena);
Named ReadNamed(const peermap_v1_Named* wire);
NameNotice ReadNameNotice(const peermap_v1_NameNotice* wire);

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_TRANSPORT_UPB_H_
