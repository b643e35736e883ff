#include "check/scratch.h"

#include <algorithm>

#include "check/leaves.h"

namespace insitu::check {
namespace {

using tile::Buffer;

/// Sizes of scratch are too long for the general prover, so a maximum is taken apart here.
bool is_at_most(const Index& a, const Index& b) {
  const AtomNode* atom = b.as_atom();
  return a == b ||
         (atom != nullptr && atom->kind == AtomKind::Max &&
          (is_at_most(a, atom->left) || is_at_most(a, atom->right))) ||
         provably_at_most(a, b);
}

bool fits(const Index& bytes, const Index& room) {
  constexpr int64_t kAlignment = 64;
  return bytes == room || is_at_most(ceil_div(bytes, kAlignment) * kAlignment, room) ||
         is_at_most(bytes, room);
}

}  // namespace

ScratchLayout::ScratchLayout(const tile::Schedule& schedule, const tile::Program& program)
    : buffers_(program.buffers) {
  const std::vector<Stage>& stages = schedule.kernel.locals;
  prove(buffers_.size() == stages.size(), "there is a place for each stage's buffer");
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    if (!buffers_[stage]) continue;
    const Buffer& each = *buffers_[stage];
    size_t rank = stages[stage].axes.size();
    prove(each.window.size() == rank && each.strides.size() == rank, "local{} has its rank", stage);
    Index bytes = size_of(stages[stage].body.dtype());
    for (size_t d = rank; d-- > 0;) {
      prove(!each.strides[d].uses_axes() && !each.window[d].extent.uses_axes() &&
                fits(bytes, each.strides[d]),
            "no two elements of local{} share bytes", stage);
      bytes = each.strides[d] * each.window[d].extent;
    }
    prove(is_at_most(0, each.bytes) && fits(bytes, each.bytes), "local{} fits its buffer", stage);
  }
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const auto& each = buffers_[stage];
    prove(!each || (!each->offset.uses_axes() && is_in_scratch(each->offset) &&
                    ends_by(*each, schedule.scratch_bytes)),
          "local{} is within the scratch", stage);
  }
}

const Buffer& ScratchLayout::buffer(size_t stage) const {
  prove(stage < buffers_.size() && buffers_[stage], "local{} has a buffer", stage);
  return *buffers_[stage];
}

// No buffer's size is negative, so one that starts where another ends lies above it.

bool ScratchLayout::is_in_scratch(const Index& offset) const {
  auto below = std::ranges::find_if(buffers_, [&](const auto& each) {
    return each && each->bytes != 0 && each->offset + each->bytes == offset;
  });
  if (offset.is_constant() || below == buffers_.end()) return provably_nonnegative(offset);
  return is_in_scratch((*below)->offset);
}

bool ScratchLayout::ends_by(const Buffer& buffer, const Index& limit) const {
  Index end = buffer.offset + buffer.bytes;
  if ((limit - end).is_constant()) return provably_at_most(end, limit);
  auto above = std::ranges::find_if(
      buffers_, [&](const auto& each) { return each && each->bytes != 0 && each->offset == end; });
  return (above != buffers_.end() && ends_by(**above, limit)) || is_at_most(end, limit);
}

bool ScratchLayout::are_apart(size_t a, size_t b) {
  auto [entry, fresh] = apart_.try_emplace(std::minmax(a, b));
  if (fresh) {
    const Buffer& first = buffer(entry->first.first);
    const Buffer& second = buffer(entry->first.second);
    bool is_empty = first.bytes == 0 || second.bytes == 0;
    entry->second =
        a != b && (is_empty || (first.offset != second.offset &&
                                (ends_by(first, second.offset) || ends_by(second, first.offset))));
  }
  return entry->second;
}

}  // namespace insitu::check
