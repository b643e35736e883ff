#include <algorithm>
#include <cmath>
#include <utility>

#include "onnx/operators/window.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/grid_sample.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/regions.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

/// Each as a float64, which is a constant unless it follows from symbolic sizes.
ops::Scalars scales_in(Call& call, ValueId value) {
  Builder& builder = call.builder();
  ops::Scalars scales;
  if (builder.try_constant(value) || !builder.inputs_behind(value).empty()) {
    for (const double scale : known_reals(call, value, "scales")) {
      scales.push_back(number(DType::F64, scale));
    }
    return scales;
  }
  ops::require_rank(builder, value, 1, "its scales");
  const int64_t count = fixed_size(call, builder.shape(value)[0], "the count of its scales");
  if (std::cmp_greater(count, kMaxRank)) call.fail("it cannot have {} scales", count);
  for (int64_t i = 0; i < count; ++i) {
    const Scalar scale = builder.at(value, {i});
    // Telling the axes that stay keeps the batch and the channels what they were.
    const ValueId stays = ops::full(builder, {}, equal(scale, ops::like(scale, 1)));
    scales.push_back(constant_real(builder, stays) == 1 ? number(DType::F64, 1)
                                                        : cast(DType::F64, scale));
  }
  return scales;
}

std::optional<double> known_scale(const Scalar& scale) {
  if (scale->op != ScalarOp::Constant) return {};
  return decode_float(scale->bits, DType::F64);
}

/// floor(size * scale), with the product in float32 as the exporters have it.
Index scaled_size(Call& call, const Index& size, const Scalar& scale) {
  if (const std::optional<double> known = known_scale(scale)) {
    if (!(*known > 0 && *known < 0x1p31)) call.fail("a scale cannot be {}", *known);
    if (*known == std::floor(*known)) return size * static_cast<int64_t>(*known);
  }
  const Scalar scaled = cast(DType::F32, index_value(size)) * cast(DType::F32, scale);
  return as_size(call.builder(), cast(DType::I64, scaled));
}

/// Scales just over 1 may change no size. PyTorch and ONNX Runtime then copy the input, or with
/// antialiasing each such axis.
void ignore_idle_scales(std::vector<ops::ResizedAxis>& resized, const Indices& old_sizes,
                        bool each_axis) {
  const auto may_be_idle = [](const ops::ResizedAxis& axis) {
    const double scale = known_scale(axis.scale).value_or(1);
    return scale >= 1 && scale < 2;
  };
  if (!each_axis && !std::ranges::all_of(resized, may_be_idle)) return;
  const auto stays = [&](size_t i) {
    return equal(index_value(resized[i].size - old_sizes[i]), index_value(0));
  };
  Scalar all_stay = integer(DType::Bool, 1);
  for (size_t i = 0; i < resized.size(); ++i) all_stay = all_stay & stays(i);
  for (size_t i = 0; i < resized.size(); ++i) {
    Scalar& scale = resized[i].scale;
    if (known_scale(scale) == 1 || !may_be_idle(resized[i])) continue;
    scale = select(each_axis ? stays(i) : all_stay, number(DType::F64, 1), scale);
  }
}

std::vector<ops::ResizedAxis> by_scales(Call& call, const ops::Axes& axes,
                                        const ops::Scalars& scales, bool antialias = false) {
  if (scales.size() != axes.size())
    call.fail("it needs {} scales, not {}", axes.size(), scales.size());
  const Indices& shape = call.builder().shape(call.input(0));
  const std::vector<size_t> positions = ops::resolve_axes(call.builder(), axes, shape.size());
  std::vector<ops::ResizedAxis> resized;
  Indices old_sizes;
  for (size_t i = 0; i < axes.size(); ++i) {
    old_sizes.push_back(shape[positions[i]]);
    resized.push_back({axes[i], scaled_size(call, old_sizes[i], scales[i]), scales[i]});
  }
  ignore_idle_scales(resized, old_sizes, antialias);
  return resized;
}

std::vector<ops::ResizedAxis> by_sizes(Call& call, const ops::Axes& axes, const Indices& sizes,
                                       std::string_view policy) {
  if (sizes.size() != axes.size())
    call.fail("it needs {} sizes, not {}", axes.size(), sizes.size());
  const Indices& shape = call.builder().shape(call.input(0));
  const std::vector<size_t> positions = ops::resolve_axes(call.builder(), axes, shape.size());
  std::vector<ops::ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) resized.push_back({axes[i], sizes[i]});
  if (policy == "stretch" || axes.empty()) return resized;

  const auto real = [](const Index& size) { return cast(DType::F64, index_value(size)); };
  Scalar scale;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Scalar ratio = real(sizes[i]) / real(max(shape[positions[i]], 1));
    scale = scale ? binary(policy == "not_larger" ? ScalarOp::Min : ScalarOp::Max, scale, ratio)
                  : ratio;
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const Scalar rounded = scale * real(shape[positions[i]]) + ops::like(scale, 0.5);
    resized[i] = {axes[i], as_size(call.builder(), cast(DType::I64, rounded)), scale};
  }
  return resized;
}

ops::Interpolation resize_mode(Call& call) {
  const std::string_view mode = call.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  if (mode == "nearest") return ops::Interpolation::Nearest;
  return mode == "cubic" ? ops::Interpolation::Cubic : ops::Interpolation::Linear;
}

/// Upsample, and Resize in opset 10.
ValueId import_upsample(Call& call) {
  const ValueId x = call.input(0);
  ops::Scalars scales;
  if (call.opset() < 9) {
    for (const float scale : call.reals("scales")) scales.push_back(number(DType::F64, scale));
  } else {
    scales = scales_in(call, call.input(1));
  }
  // The specification is silent on rounding; this is what ONNX Runtime does.
  const ops::Resize options{resize_mode(call), ops::Coordinates::Asymmetric,
                            ops::NearestRounding::CeilIfShrinking};
  ValueId result = x;
  const ops::Axes axes = ops::axes_from(0, call.builder().rank(x));
  for (const ops::ResizedAxis& axis : by_scales(call, axes, scales)) {
    if (known_scale(axis.scale) != 1) result = ops::resize(call.builder(), result, {axis}, options);
  }
  return result;
}

ops::Resize resize_options(Call& call) {
  return {resize_mode(call),
          call.choice_of<ops::Coordinates>(
              "coordinate_transformation_mode",
              {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          call.choice_of<ops::NearestRounding>(
              "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          call.real("cubic_coeff_a", -0.75),
          call.flag("exclude_outside"),
          call.flag("antialias"),
          call.real("extrapolation_value", 0)};
}

ValueId import_resize(Call& call) {
  if (call.opset() < 11) return import_upsample(call);
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  // An empty tensor stands for an input that is left out.
  const auto given = [&](size_t position) {
    return call.has_input(position) && product(builder.shape(call.input(position))) != 0;
  };
  const bool has_region = given(1);
  if (given(2) == given(3)) call.fail("it needs either scales or sizes");
  const ops::Axes axes =
      call.has("axes") ? call.integers("axes") : ops::axes_from(0, builder.rank(x));
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const ops::Resize options = resize_options(call);
  std::vector<ops::ResizedAxis> resized =
      given(2) ? by_scales(call, axes, scales_in(call, call.input(2)), options.antialias)
               : by_sizes(call, axes, sizes_in(call, call.input(3), "sizes"), policy);
  if (options.coordinates == ops::Coordinates::CropAndResize && has_region) {
    const ValueId region = call.float_input(1, 1);
    const int64_t count = std::ssize(axes);
    builder.require_equal(builder.shape(region)[0], 2 * count, "roi has two ends for each axis");
    for (int64_t i = 0; i < count; ++i) {
      resized[i].crop_begin = builder.at(region, {i});
      resized[i].crop_end = builder.at(region, {count + i});
    }
  }
  return ops::resize(builder, x, resized, options);
}

ValueId import_grid_sample(Call& call) {
  const std::string_view mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  ops::GridSample options{
      .outside = call.choice_of<ops::Outside>("padding_mode", {"zeros", "border", "reflection"}),
      .align_corners = call.flag("align_corners")};
  if (mode == "nearest") options.interpolation = ops::Interpolation::Nearest;
  if (mode.ends_with("cubic")) options.interpolation = ops::Interpolation::Cubic;
  return ops::grid_sample(call.builder(), call.input(0), call.input(1), options);
}

ValueId import_affine_grid(Call& call) {
  const Indices size = sizes_in(call, call.input(1), "size");
  if (size.size() != 4 && size.size() != 5) call.fail("its size must have 4 or 5 entries");
  const ValueId theta = call.input(0, 3);
  ops::same_size(call.builder(), call.builder().shape(theta)[0], size[0], "the batch sizes");
  return ops::affine_grid(call.builder(), theta, ops::sublist(size, 2, size.size()),
                          call.flag("align_corners"));
}

ValueId import_roi_align(Call& call) {
  const bool half_pixel =
      call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  return ops::roi_align(call.builder(), call.input(0), call.input(1), call.integer_input(2),
                        {call.positive("output_height", 1), call.positive("output_width", 1),
                         call.integer("sampling_ratio", 0), call.real("spatial_scale", 1),
                         half_pixel, call.choice("mode", {"avg", "max"}) == "max"});
}

ValueId import_max_roi_pool(Call& call) {
  const Indices bins = to_indices(call.integers("pooled_shape"));
  if (bins.size() != 2) call.fail("pooled_shape needs 2 entries, not {}", bins.size());
  return ops::roi_max_pool(call.builder(), call.input(0), call.input(1), bins,
                           call.real("spatial_scale", 1));
}

ValueId import_deform_conv(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const ValueId weight = call.input(1);
  const ValueId result = ops::deformable_convolution(
      builder, x, weight, call.input(2), call.optional_input(4),
      convolution_options(call, x, weight), call.positive("offset_group", 1));
  return call.has_input(3) ? ops::add_bias(builder, result, call.input(3)) : result;
}

ValueId import_col2im(Call& call) {
  Builder& builder = call.builder();
  const ValueId columns = call.input(0, 3);
  const Indices& shape = builder.shape(columns);
  const Indices image = sizes_in(call, call.input(1), "image shape");
  const Indices block = to_indices(known_integers(call, call.input(2), "block shape"));
  if (block.size() != image.size()) call.fail("the image and the block differ in rank");
  for (const Index& size : block) builder.require_at_most(1, size, "a block is not empty");
  if (builder.dtype(columns) == DType::Bool) call.fail("its input cannot be bool");
  const ops::Window window = explicit_window(call, image.size());
  const Indices places = ops::window_counts(builder, image, block, window);
  const Index area = product(block);
  ops::same_size(builder, shape[2], product(places), "the columns and the places for a block");
  builder.require_equal(mod(shape[1], area), 0, "each column must hold whole blocks");
  const Indices result = ops::joined({shape[0], floor_div(shape[1], area)}, image);
  return builder.compute(result, [&](const Indices& i) {
    return reduce(ScalarOp::Add, block, [&](const Indices& k) {
      Scalar covers = integer(DType::Bool, 1);
      Indices place;
      for (size_t d = 0; d < k.size(); ++d) {
        const Index corner = i[d + 2] + window.pad_before[d] - k[d] * window.dilations[d];
        place.push_back(floor_div(corner, window.strides[d]));
        covers = covers & in_range(place[d], 0, places[d]) &
                 in_range(mod(corner, window.strides[d]), 0, 1);
      }
      const Indices at = {i[0], i[1] * area + linearize(k, block), linearize(place, places)};
      return guard(covers, builder.at(columns, at), number(builder.dtype(columns), 0));
    });
  });
}

/// Each box as its lower corner and then its upper one.
ValueId box_corners(Builder& builder, ValueId boxes, bool centred) {
  return builder.compute(builder.shape(boxes), [&](const Indices& i) {
    const Scalar a = cast(DType::F32, builder.at(boxes, {i[0], i[1], mod(i[2], 2)}));
    const Scalar b = cast(DType::F32, builder.at(boxes, {i[0], i[1], mod(i[2], 2) + 2}));
    const Scalar half = b * ops::like(b, 0.5);
    return centred ? select(in_range(i[2], 0, 2), a - half, a + half)
                   : select(in_range(i[2], 0, 2), min(a, b), max(a, b));
  });
}

ValueId import_non_max_suppression(Call& call) {
  Builder& builder = call.builder();
  const ValueId boxes = call.float_input(0, 3);
  const ValueId scores = ops::cast(builder, call.float_input(1, 3), DType::F32);
  const Indices& shape = builder.shape(scores);
  ops::same_size(builder, builder.shape(boxes)[0], shape[0], "the batch sizes");
  ops::same_size(builder, builder.shape(boxes)[1], shape[2], "the counts of boxes and of scores");
  ops::same_size(builder, builder.shape(boxes)[2], 4, "a box and its four numbers");
  builder.require_at_most(shape[2], UINT32_MAX, "there are too many boxes");
  const auto setting = [&](size_t position, const Scalar& otherwise) {
    return ops::full(
        builder, {},
        call.has_input(position) ? cast(otherwise.dtype(), call.scalar(position)) : otherwise);
  };
  const ValueIds operands = {box_corners(builder, boxes, call.flag("center_point_box")), scores,
                             setting(2, index_value(0)), setting(3, number(DType::F32, 0)),
                             setting(4, identity(ScalarOp::Max, DType::F32))};
  const ValueId kept =
      builder.add({.op = BuiltinCall{Builtin::SuppressBoxes, shape}, .operands = operands},
                  {{DType::I64, shape}})[0];
  // No class keeps more than its limit, so only that many of its places need a look.
  const std::optional<Indices> limit = builder.try_elements(operands[2]);
  const Index places = limit ? min(max((*limit)[0], 0), shape[2]) : shape[2];
  const ValueId flat =
      ops::flatten(builder, ops::crop(builder, kept, {{0, shape[0]}, {0, shape[1]}, {0, places}}));
  const ValueId positions = ops::true_positions(
      builder, ops::elementwise(builder, flat,
                                [](const Scalar& box) { return less_equal(index_value(0), box); }));
  const ValueId chosen = ops::take(builder, flat, positions, 0);
  return builder.compute({builder.shape(positions)[0], 3}, [&](const Indices& i) {
    const Scalar row = builder.at(positions, {i[0]}) / index_value(places);
    const Scalar classes = index_value(shape[1]);
    return select(in_range(i[1], 0, 1), row / classes,
                  select(in_range(i[1], 1, 2), binary(ScalarOp::Rem, row, classes),
                         builder.at(chosen, {i[0]})));
  });
}

}  // namespace

void add_image_operators(OperatorTable& table) {
  table.add("Resize", import_resize);
  table.add("Upsample", import_upsample).oldest_opset = 7;
  table.add("GridSample", import_grid_sample).limits = "At most 4 spatial dimensions.";
  table.add("AffineGrid", import_affine_grid);
  table.add("RoiAlign", import_roi_align);
  table.add("MaxRoiPool", import_max_roi_pool).limits = "Reads the whole map for each bin.";
  table.add("DeformConv", import_deform_conv).limits = "At most 4 spatial dimensions.";
  table.add("Col2Im", import_col2im);
  table.add("NonMaxSuppression", import_non_max_suppression);
}

}  // namespace insitu::onnx
