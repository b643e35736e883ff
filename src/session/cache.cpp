#include "session/cache.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "runtime/artifact.h"
#include "runtime/constant_pool.h"
#include "session/cache_folder.h"
#include "session/cached_weights.h"
#include "support/checksum.h"
#include "support/fork.h"

namespace insitu {
namespace {

/// A smaller constant is not worth a file.
constexpr int64_t kLeastWeightFileBytes = 16 << 10;

/// An entry is this, a WeightRecord for each large constant, the small constants, the artifact's
/// table and a checksum of all that. The build is part of the key, so the format needs no version.
struct EntryHeader {
  Digest key{};  ///< So that an entry is of no use under another's name.
  uint64_t weight_count = 0;
  uint64_t small_bytes = 0;
};

template <typename Plain>
void append_plain(std::string& entry, const Plain& value) {
  entry.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string_view take_bytes(std::string_view& entry, size_t count) {
  if (count > entry.size()) fail("the entry is cut short");
  return std::exchange(entry, entry.substr(count)).substr(0, count);
}

template <typename Plain>
Plain take_plain(std::string_view& entry) {
  Plain value;
  std::memcpy(&value, take_bytes(entry, sizeof value).data(), sizeof value);
  return value;
}

std::vector<Program> read_entry(const CacheSettings& settings, const Digest& key) {
  const Bytes file =
      open_cache_file(fmt::format("{}/{}", settings.folder, cache_file_name(key, "code"))).read();
  std::string_view rest = file.view;
  std::string_view entry = take_bytes(rest, rest.size() - sizeof(uint64_t));
  if (take_plain<uint64_t>(rest) != checksum_of(entry)) fail("the entry is damaged");
  const auto header = take_plain<EntryHeader>(entry);
  if (header.key != key) fail("the entry is another's");
  std::vector<WeightRecord> records;
  while (records.size() < header.weight_count) records.push_back(take_plain<WeightRecord>(entry));
  std::string_view small = take_bytes(entry, header.small_bytes);

  std::vector<Bytes> weights = load_weights(settings.folder, records, settings.mmap);
  if (!settings.mmap) {
    pool_constants(weights);
    remember_weights(records, weights);
  }
  size_t next = 0;
  std::vector<Program> programs =
      decode_programs(entry, kArtifactVersion, [&](int64_t size) {
        return size < kLeastWeightFileBytes ? Bytes{take_bytes(small, size)} : weights.at(next++);
      }).variants;
  for (Program& program : programs) {
    // A mapped weight stays out of the pool, where a model that did not ask for it would find it.
    std::vector<Bytes> own;
    const auto is_own = [&](const Bytes& constant) { return !settings.mmap || !constant.owner; };
    std::ranges::copy_if(program.constants, std::back_inserter(own), is_own);
    pool_constants(own);
    auto pooled = own.begin();
    for (Bytes& constant : program.constants) {
      if (is_own(constant)) constant = *pooled++;
    }
  }
  return programs;
}

void write_entry(const std::string& folder, const Digest& key, std::span<const Program> programs) {
  const auto [table, constants] = encode_programs({}, addresses_of(programs));
  std::vector<Bytes> weights;
  std::string small;
  for (const Bytes& constant : constants) {
    if (std::ssize(constant.view) < kLeastWeightFileBytes) {
      small += constant.view;
    } else {
      weights.push_back(constant);
    }
  }
  const std::vector<WeightRecord> records = describe_weights(weights);
  remember_weights(records, weights);
  std::string entry;
  append_plain(entry, EntryHeader{key, records.size(), small.size()});
  for (const WeightRecord& record : records) append_plain(entry, record);
  entry += small;
  entry += table;
  append_plain(entry, checksum_of(entry));

  const std::string name = cache_file_name(key, "code");
  EntryFiles files = {{name, std::ssize(entry)}};
  for (const WeightRecord& record : records)
    files[cache_file_name(record.digest, "weights")] = record.size;
  require_room(folder, files);
  store_weights(folder, records, weights);
  write_cache_file(fmt::format("{}/{}", folder, name), entry);
  trim_cache(folder, files);
}

}  // namespace

std::optional<std::vector<Program>> Cache::load(const Digest& key) const {
  try {
    require_private_folder(settings_.folder);
    return read_entry(settings_, key);
  } catch (const Error&) {
    return std::nullopt;  // Storing the entry then mends it, or says what is wrong.
  }
}

void Cache::store(const Digest& key, std::span<const Program> programs) const {
  try {
    require_private_folder(settings_.folder);
    write_entry(settings_.folder, key, programs);
  } catch (const Error& error) {
    warn_once(error);
  }
}

void Cache::warn_once(const Error& cause) const {
  static constinit std::mutex mutex;
  static auto& folders = *new std::set<std::string>;
  if (const ForkSafeLock lock(mutex); !warn_ || !folders.insert(settings_.folder).second) return;
  warn_(fmt::format(
      "the model is not cached, so each start will compile it. The cache '{}' cannot be used: {}. "
      "Set INSITU_CACHE to another folder, or to 'off'",
      settings_.folder, cause.message()));
}

}  // namespace insitu
