#include "memory/own_reads.h"

#include <algorithm>

namespace insitu::memory {
namespace {

void hold_still(Sweep& sweep, const Index& axis) {
  for (size_t i = 0; i < sweep.axes.size(); ++i) {
    if (sweep.axes[i] == axis) sweep.strides[i] = 0;
  }
}

/// Whether what a tile reads and writes lies in a cell that no other tile touches.
bool tiles_keep_apart(const Step& step, const Access& read, Sweep source, Sweep target,
                      const SizeFacts& facts) {
  std::vector<ByteSpan> cells;
  for (const Index& axis : step.tiled) {
    auto tie =
        std::ranges::find_if(read.ties, [&](const auto& pair) { return pair.second == axis; });
    Index stride = target.stride_of(axis);
    if (tie == read.ties.end() || source.stride_of(tie->first) != stride) return false;
    cells.push_back({axis.extent(), stride});
    hold_still(source, tie->first);
    hold_still(target, axis);
  }
  auto cell = enclose(bytes_of(source, read.width), bytes_of(target, step.write.width), facts);
  if (!cell) return false;
  cells.insert(cells.end(), cell->spans.begin(), cell->spans.end());
  return is_injective(make_byte_set(cell->offset, cell->run, cells), facts);
}

Region row_major(const TensorType& type) {
  return {.strides = dense_strides(type.dtype, type.shape)};
}

/// Where a step would write each point just where it reads it, or else the row-major layout.
Region region_over(const Graph& graph, const Step& step, const Access& read) {
  const TensorType& type = graph.type(read.value);
  Region region = row_major(graph.type(step.write.value));
  auto sweep = sweep_of(read, type, row_major(type));
  if (!sweep || read.staged || !step.node->kernel()->is_plain()) return region;
  for (size_t d = 0; d < region.strides.size(); ++d) {
    if (step.write.indices[d] != 0) region.strides[d] = sweep->stride_of(step.write.indices[d]);
  }
  return region;
}

}  // namespace

bool is_read_before_write(const Graph& graph, const Step& step, const Access& read,
                          const Region& source, const Region& target, const ByteSet& written,
                          const SizeFacts& facts) {
  if (step.is_builtin) return false;
  if (read.staged && step.tiled.empty()) return true;
  const TensorType& operand = graph.type(read.value);
  const TensorType& result = graph.type(step.write.value);
  auto writes = sweep_of(step.write, result, target);
  if (!writes) return false;
  if (read.staged) {
    auto reads = sweep_of(read, operand, source);
    return reads && tiles_keep_apart(step, read, *reads, *writes, facts);
  }
  // Each point reads just the element that it then writes, and no other point writes it.
  return read.width == step.write.width &&
         address_of(read, operand, source) == address_of(step.write, result, target) &&
         step.node->kernel()->pieces[step.piece].lookups.empty() &&
         writes->axes.size() == step.axes.size() && is_injective(written, facts);
}

std::vector<size_t> overwritable_operands(const Graph& graph, const Node& node,
                                          const AxisCutter& cuts, const SizeFacts& facts) {
  const TensorType& result = graph.type(node.results[0]);
  std::vector<Step> steps;
  std::vector<size_t> found;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const TensorType& operand = graph.type(node.operands[i]);
    if (operand.byte_count() != result.byte_count()) continue;
    if (steps.empty()) steps = steps_of_kernel(graph, node, cuts);
    std::optional<Region> target;
    auto is_safe = [&](const Step& step) {
      return std::ranges::all_of(step.reads, [&](const Access& read) {
        if (read.value != node.operands[i]) return true;
        if (!target) target = region_over(graph, step, read);
        return is_read_before_write(graph, step, read, row_major(operand), *target,
                                    bytes_of(result, *target), facts);
      });
    };
    if (std::ranges::all_of(steps, is_safe)) found.push_back(i);
  }
  return found;
}

}  // namespace insitu::memory
