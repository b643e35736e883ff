#include "capi/dlpack.h"

#include "insitu/runtime.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

DType from_dlpack(DLDataType type, std::string_view name) {
  for (int code = 0; code <= static_cast<int>(DType::F64); ++code) {
    const DLDataType known = to_dlpack(static_cast<DType>(code));
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1) {
      return static_cast<DType>(code);
    }
  }
  fail(ErrorCode::Unsupported,
       "'{}' has a DLPack type that is not supported: code {}, {} bits, {} lanes", name, type.code,
       type.bits, type.lanes);
}

bool is_row_major(const DLTensor& tensor) {
  int64_t stride = 1;
  for (int axis = tensor.ndim; tensor.strides != nullptr && axis-- > 0;) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride = checked_multiply(stride, tensor.shape[axis]);
  }
  return true;
}

}  // namespace

DLDataType to_dlpack(DType dtype) {
  int code = is_float(dtype) ? kDLFloat : (is_signed_integer(dtype) ? kDLInt : kDLUInt);
  if (dtype == DType::Bool) code = INSITU_DLPACK_BOOL;
  if (dtype == DType::BF16) code = kDLBfloat;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DLManagedTensor* to_dlpack(Tensor tensor) {
  struct Holder {
    Tensor tensor;
    DLManagedTensor managed;
  };
  auto* holder = new Holder{std::move(tensor)};
  holder->managed = {
      .dl_tensor = {.data = holder->tensor.data,
                    .device = {kDLCPU, 0},
                    .ndim = static_cast<int>(holder->tensor.shape.size()),
                    .dtype = to_dlpack(holder->tensor.dtype),
                    .shape = holder->tensor.shape.data()},
      .manager_ctx = holder,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Holder*>(self->manager_ctx); }};
  return &holder->managed;
}

Argument DlpackReader::read(const DLTensor& tensor, std::string_view name) {
  if (tensor.device.device_type != kDLCPU)
    fail(ErrorCode::InvalidArgument, "'{}' is not in the CPU's memory", name);
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    fail(ErrorCode::InvalidArgument, "'{}' has no shape", name);
  }
  Argument argument{.name = name,
                    .dtype = from_dlpack(tensor.dtype, name),
                    .data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                    .shape = {tensor.shape, static_cast<size_t>(tensor.ndim)},
                    .writable = true};
  if (!is_row_major(tensor)) {
    std::vector<int64_t>& strides =
        byte_strides_.emplace_back(tensor.strides, tensor.strides + tensor.ndim);
    for (int64_t& stride : strides) stride = checked_multiply(stride, size_of(argument.dtype));
    argument.strides = strides;
  }
  if (tensor.data == nullptr && !argument.footprint().empty())
    fail(ErrorCode::InvalidArgument, "'{}' has no data", name);
  return argument;
}

}  // namespace insitu
