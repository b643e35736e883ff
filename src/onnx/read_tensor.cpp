#include "onnx/read_tensor.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <utility>

#include "onnx/narrow.h"
#include "support/arithmetic.h"

namespace insitu::onnx {
namespace {

constexpr int64_t kMaxDenseBytes = int64_t{1} << 31;

struct ElementType {
  const char* name;
  std::optional<DType> dtype;
};

/// By TensorProto.DataType.
constexpr std::array<ElementType, 27> kElementTypes = {{
    {"undefined"},
    {"float32", DType::F32},
    {"uint8", DType::U8},
    {"int8", DType::I8},
    {"uint16", DType::U16},
    {"int16", DType::I16},
    {"int32", DType::I32},
    {"int64", DType::I64},
    {"string"},
    {"bool", DType::Bool},
    {"float16", DType::F16},
    {"float64", DType::F64},
    {"uint32", DType::U32},
    {"uint64", DType::U64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::BF16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
}};

const ElementType* find_element_type(int64_t number) {
  const auto position = static_cast<size_t>(number);
  return position < kElementTypes.size() ? &kElementTypes[position] : nullptr;
}

struct TensorFields {
  std::string name;
  int64_t element_type = 0;
  std::vector<int64_t> dims;
  std::optional<protozero::data_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;  ///< Also the bits of half-width floats.
  bool external = false;
  std::map<std::string, std::string> external_entries;
};

TensorFields read_fields(Message message) {
  TensorFields fields;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        message.append_to(fields.dims);
        break;
      case 2:
        fields.element_type = message.integer();
        break;
      case 3:
        fail(ErrorCode::Unsupported, "tensors stored in segments are not supported");
      case 4:
        message.append_to(fields.floats);
        break;
      case 5:
      case 7:
      case 11:
        message.append_to(fields.integers);
        break;
      case 8:
        fields.name = message.text();
        break;
      case 9:
        fields.raw = message.bytes();
        break;
      case 10:
        message.append_to(fields.doubles);
        break;
      case 13:
        fields.external_entries.insert(message.entry());
        break;
      case 14:
        fields.external = message.integer() == 1;
        break;
      default:
        message.skip();
    }
  }
  return fields;
}

int64_t count_bytes(const std::string& name, const std::vector<int64_t>& dims, DType dtype) {
  if (dims.size() > kMaxRank) {
    fail("tensor '{}' has rank {}, over the limit of {}", name, dims.size(), kMaxRank);
  }
  int64_t bytes = size_of(dtype);
  for (const int64_t dim : dims) {
    if (dim < 0) fail("tensor '{}' has the negative dimension {}", name, dim);
    // Strides skip empty dimensions, so they must not hide an overflow.
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(dim, 1), &bytes)) {
      fail("the size of tensor '{}' does not fit in 64 bits", name);
    }
  }
  return std::count(dims.begin(), dims.end(), 0) > 0 ? 0 : bytes;
}

/// Keeps the low bytes of each item, which on this byte order narrows an integer.
template <typename T>
Tensor from_typed(const TensorFields& fields, DType dtype, const std::vector<T>& items) {
  const int64_t width = size_of(dtype);
  const int64_t count = count_bytes(fields.name, fields.dims, dtype) / width;
  if (std::ssize(items) != count) {
    fail("tensor '{}' holds {} elements, but its shape needs {}", fields.name, items.size(), count);
  }
  Tensor tensor = Tensor::allocate(dtype, fields.dims);
  for (int64_t i = 0; i < count; ++i) {
    const T item = dtype == DType::Bool ? items[i] != 0 : items[i];
    std::memcpy(tensor.data + i * width, &item, width);
  }
  return tensor;
}

Tensor from_raw(const TensorFields& fields, DType dtype, const Bytes& bytes) {
  const int64_t needed = count_bytes(fields.name, fields.dims, dtype);
  if (std::ssize(bytes.view) != needed) {
    fail("tensor '{}' holds {} bytes, but its shape and type need {}", fields.name,
         bytes.view.size(), needed);
  }
  if (needed > 0 && dtype != DType::Bool) {
    return Tensor::over(dtype, fields.dims, const_cast<char*>(bytes.view.data()), bytes.owner);
  }
  Tensor tensor = Tensor::allocate(dtype, fields.dims);
  std::transform(bytes.view.begin(), bytes.view.end(), tensor.data,
                 [](char item) { return static_cast<std::byte>(item != 0); });
  return tensor;
}

int64_t number_entry(const std::map<std::string, std::string>& entries, const std::string& key,
                     int64_t otherwise) {
  const auto found = entries.find(key);
  if (found == entries.end()) return otherwise;
  const std::string& text = found->second;
  int64_t value = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) {
    fail("the {} of external data is '{}', which is not a size", key, text);
  }
  return value;
}

/// The row-major position of a sparse tensor's element, given either so or by its coordinates.
int64_t sparse_position(const Tensor& indices, int64_t element, const Tensor& dense) {
  const std::vector<int64_t> extents =
      indices.shape.size() == 1 ? std::vector{dense.element_count()} : dense.shape;
  const std::byte* next = indices.data + element * extents.size() * sizeof(int64_t);
  int64_t position = 0;
  for (const int64_t extent : extents) {
    int64_t index = 0;
    std::memcpy(&index, next, sizeof index);
    next += sizeof index;
    if (index < 0 || index >= extent) fail("a sparse tensor's index {} is out of range", index);
    position = position * extent + index;
  }
  return position;
}

}  // namespace

std::optional<DType> dtype_of(int64_t element_type) {
  const ElementType* type = find_element_type(element_type);
  return type != nullptr ? type->dtype : std::nullopt;
}

std::string element_type_name(int64_t element_type) {
  const ElementType* type = find_element_type(element_type);
  return type != nullptr ? type->name : fmt::format("number {}", element_type);
}

Bytes TensorReader::external_bytes(const std::string& tensor,
                                   const std::map<std::string, std::string>& entries,
                                   int64_t byte_count) {
  const auto location = entries.find("location");
  if (location == entries.end()) fail("tensor '{}' has external data with no location", tensor);
  if (!external_.contains(location->second)) {
    fail("tensor '{}' has its data in the external file '{}', so give the model as a path", tensor,
         location->second);
  }
  const Bytes& file = external_.at(location->second);
  const int64_t offset = number_entry(entries, "offset", 0);
  // Some writers give a length of 0 in place of none.
  const int64_t stated = number_entry(entries, "length", 0);
  const int64_t length = stated != 0 ? stated : byte_count;
  if (checked_add(offset, length) > std::ssize(file.view)) {
    fail("the external data file '{}' is cut short: it has {} bytes, and tensor '{}' ends at {}",
         location->second, file.view.size(), tensor, offset + length);
  }
  return {file.view.substr(offset, length), file.owner};
}

TensorProto TensorReader::read(Message message) {
  TensorFields fields = read_fields(message);
  TensorProto result{fields.name, fields.element_type};
  const NarrowType* narrow = find_narrow_type(fields.element_type);
  const std::optional<DType> dtype = narrow != nullptr ? DType::U8 : dtype_of(fields.element_type);
  if (fields.external && fields.external_entries.contains("location")) {
    locations_.insert(fields.external_entries.at("location"));
  }
  if (!dtype || contents_ == Contents::Skip) return result;
  const bool is_scalar = std::ranges::count(fields.dims, 1) == std::ssize(fields.dims);
  if (contents_ == Contents::Scalars && (!is_scalar || fields.external)) return result;
  if (narrow != nullptr && narrow->per_byte() > 1) {
    const int64_t count = count_bytes(fields.name, fields.dims, DType::U8);
    const int64_t bytes = count / narrow->per_byte() + (count % narrow->per_byte() != 0 ? 1 : 0);
    result.packed_shape = std::exchange(fields.dims, {bytes});
  }
  if (fields.external) {
    const int64_t bytes = count_bytes(fields.name, fields.dims, *dtype);
    result.tensor =
        from_raw(fields, *dtype, external_bytes(fields.name, fields.external_entries, bytes));
  } else if (fields.raw && !fields.raw->empty()) {
    result.tensor = from_raw(fields, *dtype, {{fields.raw->data(), fields.raw->size()}, owner_});
  } else if (*dtype == DType::F32) {
    result.tensor = from_typed(fields, *dtype, fields.floats);
  } else if (*dtype == DType::F64) {
    result.tensor = from_typed(fields, *dtype, fields.doubles);
  } else {
    result.tensor = from_typed(fields, *dtype, fields.integers);
  }
  return result;
}

TensorProto TensorReader::read_sparse(Message message) {
  TensorProto result;
  std::optional<Tensor> indices;
  std::vector<int64_t> dims;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        result = read(message.message());
        break;
      case 2:
        indices = read(message.message()).tensor;
        break;
      case 3:
        message.append_to(dims);
        break;
      default:
        message.skip();
    }
  }
  if (!result.tensor) return result;
  if (!dtype_of(result.element_type)) {
    fail(ErrorCode::Unsupported, "the type {} is not supported for sparse tensor '{}'",
         element_type_name(result.element_type), result.name);
  }
  const Tensor values = *result.tensor;
  const int64_t count = values.element_count();
  if (!indices || indices->dtype != DType::I64 ||
      (indices->shape != std::vector{count} &&
       indices->shape != std::vector<int64_t>{count, std::ssize(dims)})) {
    fail("the indices of sparse tensor '{}' do not match its values", result.name);
  }
  if (count_bytes(result.name, dims, values.dtype) > kMaxDenseBytes) {
    fail("sparse tensor '{}' is over the limit of {} bytes", result.name, kMaxDenseBytes);
  }
  const Tensor dense = Tensor::allocate(values.dtype, dims);
  std::fill_n(dense.data, dense.byte_count(), std::byte{0});
  const int64_t width = size_of(values.dtype);
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(dense.data + sparse_position(*indices, i, dense) * width, values.data + i * width,
                width);
  }
  result.tensor = dense;
  return result;
}

}  // namespace insitu::onnx
