#pragma once

#include <span>
#include <string_view>

#include "runtime/program.h"
#include "runtime/tensor.h"

namespace insitu {

/// A caller's tensor, borrowed for one call.
struct Argument {
  std::string_view name;
  DType dtype = DType::F32;
  std::byte* data = nullptr;
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;  ///< In bytes. Empty means row-major.
  bool writable = false;
  bool swapped = false;  ///< Its bytes are in the other order than this machine's.

  static Argument of(std::string_view name, const Tensor& tensor, bool writable = false) {
    return {name, tensor.dtype, tensor.data, tensor.shape, tensor.strides, writable};
  }

  /// Whether generated code can read it where it is.
  bool is_native() const;
  /// A row-major, aligned copy in this machine's byte order.
  Tensor to_tensor() const;
  /// From its lowest byte to its highest.
  std::span<const std::byte> footprint() const;
};

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b);

/// Throws Error unless the argument has the input's type, rank and constant dimensions.
void check_argument(const Program::Port& input, const Argument& argument);

/// The argument for each input, in the inputs' order. Throws Error if one is missing or unknown.
std::vector<Argument> in_order(const std::vector<Program::Port>& inputs,
                               std::span<const Argument> arguments);

[[noreturn]] void fail_missing(const Program::Port& input);

}  // namespace insitu
