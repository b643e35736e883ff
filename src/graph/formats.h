#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace insitu {

/// What a product with weights multiplies in. Artifacts store these numbers.
enum class ProductFormat : uint8_t { Float32, Int16, Int8 };

inline constexpr std::array<std::string_view, 3> kFormatNames = {"float32", "int16", "int8"};

inline std::string_view name_of_format(ProductFormat format) {
  return kFormatNames.at(static_cast<size_t>(format));
}

/// The format of the products that read one tensor of weights.
struct FormatChoice {
  /// A checksum of the weights. Unlike a name or a position, it is the same in every variant.
  uint64_t key = 0;
  std::string node;  ///< The first of the model's nodes that multiplies by them.
  ProductFormat format = ProductFormat::Float32;
  double error_share = 0;  ///< Its part of the squared error, if a search measured that.
};

struct FormatChoices {
  std::vector<FormatChoice> products;
  double max_error = 0;  ///< Zero unless a search made the choices.
  double error = 0;      ///< The largest among the samples that they were judged on.
  int64_t judged_samples = 0;
};

}  // namespace insitu
