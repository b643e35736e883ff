#pragma once

#include <string>
#include <utility>
#include <vector>

#include "session/session.h"

namespace insitu::narrow {

/// The inputs of one call.
struct Sample {
  std::string name;                                    ///< For messages.
  std::vector<std::pair<std::string, Tensor>> inputs;  ///< Row-major.
  OnnxFeed feed;

  std::vector<Argument> arguments() const;
  /// Equal for samples that have the same inputs.
  Digest digest() const;
};

struct SampleResult {
  VariantSet::Variant variant;  ///< The one that ran.
  std::vector<Tensor> outputs;
};

/// Calls the model on a copy of the sample. Random operators draw the same numbers every time.
SampleResult run_sample(Session& model, const Sample& sample, CallOptions options = {});

/// The same fault, told of this sample.
Error fault_of_sample(const Sample& sample, const Error& error);

}  // namespace insitu::narrow
