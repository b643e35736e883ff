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
  BlockFormula(const Builder& builder, const StoredTensor& tensor,
               const std::function<ValueId(const Tensor&, const std::string& name)>& constant)
      : builder_(builder), encoding_(*tensor.encoding) {
    const Planes planes = split_into_planes(encoding_, tensor.shape, tensor.read());
    const auto add = [&](const Tensor& plane, const char* suffix) {
      return plane.element_count() == 0 ? ValueId() : constant(plane, tensor.name + suffix);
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
    Scalar low = field(codes_, i, 4);
    if (encoding_.bits == 4) return low;
    return low | shifted_left(field(high_bits_, i, encoding_.bits - 4), 4);
  }

  Scalar scale(const Indices& i) const {
    Scalar of_block = as_float(for_run(scales_, i, encoding_.block));
    if (encoding_.factors == Encoding::Factors::None) return of_block;
    if (encoding_.factors == Encoding::Factors::Signed)
      return of_block * as_float(for_run(factors_, i, 16));
    return of_block * as_float(pair(i) & integer(DType::I32, 63));
  }

  Scalar offset(const Indices& i) const {
    Scalar of_block = as_float(for_run(offsets_, i, encoding_.block));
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

Tensor tensor_over(DType dtype, const std::vector<int64_t>& shape, const Bytes& bytes) {
  return Tensor::over(dtype, shape, const_cast<char*>(bytes.view.data()), bytes.owner);
}

Indices as_indices(const std::vector<int64_t>& shape) { return {shape.begin(), shape.end()}; }

/// The planes of a tensor, and a stack of several, take no more bytes than the file gives them.
int64_t stored_bytes(const StoredTensors& tensors) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.byte_count();
  return bytes;
}

}  // namespace

Weights::Weights(Builder& builder, const StoredTensors& tensors)
    : builder_(builder), tensors_(tensors), scratch_(ScratchFile::create(stored_bytes(tensors))) {}

ValueId Weights::add_derived(const Tensor& tensor, const std::string& name) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data), tensor.byte_count());
  const std::optional<Bytes> moved =
      scratch_ ? scratch_->write(scratch_used_, bytes) : std::nullopt;
  scratch_used_ += tensor.byte_count();
  const ValueId value =
      builder_.constant(moved ? tensor_over(tensor.dtype, tensor.shape, *moved) : tensor);
  builder_.set_name(value, name);
  return value;
}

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
    const BlockFormula formula(builder_, tensor, std::bind_front(&Weights::add_derived, this));
    weight.value = builder_.compute(as_indices(shape), formula);
  } else {
    weight.value = builder_.constant(tensor_over(tensor.encoding->dtype, shape, tensor.read()));
  }
  builder_.set_name(weight.value, name);
  return weight;
}

Weight Weights::stack(int64_t count, const std::function<std::string(int64_t)>& name_of,
                      const std::vector<int64_t>& shape) {
  const StoredTensor& first = find(name_of(0), shape);
  for (int64_t i = 0; i < count; ++i) {
    const StoredTensor& part = find(name_of(i), shape);
    if (part.encoding != first.encoding || part.encoding->has_blocks())
      part.fail(fmt::format("must have the same type of float as '{}'", first.name));
  }
  std::vector<int64_t> whole = shape;
  whole.insert(whole.begin(), count);
  const Tensor stacked = Tensor::allocate(first.encoding->dtype, whole);
  for (int64_t i = 0; i < count; ++i) {
    const Bytes bytes = find(name_of(i), shape).read();
    std::memcpy(stacked.data + i * stacked.strides[0], bytes.view.data(), bytes.view.size());
    evict_file_pages(bytes.owner);
  }
  return {add_derived(stacked, first.name)};
}

void Weights::require_all_used() const {
  for (const auto& [name, tensor] : tensors_) {
    if (!used_.contains(name))
      refuse_feature(fmt::format(
          "the tensor '{:.200}', for which the model's settings leave no place,", tensor.name));
  }
}

}  // namespace insitu::decoders
