#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/tensor.h"

/// NumPy's files. Two raw bytes stand for bfloat16, as they do when NumPy saves one.
namespace insitu::cli {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// A row-major copy of the array in an .npy file of any version, order or byte order.
Tensor parse_npy(std::string_view bytes, const std::string& file);
/// Each array of an .npz file, compressed or not.
NamedTensors parse_npz(std::string_view bytes, const std::string& file);

/// The tensors must be row-major.
std::string format_npy(const Tensor& tensor);
std::string format_npz(const NamedTensors& tensors);

}  // namespace insitu::cli
