#include "runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "support/arithmetic.h"

namespace insitu {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

[[noreturn]] void fail_to_allocate(int64_t bytes) {
  fail("out of memory: cannot allocate {} bytes", bytes);
}

}  // namespace

std::shared_ptr<void> allocate_bytes(int64_t bytes) {
  void* start = nullptr;
  if (bytes < 0 || posix_memalign(&start, 64, std::max<size_t>(bytes, 1)) != 0) {
    fail_to_allocate(bytes);
  }
  if (bytes >= 2 * kHugePageBytes) {
    // A fresh large output then costs a few page faults, not thousands.
    const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % kHugePageBytes);
    madvise(static_cast<std::byte*>(start) + lead, (bytes - lead) / kHugePageBytes * kHugePageBytes,
            MADV_HUGEPAGE);
  }
  return {start, std::free};
}

std::shared_ptr<void> allocate_pages(int64_t bytes, bool huge) {
  const int64_t length = round_up(std::max<int64_t>(bytes, 1), sysconf(_SC_PAGESIZE));
  const int64_t slack = huge && length >= kHugePageBytes ? kHugePageBytes : 0;
  const auto mapped_length = static_cast<size_t>(checked_add(length, slack));
  void* mapped =
      mmap(nullptr, mapped_length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) fail_to_allocate(bytes);

  auto* start = static_cast<std::byte*>(mapped);
  if (slack > 0) {
    start += -reinterpret_cast<uintptr_t>(mapped) % kHugePageBytes;
    // The tail keeps small pages, so that no more is resident than was asked for.
    madvise(start, length - length % kHugePageBytes, MADV_HUGEPAGE);
  }
  return {start, [mapped, mapped_length](void*) { munmap(mapped, mapped_length); }};
}

}  // namespace insitu
