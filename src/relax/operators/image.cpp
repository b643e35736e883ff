// Resizing and sampling of images.

#include <array>

#include "ops/elementwise.h"
#include "ops/grid_sample.h"
#include "ops/movement.h"
#include "relax/operator_table.h"
#include "relax/operators/layout.h"

namespace insitu::relax {
namespace {

constexpr std::array kInterpolations{ops::Interpolation::Nearest, ops::Interpolation::Linear,
                                     ops::Interpolation::Cubic};

ops::Resize resize_options(const Arguments& a) {
  using enum ops::Coordinates;
  using enum ops::NearestRounding;
  constexpr std::array kCoordinates{HalfPixel,  PytorchHalfPixel,      AlignCorners,
                                    Asymmetric, TfHalfPixelForNearest, CropAndResize};
  const ops::Coordinates coordinates =
      kCoordinates.at(a.choice("coordinate_transformation_mode",
                               {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric",
                                "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  const std::array roundings{HalfEven, HalfDown, HalfUp,
                             Floor,    Ceil,     coordinates == AlignCorners ? HalfEven : Floor};
  return {.interpolation =
              kInterpolations.at(a.choice("method", {"nearest_neighbor", "linear", "cubic"})),
          .coordinates = coordinates,
          .rounding =
              roundings.at(a.choice("rounding_method", {"round", "round_prefer_floor",
                                                        "round_prefer_ceil", "floor", "ceil", ""})),
          .cubic_coefficient = a.real("cubic_alpha"),
          .exclude_outside = a.flag("cubic_exclude"),
          .extrapolation = a.real("extrapolation_value")};
}

/// Entry `k` of the region's starts and then its ends. One number stands for all.
Scalar region_entry(const Arguments& a, size_t k, size_t rank) {
  const Objects* entries = a.object("roi").items();
  if (entries == nullptr) return number(DType::F64, a.has("roi") ? a.real("roi") : 0);
  if (entries->size() == 2 * rank) {
    if (const auto* real = (*entries)[k].as<double>()) return number(DType::F64, *real);
    if (const auto* whole = (*entries)[k].as<Index>()) return index_value(*whole);
  }
  a.reject("roi", fmt::format("{} numbers", 2 * rank));
}

ValueId resize_image(Builder& b, const Arguments& a, size_t rank) {
  const std::string standard = "NC" + spatial_letters(rank);
  ValueId x = from_layout(b, a.tensor("data"), a.text("layout"), standard);
  Indices sizes = a.sizes("size");
  if (sizes.size() == 1) sizes = Indices(rank, sizes[0]);
  if (sizes.size() != rank) a.reject("size", fmt::format("one number or {}", rank));
  std::vector<ops::ResizedAxis> axes;
  for (size_t d = 0; d < rank; ++d) {
    axes.push_back({.axis = static_cast<int64_t>(d) + 2,
                    .size = sizes[d],
                    .crop_begin = region_entry(a, d, rank),
                    .crop_end = region_entry(a, rank + d, rank)});
  }
  const ops::Resize options = resize_options(a);
  const DType dtype = a.optional_dtype("out_dtype").value_or(b.dtype(x));
  // TVM blends integers as floats, and truncates the result.
  if (options.interpolation != ops::Interpolation::Nearest && !is_float(b.dtype(x))) {
    x = ops::cast(b, x, DType::F32);
  }
  x = ops::resize(b, x, axes, options);
  if (b.dtype(x) != dtype) x = ops::cast(b, x, dtype);
  return to_layout(b, x, a.text("layout"), standard);
}

Object sample_at_grid(Builder& b, const Arguments& a) {
  constexpr std::array kOutside{ops::Outside::Zeros, ops::Outside::Border,
                                ops::Outside::Reflection};
  const size_t rank = 2 + a.choice("layout", {"NCHW", "NCDHW"});
  ops::require_rank(b, a.tensor("grid"), rank + 2, "grid");
  // TVM's grid has its coordinates second, not last.
  ops::Axes order = ops::axes_from(1, rank + 2);
  order[0] = 0;
  order.push_back(1);
  return ops::grid_sample(
      b, a.tensor("data"), ops::permute(b, a.tensor("grid"), order),
      {kInterpolations.at(a.choice("method", {"nearest", "bilinear", "bicubic"})),
       kOutside.at(a.choice("padding_mode", {"zeros", "border", "reflection"})),
       a.flag("align_corners")});
}

Object grid_of_transform(Builder& b, const Arguments& a) {
  Indices sizes = a.sizes("size");
  if (sizes.size() == 1) sizes = Indices(2, sizes[0]);
  const ValueId grid = ops::affine_grid(b, a.tensor("data"), sizes, a.flag("align_corners"));
  ops::Axes order = ops::axes_from(0, b.rank(grid) - 1);
  order.insert(order.begin() + 1, -1);
  return ops::permute(b, grid, order);
}

}  // namespace

void add_image_operators(OperatorTable& table) {
  for (const size_t rank : {2, 3}) {
    const std::string signature = fmt::format(
        "image.resize{}d(data, size, roi=None, layout='NC{}', method='linear', "
        "coordinate_transformation_mode='half_pixel', rounding_method='{}', cubic_alpha=-0.75, "
        "cubic_exclude=0, extrapolation_value=0.0, out_dtype=None)",
        rank, spatial_letters(rank), rank == 2 ? "round" : "");
    table.add(signature,
              [rank](Builder& b, const Arguments& a) { return resize_image(b, a, rank); });
  }
  table.add(
      "image.grid_sample(data, grid, method='bilinear', layout='NCHW', padding_mode='zeros', "
      "align_corners=False)",
      sample_at_grid);
  table.add("image.affine_grid(data, size, align_corners=True)", grid_of_transform);
}

}  // namespace insitu::relax
