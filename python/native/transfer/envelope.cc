#include "python/native/transfer/envelope.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "common/protocol/backends.h"

namespace peermap::python {
namespace {

namespace format = envelope_format;
using format::EntryHeader;
using format::Header;
using format::Put;
using format::PutAll;

static_assert(sizeof(FenceToken) == 72 && sizeof(Envelope::Block) == 104);

Failure Damaged() { return BadArgument("the envelope has been cut short or damaged"); }

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}
  bool done() const { return rest_.empty(); }

  template <typename Items>
  void TakeAll(Items& items, size_t count) {
    const size_t each = sizeof(typename Items::value_type);
    if (count > rest_.size() / each) throw Damaged();
    items.resize(count);
    rest_.remove_prefix(rest_.copy(reinterpret_cast<char*>(items.data()), count * each));
  }

  template <typename T>
  T Take() {
    T value;
    if (rest_.size() < sizeof value) throw Damaged();
    rest_.remove_prefix(rest_.copy(reinterpret_cast<char*>(&value), sizeof value));
    return value;
  }

 private:
  std::string_view rest_;
};

Envelope::Entry ReadEntry(Reader& reader, const std::vector<Envelope::Block>& blocks) {
  const auto header = reader.Take<EntryHeader>();
  if (header.block >= blocks.size()) throw Damaged();
  Envelope::Entry entry{.block = header.block,
                        .traits = static_cast<uint8_t>(header.traits),
                        .layout = {.dtype = &FindDtype(std::bit_cast<DLDataType>(header.dtype)),
                                   .offset = header.offset}};
  reader.TakeAll(entry.name, header.name_size);
  reader.TakeAll(entry.layout.shape, header.dimensions);
  reader.TakeAll(entry.layout.strides, header.dimensions);
  entry.layout.CheckFits(blocks[entry.block].size);
  return entry;
}

Envelope Parse(std::string_view bytes) {
  if (!bytes.starts_with(std::string_view(format::kMagic.data(), format::kMagic.size()))) {
    throw BadArgument(bytes.size() == sizeof(peermap_token)
                          ? "that is a token, not an envelope; open it with Client.open"
                          : "those bytes are not an envelope of tensors");
  }
  if (bytes.size() < sizeof(Header) + sizeof(uint64_t)) throw Damaged();
  const std::string_view body = bytes.substr(0, bytes.size() - sizeof(uint64_t));
  if (Reader(bytes.substr(body.size())).Take<uint64_t>() != format::Checksum(body)) throw Damaged();
  Reader reader(body);
  const auto header = reader.Take<Header>();
  if (header.version < format::kVersion || header.version > format::kVersionWithNotes) {
    throw Failure(PEERMAP_UNSUPPORTED, "the envelope is of a later release; upgrade peermap here");
  }
  Envelope envelope{.kind = header.kind, .sender = header.sender, .serial = header.serial};
  if (header.version == format::kVersionWithNotes) {
    const auto sizes = reader.Take<format::NotesHeader>();
    reader.TakeAll(envelope.notes.source, sizes.source_size);
    reader.TakeAll(envelope.notes.extras, sizes.extras_size);
  }
  reader.TakeAll(envelope.fences, header.fences);
  reader.TakeAll(envelope.blocks, header.blocks);
  if (header.version == format::kVersionWithSpares) reader.TakeAll(envelope.spares, header.blocks);
  for (const Envelope::Block& block : envelope.blocks) {
    if (block.backend < PEERMAP_BACKEND_HOST || block.backend >= internal::kBackendKinds)
      throw Damaged();
  }
  envelope.entries.reserve(std::min(header.entries, body.size() / sizeof(EntryHeader)));
  while (!reader.done()) envelope.entries.push_back(ReadEntry(reader, envelope.blocks));
  if (envelope.entries.size() != header.entries ||
      (header.kind == Envelope::Kind::kTensor && header.entries != 1)) {
    throw Damaged();
  }
  return envelope;
}

}  // namespace

Envelope::Notes Envelope::Notes::Read(nb::handle given) {
  if (given.is_none()) return {};
  const auto [source, extras] = nb::cast<std::pair<nb::bytes, nb::bytes>>(given);
  return {{source.c_str(), source.size()}, {extras.c_str(), extras.size()}};
}

nb::bytes Envelope::Encode() const {
  std::string out;
  out.reserve(256 * (entries.size() + 1));
  const bool has_notes = !notes.source.empty() || !notes.extras.empty();
  const uint8_t plain = spares.empty() ? format::kVersion : format::kVersionWithSpares;
  Put(out, Header{.version = has_notes ? format::kVersionWithNotes : plain,
                  .kind = kind,
                  .sender = sender,
                  .serial = serial,
                  .fences = static_cast<uint32_t>(fences.size()),
                  .blocks = static_cast<uint32_t>(blocks.size()),
                  .entries = entries.size()});
  if (has_notes) format::PutNotes(out, notes.source, notes.extras);
  PutAll(out, fences);
  PutAll(out, blocks);
  PutAll(out, spares);
  for (const Entry& entry : entries) {
    Put(out, EntryHeader{.offset = entry.layout.offset,
                         .block = entry.block,
                         .name_size = static_cast<uint32_t>(entry.name.size()),
                         .dtype = std::bit_cast<format::Dtype>(entry.layout.dtype->dlpack),
                         .dimensions = static_cast<uint16_t>(entry.layout.shape.size()),
                         .traits = entry.traits});
    PutAll(out, entry.name);
    PutAll(out, entry.layout.shape);
    PutAll(out, entry.layout.strides);
  }
  Put(out, format::Checksum(out));
  return nb::bytes(out.data(), out.size());
}

Envelope Envelope::Decode(nb::handle bytes) {
  if (PyObject_CheckBuffer(bytes.ptr()) == 0) RefuseType("an envelope must be bytes", bytes);
  const nb::bytes whole(bytes);
  return Parse({whole.c_str(), whole.size()});
}

}  // namespace peermap::python
