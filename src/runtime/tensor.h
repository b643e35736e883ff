#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/dtype.h"

namespace insitu {

/// Strided elements in memory. Copying a Tensor shares its bytes.
struct Tensor {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  ///< In bytes.
  std::byte* data = nullptr;     ///< Need not be aligned.
  std::shared_ptr<void> owner;   ///< Keeps `data` alive; empty if the bytes are borrowed.

  /// Fresh, uninitialised, row-major and aligned to 64 bytes.
  static Tensor allocate(DType dtype, std::vector<int64_t> shape);
  /// Row-major over bytes that exist already.
  static Tensor over(DType dtype, std::vector<int64_t> shape, void* data,
                     std::shared_ptr<void> owner = {});

  int64_t element_count() const;
  int64_t byte_count() const { return element_count() * size_of(dtype); }
  /// Whether the elements lie in row-major order with no gaps.
  bool is_dense() const;
  /// A copy as `allocate` would make it.
  Tensor clone() const;
};

/// Copies between tensors of one type and shape and any strides, which must not overlap.
void copy_elements(const Tensor& from, const Tensor& to);

}  // namespace insitu
