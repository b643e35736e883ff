#include "ops/convolution.h"

#include "ops/formulas.h"

namespace insitu::ops {
namespace {

/// Checks what both kinds of convolution ask of their operands, and gives the result's dtype.
DType check_convolution(const Builder& builder, ValueId x, ValueId weight,
                        const Convolution& options) {
  require_min_rank(builder, x, 3, "the data");
  require_rank(builder, weight, builder.rank(x), "the weight");
  if (options.groups < 1)
    builder.fail("the count of groups must be positive, but is {}", options.groups);
  if (!options.dtype) require_same_dtype(builder, {x, weight});
  return options.dtype.value_or(builder.dtype(x));
}

struct Groups {
  int64_t count = 1;
  Index inputs;  ///< The channels of each group.
  Index outputs;

  /// The data's channel that is the `input`th of the group of this output channel.
  Index channel(const Index& output, const Index& input) const {
    return count == 1 ? input : floor_div(output, outputs) * inputs + input;
  }
};

Index per_group(Builder& builder, const Index& channels, int64_t groups) {
  builder.require_equal(mod(channels, groups), 0,
                        fmt::format("{} channels do not divide into {} groups, by the remainder",
                                    to_string(channels), groups));
  return floor_div(channels, groups);
}

/// A transposed convolution puts input i times kernel element k at i * stride + k. So the outputs
/// of one phase, step * stride + phase, are an ordinary convolution with every stride-th element.
class PhasedConvolution {
 public:
  PhasedConvolution(Builder& builder, ValueId x, ValueId weight, const Window& window,
                    Groups groups)
      : builder_(builder), x_(x), weight_(weight), window_(window), groups_(std::move(groups)) {
    const Indices sizes = spatial(builder.shape(x));
    const Indices kernel = spatial(builder.shape(weight));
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
      phases_.push_back(stride);
      taps_.push_back(ceil_div(reach, stride));
      steps_.push_back(end_step - first_step);
      border_.pad_before.push_back(taps_[d] - 1 - first_step);
      border_.pad_after.push_back(end_step - sizes[d]);
      is_phase_.insert(is_phase_.end(), {false, true});
    }
  }

  ValueId compute(DType dtype) const {
    const ValueId padded = pad_for_window(builder_, x_, border_, integer(builder_.dtype(x_), 0));
    const ValueId weights = weights_by_phase();
    const Indices leading{builder_.shape(x_)[0], groups_.outputs * groups_.count};
    const ValueId phased = builder_.compute(
        joined(leading, interleaved(steps_, phases_, is_phase_)), [&](const Indices& i) {
          const Indices phase = picked(spatial(i), is_phase_, true);
          const auto datum = [&](const Indices& k) {
            Indices at = picked(spatial(i), is_phase_, false);
            for (size_t d = 0; d < at.size(); ++d) at[d] = at[d] + k[d + 1];
            return cast(dtype,
                        builder_.at(padded, joined({i[0], groups_.channel(i[1], k[0])}, at)));
          };
          return sum_of_products(joined({groups_.inputs}, taps_), datum, [&](const Indices& k) {
            return cast(dtype, builder_.at(weights, joined(joined({i[1]}, phase), k)));
          });
        });
    return builder_.compute(joined(leading, outputs_), [&](const Indices& i) {
      Indices at{i[0], i[1]};
      for (size_t d = 0; d < outputs_.size(); ++d) {
        const Index position = i[d + 2] + mod(window_.pad_before[d], phases_[d]);
        at = joined(at, {floor_div(position, phases_[d]), mod(position, phases_[d])});
      }
      return builder_.at(phased, at);
    });
  }

 private:
  /// [output, phase..., input, tap...], with zero where a phase has no kernel element.
  ValueId weights_by_phase() const {
    const size_t rank = taps_.size();
    const Indices shape =
        joined(joined({groups_.outputs * groups_.count}, phases_), joined({groups_.inputs}, taps_));
    return builder_.compute(shape, [&](const Indices& i) {
      Indices at{groups_.channel(i[0], i[rank + 1]), mod(i[0], groups_.outputs)};
      Scalar exists = integer(DType::Bool, 1);
      for (size_t d = 0; d < rank; ++d) {
        const Index offset = i[d + 1] + (taps_[d] - 1 - i[rank + 2 + d]) * phases_[d];
        at.push_back(floor_div(offset, window_.dilations[d]));
        exists = exists & in_range(mod(offset, window_.dilations[d]), 0, 1) &
                 in_range(at.back(), 0, builder_.shape(weight_)[d + 2]);
      }
      return guard(exists, builder_.at(weight_, at), integer(builder_.dtype(weight_), 0));
    });
  }

  Builder& builder_;
  ValueId x_;
  ValueId weight_;
  Window window_;
  Groups groups_;
  Indices outputs_;
  Indices phases_;
  Indices taps_;
  Indices steps_;
  Window border_;
  /// Steps and phases alternate, so that the result can be a view of their tensor.
  std::vector<bool> is_phase_;
};

}  // namespace

ValueId convolution(Builder& builder, ValueId x, ValueId weight, const Convolution& options) {
  const DType dtype = check_convolution(builder, x, weight, options);
  const Indices& shape = builder.shape(x);
  const Indices& filters = builder.shape(weight);
  const Groups groups{options.groups, filters[1], per_group(builder, filters[0], options.groups)};
  same_size(builder, shape[1], groups.inputs * groups.count,
            "the channels of the data and the weight");
  const Window window = complete(builder, options.window, shape.size() - 2);
  const Indices counts = window_counts(builder, spatial(shape), spatial(filters), window);
  const ValueId padded = pad_for_window(builder, x, window, integer(builder.dtype(x), 0));
  return builder.compute(joined({shape[0], filters[0]}, counts), [&](const Indices& i) {
    const auto datum = [&](const Indices& k) {
      const Indices at = window_position(window, spatial(i), removed(k, 0));
      return cast(dtype, builder.at(padded, joined({i[0], groups.channel(i[1], k[0])}, at)));
    };
    return sum_of_products(removed(filters, 0), datum, [&](const Indices& k) {
      return cast(dtype, builder.at(weight, joined({i[1]}, k)));
    });
  });
}

ValueId transposed_convolution(Builder& builder, ValueId x, ValueId weight,
                               const Convolution& options) {
  const DType dtype = check_convolution(builder, x, weight, options);
  const Indices& filters = builder.shape(weight);
  const Index channels = same_size(builder, builder.shape(x)[1], filters[0],
                                   "the channels of the data and the weight");
  const Groups groups{options.groups, per_group(builder, channels, options.groups), filters[1]};
  const Window window = complete(builder, options.window, filters.size() - 2);
  return PhasedConvolution(builder, x, weight, window, groups).compute(dtype);
}

ValueId add_bias(Builder& builder, ValueId x, ValueId bias) {
  require_min_rank(builder, x, 2, "the data");
  require_rank(builder, bias, 1, "the bias");
  require_same_dtype(builder, {x, bias});
  same_size(builder, builder.shape(bias)[0], builder.shape(x)[1],
            "the bias's length and the channels");
  return builder.compute(builder.shape(x), [&](const Indices& i) {
    return binary(for_dtype(ScalarOp::Add, builder.dtype(x)), builder.at(x, i),
                  builder.at(bias, {i[1]}));
  });
}

}  // namespace insitu::ops
