#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <vector>

#include "graph/builder.h"
#include "graph/interpreter.h"

namespace insitu {

using Integers = std::vector<int64_t>;

template <typename T>
Tensor tensor_of(DType dtype, Integers shape, const std::vector<T>& elements) {
  Tensor tensor = Tensor::allocate(dtype, std::move(shape));
  if (!elements.empty()) std::memcpy(tensor.data, elements.data(), tensor.byte_count());
  return tensor;
}

inline Tensor int_vector(const Integers& elements) {
  return tensor_of(DType::I64, {std::ssize(elements)}, elements);
}

template <typename T = int64_t>
std::vector<T> contents(const Tensor& tensor) {
  std::vector<T> elements(tensor.element_count());
  if (!elements.empty()) std::memcpy(elements.data(), tensor.data, tensor.byte_count());
  return elements;
}

/// The message of the Error that `action` throws, or nothing.
template <typename Action>
std::string error_from(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace insitu
