#pragma once

#include <cstring>

#include "transform/editor.h"

namespace insitu {

/// A constant may always be this large. A larger one may be a few times its operands, as when
/// quantised weights become floats.
constexpr int64_t kFreeConstantBytes = 1 << 18;

/// Turns the node's result into a constant and retires the node, if all its operands are constants
/// and neither the work nor the growth in weights is too much. Returns whether it did.
bool fold_node(Editor& editor, Node& node, int64_t free_bytes = kFreeConstantBytes);

/// Whether the node converts, unpacks or dequantises a narrow constant matrix into more bytes.
bool widens_weights(Editor& editor, const Node& node);

/// Of a constant, which lies unaligned if it is still in the model's file.
template <typename Element, typename Test>
bool all_elements(const Tensor& constant, Test test) {
  for (int64_t i = 0, count = constant.element_count(); i < count; ++i) {
    Element element;
    std::memcpy(&element, constant.data + i * sizeof element, sizeof element);
    if (!test(element)) return false;
  }
  return true;
}

}  // namespace insitu
