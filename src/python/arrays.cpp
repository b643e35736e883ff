#include "python/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>

#include "python/gil.h"

namespace insitu::python {
namespace {

/// By DType. NumPy has no number for bfloat16.
constexpr std::array kNumpyTypes = {NPY_BOOL,   NPY_INT8,    NPY_INT16,  NPY_INT32,  NPY_INT64,
                                    NPY_UINT8,  NPY_UINT16,  NPY_UINT32, NPY_UINT64, NPY_FLOAT16,
                                    NPY_NOTYPE, NPY_FLOAT32, NPY_FLOAT64};

nb::object checked(PyObject* created) {
  if (created == nullptr) throw nb::python_error();
  return nb::steal(created);
}

/// Calls a function of `insitu._arrays` with up to two arguments.
nb::object array_helper(const char* name, nb::handle first = {}, nb::handle second = {}) {
  const nb::object function = nb::module_::import_("insitu._arrays").attr(name);
  PyObject* result = nullptr;
  call_python([&] {
    result = PyObject_CallFunctionObjArgs(function.ptr(), first.ptr(), second.ptr(), nullptr);
  });
  return checked(result);
}

PyArrayObject* as_numpy(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

DType dtype_of(nb::handle array, std::string_view name) {
  for (size_t i = 0; i < kNumpyTypes.size(); ++i) {
    if (kNumpyTypes[i] == PyArray_TYPE(as_numpy(array))) return static_cast<DType>(i);
  }
  const std::string spelt = from_str(array_helper("dtype_name", array));
  if (const std::optional<DType> dtype = dtype_named(spelt)) return *dtype;
  fail(ErrorCode::InvalidArgument, "input '{}' is {}, a type that insitu does not support", name,
       spelt);
}

nb::object bytes_of_str(nb::handle text) {
  if (!PyUnicode_Check(text.ptr()))
    fail(ErrorCode::InvalidArgument, "{} is not a string", nb::repr(text).c_str());
  return checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
}

std::string_view view_of_bytes(nb::handle bytes) {
  return {PyBytes_AsString(bytes.ptr()), static_cast<size_t>(PyBytes_Size(bytes.ptr()))};
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

Arguments::Arguments(const nb::dict& arrays) {
  held_.reserve(2 * arrays.size());
  arguments_.reserve(arrays.size());
  size_t ranks = 0;
  for (const auto [name, value] : arrays) {
    held_.push_back(bytes_of_str(name));
    held_.push_back(PyArray_Check(value.ptr()) ? nb::borrow(value)
                                               : array_helper("as_array", name, value));
    ranks += PyArray_NDIM(as_numpy(held_.back()));
  }
  // Another thread could reshape an array during the call, so its layout is copied.
  layouts_.reserve(2 * ranks);
  const auto keep = [&](const npy_intp* numbers, int count) {
    layouts_.insert(layouts_.end(), numbers, numbers + count);
    return std::span<const int64_t>(layouts_).last(count);
  };
  for (size_t i = 0; i < held_.size(); i += 2) {
    const std::string_view name = view_of_bytes(held_[i]);
    PyArrayObject* array = as_numpy(held_[i + 1]);
    arguments_.push_back({.name = name,
                          .dtype = dtype_of(held_[i + 1], name),
                          .data = static_cast<std::byte*>(PyArray_DATA(array)),
                          .shape = keep(PyArray_DIMS(array), PyArray_NDIM(array)),
                          .strides = keep(PyArray_STRIDES(array), PyArray_NDIM(array)),
                          .writable = PyArray_ISWRITEABLE(array) != 0,
                          .swapped = PyArray_ISBYTESWAPPED(array)});
  }
}

Tensor tensor_from(nb::handle array) {
  nb::dict one;
  one["constant"] = array;
  return Arguments(one).span()[0].to_tensor();
}

nb::object to_array(const Tensor& tensor) {
  PyArray_Descr* type =
      tensor.dtype == DType::BF16
          ? reinterpret_cast<PyArray_Descr*>(array_helper("bfloat16").release().ptr())
          : PyArray_DescrFromType(kNumpyTypes.at(static_cast<size_t>(tensor.dtype)));
  nb::object array = checked(PyArray_NewFromDescr(
      &PyArray_Type, type, static_cast<int>(tensor.shape.size()), tensor.shape.data(),
      tensor.strides.data(), tensor.data, NPY_ARRAY_WRITEABLE, nullptr));
  nb::capsule owner(new std::shared_ptr<void>(tensor.owner),
                    [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  if (PyArray_SetBaseObject(as_numpy(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

nb::str to_str(std::string_view text) {
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape")));
}

std::string from_str(nb::handle text) { return std::string(view_of_bytes(bytes_of_str(text))); }

}  // namespace insitu::python
