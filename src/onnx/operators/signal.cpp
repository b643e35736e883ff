#include <cmath>
#include <numbers>

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/fourier.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

Scalar wide(double value) { return number(DType::F64, value); }
Scalar wide(const Index& index) { return cast(DType::F64, index_value(index)); }

/// The angle of `part` of `whole` turns.
Scalar turns(const Index& part, const Index& whole) {
  return wide(2 * std::numbers::pi) * wide(part) / wide(whole);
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
  ops::Fourier transform{.axis = ops::resolve_axis(builder, axis, builder.rank(x)),
                         .inverse = call.flag("inverse"),
                         .one_sided = call.flag("onesided")};
  if (transform.axis + 1 == builder.rank(x)) call.fail("its axis cannot be the last");
  const Index& size = builder.shape(x)[transform.axis];
  transform.length = transform.inverse && transform.one_sided ? size * 2 - 2 : size;
  if (call.has_input(1)) transform.length = size_in(call, call.input(1), "length");
  return ops::fourier(builder, x, transform);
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
  return ops::fourier(builder, frames, {2, length, false, call.flag("onesided", true)});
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
  const char* const limits =
      "Takes time n log n, but far more if the length is symbolic or has a prime factor over 127. "
      "Those lengths, any under 256 and float64 data are summed in float64, and the rest in "
      "float32.";
  table.add("DFT", import_dft).limits = limits;
  table.add("STFT", import_stft).limits = limits;
  table.add("HannWindow", [](Call& call) { return cosine_window(call, 0.5, 0.5, 0); });
  table.add("HammingWindow",
            [](Call& call) { return cosine_window(call, 25.0 / 46, 21.0 / 46, 0); });
  table.add("BlackmanWindow", [](Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); });
  table.add("MelWeightMatrix", import_mel_weights);
}

}  // namespace insitu::onnx
