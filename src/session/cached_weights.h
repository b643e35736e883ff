#pragma once

#include <span>
#include <string>
#include <vector>

#include "session/digest.h"
#include "support/file.h"

/// The cache keeps each large constant in a file of its own, which its contents name. All variants
/// and models that have those bytes share the file.
namespace insitu {

/// Code entries hold these as they are.
struct WeightRecord {
  int64_t size = 0;
  uint64_t checksum = 0;  ///< Loading tests this, which is much quicker than the digest.
  Digest digest{};
};

std::vector<WeightRecord> describe_weights(std::span<const Bytes> weights);

/// Writes those that the folder lacks, or has in a damaged form. Throws Error if it cannot.
void store_weights(const std::string& folder, std::span<const WeightRecord> records,
                   std::span<const Bytes> weights);

/// Throws Error if one is missing or damaged. One that the process has already is not read again.
std::vector<Bytes> load_weights(const std::string& folder, std::span<const WeightRecord> records,
                                bool mmap);

/// Notes the pool's copies of these weights, so that later variants neither hash nor read them.
void remember_weights(std::span<const WeightRecord> records, std::span<const Bytes> weights);

}  // namespace insitu
