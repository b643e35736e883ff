#include "runtime/constant_pool.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <unordered_map>

#include "runtime/abi.h"
#include "support/arithmetic.h"
#include "support/fork.h"
#include "support/pages.h"
#include "support/parallel.h"
#include "support/residency.h"

namespace insitu {
namespace {

constexpr int64_t kBytesBetweenTrims = 16 << 20;
constexpr int64_t kCopiedBytes = 2 << 20;

struct PooledConstant {
  std::string_view bytes;
  std::weak_ptr<void> owner;
};

constinit std::mutex pool_mutex;
/// By SampleHash. It is never destroyed, since other threads may go on while the process exits.
auto& pool = *new std::unordered_multimap<size_t, PooledConstant>;

/// A constant of the pool that has these bytes, and starts at none of the addresses `taken`.
std::optional<Bytes> find_equal(std::string_view bytes, const std::set<const char*>& taken) {
  for (auto [entry, end] = pool.equal_range(SampleHash()(bytes)); entry != end; ++entry) {
    Bytes pooled{entry->second.bytes, entry->second.owner.lock()};
    if (!pooled.owner || taken.contains(pooled.view.data()) || pooled.view.size() != bytes.size())
      continue;
    if (pooled.view.data() == bytes.data() || pooled.view == bytes) return pooled;
  }
  return std::nullopt;
}

/// The deleter of `part_of_pages`.
struct PartOfPages {
  std::shared_ptr<void> block;
  int64_t size = 0;

  void operator()(void* start) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % page);
    // The last part frees the whole block, which is quicker.
    if (size >= lead + page && block.use_count() > 1)
      madvise(static_cast<char*>(start) + lead, (size - lead) / page * page, MADV_DONTNEED);
    // The pool's weak pointer keeps this object alive.
    block.reset();
  }
};

/// Smaller ones are gathered, so that they share huge pages.
bool stays_in_place(const Bytes& constant) {
  constexpr size_t kLeastOwnBytes = 8 << 20;
  if (reinterpret_cast<uintptr_t>(constant.view.data()) % abi::kArenaAlignment != 0) return false;
  return std::get_deleter<PartOfPages>(constant.owner) != nullptr ||
         (maps_pages(constant.owner) && constant.view.size() >= kLeastOwnBytes);
}

void add_to_pool(const Bytes& constant) {
  pool.emplace(SampleHash()(constant.view), PooledConstant{constant.view, constant.owner});
}

/// Replaces the constants that the pool has, and adds those that can stay where they are. Gives
/// the others, which must be copied.
std::vector<Bytes*> take_from_pool(std::span<Bytes> constants) {
  const ForkSafeLock lock(pool_mutex);
  std::erase_if(pool, [](const auto& entry) { return entry.second.owner.expired(); });
  // The sanitizer tells a program's constants apart by their addresses.
  std::set<const char*> taken;
  std::vector<Bytes*> fresh;
  for (Bytes& constant : constants) {
    const Bytes given = constant;
    if (const std::optional<Bytes> pooled = find_equal(given.view, taken)) {
      constant = *pooled;
      taken.insert(constant.view.data());
    } else if (stays_in_place(constant) && taken.insert(constant.view.data()).second) {
      add_to_pool(constant);
    } else {
      fresh.push_back(&constant);
    }
    evict_file_pages(given.owner);
  }
  return fresh;
}

}  // namespace

size_t SampleHash::operator()(std::string_view bytes) const {
  constexpr size_t kSampleBytes = 256;
  size_t hash = bytes.size();
  for (const size_t start :
       {size_t{0}, bytes.size() / 2, bytes.size() - std::min(bytes.size(), kSampleBytes)}) {
    hash = hash * 31 + std::hash<std::string_view>()(bytes.substr(start, kSampleBytes));
  }
  return hash;
}

std::optional<Bytes> find_pooled(std::string_view bytes) {
  const ForkSafeLock lock(pool_mutex);
  return find_equal(bytes, {});
}

Bytes part_of_pages(const Bytes& part) {
  return {part.view,
          {const_cast<char*>(part.view.data()), PartOfPages{part.owner, std::ssize(part.view)}}};
}

void pool_constants(std::span<Bytes> constants) {
  const std::vector<Bytes*> fresh = take_from_pool(constants);
  std::vector<int64_t> starts = {0};
  for (const Bytes* constant : fresh)
    starts.push_back(checked_add(starts.back(), padded_size(*constant)));
  const std::shared_ptr<void> block = allocate_pages(starts.back(), true);
  // The heap would keep what the old copies have freed, and with it a second copy's pages. So they
  // move in rounds, with a trim after each.
  for (size_t first = 0, last = 0; first < fresh.size(); first = last) {
    while (last < fresh.size() && starts[last] - starts[first] < kBytesBetweenTrims) ++last;
    const int64_t bytes = starts[last] - starts[first];
    // Each thread takes whole huge pages, since two that fault on one would both clear a copy.
    const int64_t first_page = starts[first] / kCopiedBytes;
    in_parallel(ceil_divide(starts[last], kCopiedBytes) - first_page, 1, [&](size_t page) {
      const int64_t low = (first_page + static_cast<int64_t>(page)) * kCopiedBytes;
      for (size_t i = first; i < last; ++i) {
        const std::string_view source = fresh[i]->view;
        const int64_t from = std::max(low, starts[i]);
        const int64_t to = std::min(low + kCopiedBytes, starts[i] + std::ssize(source));
        if (from >= to) continue;
        std::ranges::copy(source.substr(from - starts[i], to - from),
                          static_cast<char*>(block.get()) + from);
        evict_file_pages(fresh[i]->owner);
      }
    });
    for (size_t i = first; i < last; ++i) {
      *fresh[i] = part_of_pages(
          {{static_cast<char*>(block.get()) + starts[i], fresh[i]->view.size()}, block});
      const ForkSafeLock lock(pool_mutex);
      add_to_pool(*fresh[i]);
    }
    if (bytes >= kBytesBetweenTrims) malloc_trim(0);
  }
}

}  // namespace insitu
