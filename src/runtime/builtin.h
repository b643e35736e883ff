#pragma once

#include <cstdint>

namespace insitu {

/// Algorithms that are no kernel. Each reads its operands throughout and writes fresh storage.
/// Artifacts store these numbers, so new ones go at the end.
enum class Builtin : uint8_t {
  /// TopK of whole rows, without its last parameter. Only artifacts hold it.
  ArgSort,
  /// Non-maximum suppression. Parameters: batch, classes, boxes. Operands: float32 corners
  /// [batch, boxes, 4], lower first; scores; the most boxes to keep (int64); the largest overlap;
  /// the score to exceed. Gives for each class the boxes that stay, best first, and then -1.
  SuppressBoxes,
  /// Parameters: dtype, rows, columns, descending, count. Gives the first `count` positions of each
  /// row's stable order, in int64.
  TopK,
  /// Has no operands. Gives the call's RandomState, as three uint64s. It is the same throughout a
  /// call, and is the one thing that makes two calls on equal inputs differ.
  RandomState,
};

/// As in Program::builtins.
constexpr int64_t bit_of(Builtin builtin) { return int64_t{1} << static_cast<int>(builtin); }

/// What a call's random numbers are a function of.
struct RandomState {
  uint64_t seed = 0;
  uint64_t process_calls = 0;  ///< How many calls have drawn from this seed before.
  uint64_t model_calls = 0;    ///< For nodes that have a seed of their own.
};

/// What a builtin knows of the call that it is part of.
struct BuiltinContext {
  int64_t threads = 1;
  RandomState random;
};

/// `tensors` are the row-major operands, then the result.
void run_builtin(Builtin builtin, const int64_t* parameters, void* const* tensors,
                 const BuiltinContext& context);

}  // namespace insitu
