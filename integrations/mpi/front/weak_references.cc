#include "integrations/mpi/front/weak_references.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <span>

namespace peermap::mpi {
namespace {

const Elf64_Phdr* FindSegment(const dl_phdr_info& object, uint32_t type) {
  for (const Elf64_Phdr& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type == type) return &segment;
  }
  return nullptr;
}

// The loader has made the whole pages of the RELRO segment read-only.
void ClearSlot(const dl_phdr_info& object, uintptr_t offset) {
  const uintptr_t page = getpagesize();
  const Elf64_Phdr* relro = FindSegment(object, PT_GNU_RELRO);
  const bool sealed = relro != nullptr && offset / page >= relro->p_vaddr / page &&
                      offset / page < (relro->p_vaddr + relro->p_memsz) / page;
  void* start = reinterpret_cast<void*>((object.dlpi_addr + offset) / page * page);
  if (sealed && mprotect(start, page, PROT_READ | PROT_WRITE) != 0) return;
  *reinterpret_cast<void**>(object.dlpi_addr + offset) = nullptr;
  if (sealed) mprotect(start, page, PROT_READ);
}

int ClearIn(dl_phdr_info* object, size_t /*size*/, void* absent) {
  const Elf64_Phdr* dynamic = FindSegment(*object, PT_DYNAMIC);
  // The loader has turned the offsets into addresses, unless the segment is read-only.
  if (dynamic == nullptr || (dynamic->p_flags & PF_W) == 0) return 0;
  std::array<uintptr_t, DT_NUM> values{};
  for (const auto* entry = reinterpret_cast<const Elf64_Dyn*>(object->dlpi_addr + dynamic->p_vaddr);
       entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag < DT_NUM) values[entry->d_tag] = entry->d_un.d_val;
  }
  const std::span relocations(reinterpret_cast<const Elf64_Rela*>(values[DT_RELA]),
                              values[DT_RELASZ] / sizeof(Elf64_Rela));
  for (const Elf64_Rela& relocation : relocations) {
    if (ELF64_R_TYPE(relocation.r_info) != R_X86_64_GLOB_DAT) continue;
    const Elf64_Sym& symbol =
        reinterpret_cast<const Elf64_Sym*>(values[DT_SYMTAB])[ELF64_R_SYM(relocation.r_info)];
    const char* name = reinterpret_cast<const char*>(values[DT_STRTAB]) + symbol.st_name;
    if (ELF64_ST_BIND(symbol.st_info) == STB_WEAK && symbol.st_shndx == SHN_UNDEF &&
        reinterpret_cast<bool (*)(const char*)>(absent)(name)) {
      ClearSlot(*object, relocation.r_offset);
    }
  }
  return 0;
}

}  // namespace

void ClearWeakReferences(bool (*absent)(const char* symbol)) {
  dl_iterate_phdr(ClearIn, reinterpret_cast<void*>(absent));
}

}  // namespace peermap::mpi
