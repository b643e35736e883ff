#include "ops/movement.h"

#include <algorithm>

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

/// Beyond any size, but far from overflow.
constexpr int64_t kLongest = int64_t{1} << 40;

Scalar int64(int64_t value) { return integer(DType::I64, value); }

ValueId import_shape(Call& call) {
  const Indices& shape = call.builder().shape(call.input(0));
  const int64_t rank = std::ssize(shape);
  const auto clamped = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t first = clamped(call.integer("start", 0));
  const int64_t last = std::max(first, clamped(call.integer("end", rank)));
  return ops::from_indices(call.builder(), ops::sublist(shape, first, last), {last - first});
}

/// Resolves the entries of a target shape that are known only when the program runs.
Indices bind_target(Call& call, const std::vector<Element>& target, const Indices& source,
                    bool zero_copies) {
  std::vector<Scalar> entries;
  Scalar given = int64(1);
  for (size_t d = 0; d < target.size(); ++d) {
    Scalar entry = target[d].scalar;
    if (zero_copies && d < source.size()) {
      entry = select(equal(entry, int64(0)), index_value(source[d]), entry);
    }
    given = given * select(equal(entry, int64(-1)), int64(1), entry);
    entries.push_back(entry);
  }
  const Scalar rest = index_value(product(source)) / given;
  Indices shape;
  for (size_t d = 0; d < target.size(); ++d) {
    const Scalar resolved = select(equal(entries[d], int64(-1)), rest, entries[d]);
    const std::optional<Index>& known = target[d].index;
    shape.push_back(known ? *known : as_size(call.builder(), resolved));
  }
  return shape;
}

ValueId import_reshape(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const Indices& source = builder.shape(x);
  const bool zero_copies = !call.flag("allowzero");
  const std::vector<Element> target = elements_of(call, call.input(1), "shape");
  if (target.size() > kMaxRank) call.fail("the rank {} is over the limit", target.size());
  Indices shape = bind_target(call, target, source, zero_copies);
  for (size_t d = 0; d < shape.size(); ++d) {
    const bool can_copy = zero_copies && d < source.size();
    if (zero_copies && shape[d] == 0) {
      if (!can_copy) call.fail("a 0 copies dimension {}, which the input lacks", d);
      shape[d] = source[d];
    } else if (target[d].index && !shape[d].is_constant() && !(can_copy && shape[d] == source[d])) {
      builder.require({.relation = Require::Relation::AtMost,
                       .left = can_copy ? min(source[d], 1) : Index(0),
                       .right = shape[d],
                       .message = "a computed dimension was taken for a size, not for 0 or -1",
                       .assumed = true});
    }
  }
  return ops::reshape(builder, x, shape);
}

ValueId import_flatten(Call& call) {
  const ValueId x = call.input(0);
  const Indices& shape = call.builder().shape(x);
  const int64_t axis = call.integer("axis", 1);
  const size_t cut = axis == std::ssize(shape)
                         ? shape.size()
                         : ops::resolve_axis(call.builder(), axis, shape.size());
  return ops::reshape(
      call.builder(), x,
      {product(ops::sublist(shape, 0, cut)), product(ops::sublist(shape, cut, shape.size()))});
}

ValueId import_squeeze(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const std::optional<Integers> axes = attribute_or_input(call, "axes", 1, 13);
  return axes && !axes->empty() ? ops::squeeze(builder, x, axes) : ops::squeeze(builder, x);
}

ValueId import_unsqueeze(Call& call) {
  const std::optional<Integers> axes = attribute_or_input(call, "axes", 1, 13);
  if (!axes) call.fail("its axes are missing");
  return ops::expand_dims(call.builder(), call.input(0), *axes);
}

ValueId import_transpose(Call& call) {
  const ValueId x = call.input(0);
  ops::Axes order = call.integers("perm");
  if (order.empty()) {
    order = ops::axes_from(0, call.builder().rank(x));
    std::reverse(order.begin(), order.end());
  }
  return ops::permute(call.builder(), x, order);
}

ValueId import_concat(Call& call) {
  Builder& builder = call.builder();
  ValueIds parts = call.all_inputs();
  // PyTorch lets an empty vector join tensors of any rank, and exports it so.
  const auto is_empty_vector = [&](ValueId part) { return builder.shape(part) == Indices{0}; };
  if (!std::all_of(parts.begin(), parts.end(), is_empty_vector)) {
    ops::require_same_dtype(builder, parts);
    std::erase_if(parts, is_empty_vector);
  }
  return ops::concat(builder, parts, call.integer("axis"));
}

Items import_split(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const int64_t axis = call.integer("axis", 0);
  const auto count = static_cast<int64_t>(call.output_count());
  Indices sizes;
  if (call.opset() < 13) {
    sizes = to_indices(call.integers("split"));
  } else if (call.has_input(1)) {
    sizes = sizes_in(call, call.input(1), "sizes");
  }
  const int64_t stated = call.opset() < 18 ? count : call.integer("num_outputs", count);
  if (count == 0 || stated != count || (!sizes.empty() && std::ssize(sizes) != count)) {
    call.fail("the count of parts differs from that of its {} outputs", count);
  }
  if (sizes.empty() && call.opset() < 18) {
    const Index& whole = builder.shape(x)[ops::resolve_axis(builder, axis, builder.rank(x))];
    builder.require_equal(mod(whole, count), 0, "the dimension must split into equal parts");
  }
  const ValueIds parts = sizes.empty() ? ops::split_evenly(builder, x, axis, count)
                                       : ops::split(builder, x, axis, sizes);
  return {parts.begin(), parts.end()};
}

ops::Span symbolic_span(Call& call, ops::Slice slice, const Index& size) {
  // Going backwards, ONNX moves a start that is too low to the first element; Python does not.
  if (slice.step < 0 && slice.begin.is_constant() && slice.begin.constant_term() < 0) {
    slice.begin = max(std::max(slice.begin.constant_term(), -kLongest) + size, 0);
  }
  const ops::Span span = ops::resolve_slice(call.builder(), slice, size);
  return {tidied(call, span.first), tidied(call, span.count), span.step};
}

/// For bounds that are known only when the program runs.
ops::Span bind_span(Builder& builder, const Scalar& begin, const Scalar& end, int64_t step,
                    const Index& size) {
  const Scalar length = index_value(size);
  const auto resolve = [&](const Scalar& bound, int64_t lowest) {
    const Scalar position = select(less(bound, int64(0)), bound + length, bound);
    return min(max(position, int64(lowest)), step > 0 ? length : length - int64(1));
  };
  const Scalar first = resolve(begin, 0);
  const Scalar distance = step > 0 ? resolve(end, 0) - first : first - resolve(end, -1);
  const Scalar count = select(less(int64(0), distance),
                              (distance - int64(1)) / int64(std::abs(step)) + int64(1), int64(0));
  return {as_size(builder, max(first, int64(0)), size), as_size(builder, count, size), step};
}

std::vector<Element> slice_bounds(Call& call, const char* name, size_t position) {
  if (call.opset() >= 10) return elements_of(call, call.input(position), name);
  if (!call.has(name)) call.fail("the attribute '{}' is missing", name);
  std::vector<Element> bounds;
  for (const int64_t bound : call.integers(name)) bounds.push_back({bound, int64(bound)});
  return bounds;
}

ValueId import_slice(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const std::vector<Element> starts = slice_bounds(call, "starts", 1);
  const std::vector<Element> ends = slice_bounds(call, "ends", 2);
  const size_t count = starts.size();
  const Integers axes = attribute_or_input(call, "axes", 3, 10).value_or(ops::axes_from(0, count));
  const Integers steps = call.opset() >= 10 && call.has_input(4)
                             ? known_integers(call, call.input(4), "steps")
                             : Integers(count, 1);
  if (ends.size() != count || axes.size() != count || steps.size() != count) {
    call.fail("its starts, ends, axes and steps differ in length");
  }
  const Indices& shape = builder.shape(x);
  const std::vector<size_t> positions = ops::resolve_axes(builder, axes, shape.size());
  std::vector<ops::Span> spans;
  for (const Index& size : shape) spans.push_back({0, size});
  for (size_t i = 0; i < count; ++i) {
    if (steps[i] == 0) call.fail("a step cannot be 0");
    const int64_t step = std::clamp(steps[i], -kLongest, kLongest);
    const Index& size = shape[positions[i]];
    const std::optional<Index>& begin = starts[i].index;
    const std::optional<Index>& end = ends[i].index;
    spans[positions[i]] = begin && end
                              ? symbolic_span(call, {axes[i], *begin, *end, step}, size)
                              : bind_span(builder, starts[i].scalar, ends[i].scalar, step, size);
  }
  return ops::crop(builder, x, spans);
}

ValueId import_expand(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const Indices target = sizes_in(call, call.input(1), "shape");
  return ops::broadcast_to(builder, x, ops::broadcast_shapes(builder, builder.shape(x), target));
}

ValueId import_tile(Call& call) {
  const ValueId x = call.input(0);
  const Indices counts = sizes_in(call, call.input(1), "repeats");
  ops::require_rank(call.builder(), x, counts.size(), "the input, for these repeats,");
  return ops::tile(call.builder(), x, counts);
}

ValueId import_pad(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const size_t rank = builder.rank(x);
  ops::Padding padding{Indices(rank), Indices(rank)};
  padding.mode = call.choice_of<ops::PadMode>("mode", {"constant", "edge", "reflect", "wrap"});
  Indices amounts;
  ops::Axes axes = ops::axes_from(0, rank);
  if (call.opset() < 11) {
    amounts = to_indices(call.integers("pads"));
    padding.fill = number(builder.dtype(x), call.real("value", 0));
  } else {
    amounts = offsets_in(call, call.input(1), "pads");
    if (call.has_input(2) && product(builder.shape(call.input(2))) != 0) {
      padding.fill = cast(builder.dtype(x), call.scalar(2));
    }
    if (call.opset() >= 18 && call.has_input(3)) axes = known_integers(call, call.input(3), "axes");
  }
  if (amounts.size() != 2 * axes.size()) {
    call.fail("{} axes need {} pads, not {}", axes.size(), 2 * axes.size(), amounts.size());
  }
  const std::vector<size_t> positions = ops::resolve_axes(builder, axes, rank);
  for (size_t i = 0; i < positions.size(); ++i) {
    padding.before[positions[i]] = amounts[i];
    padding.after[positions[i]] = amounts[i + positions.size()];
  }
  return ops::pad(builder, x, padding);
}

ValueId import_center_crop_pad(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const size_t rank = builder.rank(x);
  const Indices target = sizes_in(call, call.input(1), "shape");
  const std::vector<size_t> axes = ops::resolve_axes(
      builder, call.has("axes") ? call.integers("axes") : ops::axes_from(0, rank), rank);
  if (axes.size() != target.size()) call.fail("its shape and its axes differ in length");
  ops::Padding padding{Indices(rank), Indices(rank)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const Index growth = target[i] - builder.shape(x)[axes[i]];
    padding.before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    padding.after[axes[i]] = growth - padding.before[axes[i]];
  }
  return ops::pad(builder, x, padding);
}

Index whole_blocks(Builder& builder, const Index& size, int64_t block) {
  builder.require_equal(mod(size, block), 0, "a dimension must be a whole number of blocks");
  return floor_div(size, block);
}

ValueId import_depth_to_space(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0, 4);
  const Indices& shape = builder.shape(x);
  const int64_t block = call.positive("blocksize");
  const bool depth_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Index channels = whole_blocks(builder, shape[1], block * block);
  const Indices result = {shape[0], channels, shape[2] * block, shape[3] * block};
  return builder.compute(result, [&](const Indices& i) {
    const Index within = mod(i[2], block) * block + mod(i[3], block);
    const Index channel = depth_first ? within * channels + i[1] : i[1] * block * block + within;
    return builder.at(x, {i[0], channel, floor_div(i[2], block), floor_div(i[3], block)});
  });
}

ValueId import_space_to_depth(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0, 4);
  const Indices& shape = builder.shape(x);
  const int64_t block = call.positive("blocksize");
  const Indices result = {shape[0], shape[1] * block * block,
                          whole_blocks(builder, shape[2], block),
                          whole_blocks(builder, shape[3], block)};
  return builder.compute(result, [&](const Indices& i) {
    const Indices part = delinearize(i[1], {block, block, shape[1]});
    return builder.at(x, {i[0], part[2], i[2] * block + part[0], i[3] * block + part[1]});
  });
}

}  // namespace

void add_movement_operators(OperatorTable& table) {
  table.add("Shape", import_shape);
  table.add("Size", [](Call& call) {
    return ops::from_indices(call.builder(), {product(call.builder().shape(call.input(0)))}, {});
  });
  table.add("Reshape", import_reshape).oldest_opset = 5;
  table.add("Flatten", import_flatten);
  table.add("Squeeze", import_squeeze);
  table.add("Unsqueeze", import_unsqueeze);
  table.add("Transpose", import_transpose);
  table.add("Concat", import_concat);
  table.add("Split", import_split).oldest_opset = 2;
  table.add("Slice", import_slice);
  table.add("Expand", import_expand);
  table.add("Tile", import_tile).oldest_opset = 6;
  table.add("Pad", import_pad).oldest_opset = 2;
  table.add("CenterCropPad", import_center_crop_pad);
  table.add("DepthToSpace", import_depth_to_space);
  table.add("SpaceToDepth", import_space_to_depth);
}

}  // namespace insitu::onnx
