#pragma once

#include <functional>
#include <optional>

#include "kernel/scalar.h"
#include "runtime/tensor.h"
#include "transform/cpu/toom_cook.h"

/// Winograd's transforms mix all the pixels of a tile, and only their rounding parts them again. So
/// a NaN, an infinity or a value far above its neighbours would reach outputs whose window does not
/// hold it. Each tile is therefore tested, and the rare one is computed directly.
namespace insitu::winograd_fallback {

/// Transformed weights are stored times this, so that none is subnormal.
constexpr double kWeightScale = 1LL << 40;

/// An element of a tile's data, by its row and column in the tile and its channel.
using Data = std::function<Scalar(const Index& row, const Index& column, const Index& channel)>;

/// For float32 taps [row, column, input, output], the weight of each input channel in the energy of
/// a pixel. Nothing if a tap is too large to be transformed, or is not a number.
std::optional<Tensor> channel_importance(const Tensor& taps);

/// Whether the transforms serve a tile: no sum overflows, and the energy of each window is a fair
/// share of the tile's. Only `rows` and `columns` of its `size` outputs a side need be real.
Scalar is_ordinary(const Data& data, const std::function<Scalar(const Index&)>& importance,
                   const Index& channels, int64_t size, const Index& rows, const Index& columns);

/// A tap of a filter whose transformed weights are stored, so that the model holds it only once.
Scalar recovered_tap(const std::function<Scalar(int64_t, int64_t)>& weight,
                     const toom_cook::Matrix& weight_transform, int64_t row, int64_t column);

using Taps = std::function<Scalar(int64_t row, int64_t column, const Index& channel)>;
/// One output as a direct sum, whose window starts at row and column 0 of `data`.
Scalar direct_sum(const Data& data, const Taps& taps, const Index& channels);

}  // namespace insitu::winograd_fallback
