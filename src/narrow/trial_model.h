#pragma once

#include <set>

#include "narrow/sample.h"
#include "narrow/search.h"
#include "narrow/speed.h"

namespace insitu::narrow {

/// A model that is compiled once, for this machine, and can then be called in any mix of formats.
/// Sums of integers are exact, so its errors are those of that mix on any CPU.
class TrialModel {
 public:
  /// Compiles the model, and calls it on each sample in float32. The samples must outlive it.
  TrialModel(const PinnedSource& source, const CompileOptions& options,
             std::span<const Sample> samples);

  /// What there is to choose for the CPU that the options name. It refers to this model.
  SearchProblem problem(double max_error);
  const std::vector<FormatTrial::Product>& products() const { return trial_->products; }

 private:
  /// What a call on one sample gives in float32.
  struct Baseline {
    std::vector<Tensor> outputs;
    std::map<std::string, int64_t> sizes;
    std::set<std::string> nodes;  ///< Those that ran.
    double work = 0;
  };

  SampleResult call(const Mix& mix, size_t sample, const CallOptions& options = {});
  Baseline baseline_of(size_t sample);
  double error_of(const Mix& mix, size_t sample);
  double time_of(const FormatTrial::Product& product, ProductFormat format,
                 const ProductSpeeds& speeds) const;
  bool has_float_output() const;
  bool has_enough_labels(double error) const;

  const CompileOptions& options_;
  std::span<const Sample> samples_;
  std::shared_ptr<FormatTrial> trial_;
  Session session_;
  std::vector<Baseline> baselines_;
  int64_t calls_ = 0;
};

}  // namespace insitu::narrow
