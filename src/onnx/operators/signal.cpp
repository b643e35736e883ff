#include <cmath>
#include <numbers>

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

Scalar wide(double value) { return number(DType::F64, value); }
Scalar wide(const Index& index) { return cast(DType::F64, index_value(index)); }

/// The angle of `part` of `whole` turns.
Scalar turns(const Index& part, const Index& whole) {
  return wide(2 * std::numbers::pi) * wide(part) / wide(whole);
}

struct Transform {
  size_t axis = 0;
  Index length;
  bool inverse = false;
  bool one_sided = false;  ///< The spectrum, whether that is the input or the result.
};

/// The greatest divisor up to its root, of a length that is known and worth dividing.
int64_t count_strands(const Index& length) {
  const int64_t known = length.as_constant().value_or(0);
  if (known < 128) return 1;
  auto strands = std::min<int64_t>(std::lround(std::sqrt(known)), 4096);
  while (known % strands != 0) --strands;
  return strands;
}

/// The discrete Fourier transform, in float64. The last dimension of `x`
/// holds the real part and perhaps the imaginary one.
ValueId fourier(Builder& builder, ValueId x, const Transform& transform) {
  const size_t axis = transform.axis;
  const Index& length = transform.length;
  const Indices& shape = builder.shape(x);
  builder.require_at_most(1, length, "a transform is not empty");
  builder.require_at_most(shape.back(), 2, "the last dimension holds a real or a complex number");
  // For each root of unity, the matrix that multiplies a complex number by it.
  const ValueId roots = builder.compute({length, 2, 2}, [&](const Indices& i) {
    const Scalar angle = turns(i[0], length);
    const Scalar sign = wide(transform.inverse ? i[2] - i[1] : i[1] - i[2]);
    return select(in_range(i[1] - i[2], 0, 1), unary(ScalarOp::Cos, angle),
                  sign * unary(ScalarOp::Sin, angle));
  });
  const Index half = floor_div(length, 2) + 1;
  const bool to_real = transform.inverse && transform.one_sided;
  const bool to_half = transform.one_sided && !transform.inverse;
  Indices result = ops::replaced(shape, axis, to_half ? half : length);
  result.back() = to_real ? 1 : 2;
  const Index terms = min(shape[axis], to_real ? half : length);
  // The sum over k of `number(k, part)`, turned by `frequency * k` roots.
  const auto turned = [&](const Index& count, const Index& frequency, const Index& to_part,
                          const Index& parts, const auto& number) {
    return reduce(ScalarOp::Add, {count, parts}, [&](const Indices& k) {
      return number(k[0], k[1]) * builder.at(roots, {mod(frequency * k[0], length), k[1], to_part});
    });
  };
  const auto sample = [&](const Indices& i, const Index& k, const Index& part) {
    const Indices from = ops::replaced(ops::replaced(i, axis, k), i.size() - 1, part);
    const Scalar term = cast(DType::F64, builder.at(x, from));
    // Each frequency between the first and the middle one also stands for its mirror image.
    return to_real ? select(in_range(k * 2, 1, length), term + term, term) : term;
  };
  const auto finish = [&](const Scalar& sum) {
    return cast(builder.dtype(x), transform.inverse ? sum / wide(length) : sum);
  };
  const int64_t strands = count_strands(length);
  if (strands == 1) {
    return builder.compute(result, [&](const Indices& i) {
      return finish(turned(terms, i[axis], i.back(), shape.back(),
                           [&](const Index& k, const Index& part) { return sample(i, k, part); }));
    });
  }
  // Cooley and Tukey's step: a short transform of each strand of every `strands`th sample.
  const Index each = floor_div(length, strands);
  Indices halfway = ops::inserted(ops::replaced(shape, axis, each), axis + 1, strands);
  halfway.back() = 2;
  const ValueId spectra = builder.compute(halfway, [&](const Indices& i) {
    return turned(each, i[axis] * strands, i.back(), shape.back(),
                  [&](const Index& k, const Index& part) {
                    const Index at = k * strands + i[axis + 1];
                    return guard(in_range(at, 0, terms),
                                 sample(ops::removed(i, axis + 1), at, part), wide(0.0));
                  });
  });
  return builder.compute(result, [&](const Indices& i) {
    return finish(turned(strands, i[axis], i.back(), 2, [&](const Index& k, const Index& part) {
      Indices at = ops::inserted(ops::replaced(i, axis, mod(i[axis], each)), axis + 1, k);
      at.back() = part;
      return builder.at(spectra, at);
    }));
  });
}

ValueId import_dft(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.float_input(0);
  int64_t axis = -2;
  if (call.opset() < 20) {
    axis = call.integer("axis", 1);
  } else if (call.has_input(2)) {
    axis = known_integer(call, call.input(2), "axis");
  }
  Transform transform{.axis = ops::resolve_axis(builder, axis, builder.rank(x)),
                      .inverse = call.flag("inverse"),
                      .one_sided = call.flag("onesided")};
  if (transform.axis + 1 == builder.rank(x)) call.fail("its axis cannot be the last");
  const Index& size = builder.shape(x)[transform.axis];
  transform.length = transform.inverse && transform.one_sided ? size * 2 - 2 : size;
  if (call.has_input(1)) transform.length = size_in(call, call.input(1), "length");
  return fourier(builder, x, transform);
}

ValueId import_stft(Call& call) {
  Builder& builder = call.builder();
  const ValueId signal = call.float_input(0);
  ops::require_min_rank(builder, signal, 2, "the signal");
  const Indices& shape = builder.shape(signal);
  const bool bare = shape.size() == 2;  // PyTorch leaves out the last dimension of a real signal.
  if (!bare) ops::require_rank(builder, signal, 3, "the signal");
  const Index step = size_in(call, call.input(1), "step");
  builder.require_at_most(1, step, "the step must be positive");
  const std::optional<ValueId> window = call.optional_input(2);
  Index length = window ? builder.shape(call.input(2, 1))[0] : shape[1];
  if (call.has_input(3)) {
    const Index stated = size_in(call, call.input(3), "frame length");
    length = window ? ops::same_size(builder, length, stated, "the window and the frame") : stated;
  }
  builder.require_at_most(length, shape[1], "a frame must fit in the signal");
  const Indices framed = {shape[0], floor_div(shape[1] - length, step) + 1, length,
                          bare ? 1 : shape[2]};
  const ValueId frames = builder.compute(framed, [&](const Indices& i) {
    Indices from = {i[0], i[1] * step + i[2], i[3]};
    from.resize(shape.size());
    const Scalar sample = builder.at(signal, from);
    return window ? sample * cast(sample.dtype(), builder.at(*window, {i[2]})) : sample;
  });
  return fourier(builder, frames, {2, length, false, call.flag("onesided", true)});
}

/// a - b * cos(angle) + c * cos(2 * angle), over one turn.
ValueId cosine_window(Call& call, double a, double b, double c) {
  const Index size = size_in(call, call.input(0), "size");
  const Index period = call.flag("periodic", true) ? size : size - 1;
  const DType dtype = call.dtype("output_datatype", DType::F32);
  return call.builder().compute({size}, [&](const Indices& i) {
    const auto wave = [&](int64_t cycles) {
      return unary(ScalarOp::Cos, turns(i[0] * cycles, period));
    };
    return cast(dtype, wide(a) - wide(b) * wave(1) + wide(c) * wave(2));
  });
}

ValueId import_mel_weights(Call& call) {
  const Index bands = size_in(call, call.input(0), "count of bands");
  const Index length = size_in(call, call.input(1), "length");
  const DType dtype = call.dtype("output_datatype", DType::F32);
  const auto setting = [&](size_t position) { return cast(DType::F64, call.scalar(position)); };
  // The mel scale is this logarithm times a constant, which cancels.
  const auto pitch = [&](size_t position) {
    return unary(ScalarOp::Log1p, setting(position) / wide(700.0));
  };
  const auto corner = [&](const Index& band) {
    const Scalar even = pitch(3) + (pitch(4) - pitch(3)) * wide(band) / wide(bands + 2);
    const Scalar hertz = wide(700.0) * unary(ScalarOp::Expm1, even);
    return unary(ScalarOp::Floor, wide(length + 1) * hertz / setting(2));
  };
  return call.builder().compute({floor_div(length, 2) + 1, bands}, [&](const Indices& i) {
    const Scalar bin = wide(i[0]);
    const Scalar low = corner(i[1]);
    const Scalar peak = corner(i[1] + 1);
    const Scalar high = corner(i[1] + 2);
    const Scalar slope =
        select(less(bin, peak), (bin - low) / (peak - low), (high - bin) / (high - peak));
    const Scalar weight = select(less(low, bin) & less(bin, high), slope, wide(0.0));
    return cast(dtype, select(equal(bin, peak), wide(1.0), weight));
  });
}

}  // namespace

void add_signal_operators(OperatorTable& table) {
  const char* const quadratic =
      "Takes time in the square of the transform's length, or its 1.5th power if that is known, at "
      "least 128 and has factors.";
  table.add("DFT", import_dft).limits = quadratic;
  table.add("STFT", import_stft).limits = quadratic;
  table.add("HannWindow", [](Call& call) { return cosine_window(call, 0.5, 0.5, 0); });
  table.add("HammingWindow",
            [](Call& call) { return cosine_window(call, 25.0 / 46, 21.0 / 46, 0); });
  table.add("BlackmanWindow", [](Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); });
  table.add("MelWeightMatrix", import_mel_weights);
}

}  // namespace insitu::onnx
