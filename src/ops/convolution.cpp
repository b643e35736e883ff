#include "ops/convolution.h"

#include "ops/formulas.h"
#include "ops/groups.h"

namespace insitu::ops {

DType check_convolution(const Builder& builder, ValueId x, ValueId weight,
                        const Convolution& options) {
  require_min_rank(builder, x, 3, "the data");
  require_rank(builder, weight, builder.rank(x), "the weight");
  if (options.groups < 1)
    builder.fail("the count of groups must be positive, but is {}", options.groups);
  if (!options.dtype) require_same_dtype(builder, {x, weight});
  return options.dtype.value_or(builder.dtype(x));
}

Index per_group(Builder& builder, const Index& channels, int64_t groups) {
  builder.require_equal(mod(channels, groups), 0,
                        fmt::format("{} channels do not divide into {} groups, by the remainder",
                                    to_string(channels), groups));
  return floor_div(channels, groups);
}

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
