// Operators that rearrange elements in a fixed pattern.

#include <array>

#include "ops/movement.h"
#include "relax/operator_table.h"

namespace insitu::relax {
namespace {

Object reshape_tensor(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("x");
  Indices shape = a.sizes("shape");
  // In a plain list, unlike in R.shape, a 0 stands for the input's dimension.
  const auto* list = a.object("shape").as<Tuple>();
  for (size_t d = 0; list != nullptr && !list->is_shape && d < shape.size(); ++d) {
    if (shape[d] == 0 && d < b.rank(x)) shape[d] = b.shape(x)[d];
  }
  return ops::reshape(b, x, shape);
}

Object permute_dimensions(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("x");
  const ops::Axes all = ops::axes_from(0, b.rank(x));
  return ops::permute(b, x,
                      a.has("axes") ? a.integers("axes") : ops::Axes(all.rbegin(), all.rend()));
}

Object squeeze_dimensions(Builder& b, const Arguments& a) {
  if (!a.has("axis")) return ops::squeeze(b, a.tensor("x"));
  return ops::squeeze(b, a.tensor("x"), a.integers("axis"));
}

Object slice_with_strides(Builder& b, const Arguments& a) {
  const ops::Axes axes = a.integers("axes");
  const Indices begin = a.sizes("begin");
  const Indices end = a.sizes("end");
  const auto steps =
      a.has("strides") ? a.integers("strides") : std::vector<int64_t>(axes.size(), 1);
  if (begin.size() != axes.size() || end.size() != axes.size() || steps.size() != axes.size()) {
    b.fail("axes, begin, end and strides must be of one length");
  }
  std::vector<ops::Slice> slices;
  slices.reserve(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) slices.push_back({axes[i], begin[i], end[i], steps[i]});
  return ops::slice(b, a.tensor("x"), slices);
}

Object split_tensor(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("x");
  const int64_t axis = a.integer("axis");
  ValueIds parts;
  if (a.object("indices_or_sections").items() == nullptr) {
    parts = ops::split_evenly(b, x, axis, a.integer("indices_or_sections"));
  } else {
    Indices cuts = a.sizes("indices_or_sections");
    cuts.push_back(b.shape(x)[ops::resolve_axis(b, axis, b.rank(x))]);
    for (size_t i = 0; i < cuts.size(); ++i) {
      parts.push_back(ops::slice(b, x, {{axis, i == 0 ? 0 : cuts[i - 1], cuts[i]}}));
    }
  }
  // As in TVM, one part is a tensor and no tuple.
  return parts.size() == 1 ? Object(parts[0]) : tuple_of(parts);
}

Object concatenate(Builder& b, const Arguments& a) {
  ValueIds parts = a.tensors("tensors");
  if (a.has("axis")) return ops::concat(b, parts, a.integer("axis"));
  for (ValueId& part : parts) part = ops::flatten(b, part);
  return ops::concat(b, parts, 0);
}

Object pad_tensor(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("data");
  ops::Padding padding{.fill = a.scalar("pad_value", b.dtype(x))};
  const Indices widths = a.sizes("pad_width");
  for (size_t i = 0; i < widths.size(); ++i)
    (i % 2 == 0 ? padding.before : padding.after).push_back(widths[i]);
  using enum ops::PadMode;
  constexpr std::array kModes{Constant, Edge, Reflect, Wrap};
  padding.mode = kModes.at(a.choice("pad_mode", {"constant", "replicate", "reflect", "circular"}));
  return ops::pad(b, x, padding);
}

Object shuffle_pixels(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("data");
  ops::require_min_rank(b, x, 3, "data");
  const Index factor = a.integer("upscale_factor");
  if (factor.constant_term() < 1) a.reject("upscale_factor", "positive");
  const Indices& from = b.shape(x);
  const size_t c = from.size() - 3;
  const Index channels = floor_div(from[c], factor * factor);
  b.require_equal(from[c], channels * factor * factor,
                  "the channels must be a multiple of the factor's square");
  const Indices shape =
      ops::joined(ops::sublist(from, 0, c), {channels, from[c + 1] * factor, from[c + 2] * factor});
  return b.compute(shape, [&](Indices i) {
    for (const size_t d : {c + 1, c + 2}) {
      i[c] = i[c] * factor + mod(i[d], factor);
      i[d] = floor_div(i[d], factor);
    }
    return b.at(x, i);
  });
}

}  // namespace

void add_movement_operators(OperatorTable& table) {
  table.add("reshape(x, shape)", reshape_tensor);
  table.add("flatten(x)",
            [](Builder& b, const Arguments& a) { return ops::flatten(b, a.tensor("x")); });
  table.add("nn.batch_flatten(data)", [](Builder& b, const Arguments& a) {
    const ValueId x = a.tensor("data");
    ops::require_min_rank(b, x, 1, "data");
    return ops::reshape(b, x, {b.shape(x)[0], product(ops::removed(b.shape(x), 0))});
  });
  table.add("expand_dims(x, axis)", [](Builder& b, const Arguments& a) {
    return ops::expand_dims(b, a.tensor("x"), a.integers("axis"));
  });
  table.add("squeeze(x, axis=None)", squeeze_dimensions);
  table.add("permute_dims(x, axes=None)", permute_dimensions);
  table.add("broadcast_to(x, shape)", [](Builder& b, const Arguments& a) {
    return ops::broadcast_to(b, a.tensor("x"), a.sizes("shape"));
  });
  table.add("flip(data, axis)", [](Builder& b, const Arguments& a) {
    const ValueId x = a.tensor("data");
    return ops::flip(b, x, a.has("axis") ? a.integers("axis") : ops::axes_from(0, b.rank(x)));
  });
  table.add("strided_slice(x, axes, begin, end, strides=None, assume_inbound=False)",
            slice_with_strides);
  table.add("split(x, indices_or_sections, axis=0)", split_tensor);
  table.add("concat(tensors, axis=0)", concatenate);
  table.add("stack(tensors, axis=0)", [](Builder& b, const Arguments& a) {
    return ops::stack(b, a.tensors("tensors"), a.has("axis") ? a.integer("axis") : 0);
  });
  table.add("tile(data, repeats)", [](Builder& b, const Arguments& a) {
    return ops::tile(b, a.tensor("data"), a.sizes("repeats"));
  });
  table.add("repeat(data, repeats, axis=None)", [](Builder& b, const Arguments& a) {
    const ValueId x = a.has("axis") ? a.tensor("data") : ops::flatten(b, a.tensor("data"));
    return ops::repeat(b, x, a.size("repeats"), a.has("axis") ? a.integer("axis") : 0);
  });
  table.add("nn.pad(data, pad_width, pad_mode='constant', pad_value=0.0)", pad_tensor);
  table.add("nn.pixel_shuffle(data, upscale_factor)", shuffle_pixels);
}

}  // namespace insitu::relax
