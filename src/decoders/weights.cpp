#include "decoders/weights.h"

#include <cstring>

#include "decoders/config.h"
#include "ops/shape.h"
#include "support/residency.h"

namespace insitu::decoders {
namespace {

Scalar as_float(const Scalar& x) { return cast(DType::F32, x); }

Scalar shifted_left(const Scalar& x, int64_t bits) {
  return binary(ScalarOp::ShiftLeft, x, integer(x.dtype(), bits));
}

Scalar bits_of(const Scalar& x, const Index& first, int64_t count) {
  return binary(ScalarOp::ShiftRight, x, cast(x.dtype(), index_value(first))) &
         integer(x.dtype(), (1 << count) - 1);
}

/// The formula of one weight, over the constants of its Planes.
class BlockFormula {
 public:
  BlockFormula(Builder& builder, const StoredTensor& tensor)
      : builder_(builder), encoding_(*tensor.encoding) {
    const Planes planes = split_into_planes(encoding_, tensor.shape, tensor.read());
    const auto add = [&](const Tensor& plane, const char* suffix) {
      if (plane.element_count() == 0) return ValueId();
      const ValueId value = builder.constant(plane);
      builder.set_name(value, tensor.name + suffix);
      return value;
    };
    codes_ = add(planes.codes, ".codes");
    high_bits_ = add(planes.high_bits, ".high_bits");
    scales_ = add(planes.scales, ".scales");
    offsets_ = add(planes.offsets, ".offsets");
    factors_ = add(planes.factors, ".factors");
    offset_factors_ = add(planes.offset_factors, ".offset_factors");
  }

  Scalar operator()(const Indices& i) const {
    Scalar steps = as_float(code(i));
    if (encoding_.zero != 0) steps = steps - integer(DType::F32, encoding_.zero);
    const Scalar weight = steps * scale(i);
    return encoding_.has_offsets ? weight - offset(i) : weight;
  }

 private:
  Scalar at(ValueId plane, const Indices& i, const Index& last) const {
    return builder_.at(plane, ops::replaced(i, i.size() - 1, last));
  }

  /// The element of a plane that has one for each `run` weights.
  Scalar for_run(ValueId plane, const Indices& i, int64_t run) const {
    return at(plane, i, floor_div(i.back(), run));
  }

  Scalar field(ValueId plane, const Indices& i, int64_t bits) const {
    const Scalar byte = at(plane, i, 4 * floor_div(i.back(), 32 / bits) + mod(i.back(), 4));
    return bits_of(byte, bits * mod(floor_div(i.back(), 4), 8 / bits), bits);
  }

  Scalar code(const Indices& i) const {
    if (encoding_.bits == 8) return builder_.at(codes_, i);
    const Scalar low = field(codes_, i, 4);
    if (encoding_.bits == 4) return low;
    return low | shifted_left(field(high_bits_, i, encoding_.bits - 4), 4);
  }

  Scalar scale(const Indices& i) const {
    const Scalar of_block = as_float(for_run(scales_, i, encoding_.block));
    if (encoding_.factors == Encoding::Factors::None) return of_block;
    if (encoding_.factors == Encoding::Factors::Signed)
      return of_block * as_float(for_run(factors_, i, 16));
    return of_block * as_float(pair(i) & integer(DType::I32, 63));
  }

  Scalar offset(const Indices& i) const {
    const Scalar of_block = as_float(for_run(offsets_, i, encoding_.block));
    if (encoding_.factors == Encoding::Factors::None) return of_block;
    const Scalar word = bitcast(DType::I32, for_run(offset_factors_, i, encoding_.block));
    const Scalar high = bits_of(word, 4 * mod(floor_div(i.back(), 32), 8), 4);
    return of_block * as_float(bits_of(pair(i), 6, 2) | shifted_left(high, 2));
  }

  Scalar pair(const Indices& i) const { return cast(DType::I32, for_run(factors_, i, 32)); }

  const Builder& builder_;
  const Encoding& encoding_;
  ValueId codes_;
  ValueId high_bits_;
  ValueId scales_;
  ValueId offsets_;
  ValueId factors_;
  ValueId offset_factors_;
};

Indices as_indices(const std::vector<int64_t>& shape) { return {shape.begin(), shape.end()}; }

}  // namespace

const StoredTensor& Weights::find(const std::string& name, const std::vector<int64_t>& shape) {
  const auto entry = tensors_.find(name);
  if (entry == tensors_.end()) fail(ErrorCode::InvalidFile, "the tensor '{}' is missing", name);
  const StoredTensor& tensor = entry->second;
  if (tensor.encoding == nullptr) {
    fail_at(
        {.file = tensor.file.name}, ErrorCode::Unsupported,
        "the tensor '{}' has the type {:.20}, which is not supported; take a file of floats, or "
        "a GGUF file such as Q4_K_M, Q5_K_M, Q6_K, Q4_0 or Q8_0",
        tensor.name, tensor.type_name);
  }
  if (tensor.shape != shape) {
    tensor.fail(fmt::format("has the shape {}, but the model's settings need {}",
                            to_string(as_indices(tensor.shape)), to_string(as_indices(shape))));
  }
  used_.insert(name);
  return tensor;
}

Weight Weights::get(const std::string& name, const std::vector<int64_t>& shape) {
  const StoredTensor& tensor = find(name, shape);
  Weight weight{.has_blocks = tensor.encoding->has_blocks()};
  if (weight.has_blocks) {
    weight.value = builder_.compute(as_indices(shape), BlockFormula(builder_, tensor));
  } else {
    const Bytes bytes = tensor.read();
    weight.value = builder_.constant(Tensor::over(
        tensor.encoding->dtype, shape, const_cast<char*>(bytes.view.data()), bytes.owner));
  }
  builder_.set_name(weight.value, name);
  return weight;
}

Weight Weights::stack(const std::vector<std::string>& names, const std::vector<int64_t>& shape) {
  const StoredTensor& first = find(names[0], shape);
  for (const std::string& name : names) {
    const StoredTensor& part = find(name, shape);
    if (part.encoding != first.encoding || part.encoding->has_blocks())
      part.fail(fmt::format("must have the same type of float as '{}'", first.name));
  }
  std::vector<int64_t> whole = shape;
  whole.insert(whole.begin(), std::ssize(names));
  const Tensor stacked = Tensor::allocate(first.encoding->dtype, whole);
  for (size_t i = 0; i < names.size(); ++i) {
    const Bytes bytes = tensors_.at(names[i]).read();
    std::memcpy(stacked.data + i * bytes.view.size(), bytes.view.data(), bytes.view.size());
    evict_file_pages(bytes.owner);
  }
  const ValueId value = builder_.constant(stacked);
  builder_.set_name(value, names[0]);
  return {value};
}

void Weights::require_all_used() const {
  for (const auto& [name, tensor] : tensors_) {
    if (!used_.contains(name))
      refuse_feature(fmt::format(
          "the tensor '{:.200}', for which the model's settings leave no place,", tensor.name));
  }
}

}  // namespace insitu::decoders
