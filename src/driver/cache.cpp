#include "driver/cache.h"

#define XXH_INLINE_ALL
#include <fnmatch.h>
#include <utime.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include "driver/pipeline.h"
#include "driver/variants.h"
#include "runtime/artifact.h"
#include "runtime/constant_pool.h"

namespace insitu {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kDefaultCacheBytes = uintmax_t{4} << 30;
constexpr size_t kMostEntries = 4096;
constexpr int kKeyDigits = 64;

std::string entry_path(const CompileOptions& options) {
  const std::string variant = variant_key(options.import);
  return fmt::format("{}{:016x}.insitu", options.cache_entry,
                     XXH64(variant.data(), variant.size(), 0));
}

/// Removes the entries that were used longest ago, until the rest fit.
void trim(const fs::path& folder) {
  uintmax_t room = kDefaultCacheBytes;
  if (const char* limit = std::getenv("INSITU_CACHE_BYTES"))
    std::from_chars(limit, limit + std::string_view(limit).size(), room);
  std::string pattern;
  for (int digit = 0; digit < kKeyDigits; ++digit) pattern += "[0-9a-f]";
  pattern += "*.insitu";

  std::error_code ignored;  // Another process may remove an entry first.
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (fnmatch(pattern.c_str(), entry.path().filename().c_str(), 0) == 0)
      entries.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  std::ranges::sort(entries, std::greater<>());
  for (size_t newer = 0; newer < entries.size(); ++newer) {
    const uintmax_t bytes = fs::file_size(entries[newer].second, ignored);
    if (bytes <= room && newer < kMostEntries) {
      room -= bytes;
    } else {
      fs::remove(entries[newer].second, ignored);
    }
  }
}

std::vector<Program> read_entry(const std::string& path, const ModelSource& source) {
  std::vector<Program> programs = read_artifact(map_file(path), path, WeightCheck::Always);
  utime(path.c_str(), nullptr);
  for (Program& program : programs) {
    detach_from_file(program, FilePages::Lasting);
    // The entry may have been made under another name.
    for (Program::Fault& fault : program.faults) {
      if (!fault.place.file.empty()) fault.place.file = fs::path(source.name).filename();
    }
  }
  return programs;
}

void write_entry(const std::string& path, const std::vector<Program>& programs) {
  std::vector<const Program*> variants;
  variants.reserve(programs.size());
  for (const Program& program : programs) variants.push_back(&program);
  // Nothing waits for the disk, since the checksums show an entry that a crash has cut short.
  const std::string draft = fmt::format("{}.{:x}.insitu", path, std::random_device()());
  std::ofstream file(draft, std::ios::binary);
  write_artifact(variants, [&](std::string_view piece) { file << piece; });
  file.close();
  if (file) {
    fs::rename(draft, path);
  } else {
    fs::remove(draft);
  }
  trim(fs::path(path).parent_path());
}

}  // namespace

std::vector<Program> compile_with_cache(const ModelSource& source, const CompileOptions& options) {
  const bool is_cached = !options.cache_entry.empty() && !options.trace;
  try {
    if (is_cached) return read_entry(entry_path(options), source);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is missing or damaged.
  }
  std::vector<Program> programs = compile_variants(read_graph(source, options), source, options);
  try {
    if (is_cached) write_entry(entry_path(options), programs);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the model still works.
  }
  return programs;
}

}  // namespace insitu
