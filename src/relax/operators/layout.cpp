#include "relax/operators/layout.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "ops/shape.h"

namespace insitu::relax {
namespace {

struct LayoutAxis {
  size_t dimension = 0;  ///< In the standard order.
  int64_t block = 1;     ///< The size of that dimension's block.
  bool is_inner = false;
};

std::vector<LayoutAxis> parse_layout(const Builder& builder, std::string_view layout,
                                     std::string_view standard) {
  const auto reject = [&] {
    builder.fail("the layout '{}' must have each of {} once", layout, standard);
  };
  std::vector<LayoutAxis> axes;
  std::vector<int64_t> blocks(standard.size(), 1);
  const char* end = layout.data() + layout.size();
  for (const char* next = layout.data(); next != end; ++next) {
    int64_t block = 0;
    next = std::from_chars(next, end, block).ptr;
    if (next == end) reject();
    const auto letter = static_cast<unsigned char>(*next);
    const size_t dimension = standard.find(static_cast<char>(std::toupper(letter)));
    const bool is_inner = std::islower(letter) != 0;
    if (dimension == std::string_view::npos || (is_inner ? block < 1 : block != 0) ||
        std::count(layout.begin(), layout.end(), *next) > 1) {
      reject();
    }
    if (is_inner) blocks[dimension] = block;
    axes.push_back({.dimension = dimension, .is_inner = is_inner});
  }
  if (standard.find_first_not_of(layout) != std::string_view::npos) reject();
  for (LayoutAxis& axis : axes) axis.block = blocks[axis.dimension];
  return axes;
}

}  // namespace

std::string spatial_letters(size_t rank) { return std::string("DHW").substr(3 - rank); }

ValueId from_layout(Builder& builder, ValueId x, std::string_view layout,
                    std::string_view standard) {
  const std::vector<LayoutAxis> axes = parse_layout(builder, layout, standard);
  ops::require_rank(builder, x, axes.size(), fmt::format("a tensor of layout {}", layout));
  if (layout == standard) return x;
  Indices shape(standard.size(), 1);
  for (size_t d = 0; d < axes.size(); ++d) {
    const Index& size = builder.shape(x)[d];
    if (axes[d].is_inner) {
      builder.require_equal(size, axes[d].block,
                            fmt::format("dimension {} does not fit the layout {}", d, layout));
    } else {
      shape[axes[d].dimension] = size * axes[d].block;
    }
  }
  return builder.compute(shape, [&](const Indices& i) {
    Indices at;
    for (const LayoutAxis& axis : axes) {
      const Index& whole = i[axis.dimension];
      at.push_back(axis.is_inner ? mod(whole, axis.block) : floor_div(whole, axis.block));
    }
    return builder.at(x, at);
  });
}

ValueId to_layout(Builder& builder, ValueId x, std::string_view layout, std::string_view standard) {
  if (layout == standard) return x;
  const std::vector<LayoutAxis> axes = parse_layout(builder, layout, standard);
  Indices shape;
  for (const LayoutAxis& axis : axes) {
    const Index& size = builder.shape(x)[axis.dimension];
    const Index blocks = floor_div(size, axis.block);
    builder.require_equal(size, blocks * axis.block,
                          fmt::format("the result does not divide into the blocks of {}", layout));
    shape.push_back(axis.is_inner ? axis.block : blocks);
  }
  return builder.compute(shape, [&](const Indices& i) {
    Indices at(standard.size());
    for (size_t d = 0; d < axes.size(); ++d) {
      Index& whole = at[axes[d].dimension];
      whole = whole + i[d] * (axes[d].is_inner ? 1 : axes[d].block);
    }
    return builder.at(x, at);
  });
}

}  // namespace insitu::relax
