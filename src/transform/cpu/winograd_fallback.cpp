#include "transform/cpu/winograd_fallback.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

namespace insitu::winograd_fallback {
namespace {

constexpr int64_t kTaps = 3;
/// A tile's energy is at most this many times that of any 2 x 2 pixels that its windows hold. The
/// rounding that one pixel leaves in another's outputs then stays under about 1e-4 of their size.
constexpr double kMostEnergyRatio = 1 << 13;
/// The heaviest channel counts this many times the lightest, in size. Sizes up to about 1e13 then
/// have a finite energy, and whatever has one cannot overflow in the transforms.
constexpr double kImportanceRange = 1 << 20;
constexpr double kLargestTap = 1LL << 40;
/// A difference of float32 numbers that is under this share of their sizes is only their rounding.
constexpr double kRoundingShare = 1.0 / (1 << 22);

Scalar real(double value) { return number(DType::F32, value); }

using Pixels = std::vector<std::pair<int64_t, int64_t>>;

Scalar energy_of(const Pixels& pixels, const Data& data,
                 const std::function<Scalar(const Index&)>& importance, const Index& channels) {
  constexpr size_t kPixelsInChain = 4;
  return reduce(ScalarOp::Add, {channels}, [&](const Indices& c) {
    Scalar squares;
    for (size_t first = 0; first < pixels.size(); first += kPixelsInChain) {
      // Starting from a normal number keeps tiny data from making the sums subnormal, and slow.
      Scalar chain = real(std::numeric_limits<float>::min());
      for (const auto& [row, column] : std::span(pixels).subspan(first, kPixelsInChain)) {
        const Scalar x = data(row, column, c[0]);
        chain = chain + x * x;
      }
      squares = squares ? squares + chain : chain;
    }
    return squares * importance(c[0]);
  });
}

}  // namespace

std::optional<Tensor> channel_importance(const Tensor& taps) {
  const int64_t inputs = taps.shape[2];
  const int64_t outputs = taps.shape[3];
  std::vector<double> heaviest(inputs);
  const auto* weight = reinterpret_cast<const float*>(taps.data);
  for (int64_t line = 0; line < kTaps * kTaps * inputs; ++line) {
    for (const float each : std::span(weight + line * outputs, outputs)) {
      if (!(std::abs(each) <= kLargestTap)) return std::nullopt;
      heaviest[line % inputs] = std::max<double>(heaviest[line % inputs], std::abs(each));
    }
  }
  const double most = *std::ranges::max_element(heaviest);
  Tensor importance = Tensor::allocate(DType::F32, {inputs});
  for (int64_t c = 0; c < inputs; ++c) {
    const double size =
        most > 0 ? std::max(heaviest[c] / most * std::max(kImportanceRange, most), 1.0) : 1;
    reinterpret_cast<float*>(importance.data)[c] = static_cast<float>(size * size);
  }
  return importance;
}

// The pixels within the tile's rim fall into blocks of 2 x 2, and each window holds a whole block.
Scalar is_ordinary(const Data& data, const std::function<Scalar(const Index&)>& importance,
                   const Index& channels, int64_t size, const Index& rows, const Index& columns) {
  Pixels rim;
  for (int64_t i = 0; i <= size; ++i)
    rim.insert(rim.end(), {{0, i}, {i, size + 1}, {size + 1, i + 1}, {i + 1, 0}});
  const Scalar infinity = identity(ScalarOp::Min, DType::F32);
  Scalar total = energy_of(rim, data, importance, channels);
  Scalar least;
  for (int64_t r = 0; r < size; r += 2) {
    for (int64_t s = 0; s < size; s += 2) {
      const Pixels block = {{r + 1, s + 1}, {r + 1, s + 2}, {r + 2, s + 1}, {r + 2, s + 2}};
      const Scalar energy = energy_of(block, data, importance, channels);
      const Scalar is_real =
          less(index_value(r), index_value(rows)) & less(index_value(s), index_value(columns));
      total = total + energy;
      least = least ? min(least, select(is_real, energy, infinity)) : energy;
    }
  }
  // This is false for a total that is NaN or infinite.
  return less(total, least * real(kMostEnergyRatio));
}

// The first and the last transformed weight are each one tap, and the second and third differ only
// in the sign of the middle tap.
Scalar recovered_tap(const std::function<Scalar(int64_t, int64_t)>& weight,
                     const toom_cook::Matrix& weight_transform, int64_t row, int64_t column) {
  const int64_t last = std::ssize(weight_transform) - 1;
  const std::array factors = {1 / weight_transform[0][0], 1 / (2 * weight_transform[1][1]),
                              1 / weight_transform[last][2]};
  const auto tap_of = [&](int64_t tap, const std::function<Scalar(int64_t)>& line) {
    return tap == 1 ? line(1) - line(2) : line(tap == 0 ? 0 : last);
  };
  Scalar tap = tap_of(
      row, [&](int64_t a) { return tap_of(column, [&](int64_t b) { return weight(a, b); }); });
  if (row == 1 && column == 1) {
    // Any other tap that was zero comes back as exactly zero.
    const auto size = [&](int64_t a, int64_t b) { return unary(ScalarOp::Abs, weight(a, b)); };
    const Scalar noise = (size(1, 1) + size(1, 2) + size(2, 1) + size(2, 2)) * real(kRoundingShare);
    tap = select(less_equal(unary(ScalarOp::Abs, tap), noise), real(0), tap);
  }
  return tap * real(factors.at(row) * factors.at(column) / kWeightScale);
}

Scalar direct_sum(const Data& data, const Taps& taps, const Index& channels) {
  const Scalar sum = reduce(ScalarOp::Add, {channels}, [&](const Indices& c) {
    Scalar terms;
    for (int64_t r = 0; r < kTaps; ++r) {
      for (int64_t s = 0; s < kTaps; ++s) {
        const Scalar term = data(r, s, c[0]) * taps(r, s, c[0]);
        terms = terms ? terms + term : term;
      }
    }
    return terms;
  });
  // Within a region of missing pixels, there is no need to add anything up.
  const Scalar centre = data(1, 1, 0);
  return guard(less_equal(centre, centre), sum, real(std::numeric_limits<double>::quiet_NaN()));
}

}  // namespace insitu::winograd_fallback
