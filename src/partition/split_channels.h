#pragma once

#include <optional>
#include <vector>

#include "transform/editor.h"

namespace insitu {

/// Computes a value that only one sum reads half of its channels at a time, so that it never exists
/// whole. Unlike a join, this reads each weight once.
///
///   h = f x;  y = g(sum h w)   =>   h0 = f0 x;  s = sum h0 w0;  h1 = f1 x;  y = g(s + sum h1 w1)
///
/// Gives those four nodes, with their operands listed but not yet counted by the editor. The first
/// three have results of their own, which no node uses if they are dropped.
std::optional<std::vector<Node>> split_channels(Editor& editor, const Node& producer,
                                                const Node& reader);

}  // namespace insitu
