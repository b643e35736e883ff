#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/cpu_choice.h"
#include "runtime/program_table.h"

namespace insitu {

/// What an artifact holds between its header and its weights, from version 4 on: a table of
/// programs for each CPU, and the constants that those tables share.
struct ArtifactDirectory {
  struct Constant {
    int64_t size = 0;
    uint64_t checksum = 0;  ///< Of its bytes and their padding.
  };
  struct Section {
    CpuFeatures cpu;
    std::vector<int64_t> constants;  ///< The position of each that its table brings, in order.
    std::string_view table;          ///< See `encode_programs`.
  };

  std::vector<Constant> constants;  ///< In the order of the weights.
  std::vector<Section> sections;
};

std::string encode_directory(const ArtifactDirectory& directory);

/// The result points into `bytes`. Throws Error unless it has a section, and every position in it
/// is in range.
ArtifactDirectory decode_directory(std::string_view bytes);

/// Numbers the distinct constants of all CPUs, fills in each section's `constants`, and gives them.
/// Those that the same CPUs use lie together, so that a load reads a few long runs.
std::vector<Bytes> share_constants(std::span<const EncodedPrograms> encoded,
                                   std::span<ArtifactDirectory::Section> sections);

}  // namespace insitu
