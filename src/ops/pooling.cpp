#include "ops/pooling.h"

#include "ops/formulas.h"
#include "ops/reduction.h"

namespace insitu::ops {
namespace {

class PoolGeometry {
 public:
  PoolGeometry(Builder& builder, ValueId x, const Pool& pool)
      : builder_(builder), x_(x), kernel_(pool.kernel) {
    require_rank(builder, x, kernel_.size() + 2, "the data");
    sizes_ = spatial(builder.shape(x));
    window_ = complete(builder, pool.window, kernel_.size());
    overhung_ = window_;
    if (pool.ceil_mode) {
      for (size_t d = 0; d < sizes_.size(); ++d) allow_overhang(d);
    }
    counts_ = window_counts(builder, sizes_, kernel_, overhung_);
  }

  /// `after` takes each window's result and its spatial position.
  ValueId reduce_windows(ScalarOp reducer,
                         const std::function<Scalar(const Scalar&, const Indices&)>& after) const {
    const DType dtype = builder_.dtype(x_);
    reducer = for_dtype(reducer, dtype);
    const ValueId padded = pad_for_window(builder_, x_, overhung_, identity(reducer, dtype));
    return builder_.compute(
        joined(sublist(builder_.shape(x_), 0, 2), counts_), [&](const Indices& i) {
          const Scalar total = reduce(reducer, kernel_, [&](const Indices& k) {
            return widen(
                builder_.at(padded, joined({i[0], i[1]}, window_position(window_, spatial(i), k))));
          });
          return cast(dtype, after ? after(total, spatial(i)) : total);
        });
  }

  /// How many elements of the window at `output` are data, or data and padding.
  Index covered(const Indices& output, bool with_padding) const {
    Index count = 1;
    for (size_t d = 0; d < sizes_.size(); ++d) {
      const Index start = output[d] * window_.strides[d];
      const Index low = with_padding ? 0 : window_.pad_before[d];
      const Index high =
          window_.pad_before[d] + sizes_[d] + (with_padding ? window_.pad_after[d] : 0);
      const Index first = max(ceil_div(low - start, window_.dilations[d]), 0);
      const Index end = min(ceil_div(high - start, window_.dilations[d]), kernel_[d]);
      const bool is_whole = with_padding || (low == 0 && window_.pad_after[d] == 0);
      const bool overhangs = overhung_.pad_after[d] != window_.pad_after[d];
      count = count * (is_whole && !overhangs ? kernel_[d] : max(end - first, 0));
    }
    return count;
  }

  const Indices& counts() const { return counts_; }
  const Window& window() const { return window_; }

 private:
  /// Pads for one more window, if that would take in new elements and start before the data ends.
  void allow_overhang(size_t d) {
    const int64_t stride = window_.strides[d];
    const Index reach = dilated(kernel_[d], window_.dilations[d]);
    const Index& after = window_.pad_after[d];
    const Index data_end = window_.pad_before[d] + sizes_[d];
    const Index rounded_up = after + stride - 1;
    Index extended = min(rounded_up, max(reach - 1, rounded_up - stride));
    if ((data_end + extended - reach).is_constant()) {
      extended = extended - mod(data_end + extended - reach, stride);
    }
    overhung_.pad_after[d] = extended;
  }

  Builder& builder_;
  ValueId x_;
  Indices kernel_;
  Indices sizes_;
  Window window_;
  Window overhung_;  ///< With the padding that a last, partial window needs.
  Indices counts_;
};

/// A row-major position among these sizes, as a column-major one.
Scalar to_column_major(Scalar position, const Indices& sizes) {
  Scalar result = index_value(0);
  for (size_t d = sizes.size(); d-- > 0;) {
    const Scalar size = index_value(sizes[d]);
    result = result * size + binary(ScalarOp::Rem, position, size);
    position = position / size;
  }
  return result;
}

}  // namespace

ValueId max_pool(Builder& builder, ValueId x, const Pool& pool) {
  return PoolGeometry(builder, x, pool).reduce_windows(ScalarOp::Max, {});
}

ValueId max_pool_positions(Builder& builder, ValueId x, ValueId maxima, const Pool& pool,
                           bool column_major) {
  const Window window = PoolGeometry(builder, x, pool).window();
  const Indices sizes = spatial(builder.shape(x));
  const Scalar nowhere = identity(ScalarOp::Min, DType::I64);
  return builder.compute(builder.shape(maxima), [&](const Indices& i) {
    const Scalar first = reduce(ScalarOp::Min, pool.kernel, [&](const Indices& k) {
      Indices at = window_position(window, spatial(i), k);
      Scalar inside = integer(DType::Bool, 1);
      for (size_t d = 0; d < at.size(); ++d) {
        at[d] = at[d] - window.pad_before[d];
        inside = inside & in_range(at[d], 0, sizes[d]);
      }
      const Scalar element = builder.at(x, joined({i[0], i[1]}, at));
      const Scalar wins = equal(element, builder.at(maxima, i)) | is_nan(element);
      return guard(inside, select(wins, index_value(linearize(at, sizes)), nowhere), nowhere);
    });
    const Index plane = (i[0] * builder.shape(x)[1] + i[1]) * product(sizes);
    return index_value(plane) + (column_major ? to_column_major(first, sizes) : first);
  });
}

ValueId sum_pool(Builder& builder, ValueId x, const Pool& pool) {
  return PoolGeometry(builder, x, pool).reduce_windows(ScalarOp::Add, {});
}

ValueId average_pool(Builder& builder, ValueId x, const Pool& pool, bool count_padding) {
  if (builder.dtype(x) == DType::Bool) builder.fail("bool has no average");
  const PoolGeometry geometry(builder, x, pool);
  const auto divisor = [&](const Indices& output) {
    return cast(working_type(builder.dtype(x)),
                index_value(geometry.covered(output, count_padding)));
  };
  // Divisors that vary get a tensor of their own, which folds to a constant.
  std::optional<ValueId> divisors;
  if (geometry.covered(make_axes(geometry.counts()), count_padding).uses_axes()) {
    divisors = builder.compute(geometry.counts(), divisor);
  }
  return geometry.reduce_windows(ScalarOp::Add, [&](const Scalar& sum, const Indices& output) {
    return sum / (divisors ? builder.at(*divisors, output) : divisor(output));
  });
}

ValueId adaptive_average_pool(Builder& builder, ValueId x, const Indices& outputs) {
  require_rank(builder, x, outputs.size() + 2, "the data");
  if (builder.dtype(x) == DType::Bool) builder.fail("bool has no average");
  if (outputs == Indices(outputs.size(), 1))
    return mean(builder, x, {axes_from(2, builder.rank(x)), true});
  const Indices sizes = spatial(builder.shape(x));
  Indices longest;
  for (size_t d = 0; d < sizes.size(); ++d) {
    builder.require_at_most(1, outputs[d], "an output size must be positive");
    longest.push_back(exact_div(sizes[d], outputs[d]).value_or(ceil_div(sizes[d], outputs[d]) + 1));
  }
  return builder.compute(joined(sublist(builder.shape(x), 0, 2), outputs), [&](const Indices& i) {
    Indices starts;
    Indices lengths;
    for (size_t d = 0; d < sizes.size(); ++d) {
      starts.push_back(floor_div(i[d + 2] * sizes[d], outputs[d]));
      lengths.push_back(ceil_div((i[d + 2] + 1) * sizes[d], outputs[d]) - starts[d]);
    }
    const Scalar sum = reduce(ScalarOp::Add, longest, [&](const Indices& k) {
      Indices at{i[0], i[1]};
      Scalar inside = integer(DType::Bool, 1);
      for (size_t d = 0; d < k.size(); ++d) {
        at.push_back(starts[d] + k[d]);
        inside = inside & in_range(k[d], 0, lengths[d]);
      }
      return widen(guard(inside, builder.at(x, at), integer(builder.dtype(x), 0)));
    });
    return cast(builder.dtype(x), sum / cast(sum.dtype(), index_value(product(lengths))));
  });
}

}  // namespace insitu::ops
