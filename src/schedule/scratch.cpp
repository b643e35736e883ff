#include "schedule/scratch.h"

#include <algorithm>
#include <limits>
#include <map>

#include "schedule/accesses.h"
#include "schedule/windows.h"

namespace insitu {
namespace {

using machine::kCacheLine;

/// Rows that lie a multiple of this apart compete for a few sets of the nearest cache.
constexpr int64_t kCriticalStride = 2048;
/// The same for the dozens of rows that an unrolled stage writes at once.
constexpr int64_t kCriticalUnrolledStride = 256;
constexpr int64_t kMostSlack = 16;

Index align(const Index& bytes) { return ceil_div(bytes, kCacheLine) * kCacheLine; }

/// When a buffer is in use, in statements.
struct Life {
  int64_t first = 0;
  int64_t last = 0;
  std::optional<size_t> overwrites;  ///< A stage that it could be computed over, if that ends here.
};
constexpr int64_t kForever = std::numeric_limits<int64_t>::max();

class LifeFinder {
 public:
  LifeFinder(const tile::Program& program, const Kernel& kernel, const Piece& piece)
      : program_(program), kernel_(kernel), piece_(piece) {
    walk(program.body);
  }

  std::map<size_t, Life> lives;

 private:
  void walk(const tile::Statements& statements) {
    for (const tile::Statement& statement : statements) {
      ++now_;
      std::visit([this](const auto& op) { walk(op); }, statement.op);
    }
  }

  void use(size_t stage) { lives[stage].last = std::max(lives[stage].last, now_); }

  void read(const Scalar& body) {
    visit(body, [&](const Scalar& node) {
      if (node->is_load() && node->source.kind == Source::Kind::Local) use(node->source.number);
    });
  }

  void walk(const tile::Compute& compute) {
    if (compute.destination == Source::result()) {
      read(piece_.body);
      for (const LookupAxis& found : piece_.lookups) read(found.position);
      return;
    }
    size_t number = compute.destination.number;
    read(kernel_.locals[number].body);
    if (compute.kept || compute.slide) {
      lives[number] = {0, kForever};
    } else {
      lives[number] = {now_, now_,
                       compute.leaves.size() == 1 ? same_elements(number) : std::nullopt};
    }
  }

  void walk(const tile::Accumulate& accumulate) {
    read(kernel_.locals[accumulate.stage].body);
    if (accumulate.scale) read(accumulate.scale);
    if (accumulate.correction) lives[*accumulate.correction] = {now_, now_};
    lives[accumulate.stage] = {loop_start_, now_};
  }

  /// What was there before a loop and is used in it must outlast each of its trips.
  template <typename Loop>
  void walk(const Loop& loop) {
    loop_start_ = now_;
    walk(loop.body);
    ++now_;
    for (auto& [stage, life] : lives) {
      if (life.first <= loop_start_ && life.last > loop_start_) use(stage);
    }
  }

  /// A stage of the same layout that this one reads only at the element that it writes.
  std::optional<size_t> same_elements(size_t number) const {
    const Stage& stage = kernel_.locals[number];
    std::map<size_t, bool> is_aligned;
    visit(stage.body, [&](const Scalar& node) {
      if (!node->is_load() || node->source.kind != Source::Kind::Local) return;
      bool& aligned = is_aligned.try_emplace(node->source.number, true).first->second;
      for (size_t d = 0; d < node->indices.size(); ++d) {
        aligned = aligned && node->indices.size() == stage.axes.size() &&
                  (node->indices[d] == stage.axes[d] || stage.axes[d].extent() == 1);
      }
    });
    const tile::Buffer& own = *program_.buffers[number];
    for (const auto& [source, aligned] : is_aligned) {
      const tile::Buffer& other = *program_.buffers[source];
      if (aligned && kernel_.locals[source].type() == stage.type() && other.window == own.window)
        return source;
    }
    return std::nullopt;
  }

  const tile::Program& program_;
  const Kernel& kernel_;
  const Piece& piece_;
  int64_t now_ = 0;
  int64_t loop_start_ = 0;
};

/// Bytes that buffers take in turn.
struct Slot {
  std::vector<size_t> stages;
  Index bytes;
  int64_t busy_until = 0;
};

}  // namespace

Indices buffer_strides(const Stage& stage, const tile::Box& window, const Estimator& estimate) {
  Indices strides(window.size());
  Index bytes = size_of(stage.body.dtype());
  std::vector<size_t> unrolled = selector_axes(piece_of(stage));
  for (size_t d = window.size(); d-- > 0;) {
    strides[d] = bytes;
    bytes = bytes * window[d].extent;
    // Long rows start on a cache line, and not all in the same few sets of the cache. The points
    // of an unrolled axis are written together, so what lies within each counts as a row.
    bool ends_row = d + 1 == window.size() || (!unrolled.empty() && d == unrolled.back() + 1);
    if (!ends_row || estimate(bytes) < 4 * kCacheLine) continue;
    bytes = align(bytes);
    const int64_t critical = unrolled.empty() ? kCriticalStride : kCriticalUnrolledStride;
    if (bytes.is_constant() && bytes.constant_term() % critical == 0) bytes = bytes + kCacheLine;
  }
  return strides;
}

Index place_buffers(tile::Program& program, const Kernel& kernel, const Piece& piece, bool shares,
                    const Estimator& estimate) {
  std::map<size_t, Life> lives = LifeFinder(program, kernel, piece).lives;
  std::vector<std::pair<size_t, Life>> in_order(lives.begin(), lives.end());
  std::ranges::stable_sort(in_order, {}, [](const auto& each) { return each.second.first; });
  std::vector<Slot> slots;
  for (const auto& [stage, life] : in_order) {
    const tile::Buffer& buffer = *program.buffers[stage];
    Index bytes = buffer.window.empty() ? size_of(kernel.locals[stage].body.dtype())
                                        : buffer.window[0].extent * buffer.strides[0];
    // A size that the model's requirements rule out may make an extent negative.
    bytes = max(align(bytes), 0);
    Slot* chosen = nullptr;
    for (Slot& slot : slots) {
      if (!shares) break;
      if (slot.busy_until == life.first && life.overwrites == slot.stages.back()) {
        chosen = &slot;
        break;
      }
      auto misfit = [&](const Slot& each) { return std::abs(estimate(each.bytes - bytes)); };
      // A small buffer would keep a large slot from the next large one.
      bool is_in_scale = estimate(slot.bytes) <= kMostSlack * estimate(bytes);
      if (is_in_scale && slot.busy_until < life.first &&
          (chosen == nullptr || misfit(slot) < misfit(*chosen)))
        chosen = &slot;
    }
    if (chosen == nullptr) chosen = &slots.emplace_back();
    chosen->stages.push_back(stage);
    chosen->bytes = max(chosen->bytes, bytes);
    chosen->busy_until = life.last;
  }
  Index end = 0;
  for (const Slot& slot : slots) {
    for (size_t stage : slot.stages) {
      program.buffers[stage]->offset = end;
      program.buffers[stage]->bytes = slot.bytes;
    }
    end = end + slot.bytes;
  }
  return end;
}

}  // namespace insitu
