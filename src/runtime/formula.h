#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace insitu {

/// An integer expression over a program's sizes, flat so that an artifact can keep it.
struct Formula {
  /// Artifacts store these numbers. The first two are followed by a number, the others take two
  /// values from the stack.
  enum Op : int8_t { Constant, Size, Add, Multiply, FloorDivide, Modulo, Min, Max };
  std::vector<int64_t> postfix;

  /// Throws Error on overflow, or if the formula is malformed. Allocates nothing.
  int64_t evaluate(std::span<const int64_t> sizes) const;
};

}  // namespace insitu
