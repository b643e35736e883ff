#include "runtime/tensor.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

namespace insitu {
namespace {

const std::byte* element_at(const Tensor& tensor, int64_t position) {
  const std::byte* at = tensor.data;
  for (size_t axis = tensor.shape.size(); axis-- > 0; position /= tensor.shape[axis]) {
    at += position % tensor.shape[axis] * tensor.strides[axis];
  }
  return at;
}

/// Its axes lie in a random order, and some are reversed or have gaps.
Tensor scrambled(DType dtype, const std::vector<int64_t>& shape, std::mt19937& random) {
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  std::vector<int64_t> strides(shape.size());
  int64_t bytes = size_of(dtype);
  int64_t first = 0;
  for (const size_t axis : order) {
    if (random() % 4 == 0) bytes *= 2;
    strides[axis] = random() % 4 == 0 ? -bytes : bytes;
    if (strides[axis] < 0) first += bytes * (shape[axis] - 1);
    bytes *= shape[axis];
  }
  const Tensor storage = Tensor::allocate(DType::U8, {bytes});
  std::generate_n(storage.data, bytes, [&] { return static_cast<std::byte>(random()); });
  return {dtype, shape, strides, storage.data + first, storage.owner};
}

TEST(CopyElements, CopiesBetweenAnyStrides) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 400; ++trial) {
    const DType dtype = std::array{DType::U8, DType::F16, DType::F32, DType::I64}[trial % 4];
    std::vector<int64_t> shape(random() % 5);
    for (int64_t& extent : shape) extent = 1 + random() % (shape.size() > 2 ? 6 : 90);
    Tensor from = scrambled(dtype, shape, random);
    if (!shape.empty() && trial % 5 == 0) from.strides[random() % shape.size()] = 0;
    const Tensor to = scrambled(dtype, shape, random);
    copy_elements(from, to);
    for (int64_t i = 0; i < from.element_count(); ++i) {
      ASSERT_EQ(std::memcmp(element_at(from, i), element_at(to, i), size_of(dtype)), 0) << trial;
    }
  }
}

TEST(HalfFloats, RoundToNearestWithTiesToEven) {
  for (const DType dtype : {DType::F16, DType::BF16}) {
    for (uint64_t bits = 0; std::isfinite(decode_float(bits + 1, dtype)); ++bits) {
      const double value = decode_float(bits, dtype);
      const double middle = (value + decode_float(bits + 1, dtype)) / 2;
      ASSERT_EQ(encode_float(-value, dtype), bits | 0x8000);
      ASSERT_EQ(encode_float(middle, dtype), bits + bits % 2);
      ASSERT_EQ(encode_float(std::nextafter(middle, 0.0), dtype), bits);
    }
    EXPECT_TRUE(std::isinf(decode_float(encode_float(1e300, dtype), dtype)));
    EXPECT_TRUE(std::isnan(decode_float(encode_float(NAN, dtype), dtype)));
  }
  EXPECT_EQ(decode_float(0x7bff, DType::F16), 65504);
  EXPECT_EQ(decode_float(1, DType::F16), std::ldexp(1, -24));
  EXPECT_EQ(encode_float(1, DType::BF16), 0x3f80U);
}

}  // namespace
}  // namespace insitu
