#include "schedule/windows.h"

#include <algorithm>

#include "kernel/small_index.h"
#include "support/arithmetic.h"
#include "tile/assignments.h"

namespace insitu {
namespace {

using tile::Box;
using tile::Range;

/// The most steps that a thread takes to fill its windows, before its first tile.
constexpr int64_t kMostLead = 32;

/// Bounds indices whose `axes` stay within `window`. Other axes take their whole extents.
class RangeFinder {
 public:
  RangeFinder(Indices axes, Box window) : axes_(std::move(axes)), window_(std::move(window)) {}

  /// Also keeps the reduction of `holder` within a chunk, if it is cut.
  RangeFinder& in_chunk(const Chunking* chunking, Source holder) {
    if (chunking == nullptr || !chunking->reductions.contains(holder)) return *this;
    const Chunking::Reduction& cut = chunking->reductions.at(holder);
    axes_.push_back(cut.node->indices[cut.axis]);
    window_.push_back(chunking->range());
    return *this;
  }

  std::optional<Range> of(const Index& index) const {
    Range sum{index.constant_term(), 1};
    for (const Term& term : index.terms()) {
      Index factor = term.coefficient;
      std::optional<Range> moving = Range{1, 1};
      int moving_count = 0;
      for (const Atom& atom : term.atoms) {
        if (atom->uses_axes) {
          moving = of_atom(atom);
          ++moving_count;
        } else {
          factor = factor * Index(atom);
        }
      }
      if (!moving || moving_count > 1) return std::nullopt;
      Index reach = factor * (moving->extent - 1);
      if (moving_count == 0 || provably_nonnegative(factor)) {
        sum = {sum.origin + factor * moving->origin, sum.extent + reach};
      } else if (provably_nonnegative(-factor)) {
        sum = {sum.origin + factor * moving->origin + reach, sum.extent - reach};
      } else {
        return std::nullopt;
      }
    }
    return sum;
  }

 private:
  std::optional<Range> of_atom(const Atom& atom) const {
    if (atom->kind == AtomKind::Axis) {
      auto found = std::find(axes_.begin(), axes_.end(), Index(atom));
      return found == axes_.end() ? Range{0, atom->left} : window_[found - axes_.begin()];
    }
    if (atom->kind == AtomKind::Min && atom->left.uses_axes() != atom->right.uses_axes()) {
      bool left_moves = atom->left.uses_axes();
      auto free = of(left_moves ? atom->left : atom->right);
      if (free) free->origin = min(free->origin, left_moves ? atom->right : atom->left);
      return free;
    }
    if (atom->right.uses_axes()) return std::nullopt;
    if (atom->kind == AtomKind::Mod) return Range{0, atom->right};
    auto inner = atom->kind == AtomKind::FloorDiv ? of(atom->left) : std::nullopt;
    if (!inner) return std::nullopt;
    const Index& divisor = atom->right;
    Index phase = mod(inner->origin, divisor);
    if (phase.uses_axes()) phase = divisor - 1;
    return Range{floor_div(inner->origin, divisor),
                 floor_div(inner->extent - 1 + phase, divisor) + 1};
  }

  Indices axes_;
  Box window_;
};

Range tidy(const std::optional<Range>& range, const Index& dimension) {
  if (!range || provably_at_most(dimension, range->extent)) return {0, dimension};
  return *range;
}

std::optional<Range> join(const Range& a, const Range& b) {
  auto distance = (b.origin - a.origin).as_constant();
  if (!distance) return std::nullopt;
  if (*distance < 0) return join(b, a);
  return Range{a.origin, max(a.extent, b.extent + *distance)};
}

void add_reads(const Kernel& kernel, const Scalar& body, const RangeFinder& finder, int64_t lead,
               Needs& needs) {
  auto widen = [&](Box& window, Source source, const Box& more) {
    Indices shape = kernel.type_of(source).shape;
    for (size_t d = 0; d < shape.size(); ++d) window[d] = tidy(join(window[d], more[d]), shape[d]);
  };
  // A transform's loads take few values in each dimension, so each is bounded once.
  std::map<Source, std::vector<Indices>> seen;
  std::map<Source, Box> windows;
  visit(body, [&](const Scalar& node) {
    if (!node->is_load() || node->source.kind == Source::Kind::Result) return;
    Indices shape = kernel.type_of(node->source).shape;
    auto [window, is_first] = windows.try_emplace(node->source, shape.size());
    std::vector<Indices>& indices = seen.try_emplace(node->source, shape.size()).first->second;
    for (size_t d = 0; d < shape.size(); ++d) {
      Range read{0, shape[d]};
      if (node->op == ScalarOp::Load) {
        if (std::ranges::count(indices[d], node->indices[d]) > 0) continue;
        indices[d].push_back(node->indices[d]);
        read = tidy(finder.of(node->indices[d]), shape[d]);
      }
      Range& range = window->second[d];
      range = is_first ? read : tidy(join(range, read), shape[d]);
    }
  });
  for (const auto& read : windows) {
    auto [begin, end] = needs.equal_range(read.first);
    auto same = std::find_if(begin, end, [&](const auto& need) {
      return read.first.kind == Source::Kind::Local || need.second.window == read.second;
    });
    if (same == end) {
      same = needs.emplace(read.first, Need{read.second});
    } else {
      widen(same->second.window, read.first, read.second);
    }
    same->second.lead = std::max(same->second.lead, lead);
  }
}

void find_sliding(Need& need, const NeedOptions& options) {
  const Index& counter = options.counter;
  auto moves = [&](const Range& range) { return range.origin.uses(counter); };
  const Box& window = need.window;
  auto range = std::find_if(window.begin(), window.end(), [&](const Range& each) {
    return moves(each) || !options.is_single(each.extent);
  });
  if (range == window.end() || !moves(*range) || std::any_of(range + 1, window.end(), moves))
    return;
  auto affine = as_affine(range->origin, {counter});
  if (!affine) return;
  const Index& step = affine->strides[0];
  auto overlap = (range->extent - step).as_constant();
  if (!overlap || *overlap <= 0 || step.uses_axes()) return;
  const Index least = substitute(step, options.unknowns, Indices(options.unknowns.size(), 1));
  const int64_t steps = ceil_divide(*overlap, std::max<int64_t>(least.constant_term(), 1));
  // A symbolic step may be zero, and would then never fill the overlap.
  if (need.lead + steps > kMostLead || !provably_at_most(*overlap, least * steps)) return;
  need.lead += steps;
  need.slides = range - window.begin();
  need.fresh[*need.slides] = {range->origin + *overlap, step};
}

/// Narrows the box by a condition, if that is a conjunction of bounds on single axes.
bool narrow(const Scalar& condition, const Indices& axes, std::vector<tile::Bounds>& box) {
  if (condition->op == ScalarOp::And) {
    return narrow(condition->args[0], axes, box) && narrow(condition->args[1], axes, box);
  }
  if (condition->op != ScalarOp::Less && condition->op != ScalarOp::LessEqual) return false;
  auto left = as_small_index(condition->args[0]);
  auto right = as_small_index(condition->args[1]);
  if (!left || !right) return false;
  Index slack = *right - *left - (condition->op == ScalarOp::Less ? 1 : 0);
  for (size_t d = 0; d < axes.size(); ++d) {
    if (!slack.uses(axes[d])) continue;
    if (!(slack - axes[d]).uses_axes()) {
      box[d].low = max(box[d].low, axes[d] - slack);
    } else if (!(slack + axes[d]).uses_axes()) {
      Index end = slack + axes[d] + 1;
      box[d].high = box[d].high == axes[d].extent() ? end : min(box[d].high, end);
    } else {
      return false;
    }
    return true;
  }
  return false;
}

}  // namespace

Needs infer_needs(const Kernel& kernel, const Piece& piece, const Box& tile,
                  const NeedOptions& options) {
  Needs needs;
  RangeFinder finder = RangeFinder(piece.axes, tile).in_chunk(options.chunking, Source::result());
  add_reads(kernel, piece.body, finder, 0, needs);
  for (const LookupAxis& found : piece.lookups) add_reads(kernel, found.position, finder, 0, needs);
  for (size_t i = kernel.locals.size(); i-- > 0;) {
    auto needed = needs.find(Source::local(i));
    if (needed == needs.end()) continue;
    Need& need = needed->second;
    need.fresh = need.window;
    if (options.counter != 0) find_sliding(need, options);
    add_reads(
        kernel, kernel.locals[i].body,
        RangeFinder(kernel.locals[i].axes, need.fresh).in_chunk(options.chunking, needed->first),
        need.lead, needs);
  }
  return needs;
}

Indices reduced_extents(const Scalar& body) {
  Indices extents;
  visit(body, [&](const Scalar& node) {
    if (node->op == ScalarOp::Reduce) extents.push_back(product(extents_of(node->indices)));
  });
  return extents;
}

bool moves_with(const Box& window, const Index& counter) {
  return std::ranges::any_of(window,
                             [&](const Range& range) { return range.origin.uses(counter); });
}

std::optional<std::vector<tile::Bounds>> find_interior(const Stage& stage) {
  const Scalar& body = stage.body;
  if (body->op != ScalarOp::Guard || body->args[2]->op != ScalarOp::Constant) return std::nullopt;
  std::vector<tile::Bounds> box = tile::bounds_of(stage.axes);
  return narrow(body->args[0], stage.axes, box) ? std::optional(box) : std::nullopt;
}

Piece piece_of(const Stage& stage) {
  return {stage.axes, stage.axes, find_interior(stage) ? stage.body->args[1] : stage.body};
}

}  // namespace insitu
