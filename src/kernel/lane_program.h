#pragma once

#include <compare>
#include <vector>

#include "kernel/interpreter.h"
#include "kernel/lanes.h"

namespace insitu {

/// One step of a LaneProgram. `a`, `b`, `c`, `mask` and `out` number its registers.
struct LaneStep {
  enum class Kind : uint8_t {
    Fill,        ///< out = `number`.
    Apply,       ///< out = op(a, b), from `argument` to `dtype`.
    Stride,      ///< out = a + b * `number`.
    FloorDiv,    ///< out = floor(a / b).
    Select,      ///< out = c ? a : b.
    CheckData,   ///< A position from data: Error unless a is in [0, `number`).
    CheckIndex,  ///< An index of the kernel's own: InternalError unless it is.
    Load,        ///< out = the `dtype` at `data` + a.
    Store,       ///< The `dtype` at `data` + a becomes b.
    Loop,        ///< Runs block `body` with `out` at each of [0, `number`).
  };
  Kind kind = Kind::Fill;
  ScalarOp op = ScalarOp::Constant;
  DType dtype = DType::I64;
  DType argument = DType::I64;
  int a = -1;
  int b = -1;
  int c = -1;
  int mask = -1;  ///< If there is one, checks and loads pass over the lanes in which it is zero.
  int64_t number = 0;
  std::byte* data = nullptr;
  size_t body = 0;
  int out = -1;

  auto operator<=>(const LaneStep&) const = default;
};

/// A piece, for given tensors and sizes, as steps that each work on many points at once.
struct LaneProgram {
  static constexpr size_t kSetUp = 0;  ///< The block that runs once.
  static constexpr size_t kPoint = 1;  ///< The block that runs for each batch of points.

  std::vector<std::vector<LaneStep>> blocks;
  size_t registers = 0;  ///< The first ones hold the piece's axes.
};

LaneProgram compile_lanes(const Piece& piece, const KernelFrame& frame, const Tensor& destination);

}  // namespace insitu
