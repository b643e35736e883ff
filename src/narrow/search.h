#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/formats.h"

/// Choosing formats from errors and savings alone. Nothing here knows of a model.
namespace insitu::narrow {

/// A format for each product.
using Mix = std::vector<ProductFormat>;

struct SearchProblem {
  double max_error = 0;
  std::vector<ProductFormat> formats;  ///< From the most exact to the least.
  struct Product {
    double float_time = 0;        ///< In any unit.
    std::vector<double> savings;  ///< What each of `formats` saves of that.
    int64_t kind = 0;             ///< Products of one kind tend to be alike in their errors.
  };
  std::vector<Product> products;
  /// The work of a call on each sample, as floating-point operations. There are at least four.
  std::vector<double> sample_work;
  /// Any rounding shows in the outputs, as it does in floats. An error of exactly 0 then means that
  /// the samples did not exercise a product, and is no evidence for narrowing it.
  bool shows_any_rounding = false;
  /// Makes a call, and gives its error.
  std::function<double(const Mix& mix, size_t sample)> error;
};

struct SearchResult {
  Mix mix;
  std::vector<double> error_shares;  ///< Of each product, in the squared error.
  double error = 0;                  ///< The largest among the samples that judged the mix.
  int64_t judged_samples = 0;
};

/// The mix that saves the most time within the error, with a margin. Every other sample is kept
/// from the search, to judge its result. The same problem always gives the same result.
SearchResult search_formats(const SearchProblem& problem);

}  // namespace insitu::narrow
