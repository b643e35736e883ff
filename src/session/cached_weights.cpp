#include "session/cached_weights.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "runtime/abi.h"
#include "runtime/constant_pool.h"
#include "session/cache_folder.h"
#include "support/arithmetic.h"
#include "support/checksum.h"
#include "support/fork.h"
#include "support/pages.h"
#include "support/parallel.h"

namespace insitu {
namespace {

/// A piece of this size is still in the CPU's cache when its checksum is taken.
constexpr int64_t kCheckedPieceBytes = 256 << 10;

struct KnownWeight {
  WeightRecord record;
  const char* data = nullptr;
  std::weak_ptr<void> owner;
};

constinit std::mutex known_weights_mutex;
/// It is never destroyed, since other threads may go on while the process exits.
auto& known_weights = *new std::map<Digest, KnownWeight>;

std::string weight_path(const std::string& folder, const WeightRecord& record) {
  return fmt::format("{}/{}", folder, cache_file_name(record.digest, "weights"));
}

/// `piece_at` gives the bytes of each piece in turn.
template <typename PieceAt>
uint64_t checksum_of_pieces(int64_t size, const PieceAt& piece_at) {
  uint64_t sum = 0;
  for (int64_t start = 0; start < size; start += kCheckedPieceBytes)
    sum = 3 * sum + checksum_of(piece_at(start, std::min(kCheckedPieceBytes, size - start)));
  return sum;
}

uint64_t checksum_of_weight(std::string_view bytes) {
  return checksum_of_pieces(
      std::ssize(bytes), [&](int64_t start, int64_t count) { return bytes.substr(start, count); });
}

/// Reads the file into `memory`, or each piece over the last unless `keeps`.
bool read_and_check(const InputFile& file, const WeightRecord& record, char* memory, bool keeps) {
  const auto piece_at = [&](int64_t start, int64_t count) {
    const std::span<char> piece(keeps ? memory + start : memory, count);
    file.read_at(start, piece);
    return std::string_view(piece.data(), piece.size());
  };
  return file.size() == record.size && checksum_of_pieces(record.size, piece_at) == record.checksum;
}

bool is_stored(const std::string& path, const WeightRecord& record) {
  try {
    const InputFile file = open_cache_file(path);
    const std::shared_ptr<void> buffer = allocate_bytes(kCheckedPieceBytes);
    return read_and_check(file, record, static_cast<char*>(buffer.get()), false);
  } catch (const Error&) {
    return false;
  }
}

/// Calls `work` for each of `count` weights, the largest first so that the threads end together.
void for_each_weight(size_t count, const std::function<int64_t(size_t)>& size_of_weight,
                     const std::function<void(size_t)>& work) {
  constexpr int64_t kBytesForThread = 2 << 20;
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), size_of_weight);
  int64_t total = 1;
  for (const size_t i : order) total += size_of_weight(i);
  in_parallel(count, ceil_divide(kBytesForThread * std::ssize(order) + 1, total),
              [&](size_t i) { work(order[i]); });
}

}  // namespace

std::vector<WeightRecord> describe_weights(std::span<const Bytes> weights) {
  std::map<const char*, WeightRecord> by_address;
  {
    const ForkSafeLock lock(known_weights_mutex);
    for (const auto& [digest, known] : known_weights) {
      if (!known.owner.expired()) by_address[known.data] = known.record;
    }
  }
  std::vector<WeightRecord> records(weights.size());
  const auto size_of_weight = [&](size_t i) { return std::ssize(weights[i].view); };
  for_each_weight(weights.size(), size_of_weight, [&](size_t i) {
    const std::string_view bytes = weights[i].view;
    const auto known = by_address.find(bytes.data());
    records[i] =
        known != by_address.end() && known->second.size == std::ssize(bytes)
            ? known->second
            : WeightRecord{std::ssize(bytes), checksum_of_weight(bytes), digest_of_contents(bytes)};
  });
  return records;
}

void store_weights(const std::string& folder, std::span<const WeightRecord> records,
                   std::span<const Bytes> weights) {
  const auto size_of_weight = [&](size_t i) { return records[i].size; };
  for_each_weight(records.size(), size_of_weight, [&](size_t i) {
    const std::string path = weight_path(folder, records[i]);
    if (!is_stored(path, records[i])) write_cache_file(path, weights[i].view);
  });
}

std::vector<Bytes> load_weights(const std::string& folder, std::span<const WeightRecord> records,
                                bool mmap) {
  std::vector<Bytes> weights(records.size());
  {
    const ForkSafeLock lock(known_weights_mutex);
    for (size_t i = 0; i < records.size() && !mmap; ++i) {
      const auto known = known_weights.find(records[i].digest);
      if (known == known_weights.end()) continue;
      weights[i] = {{known->second.data, static_cast<size_t>(records[i].size)},
                    known->second.owner.lock()};
    }
  }
  std::vector<int64_t> starts;
  int64_t total = 0;
  const auto bytes_to_read = [&](size_t i) { return weights[i].owner ? 0 : records[i].size; };
  for (size_t i = 0; i < records.size(); ++i) {
    starts.push_back(total);
    total += mmap ? 0 : round_up(bytes_to_read(i), abi::kArenaAlignment);
  }
  // They lie together, so that they share huge pages.
  const std::shared_ptr<void> block = allocate_pages(total, true);
  for_each_weight(records.size(), bytes_to_read, [&](size_t i) {
    const InputFile file = open_cache_file(weight_path(folder, records[i]));
    if (weights[i].owner) return;
    char* start = static_cast<char*>(block.get()) + starts[i];
    weights[i] =
        mmap ? file.map() : part_of_pages({{start, static_cast<size_t>(records[i].size)}, block});
    const bool is_whole = mmap ? std::ssize(weights[i].view) == records[i].size &&
                                     checksum_of_weight(weights[i].view) == records[i].checksum
                               : read_and_check(file, records[i], start, true);
    if (!is_whole) fail("'{}' is damaged", file.path());
  });
  return weights;
}

void remember_weights(std::span<const WeightRecord> records, std::span<const Bytes> weights) {
  const ForkSafeLock lock(known_weights_mutex);
  std::erase_if(known_weights, [](const auto& entry) { return entry.second.owner.expired(); });
  for (size_t i = 0; i < records.size(); ++i)
    known_weights.try_emplace(records[i].digest,
                              KnownWeight{records[i], weights[i].view.data(), weights[i].owner});
}

}  // namespace insitu
