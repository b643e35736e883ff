#pragma once

#include <span>

#include "target/target.h"
#include "transform/format_trial.h"

namespace insitu::narrow {

/// Forecasts what each format is worth on a CPU, which need not be this one.
class ProductSpeeds {
 public:
  /// `products` are all of the model's, whose weights share the caches.
  ProductSpeeds(Target target, std::span<const FormatTrial::Product> products,
                bool allows_winograd);

  /// A product's time, with that of rounding its data, in cycles of one core.
  double cycles(const FormatTrial::Use& use, double rows, ProductFormat format) const;

 private:
  /// For one multiplication and its addition.
  double cycles_for_term(ProductFormat format) const;

  Target target_;
  bool allows_winograd_;
  double weight_bytes_in_cycle_ = 0;
};

}  // namespace insitu::narrow
