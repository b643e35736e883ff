#include "runtime/artifact.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "runtime/abi.h"
#include "runtime/artifact_directory.h"
#include "runtime/constant_pool.h"
#include "support/arithmetic.h"
#include "support/pages.h"
#include "support/parallel.h"
#include "support/residency.h"

namespace insitu {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kArtifactMagic = "\x89INSITU\n";
constexpr int64_t kWeightsAlignment = 4096;
/// Weights are read in pieces of this size, and fewer bytes are not worth a thread.
constexpr int64_t kWeightsPieceBytes = 4 << 20;

struct ArtifactHeader {
  std::array<char, 8> magic{};
  uint32_t version = kArtifactVersion;
  uint32_t abi_version = abi::kVersion;
  uint64_t table_bytes = 0;
  uint64_t table_checksum = 0;
  uint64_t weights_offset = 0;
  uint64_t weights_bytes = 0;
  uint64_t weights_checksum = 0;  ///< From version 4 on, each constant has its own instead.
  uint64_t header_checksum = 0;

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
};
static_assert(sizeof(ArtifactHeader) == 64);

uint64_t checksum(std::string_view bytes) { return XXH64(bytes.data(), bytes.size(), 0); }

uint64_t checksum_of_weights(const Bytes& weights) {
  XXH64_state_t hash;
  XXH64_reset(&hash, 0);
  stream_bytes(weights.view, weights.owner,
               [&](std::string_view piece) { XXH64_update(&hash, piece.data(), piece.size()); });
  return XXH64_digest(&hash);
}

uint64_t checksum_of_header(const ArtifactHeader& header) {
  return checksum(header.bytes().substr(0, offsetof(ArtifactHeader, header_checksum)));
}

ArtifactHeader read_artifact_header(std::string_view bytes) {
  if (!looks_like_artifact(bytes)) fail(ErrorCode::InvalidFile, "this is not an insitu artifact");
  ArtifactHeader header;
  if (bytes.size() < sizeof header)
    fail(ErrorCode::InvalidFile, "the artifact is cut short, within its header");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version > kArtifactVersion || header.abi_version > abi::kVersion) {
    fail(ErrorCode::Unsupported,
         "the artifact is newer than this insitu: its versions are {} and {} (format and code), "
         "and the newest known are {} and {}",
         header.version, header.abi_version, kArtifactVersion, abi::kVersion);
  }
  if (header.header_checksum != checksum_of_header(header) || header.version < 1 ||
      header.abi_version < 1 || header.weights_offset % kWeightsAlignment != 0 ||
      header.weights_offset < sizeof header ||
      header.table_bytes > header.weights_offset - sizeof header) {
    fail(ErrorCode::InvalidFile, "the artifact is damaged: its header does not match its checksum");
  }
  if (header.weights_offset > bytes.size() ||
      header.weights_bytes > bytes.size() - header.weights_offset) {
    fail(ErrorCode::InvalidFile, "the artifact is cut short: it has {} of {} bytes", bytes.size(),
         header.weights_offset + header.weights_bytes);
  }
  return header;
}

/// An artifact's bytes at their own offsets. Those of a file are there only once they are fetched.
struct ArtifactImage {
  Bytes bytes;
  const InputFile* file = nullptr;

  /// The parts lie within `bytes`, in rising order.
  void fetch(std::span<const std::string_view> parts) const {
    if (file == nullptr) return;
    // No piece crosses a multiple of its size, since two threads that fault on one huge page would
    // both clear a copy.
    std::vector<std::pair<int64_t, int64_t>> pieces;
    for (const std::string_view part : parts) {
      const int64_t end = part.end() - bytes.view.begin();
      for (int64_t at = end - std::ssize(part); at < end; at = pieces.back().second) {
        if (pieces.empty() || pieces.back().second != at || at % kWeightsPieceBytes == 0)
          pieces.emplace_back(at, at);
        pieces.back().second = std::min(end, round_up(at + 1, kWeightsPieceBytes));
      }
    }
    in_parallel(pieces.size(), 1, [&](size_t i) {
      const auto [first, end] = pieces[i];
      char* start = const_cast<char*>(bytes.view.data());
      file->read_at(first, {start + first, start + end});
    });
  }
  std::string_view fetch(size_t offset, size_t count) const {
    const std::string_view part = bytes.view.substr(offset, count);
    fetch({&part, 1});
    return part;
  }
};

void expect_sound_weights(bool holds) {
  if (!holds)
    fail(ErrorCode::InvalidFile,
         "the artifact is damaged: its weights do not match their checksum");
}

void expect_used_weights(bool holds) {
  if (!holds)
    fail(ErrorCode::InvalidFile, "the artifact is damaged: its weights do not match its tables");
}

Bytes constant_in(const ArtifactImage& image, std::string_view bytes) {
  const Bytes constant{bytes, image.bytes.owner};
  return maps_pages(constant.owner) ? part_of_pages(constant) : constant;
}

/// Versions 1 to 3 have one table, and one checksum for all weights.
LoadedArtifact read_only_table(const ArtifactImage& image, const ArtifactHeader& header,
                               std::string_view table) {
  std::string_view weights = image.fetch(header.weights_offset, header.weights_bytes);
  expect_sound_weights(checksum_of_weights({weights, image.bytes.owner}) ==
                       header.weights_checksum);
  CompiledModel model = decode_programs(table, header.version, [&](int64_t size) {
    const Bytes constant = constant_in(image, weights.substr(0, size));
    weights.remove_prefix(std::min<size_t>(padded_size(constant), weights.size()));
    return constant;
  });
  expect_used_weights(weights.empty());
  return {std::move(model)};
}

/// Where each of the directory's constants lies, with its padding.
std::vector<std::string_view> place_constants(const ArtifactDirectory& directory,
                                              std::string_view weights) {
  std::vector<std::string_view> places;
  for (const ArtifactDirectory::Constant& constant : directory.constants) {
    expect_used_weights(constant.size <= std::ssize(weights));
    places.push_back(weights.substr(0, round_up(constant.size, abi::kArenaAlignment)));
    weights.remove_prefix(places.back().size());
  }
  expect_used_weights(weights.empty());
  return places;
}

void fetch_and_test(const ArtifactImage& image, const ArtifactDirectory& directory,
                    std::span<const std::string_view> places, std::vector<int64_t> wanted) {
  std::ranges::sort(wanted);
  std::vector<std::string_view> parts;
  int64_t total = 0;
  for (const int64_t position : wanted) total += std::ssize(parts.emplace_back(places[position]));
  image.fetch(parts);
  const int64_t grain = std::ssize(parts) * kWeightsPieceBytes / (total + 1) + 1;
  in_parallel(parts.size(), grain, [&](size_t i) {
    expect_sound_weights(checksum_of_weights({parts[i], image.bytes.owner}) ==
                         directory.constants[wanted[i]].checksum);
  });
}

LoadedArtifact read_best_section(const ArtifactImage& image, const ArtifactHeader& header,
                                 const ArtifactDirectory& directory) {
  std::vector<CpuFeatures> cpus;
  std::ranges::transform(directory.sections, std::back_inserter(cpus),
                         &ArtifactDirectory::Section::cpu);
  const ArtifactDirectory::Section& best = directory.sections[best_for_host(cpus)];
  const std::vector<std::string_view> places = place_constants(
      directory, image.bytes.view.substr(header.weights_offset, header.weights_bytes));
  fetch_and_test(image, directory, places, best.constants);

  auto next = best.constants.begin();
  LoadedArtifact model{decode_programs(best.table, header.version, [&](int64_t /*size*/) {
    expect_used_weights(next != best.constants.end());
    const int64_t position = *next++;
    return constant_in(image, places[position].substr(0, directory.constants[position].size));
  })};
  expect_used_weights(next == best.constants.end());
  for (const ArtifactDirectory::Section& section : directory.sections) {
    if (&section != &best) model.other_cpus.emplace_back(section.cpu.name);
  }
  return model;
}

LoadedArtifact read_image(const ArtifactImage& image, const std::string& file) try {
  const Bytes& bytes = image.bytes;
  image.fetch(0, sizeof(ArtifactHeader));
  const ArtifactHeader header = read_artifact_header(bytes.view);
  const std::string_view table = image.fetch(sizeof header, header.table_bytes);
  if (checksum(table) != header.table_checksum) {
    fail(ErrorCode::InvalidFile,
         "the artifact is damaged: its code or tables do not match their checksum");
  }
  LoadedArtifact model = header.version < 4
                             ? read_only_table(image, header, table)
                             : read_best_section(image, header, decode_directory(table));
  const bool is_own = maps_pages(bytes.owner);
  const bool is_aligned =
      reinterpret_cast<uintptr_t>(bytes.view.data()) % abi::kArenaAlignment == 0;
  // The table has been copied, so its pages go back to the system.
  if (is_own) part_of_pages({bytes.view.substr(0, header.weights_offset), bytes.owner});
  if (is_own || !is_aligned) {
    for (Program& variant : model.variants) pool_constants(variant.constants);
  }
  return model;
} catch (const Error& error) {
  throw error.at({.file = file});
}

}  // namespace

bool looks_like_artifact(std::string_view bytes) { return bytes.starts_with(kArtifactMagic); }

void write_artifact(const ModelInterface& interface, std::span<const CpuVariants> cpus,
                    const std::function<void(std::string_view)>& write) {
  std::vector<EncodedPrograms> encoded;
  encoded.reserve(cpus.size());
  ArtifactDirectory directory;
  for (const CpuVariants& variants : cpus) {
    const Program& first = *variants.at(0);
    directory.sections.push_back(
        {.cpu = {first.triple, first.cpu, first.features},
         .table = encoded.emplace_back(encode_programs(interface, variants)).table});
  }
  const std::vector<Bytes> constants = share_constants(encoded, directory.sections);
  ArtifactHeader header;
  for (const Bytes& constant : constants) {
    XXH64_state_t hash;
    XXH64_reset(&hash, 0);
    write_weights({&constant, 1},
                  [&](std::string_view piece) { XXH64_update(&hash, piece.data(), piece.size()); });
    directory.constants.push_back({std::ssize(constant.view), XXH64_digest(&hash)});
    header.weights_bytes += padded_size(constant);
  }
  const std::string table = encode_directory(directory);
  std::ranges::copy(kArtifactMagic, header.magic.begin());
  header.table_bytes = table.size();
  header.table_checksum = checksum(table);
  header.weights_offset =
      round_up(std::ssize(header.bytes()) + std::ssize(table), kWeightsAlignment);
  header.header_checksum = checksum_of_header(header);

  write(header.bytes());
  write(table);
  write(std::string(header.weights_offset - sizeof header - table.size(), '\0'));
  write_weights(constants, write);
}

LoadedArtifact read_artifact(const Bytes& bytes, const std::string& file) {
  return read_image({bytes}, file);
}

LoadedArtifact read_artifact(const InputFile& file) {
  const int64_t size = file.size();
  if (size == 0) return read_artifact(file.read(), file.path());
  // A page that is never fetched costs only its address.
  const std::shared_ptr<void> pages = allocate_pages(size, true);
  const std::string_view all(static_cast<const char*>(pages.get()), size);
  return read_image({{all, pages}, &file}, file.path());
}

}  // namespace insitu
