#pragma once

#include <functional>

#include "memory/access.h"

/// Whether a kernel may write over what it reads itself.
namespace insitu::memory {

/// Whether tile/program.h guarantees that `read` sees each byte before its step writes it, if the
/// operand lies in `source` and the result in `target`, of one storage. The step writes `written`.
bool is_read_before_write(const Graph& graph, const Step& step, const Access& read,
                          const Region& source, const Region& target, const ByteSet& written,
                          const SizeFacts& facts);

/// The positions of the operands whose bytes a kernel's result could take, if no later step read
/// them. It lets a pass foresee the plan, and so proposes only the plainest layouts.
std::vector<size_t> overwritable_operands(const Graph& graph, const Node& node,
                                          const AxisCutter& cuts, const SizeFacts& facts);

}  // namespace insitu::memory
