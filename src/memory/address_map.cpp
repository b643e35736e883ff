#include "memory/address_map.h"

#include <algorithm>

namespace insitu::memory {

AddressMap::AddressMap(const Link& link)
    : link_(link), offset_(link.to.offset), levels_{{link.width, 1, 1}} {
  std::vector<Level> rest;
  for (size_t d = 0; d < link.extents.size(); ++d) {
    if (link.extents[d] != 1) {
      rest.push_back({link.extents[d], link.from.strides[d], link.to.strides[d]});
    }
  }
  while (!rest.empty() && is_complete_) {
    Level& inner = levels_.back();
    Index stride = inner.from * inner.extent;
    auto next = std::find_if(rest.begin(), rest.end(), [&](const Level& level) {
      return level.from == stride || level.from == -stride;
    });
    is_complete_ = next != rest.end();
    if (!is_complete_) break;
    if (next->from != stride) {
      offset_ = offset_ + (next->extent - 1) * next->to;
      *next = {next->extent, stride, -next->to};
    }
    if (next->to == inner.to * inner.extent) {
      inner.extent = inner.extent * next->extent;
    } else {
      levels_.push_back(*next);
    }
    rest.erase(next);
  }
}

std::optional<Region> AddressMap::apply(const TensorType& type, const Region& region) const {
  if (!is_complete_) return std::nullopt;
  StorageId target = link_.to.storage;
  if (levels_.size() == 1) return Region{target, region.offset + offset_, region.strides};
  int64_t width = size_of(type.dtype);
  if (!exact_div(levels_[0].extent, width)) return std::nullopt;  // An element would be torn.
  if (link_.width == width && type.shape == link_.extents && region.offset == link_.from.offset &&
      region.strides == link_.from.strides) {
    return canonical(type, link_.to);
  }

  Indices axes = make_axes(type.shape);
  Indices moving = axes;
  for (Index& axis : moving) axis = axis.extent() == 1 ? Index(0) : axis;
  Index position = region.offset + dot(moving, region.strides);
  Indices digits;
  Indices strides;
  for (const Level& level : levels_) {
    Index digit = floor_div(position, level.from);
    digits.push_back(&level == &levels_.back() ? digit : mod(digit, level.extent));
    strides.push_back(level.to);
  }
  auto affine = as_affine(offset_ + dot(digits, strides), axes);
  if (!affine) return std::nullopt;
  return canonical(type, {target, affine->offset, affine->strides});
}

}  // namespace insitu::memory
