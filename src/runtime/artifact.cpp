#include "runtime/artifact.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "runtime/abi.h"
#include "runtime/constant_pool.h"
#include "support/arithmetic.h"
#include "support/residency.h"

namespace insitu {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kArtifactMagic = "\x89INSITU\n";
constexpr int64_t kWeightsAlignment = 4096;

struct ArtifactHeader {
  std::array<char, 8> magic{};
  uint32_t version = kArtifactVersion;
  uint32_t abi_version = abi::kVersion;
  uint64_t table_bytes = 0;
  uint64_t table_checksum = 0;
  uint64_t weights_offset = 0;
  uint64_t weights_bytes = 0;
  uint64_t weights_checksum = 0;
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

CompiledModel read_sections(const Bytes& bytes) {
  const ArtifactHeader header = read_artifact_header(bytes.view);
  const std::string_view table = bytes.view.substr(sizeof header, header.table_bytes);
  std::string_view weights = bytes.view.substr(header.weights_offset, header.weights_bytes);
  if (checksum(table) != header.table_checksum) {
    fail(ErrorCode::InvalidFile,
         "the artifact is damaged: its code or tables do not match their checksum");
  }
  if (checksum_of_weights({weights, bytes.owner}) != header.weights_checksum) {
    fail(ErrorCode::InvalidFile,
         "the artifact is damaged: its weights do not match their checksum");
  }
  const bool is_own = maps_pages(bytes.owner);
  const bool is_aligned = reinterpret_cast<uintptr_t>(weights.data()) % abi::kArenaAlignment == 0;
  CompiledModel model = decode_programs(table, header.version, [&](int64_t size) {
    const Bytes constant{weights.substr(0, size), bytes.owner};
    weights.remove_prefix(std::min<size_t>(padded_size(constant), weights.size()));
    return is_own ? part_of_pages(constant) : constant;
  });
  if (!weights.empty())
    fail(ErrorCode::InvalidFile, "the artifact is damaged: it has weights that nothing uses");
  // The table has been copied, so its pages go back to the system.
  if (is_own) part_of_pages({bytes.view.substr(0, header.weights_offset), bytes.owner});
  if (is_own || !is_aligned) {
    for (Program& variant : model.variants) pool_constants(variant.constants);
  }
  return model;
}

}  // namespace

bool looks_like_artifact(std::string_view bytes) { return bytes.starts_with(kArtifactMagic); }

void write_artifact(const ModelInterface& interface, std::span<const Program* const> variants,
                    const std::function<void(std::string_view)>& write) {
  const auto [table, constants] = encode_programs(interface, variants);
  ArtifactHeader header{.table_bytes = table.size(), .table_checksum = checksum(table)};
  std::copy(kArtifactMagic.begin(), kArtifactMagic.end(), header.magic.begin());
  header.weights_offset =
      round_up(std::ssize(header.bytes()) + std::ssize(table), kWeightsAlignment);
  XXH64_state_t hash;
  XXH64_reset(&hash, 0);
  write_weights(constants, [&](std::string_view piece) {
    XXH64_update(&hash, piece.data(), piece.size());
    header.weights_bytes += piece.size();
  });
  header.weights_checksum = XXH64_digest(&hash);
  header.header_checksum = checksum_of_header(header);

  write(header.bytes());
  write(table);
  write(std::string(header.weights_offset - sizeof header - table.size(), '\0'));
  write_weights(constants, write);
}

CompiledModel read_artifact(const Bytes& bytes, const std::string& file) {
  try {
    return read_sections(bytes);
  } catch (const Error& error) {
    throw error.at({.file = file});
  }
}

}  // namespace insitu
