#include "support/residency.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <span>

namespace insitu {
namespace {

int evict_if_holds(dl_phdr_info* library, size_t /*size*/, void* address) {
  const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - library->dlpi_addr;
  const auto holds = [&](const auto& segment) {
    return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds)) return 0;
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  for (const auto& segment : segments) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
    const uintptr_t start = (segment.p_vaddr + page - 1) / page * page;
    const uintptr_t end = (segment.p_vaddr + segment.p_memsz) / page * page;
    if (start < end)
      madvise(static_cast<char*>(address) - offset + start, end - start, MADV_DONTNEED);
  }
  return 1;
}

}  // namespace

void Mapping::operator()(void* /*start*/) const { munmap(start, bytes); }

bool maps_file(const std::shared_ptr<void>& owner) {
  const auto* mapping = std::get_deleter<Mapping>(owner);
  return mapping != nullptr && mapping->is_file;
}

bool maps_pages(const std::shared_ptr<void>& owner) {
  const auto* mapping = std::get_deleter<Mapping>(owner);
  return mapping != nullptr && !mapping->is_file;
}

void evict_file_pages(const std::shared_ptr<void>& owner) {
  const auto* mapping = std::get_deleter<Mapping>(owner);
  if (mapping != nullptr && mapping->is_file)
    madvise(mapping->start, mapping->bytes, MADV_DONTNEED);
}

void stream_bytes(std::string_view bytes, const std::shared_ptr<void>& owner,
                  const std::function<void(std::string_view)>& reader) {
  constexpr size_t kPieceBytes = 2 << 20;
  for (size_t start = 0; start < bytes.size(); start += kPieceBytes) {
    reader(bytes.substr(start, kPieceBytes));
    evict_file_pages(owner);
  }
}

void evict_library_pages(const void* address) {
  dl_iterate_phdr(evict_if_holds, const_cast<void*>(address));
}

bool has_address_space(size_t bytes) {
  void* probe = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

}  // namespace insitu
