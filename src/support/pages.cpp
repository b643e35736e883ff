#include "support/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "support/arithmetic.h"
#include "support/residency.h"

namespace insitu {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

[[noreturn]] void fail_to_allocate(int64_t bytes) {
  fail(ErrorCode::OutOfMemory, "out of memory: cannot allocate {} bytes", bytes);
}

}  // namespace

std::shared_ptr<void> allocate_bytes(int64_t bytes) {
  // posix_memalign cannot reuse a block that it gave for the same size, so the heap would creep.
  constexpr size_t kAlignment = 64;
  std::shared_ptr<void> block(bytes < 0 ? nullptr : std::malloc(bytes + kAlignment), std::free);
  if (!block) fail_to_allocate(bytes);
  void* start =
      static_cast<std::byte*>(block.get()) + -reinterpret_cast<uintptr_t>(block.get()) % kAlignment;
  if (bytes >= 2 * kHugePageBytes) {
    // A fresh large output then costs a few page faults, not thousands.
    const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % kHugePageBytes);
    madvise(static_cast<std::byte*>(start) + lead, (bytes - lead) / kHugePageBytes * kHugePageBytes,
            MADV_HUGEPAGE);
  }
  return {block, start};
}

std::shared_ptr<void> allocate_pages(int64_t bytes, bool huge) {
  const int64_t length = round_up(std::max<int64_t>(bytes, 1), sysconf(_SC_PAGESIZE));
  const int64_t slack = huge && length >= kHugePageBytes ? kHugePageBytes : 0;
  const auto mapped_length = static_cast<size_t>(checked_add(length, slack));
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (huge ? 0 : MAP_NORESERVE);
  void* mapped = mmap(nullptr, mapped_length, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapped == MAP_FAILED) fail_to_allocate(bytes);

  auto* start = static_cast<std::byte*>(mapped);
  if (slack > 0) {
    start += -reinterpret_cast<uintptr_t>(mapped) % kHugePageBytes;
    // The tail keeps small pages, so that no more is resident than was asked for.
    madvise(start, length - length % kHugePageBytes, MADV_HUGEPAGE);
  }
  return {start, Mapping{mapped, mapped_length}};
}

}  // namespace insitu
