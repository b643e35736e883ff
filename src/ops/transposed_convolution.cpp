// A transposed convolution puts input i times kernel element k at i * stride + k * dilation. So the
// outputs of one phase, step * stride + phase, are an ordinary convolution with some of the
// kernel's elements. Phases with fewer of those are computed apart: filling their kernels with
// zeros would cost time, and would carry a NaN to outputs that it does not reach.

#include <numeric>

#include "ops/convolution.h"
#include "ops/formulas.h"
#include "ops/groups.h"

namespace insitu::ops {
namespace {

/// Neighbouring phases of one dimension that have equally many taps.
struct PhaseRun {
  Index first;
  Index count;
  Index taps;
  Index element;  ///< The first phase's lowest element of the kernel. The next phase has the next.
};

/// One spatial dimension.
struct Dimension {
  int64_t stride = 1;
  int64_t dilation = 1;
  Index most_lag;  ///< How many steps after its input an output may lie.
  Index steps;
  std::vector<PhaseRun> runs;  ///< A phase that is in none of these is zero.

  /// How far apart a phase's elements of the kernel lie, and the inputs that they multiply.
  int64_t element_gap() const { return stride / std::gcd(stride, dilation); }
  int64_t input_gap() const { return dilation / std::gcd(stride, dilation); }
};

std::vector<PhaseRun> runs_of(const Dimension& dimension, const Index& kernel) {
  const int64_t stride = dimension.stride;
  std::vector<PhaseRun> runs;
  if (dimension.dilation == 1) {
    const Index longer = mod(kernel, stride);
    const Index taps = floor_div(kernel, stride);
    runs = {{0, longer, taps + 1, 0}, {longer, stride - longer, taps, longer}};
  } else {
    const int64_t gap = dimension.element_gap();
    for (int64_t k = 0; k < std::min(gap, kernel.as_constant().value_or(gap)); ++k) {
      runs.push_back(
          {mod(Index(k) * dimension.dilation, stride), 1, max(ceil_div(kernel - k, gap), 0), k});
    }
  }
  std::erase_if(runs, [](const PhaseRun& run) { return run.count == 0 || run.taps == 0; });
  return runs;
}

class PhasedConvolution {
 public:
  PhasedConvolution(Builder& builder, ValueId x, ValueId weight, const Window& window,
                    Groups groups, DType dtype)
      : builder_(builder),
        weight_(weight),
        window_(window),
        groups_(std::move(groups)),
        dtype_(dtype),
        leading_{builder.shape(x)[0], groups_.outputs * groups_.count} {
    const Indices sizes = spatial(builder.shape(x));
    const Indices kernel = spatial(builder.shape(weight));
    Window border;
    for (size_t d = 0; d < sizes.size(); ++d) {
      builder.require_at_most(1, kernel[d], "the kernel is empty");
      const int64_t stride = window.strides[d];
      const Index reach = dilated(kernel[d], window.dilations[d]);
      const Index whole = (sizes[d] - 1) * stride + reach;
      const Index cut = window.pad_before[d] + window.pad_after[d];
      builder.require_at_most(cut, whole,
                              fmt::format("the padding cuts too much from dimension {}", d + 2));
      const Index first_step = floor_div(window.pad_before[d], stride);
      const Index end_step = ceil_div(whole - window.pad_after[d], stride);
      outputs_.push_back(whole - cut);
      Dimension& dimension = dimensions_.emplace_back(Dimension{
          stride, window.dilations[d], floor_div(reach - 1, stride), end_step - first_step});
      dimension.runs = runs_of(dimension, kernel[d]);
      border.pad_before.push_back(dimension.most_lag - first_step);
      border.pad_after.push_back(end_step - sizes[d]);
    }
    padded_ = pad_for_window(builder, x, border, integer(builder.dtype(x), 0));
  }

  ValueId compute() const {
    const ValueId phased = all_phases();
    return builder_.compute(joined(leading_, outputs_), [&](const Indices& i) {
      Indices at{i[0], i[1]};
      for (size_t d = 0; d < outputs_.size(); ++d) {
        const int64_t stride = dimensions_[d].stride;
        const Index position = i[d + 2] + mod(window_.pad_before[d], stride);
        at = joined(at, {floor_div(position, stride), mod(position, stride)});
      }
      return builder_.at(phased, at);
    });
  }

 private:
  using Runs = std::vector<PhaseRun>;  ///< One for each dimension.

  /// [batch, output, step, phase, step, phase...], so that the result can be a view of it.
  ValueId all_phases() const {
    Indices shape = leading_;
    std::vector<Runs> choices(1);
    bool has_gaps = false;
    for (const Dimension& dimension : dimensions_) {
      shape = joined(shape, {dimension.steps, dimension.stride});
      std::vector<Runs> longer;
      Index covered;
      for (const PhaseRun& run : dimension.runs) {
        covered = covered + run.count;
        for (const Runs& runs : choices) longer.emplace_back(runs).push_back(run);
      }
      has_gaps = has_gaps || covered != dimension.stride;
      choices = std::move(longer);
    }
    if (choices.size() == 1 && !has_gaps) return convolve(choices[0]);
    std::vector<Piece> pieces;
    if (const Indices all = make_axes(shape); has_gaps)
      pieces.push_back({all, all, integer(dtype_, 0)});
    for (const Runs& runs : choices) {
      const ValueId part = convolve(runs);
      const Indices axes = make_axes(builder_.shape(part));
      Indices write = axes;
      for (size_t d = 0; d < runs.size(); ++d) write[2 * d + 3] = axes[2 * d + 3] + runs[d].first;
      pieces.push_back({axes, write, builder_.at(part, axes)});
    }
    return builder_.assemble({dtype_, shape}, std::move(pieces));
  }

  ValueId convolve(const Runs& runs) const {
    Indices shape = leading_;
    Indices depth = {groups_.inputs};
    for (size_t d = 0; d < runs.size(); ++d) {
      shape = joined(shape, {dimensions_[d].steps, runs[d].count});
      depth.push_back(runs[d].taps);
    }
    const ValueId weights = weights_of(runs, depth);
    return builder_.compute(shape, [&](const Indices& i) {
      Indices output = {i[1]};
      for (size_t d = 0; d < runs.size(); ++d) output.push_back(i[2 * d + 3]);
      const auto datum = [&](const Indices& k) {
        Indices at = {i[0], groups_.channel(i[1], k[0])};
        for (size_t d = 0; d < runs.size(); ++d) {
          const Dimension& each = dimensions_[d];
          const Index lag = floor_div(runs[d].element * each.dilation, each.stride) +
                            (runs[d].taps - 1 - k[d + 1]) * each.input_gap();
          at.push_back(i[2 * d + 2] + each.most_lag - lag);
        }
        return cast(dtype_, builder_.at(padded_, at));
      };
      return sum_of_products(depth, datum, [&](const Indices& k) {
        return cast(dtype_, builder_.at(weights, joined(output, k)));
      });
    });
  }

  /// [output, phase..., input, tap...], with the taps in the order of the inputs that they meet.
  ValueId weights_of(const Runs& runs, const Indices& depth) const {
    const size_t rank = runs.size();
    Indices shape = {leading_[1]};
    for (const PhaseRun& run : runs) shape.push_back(run.count);
    return builder_.compute(joined(shape, depth), [&](const Indices& i) {
      Indices at{groups_.channel(i[0], i[rank + 1]), mod(i[0], groups_.outputs)};
      for (size_t d = 0; d < rank; ++d) {
        at.push_back(runs[d].element + i[d + 1] +
                     (runs[d].taps - 1 - i[rank + 2 + d]) * dimensions_[d].element_gap());
      }
      return builder_.at(weight_, at);
    });
  }

  Builder& builder_;
  ValueId weight_;
  Window window_;
  Groups groups_;
  DType dtype_;
  Indices leading_;  ///< The batch and the output channels.
  Indices outputs_;
  std::vector<Dimension> dimensions_;
  ValueId padded_;
};

}  // namespace

ValueId transposed_convolution(Builder& builder, ValueId x, ValueId weight,
                               const Convolution& options) {
  const DType dtype = check_convolution(builder, x, weight, options);
  const Indices& filters = builder.shape(weight);
  const Index channels = same_size(builder, builder.shape(x)[1], filters[0],
                                   "the channels of the data and the weight");
  const Groups groups{options.groups, per_group(builder, channels, options.groups), filters[1]};
  const Window window = complete(builder, options.window, filters.size() - 2);
  return PhasedConvolution(builder, x, weight, window, groups, dtype).compute();
}

}  // namespace insitu::ops
