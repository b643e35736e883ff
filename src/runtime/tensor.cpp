#include "runtime/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include "support/arithmetic.h"
#include "support/pages.h"

namespace insitu {
namespace {

struct CopyAxis {
  int64_t extent = 1;
  int64_t from = 0;  ///< The strides, in bytes.
  int64_t to = 0;
};

/// The axes from the destination's slowest to its fastest, with contiguous neighbours joined.
std::vector<CopyAxis> joined_axes(const Tensor& from, const Tensor& to) {
  std::vector<CopyAxis> axes;
  for (size_t i = 0; i < from.shape.size(); ++i) {
    if (from.shape[i] != 1) axes.push_back({from.shape[i], from.strides[i], to.strides[i]});
  }
  std::sort(axes.begin(), axes.end(),
            [](const CopyAxis& a, const CopyAxis& b) { return std::abs(a.to) > std::abs(b.to); });
  std::vector<CopyAxis> joined(2);
  for (const CopyAxis& axis : axes) {
    CopyAxis& last = joined.back();
    if (last.from == axis.from * axis.extent && last.to == axis.to * axis.extent) {
      last = {last.extent * axis.extent, axis.from, axis.to};
    } else {
      joined.push_back(axis);
    }
  }
  return joined;
}

/// Goes by square blocks, so that a transposed side uses each cache line whole.
template <size_t kBytes>
void copy_plane(const std::byte* from, std::byte* to, CopyAxis rows, CopyAxis columns) {
  if (columns.from == kBytes && columns.to == kBytes) {
    for (int64_t row = 0; row < rows.extent; ++row) {
      std::memcpy(to + row * rows.to, from + row * rows.from, columns.extent * kBytes);
    }
    return;
  }
  constexpr int64_t kBlockRows = 64;
  constexpr int64_t kBlockColumns = 16;
  for (int64_t top = 0; top < rows.extent; top += kBlockRows) {
    const int64_t bottom = std::min(top + kBlockRows, rows.extent);
    for (int64_t left = 0; left < columns.extent; left += kBlockColumns) {
      const int64_t width = std::min(kBlockColumns, columns.extent - left);
      for (int64_t row = top; row < bottom; ++row) {
        const std::byte* source = from + row * rows.from + left * columns.from;
        std::byte* destination = to + row * rows.to + left * columns.to;
        for (int64_t i = 0; i < width; ++i) {
          std::memcpy(destination + i * columns.to, source + i * columns.from, kBytes);
        }
      }
    }
  }
}

template <size_t kBytes>
void copy_planes(const std::byte* from, std::byte* to, std::span<const CopyAxis> axes) {
  if (axes.size() == 2) return copy_plane<kBytes>(from, to, axes[0], axes[1]);
  for (int64_t i = 0; i < axes[0].extent; ++i) {
    copy_planes<kBytes>(from + i * axes[0].from, to + i * axes[0].to, axes.subspan(1));
  }
}

}  // namespace

Tensor Tensor::allocate(DType dtype, std::vector<int64_t> shape) {
  Tensor tensor = over(dtype, std::move(shape), nullptr);
  tensor.owner = allocate_bytes(tensor.byte_count());
  tensor.data = static_cast<std::byte*>(tensor.owner.get());
  return tensor;
}

Tensor Tensor::over(DType dtype, std::vector<int64_t> shape, void* data,
                    std::shared_ptr<void> owner) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = size_of(dtype);
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] < 0) fail("a dimension is negative: {}", shape[i]);
    strides[i] = stride;
    stride = checked_multiply(stride, shape[i]);
  }
  return {dtype, std::move(shape), std::move(strides), static_cast<std::byte*>(data),
          std::move(owner)};
}

int64_t Tensor::element_count() const {
  int64_t count = 1;
  for (size_t i = shape.size(); i-- > 0;) count = checked_multiply(count, shape[i]);
  return count;
}

bool Tensor::is_dense() const {
  int64_t stride = size_of(dtype);
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != stride) return element_count() == 0;
    stride *= shape[i];
  }
  return true;
}

Tensor Tensor::clone() const {
  Tensor copy = allocate(dtype, shape);
  copy_elements(*this, copy);
  return copy;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  ensure(from.dtype == to.dtype && from.shape == to.shape, "a copy keeps its type and shape");
  if (from.element_count() == 0) return;
  std::vector<CopyAxis> axes = joined_axes(from, to);

  // A plane is the destination's fastest axis and the source's.
  const auto source_step = [](const CopyAxis& axis) {
    return axis.from == 0 ? INT64_MAX : std::abs(axis.from);
  };
  const auto fastest = std::min_element(
      axes.begin(), axes.end(),
      [&](const CopyAxis& a, const CopyAxis& b) { return source_step(a) < source_step(b); });
  if (fastest != axes.end() - 1) std::rotate(fastest, fastest + 1, axes.end() - 1);

  switch (size_of(from.dtype)) {
    case 1:
      return copy_planes<1>(from.data, to.data, axes);
    case 2:
      return copy_planes<2>(from.data, to.data, axes);
    case 4:
      return copy_planes<4>(from.data, to.data, axes);
    default:
      return copy_planes<8>(from.data, to.data, axes);
  }
}

}  // namespace insitu
