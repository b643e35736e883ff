#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

#include "runtime/argument.h"

/// Tensors and text between Python and C++. Only arrays.cpp sees NumPy's C interface.
namespace insitu::python {

namespace nb = nanobind;

void import_numpy();

/// Views of a dict's arrays, which it keeps alive. Nothing is copied.
class Arguments {
 public:
  explicit Arguments(const nb::dict& arrays);
  std::span<const Argument> span() const { return arguments_; }

 private:
  std::vector<nb::object> held_;
  std::vector<int64_t> layouts_;
  std::vector<Argument> arguments_;
};

/// A copy of anything that NumPy or DLPack can show as an array.
Tensor tensor_from(nb::handle array);
/// An array over the tensor's own bytes, which shares their owner.
nb::object to_array(const Tensor& tensor);

/// A name from a model need not be valid UTF-8, so both escape as `os.fsdecode` does.
nb::str to_str(std::string_view text);
std::string from_str(nb::handle text);

}  // namespace insitu::python
