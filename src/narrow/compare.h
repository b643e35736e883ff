#pragma once

#include "narrow/sample.h"

namespace insitu::narrow {

/// How a compile differs from the plain one, on one call. See `relative_error`.
struct Comparison {
  struct Output {
    std::string name;
    double error = 0;
  };
  /// A value whose error is well above that of the values that it is computed from.
  struct Growth {
    std::string value;
    std::vector<std::string> nodes;  ///< The model's nodes that lie between them.
    double error_before = 0;
    double error = 0;
  };

  std::vector<Output> outputs;
  std::vector<Growth> growth;  ///< The first few, in the order of the model.
};

/// `model` is what `options` gave. The plain compile has only those of them that shape the model's
/// inputs and outputs, and is called with subnormal numbers kept.
Comparison compare(Session& model, const CompileOptions& options, const Sample& sample,
                   bool flush_subnormals, const CacheSettings& cache);

/// The report, for people.
std::string spell_comparison(const Comparison& comparison);

}  // namespace insitu::narrow
