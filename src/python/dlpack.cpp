#include <nanobind/ndarray.h>

#include <vector>

#include "python/bindings.h"

// NumPy's DLPack has no bfloat16, so such a tensor passes to and from NumPy as uint16.
namespace insitu::python {
namespace {

using Borrowed = nb::ndarray<nb::ro, nb::device::cpu>;

constexpr nb::dlpack::dtype kBfloat16{static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat), 16, 1};

/// The same bytes with another type.
template <typename Result>
nb::object retyped(const Borrowed& tensor, nb::dlpack::dtype dtype) {
  const std::vector<size_t> shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim());
  const nb::capsule owner(new Borrowed(tensor),
                          [](void* held) noexcept { delete static_cast<Borrowed*>(held); });
  return Result(const_cast<void*>(tensor.data()), shape.size(), shape.data(), owner,
                tensor.stride_ptr(), dtype, nb::device::cpu::value)
      .cast();
}

nb::object bits_of_bfloat16(nb::handle value) {
  Borrowed tensor;
  if (!nb::try_cast(value, tensor, false) || tensor.dtype() != kBfloat16) return nb::none();
  nb::ndarray<> writable;
  return nb::try_cast(value, writable, false)
             ? retyped<nb::ndarray<nb::numpy>>(tensor, nb::dtype<uint16_t>())
             : retyped<nb::ndarray<nb::numpy, nb::ro>>(tensor, nb::dtype<uint16_t>());
}

nb::object bfloat16_of_bits(const nb::ndarray<nb::device::cpu>& bits) {
  return retyped<nb::ndarray<nb::array_api>>(Borrowed(bits), kBfloat16);
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("bits_of_bfloat16", bits_of_bfloat16);
  module.def("bfloat16_of_bits", bfloat16_of_bits);
}

}  // namespace insitu::python
