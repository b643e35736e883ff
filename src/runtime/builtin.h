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
};

/// `tensors` are the row-major operands, then the result.
void run_builtin(Builtin builtin, const int64_t* parameters, void* const* tensors);

}  // namespace insitu
