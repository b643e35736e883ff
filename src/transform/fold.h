#pragma once

#include "transform/editor.h"

namespace insitu {

/// Turns the node's result into a constant and retires the node, if all its operands are constants
/// and neither the work nor the growth in weights is too much. Returns whether it did.
bool fold_node(Editor& editor, Node& node);

}  // namespace insitu
