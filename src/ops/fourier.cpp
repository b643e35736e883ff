// A long transform is a few passes of short ones, and each pass is a matrix product. A length that
// has a large prime factor, or that is symbolic, becomes a convolution of a length that has none.

#include "ops/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/movement.h"

namespace insitu::ops {
namespace {

/// A pass does this many complex multiplications for each element, and a smaller limit would make
/// more passes.
constexpr int64_t kRadix = 16;
/// Up to here, one pass for a prime is quicker than the two transforms of a convolution.
constexpr int64_t kLargestPrimeRadix = 127;
/// With radices of kRadix, these cover 2^24 points. Past that the last radix grows.
constexpr int kSymbolicPasses = 6;
/// The tables of a longer transform are computed at each call, to keep the compile quick.
constexpr int64_t kLongestStoredTransform = 1 << 18;
/// From here on, data that is not float64 is summed in float32, which is twice as fast. A short
/// transform costs little in float64, and a convolution would lose digits without it.
constexpr int64_t kShortestNarrowTransform = 256;

Scalar real(double value) { return number(DType::F64, value); }
Scalar real(const Index& index) { return cast(DType::F64, index_value(index)); }

/// Sequences of complex numbers, whose part 0 is real and 1 imaginary.
struct Signal {
  Indices batch;
  std::function<Scalar(const Indices& batch, const Index& position, const Index& part)> at;
  Index parts = 2;        ///< 1 if it is real.
  bool is_table = false;  ///< It follows from the length alone.
};

/// A complex number, as a function of its part.
using Complex = std::function<Scalar(const Index& part)>;

/// A part of a * b.
Scalar times(const Complex& a, const Complex& b, const Index& part) {
  return a(part) * b(0) + a(1 - part) * (b(1) * cast(b(1).dtype(), index_value(2 * part - 1)));
}

/// The most equal radices, as few as may be, whose product is `length`. None if it has a prime
/// factor that is too large.
Indices radices_of(int64_t length) {
  std::vector<int64_t> primes;
  for (int64_t prime = 2; prime <= kLargestPrimeRadix; ++prime) {
    for (; length % prime == 0; length /= prime) primes.insert(primes.begin(), prime);
  }
  if (length > 1) return {};
  for (size_t passes = 1;; ++passes) {
    std::vector<int64_t> radices(passes, 1);
    bool fits = true;
    for (const int64_t prime : primes) {
      int64_t& least = *std::min_element(radices.begin(), radices.end());
      fits = fits && (least == 1 || least * prime <= 2 * kRadix);
      least *= prime;
    }
    if (!fits) continue;
    // The first radix is the width of the later passes' rows, so it should fill whole vectors.
    std::sort(radices.begin(), radices.end(),
              [](int64_t a, int64_t b) { return std::pair(a & -a, a) > std::pair(b & -b, b); });
    return {radices.begin(), radices.end()};
  }
}

/// Small radices whose product is at least `least`, and under twice that or kRadix.
Indices radices_covering(const Index& least) {
  if (const std::optional<int64_t> known = least.as_constant()) {
    int64_t unit = 1;
    while (*known / unit >= 8) unit *= 2;
    return radices_of((ceil_div(least, unit) * unit).constant_term());
  }
  Indices radices = {kRadix};
  for (int64_t covered = kRadix; std::ssize(radices) < kSymbolicPasses; covered *= kRadix) {
    const Index rest = max(ceil_div(least, covered), 1);
    radices.push_back(std::ssize(radices) + 1 < kSymbolicPasses ? min(rest, kRadix) : rest);
  }
  return radices;
}

/// Stockham's form of the Cooley-Tukey algorithm, which leaves its results in order.
class Transformer {
 public:
  Transformer(Builder& builder, DType dtype, Indices radices)
      : builder_(builder), dtype_(dtype), radices_(std::move(radices)), length_(product(radices_)) {
    roots_ = unit_circle(length_, length_, [](const Index& i) { return index_value(i); });
  }

  const Index& length() const { return length_; }

  /// A value that follows from the length alone, as a constant if that is known and modest.
  ValueId stored(ValueId value) const {
    if (length_.as_constant().value_or(INT64_MAX) > kLongestStoredTransform) return value;
    const std::optional<Tensor> tensor = builder_.try_constant(value);
    return tensor ? builder_.constant(*tensor) : value;
  }

  ValueId table(const Indices& shape, const std::function<Scalar(const Indices&)>& body) const {
    return stored(builder_.compute(shape, body));
  }

  /// [2, count]: the cosine and the sine of `share(i)` in `whole` of a turn.
  ValueId unit_circle(const Index& count, const Index& whole,
                      const std::function<Scalar(const Index&)>& share) const {
    return table({2, count}, [&](const Indices& i) {
      const Scalar angle = real(2 * std::numbers::pi) * cast(DType::F64, share(i[1])) / real(whole);
      return guard(in_range(i[0], 0, 1), unary(ScalarOp::Cos, angle), unary(ScalarOp::Sin, angle));
    });
  }

  /// Without the inverse's division by the length.
  Signal transform(const Signal& x, bool inverse) const {
    ValueId state = first_pass(x, inverse);
    for (size_t pass = 1; pass < radices_.size(); ++pass) state = later_pass(state, pass, inverse);
    if (x.is_table) state = stored(state);
    return {x.batch, [this, state](const Indices& batch, const Index& position, const Index& part) {
              return builder_.at(state, joined(batch, {0, part, position}));
            }};
  }

 private:
  /// The product of the radices in [first, end).
  Index span(size_t first, size_t end) const {
    return product(Indices(radices_.begin() + static_cast<int64_t>(first),
                           radices_.begin() + static_cast<int64_t>(end)));
  }

  /// An entry of the 2 by 2 matrix that multiplies by a power of the root of unity.
  Scalar rotation(const Index& power, const Index& from, const Index& to, bool inverse) const {
    const Index position = mod(power, length_);
    return cast(dtype_,
                select(in_range(from - to, 0, 1), builder_.at(roots_, {0, position}),
                       real(inverse ? to - from : from - to) * builder_.at(roots_, {1, position})));
  }

  /// A pass leaves [batch..., rest, 2, done]: `done` interleaved transforms of length `rest`
  /// remain. In the first, no two products share their twiddle factors, so those are a step of
  /// their own.
  ValueId first_pass(const Signal& x, bool inverse) const {
    const Index& radix = radices_[0];
    const Index rest = span(1, radices_.size());
    const Indices shape = joined(x.batch, {rest, 2, radix});
    const size_t rank = x.batch.size();
    const auto batch_of = [&](Indices i) { return i.resize(rank), i; };
    const ValueId matrix = table({radix, x.parts, 2, radix}, [&](const Indices& i) {
      return rotation(i[0] * i[3] * rest, i[1], i[2], inverse);
    });
    const ValueId samples =
        builder_.compute(joined(x.batch, {x.parts, radix, rest}), [&](const Indices& i) {
          return x.at(batch_of(i), i[rank + 1] * rest + i[rank + 2], i[rank]);
        });
    const ValueId spectra = builder_.compute(shape, [&](const Indices& i) {
      return reduce(ScalarOp::Add, {radix, x.parts}, [&](const Indices& j) {
        return builder_.at(samples, joined(batch_of(i), {j[1], j[0], i[rank]})) *
               builder_.at(matrix, {j[0], j[1], i[rank + 1], i[rank + 2]});
      });
    });
    if (radices_.size() == 1) return spectra;
    const ValueId twiddles = table({rest, 2, radix}, [&](const Indices& i) {
      return rotation(i[0] * i[2], 0, i[1], inverse);
    });
    return builder_.compute(shape, [&](const Indices& i) {
      return times(
          [&](const Index& part) { return builder_.at(spectra, replaced(i, rank + 1, part)); },
          [&](const Index& part) { return builder_.at(twiddles, {i[rank], part, i[rank + 2]}); },
          i[rank + 1]);
    });
  }

  ValueId later_pass(ValueId state, size_t pass, bool inverse) const {
    const Index& radix = radices_[pass];
    const Index done = span(0, pass);
    const Index rest = span(pass + 1, radices_.size());
    const size_t rank = builder_.rank(state) - 3;
    const auto batch_of = [&](Indices i) { return i.resize(rank), i; };
    const ValueId matrices = table({rest, 2, radix, radix, 2}, [&](const Indices& i) {
      return rotation(i[2] * (i[3] * rest + i[0]) * done, i[4], i[1], inverse);
    });
    const Indices batch = batch_of(builder_.shape(state));
    const Indices i = make_axes(joined(batch, {rest, 2, radix, done}));
    const Scalar sum = reduce(ScalarOp::Add, {radix, 2}, [&](const Indices& j) {
      return builder_.at(matrices, {i[rank], i[rank + 1], i[rank + 2], j[0], j[1]}) *
             builder_.at(state, joined(batch_of(i), {j[0] * rest + i[rank], j[1], i[rank + 3]}));
    });
    // Written where the next pass wants it, which spares that a division by `done`.
    const Indices write =
        joined(batch_of(i), {i[rank], i[rank + 1], i[rank + 2] * done + i[rank + 3]});
    return builder_.assemble({dtype_, joined(batch, {rest, 2, radix * done})}, {{i, write, sum}});
  }

  Builder& builder_;
  DType dtype_;
  Indices radices_;
  Index length_;
  ValueId roots_;
};

/// Bluestein's algorithm. Since jk = (j^2 + k^2 - (k - j)^2) / 2, a transform is a product with a
/// chirp, a convolution with its conjugate, and that product again.
Signal by_convolution(Builder& builder, const Transformer& padded, const Signal& x,
                      const Index& length, bool inverse) {
  const ValueId chirps = padded.unit_circle(length, 2 * length, [&](const Index& i) {
    const Scalar square =
        binary(ScalarOp::Rem, index_value(i) * index_value(i), index_value(2 * length));
    return inverse ? square : -square;
  });
  const auto chirp = [&builder, chirps](const Index& position) -> Complex {
    return [=, &builder](const Index& part) { return builder.at(chirps, {part, position}); };
  };
  const auto element = [](const Signal& signal, const Indices& batch,
                          const Index& position) -> Complex {
    return [=](const Index& part) { return signal.at(batch, position, part); };
  };
  const auto conjugate_chirp = [&](const Indices& /*batch*/, const Index& i, const Index& part) {
    const Index distance = min(i, padded.length() - i);
    return guard(in_range(distance, 0, length),
                 chirp(distance)(part) * real(1 - 2 * part) / real(padded.length()), real(0.0));
  };
  const Signal filter = padded.transform({.at = conjugate_chirp, .is_table = true}, false);
  const auto chirped = [&](const Indices& batch, const Index& i, const Index& part) {
    const Scalar product = x.parts == 1 ? x.at(batch, i, 0) * chirp(i)(part)
                                        : times(chirp(i), element(x, batch, i), part);
    return guard(in_range(i, 0, length), product, real(0.0));
  };
  const Signal spectrum = padded.transform({x.batch, chirped}, false);
  const auto filtered = [&](const Indices& batch, const Index& i, const Index& part) {
    return times(element(spectrum, batch, i), element(filter, {}, i), part);
  };
  const Signal convolved = padded.transform({x.batch, filtered}, true);
  return {x.batch, [=](const Indices& batch, const Index& i, const Index& part) {
            return times(element(convolved, batch, i), chirp(i), part);
          }};
}

}  // namespace

ValueId fourier(Builder& builder, ValueId x, const Fourier& transform) {
  const size_t axis = transform.axis;
  const Index& length = transform.length;
  const Indices& shape = builder.shape(x);
  builder.require_at_most(1, length, "a transform is not empty");
  builder.require_at_most(length, INT32_MAX, "a transform is too long");
  builder.require_at_most(shape.back(), 2, "the last dimension holds a real or a complex number");
  const Index half = floor_div(length, 2) + 1;
  const bool to_real = transform.inverse && transform.one_sided;
  const bool to_half = transform.one_sided && !transform.inverse;
  const Index terms = min(shape[axis], to_real ? half : length);
  const auto batch_of = [&](const Indices& i) { return removed(removed(i, i.size() - 1), axis); };
  const Indices radices = length.is_constant() ? radices_of(length.constant_term()) : Indices();
  const bool is_narrow = builder.dtype(x) != DType::F64 && !radices.empty() &&
                         length.constant_term() >= kShortestNarrowTransform;
  const DType dtype = is_narrow ? DType::F32 : DType::F64;
  const Scalar zero = number(dtype, 0);
  const auto sample = [&](const Indices& batch, const Index& i, const Index& part) {
    const Scalar term = cast(dtype, builder.at(x, joined(inserted(batch, axis, i), {part})));
    // Each frequency between the first and the middle one also stands for its mirror image.
    const Scalar weighted = to_real ? select(in_range(i * 2, 1, length), term + term, term) : term;
    const Scalar padded = terms == length ? weighted : guard(in_range(i, 0, terms), weighted, zero);
    return shape.back() == 1 || shape.back() == 2
               ? padded
               : guard(in_range(part, 0, shape.back()), padded, zero);
  };
  const Signal signal{batch_of(shape), sample, shape.back() == 1 ? 1 : 2};

  const Transformer transformer(builder, dtype,
                                radices.empty() ? radices_covering(2 * length - 1) : radices);
  const Signal spectrum =
      radices.empty() ? by_convolution(builder, transformer, signal, length, transform.inverse)
                      : transformer.transform(signal, transform.inverse);
  Indices result = replaced(shape, axis, to_half ? half : length);
  result.back() = to_real ? 1 : 2;
  return builder.compute(result, [&](const Indices& i) {
    const Scalar sum = spectrum.at(batch_of(i), i[axis], i.back());
    return cast(builder.dtype(x), transform.inverse ? sum / cast(dtype, index_value(length)) : sum);
  });
}

}  // namespace insitu::ops
