#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "plan/plan.h"

namespace insitu {

/// Every storage, step and region, with sizes left symbolic.
std::string to_string(const Plan& plan);

/// Each kernel that runs, with its tile programs.
std::string print_tiles(const Plan& plan);

/// All that `explain` needs, as versioned text that an artifact can keep.
std::string describe(const Plan& plan);

struct ExplainOptions {
  enum class Format : uint8_t { Text, Json, Html };
  Format format = Format::Text;
  std::map<std::string, int64_t> at;  ///< A size that is not named takes its typical value.
  int64_t threads = 1;
  std::string title;  ///< The model's name, for the page.
};

/// The arena, and where each value lives and why, from what `describe` gave.
/// Throws Error for a size that is unknown or out of range, or a damaged description.
std::string explain(std::string_view description, const ExplainOptions& options);

}  // namespace insitu
