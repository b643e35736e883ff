#include "runtime/artifact.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "runtime/abi.h"
#include "runtime/constant_pool.h"
#include "runtime/program_table.h"
#include "support/arithmetic.h"
#include "support/residency.h"

namespace insitu {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kArtifactMagic = "\x89INSITU\n";
constexpr int64_t kWeightsAlignment = 4096;
constexpr size_t kSmallWeightBytes = size_t{16} << 20;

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
  if (!looks_like_artifact(bytes)) fail("this is not an insitu artifact");
  ArtifactHeader header;
  if (bytes.size() < sizeof header) fail("the artifact is cut short, within its header");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version > kArtifactVersion || header.abi_version > abi::kVersion) {
    fail(
        "the artifact is newer than this insitu: its versions are {} and {} (format and code), "
        "and the newest known are {} and {}",
        header.version, header.abi_version, kArtifactVersion, abi::kVersion);
  }
  if (header.header_checksum != checksum_of_header(header) || header.version < 1 ||
      header.abi_version < 1 || header.weights_offset % kWeightsAlignment != 0 ||
      header.weights_offset < sizeof header ||
      header.table_bytes > header.weights_offset - sizeof header) {
    fail("the artifact is damaged: its header does not match its checksum");
  }
  if (header.weights_offset > bytes.size() ||
      header.weights_bytes > bytes.size() - header.weights_offset) {
    fail("the artifact is cut short: it has {} of {} bytes", bytes.size(),
         header.weights_offset + header.weights_bytes);
  }
  return header;
}

std::vector<Program> read_sections(const Bytes& bytes, WeightCheck check) {
  const ArtifactHeader header = read_artifact_header(bytes.view);
  const std::string_view table = bytes.view.substr(sizeof header, header.table_bytes);
  const std::string_view weights = bytes.view.substr(header.weights_offset, header.weights_bytes);
  if (checksum(table) != header.table_checksum) {
    fail("the artifact is damaged: its code or tables do not match their checksum");
  }
  if ((check == WeightCheck::Always || weights.size() <= kSmallWeightBytes) &&
      checksum_of_weights({weights, bytes.owner}) != header.weights_checksum) {
    fail("the artifact is damaged: its weights do not match their checksum");
  }
  std::vector<Program> variants = decode_programs({table, bytes.owner}, weights, header.version);
  if (reinterpret_cast<uintptr_t>(weights.data()) % abi::kArenaAlignment != 0) {
    for (Program& variant : variants) pool_constants(variant);
  }
  return variants;
}

}  // namespace

bool looks_like_artifact(std::string_view bytes) { return bytes.starts_with(kArtifactMagic); }

void write_artifact(std::span<const Program* const> variants,
                    const std::function<void(std::string_view)>& write) {
  const auto [table, constants] = encode_programs(variants);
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

void save_artifact(std::span<const Program* const> variants, const std::string& path) {
  AtomicFile file(path);
  write_artifact(variants, [&](std::string_view piece) { file.write(piece); });
  file.commit();
}

std::vector<Program> read_artifact(const Bytes& bytes, const std::string& file, WeightCheck check) {
  try {
    return read_sections(bytes, check);
  } catch (const Error& error) {
    throw Error(error.message(), {.file = file});
  }
}

}  // namespace insitu
