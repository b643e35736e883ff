#pragma once

#include <vector>

#include "runtime/argument.h"

/// The forms in which a state keeps a cache narrower than its model has it.
namespace insitu {

/// A cache of integers has a scale for each row, in the carried input of its name plus this.
constexpr const char* kScalesSuffix = ".scales";
/// The least magnitude that rounds to an infinite float16.
constexpr float kFloat16Overflow = 65520;

/// The code of a row's largest magnitude, in int8 or int16.
constexpr float largest_code(DType dtype) { return dtype == DType::I8 ? INT8_MAX : INT16_MAX; }

struct NarrowCopies {
  Tensor codes;
  Tensor scales;  ///< In float32, with 1 for the dimension of a row.
};

/// The argument itself, unless it is floats for a carried input that is narrower. Then it is what
/// generated code would store for them, with their scales if they need any, and `copies` holds
/// those. Throws an Error that names the cache if a value does not fit.
std::vector<Argument> in_carried_form(const Program& program, const Argument& argument,
                                      NarrowCopies& copies);

}  // namespace insitu
