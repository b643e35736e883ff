#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/formats.h"
#include "index/index.h"

namespace insitu {

struct Plan;

/// What the reports need of a plan, with sizes still symbolic and without kernels or weights.
struct Description {
  /// A sentence's place for its next size.
  static constexpr char kSizeMark = '\x01';

  struct Size {
    Index size;
    int64_t typical = 0;
    bool is_input = false;
  };
  struct Overlap {
    size_t lower = 0;
    int64_t distance = 0;
  };
  struct Storage {
    std::string name;
    std::string kind;  ///< "input", "output", "constant", "arena" or "heap".
    Index bytes;
    std::vector<size_t> below;
    int64_t first_step = -1;  ///< Both are included.
    int64_t last_step = -1;
    std::string scratch_of;
    std::string after;  ///< Of a heap: the size whose late arena holds it.
    bool is_state = false;
    std::vector<Overlap> overlaps;
  };
  struct Value {
    std::string name;
    std::string dtype;
    Indices shape;
    size_t storage = 0;
    Index offset;
    Indices strides;
    int64_t step = -1;
    std::string view_of;
    std::string overwrites;
    std::string placed_in;
    std::string why;
    Indices why_sizes;
    bool is_constant = false;
    std::string overlaps;
    std::vector<std::string> nodes;  ///< The model's nodes that its kernel computes.
    bool is_joined = false;
    std::string in_batch;  ///< How its kernel runs in a ragged batch, if the plan is for those.
  };

  std::vector<Size> sizes;
  std::vector<std::string> steps;  ///< The label of each.
  std::vector<Storage> storages;
  std::vector<Value> values;
  Index no_reuse_bytes;
  int64_t code_bytes = 0;  ///< An estimate, since a plan is described before it has code.
  FormatChoices formats;
};

/// What the reports need of this plan.
Description description_of(const Plan& plan);

std::string write_description(const Description& description);
/// Throws Error if the text is damaged, or of a newer version.
Description read_description(std::string_view text);

/// The same for the formats alone, which the cache and pickles keep.
std::string write_formats(const FormatChoices& formats);
FormatChoices read_formats(std::string_view text);

}  // namespace insitu
