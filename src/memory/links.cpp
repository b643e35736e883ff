#include "memory/links.h"

#include <algorithm>

namespace insitu::memory {
namespace {

bool moves_only_with(const Sweep& sweep, const Indices& axes) {
  return std::all_of(sweep.axes.begin(), sweep.axes.end(), [&](const Index& axis) {
    return std::find(axes.begin(), axes.end(), axis) != axes.end();
  });
}

Region region_along(const Sweep& sweep, const Indices& axes, StorageId storage) {
  Region region{storage, sweep.offset};
  for (const Index& axis : axes) region.strides.push_back(sweep.stride_of(axis));
  return region;
}

/// The bytes that a sweep covers while `axes` stand still.
ByteSet row_of(Sweep sweep, const Indices& axes, int64_t width) {
  for (size_t i = 0; i < sweep.axes.size(); ++i) {
    if (std::find(axes.begin(), axes.end(), sweep.axes[i]) != axes.end()) sweep.strides[i] = 0;
  }
  return bytes_of(sweep, width);
}

}  // namespace

std::optional<Link> link_points(const Arrangement& arrangement, const Step& step,
                                const Access& read) {
  if (read.staged || read.width != step.write.width) return std::nullopt;
  auto source = arrangement.sweep(read);
  if (!source || !moves_only_with(*source, step.axes)) return std::nullopt;
  auto target = arrangement.sweep(step.write);
  if (!target || !moves_only_with(*target, step.axes)) return std::nullopt;
  return Link{extents_of(step.axes), read.width,
              region_along(*target, step.axes, arrangement.region(step.write.value).storage),
              region_along(*source, step.axes, arrangement.region(read.value).storage)};
}

std::optional<Link> link_whole_result(const Arrangement& arrangement, const Step& step,
                                      const Access& read) {
  if (read.staged || read.width != step.write.width) return std::nullopt;
  auto source = arrangement.sweep(read);
  if (!source || !moves_only_with(*source, step.axes)) return std::nullopt;
  const TensorType& type = arrangement.graph().type(step.write.value);
  const Region& operand = arrangement.region(read.value);
  Region to{operand.storage, source->offset, Indices(type.rank())};
  for (size_t d = 0; d < type.rank(); ++d) {
    Indices axes;
    collect_axes(step.write.indices[d], axes);
    auto index = as_affine(step.write.indices[d], axes);
    if (!index || axes.size() > 1) return std::nullopt;
    if (!axes.empty()) {
      auto stride = exact_div(source->stride_of(axes[0]), index->strides[0]);
      if (!stride) return std::nullopt;
      to.strides[d] = *stride;
    } else if (operand.strides.size() == type.rank()) {
      to.strides[d] = operand.strides[d];
    } else if (type.shape[d] != 1) {
      return std::nullopt;
    }
    to.offset = to.offset - index->offset * to.strides[d];
  }
  return Link{type.shape, read.width, arrangement.region(step.write.value), std::move(to)};
}

std::optional<Link> link_rows(const Arrangement& arrangement, const Step& step, const Access& read,
                              bool operand_width) {
  auto source = arrangement.sweep(read);
  auto target = arrangement.sweep(step.write);
  if (!read.staged || !source || !target) return std::nullopt;
  Indices stage_axes;
  Indices piece_axes;
  for (const auto& [own, tied] : read.ties) {
    if (source->stride_of(own) == 0) continue;
    stage_axes.push_back(own);
    piece_axes.push_back(tied);
  }
  for (const Index& axis : step.tiled) {
    if (std::find(piece_axes.begin(), piece_axes.end(), axis) == piece_axes.end()) {
      return std::nullopt;
    }
  }
  ByteSet row = operand_width ? row_of(*source, stage_axes, read.width)
                              : row_of(*target, piece_axes, step.write.width);
  if (!row.spans.empty()) return std::nullopt;
  return Link{extents_of(piece_axes), row.run,
              region_along(*target, piece_axes, arrangement.region(step.write.value).storage),
              region_along(*source, stage_axes, arrangement.region(read.value).storage)};
}

std::optional<Link> link_alike(const Arrangement& arrangement, ValueId result, ValueId operand) {
  const TensorType& type = arrangement.graph().type(result);
  const TensorType& other = arrangement.graph().type(operand);
  if (type.shape != other.shape || size_of(type.dtype) != size_of(other.dtype)) return std::nullopt;
  return Link{type.shape, size_of(type.dtype), arrangement.region(result),
              arrangement.region(operand)};
}

}  // namespace insitu::memory
