// Converts names between the C API's types and the library's.
#ifndef PEERMAP_CLIENT_API_NAME_CONVERSIONS_H_
#define PEERMAP_CLIENT_API_NAME_CONVERSIONS_H_

#include "client/api/boundary.h"
#include "client/core/client.h"

namespace peermap::internal {

inline Result<Name> ReadName(const char* text, const uint32_t* user = nullptr) {
  if (text == nullptr) return CheckGiven(nullptr, "the name");
  PEERMAP_TRY(CheckName(text));
  return Name{.user = user != nullptr ? std::optional(*user) : std::nullopt, .text = text};
}

inline Result<std::string_view> ReadMetadata(const void* metadata, size_t size) {
  if (size != 0) PEERMAP_TRY(CheckGiven(metadata, "the metadata"));
  return std::string_view(static_cast<const char*>(metadata), size);
}

inline peermap_name_info ToC(const NameInfo& info) {
  static_assert(PEERMAP_MAX_NAME_SIZE == kMaxNameTextBytes &&
                PEERMAP_MAX_METADATA_SIZE == kMaxMetadataBytes &&
                PEERMAP_NAME_ASLEEP == static_cast<int>(NameState::kAsleep));
  peermap_name_info plain{
      .struct_size = sizeof plain,
      .user = info.name.user.value_or(0),
      .state = static_cast<peermap_name_state>(info.state),
      .generation = info.generation,
      .range_count = info.range_count,
      .size = info.size,
      .metadata_size = info.metadata_size,
      .device = {static_cast<peermap_backend>(info.backend), info.device_ordinal},
      .flags = info.persistent ? PEERMAP_PERSISTENT : 0,
      .time_to_live = info.time_to_live > 0 ? info.time_to_live : PEERMAP_FOREVER,
      .attachments = info.attachments,
      .writer_pid = info.writer_pid};
  info.name.text.copy(plain.name, PEERMAP_MAX_NAME_SIZE);
  return plain;
}

// Null for a null callback.
inline OnNameChange Calling(peermap_name_callback callback, void* argument) {
  if (callback == nullptr) return nullptr;
  return [callback, argument](const NameInfo& info) {
    const peermap_name_info plain = ToC(info);
    callback(&plain, argument);
  };
}

// What a peermap_claim stands for.
struct NameClaim {
  std::shared_ptr<Client> client;
  std::shared_ptr<HeldStake> stake;
  std::atomic<bool> committed = false;
};

}  // namespace peermap::internal

#endif  // PEERMAP_CLIENT_API_NAME_CONVERSIONS_H_
