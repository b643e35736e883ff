#include "schedule/nest.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <span>
#include <utility>

#include "schedule/products.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

using tile::LoopNest;

constexpr double kUnlimited = std::numeric_limits<double>::infinity();
constexpr int64_t kMostShallowDepth = 256;
constexpr int64_t kMostDepthToTranspose = 64;
constexpr int64_t kMostRows = 8;
constexpr int64_t kMostUnrolledExtent = 8;
/// Steps that lie further apart, in bytes, skip most of what is fetched ahead of them.
constexpr int64_t kMostStreamStride = 512;
/// So many sums hide the latency of a product, and more would only read more panels at once.
constexpr int64_t kVectorsForStream = 4;

/// A direction that costs this share of the best so far, or more, is no better: the simpler stays.
constexpr double kGainForDirection = 0.95;
/// The factor on a register tile whose rows do not divide evenly, and so are addressed one by one.
constexpr double kUnevenRows = 1.01;
/// A term of more operations than this hides its own latency, so one sum at a time will do.
constexpr double kMostOperationsToInterleave = 32;
/// An epilogue of more operations than this, or after a sum this deep, is not worth unrolling.
constexpr double kMostUnrolledOperations = 12;
constexpr double kMostUnrolledDepth = 512;

bool has(const std::vector<size_t>& list, size_t item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

bool uses_any(const Index& index, const Indices& axes) {
  return std::any_of(axes.begin(), axes.end(), [&](const Index& axis) { return index.uses(axis); });
}

Indices pick(const Indices& axes, const std::vector<size_t>& positions) {
  Indices picked;
  for (size_t position : positions) picked.push_back(axes[position]);
  return picked;
}

int64_t product_at(const std::vector<int64_t>& extents, const std::vector<size_t>& positions) {
  int64_t count = 1;
  for (size_t position : positions) count *= extents[position];
  return count;
}

/// In load slots, for lanes that are fetched one by one. Neighbours that agree are fetched once.
/// It stops counting at `enough`.
double gather_cost(const Index& position, const Index& lane, double enough) {
  double cost = machine::kGatherSlots;
  Index previous = substitute(position, {lane}, {0});
  for (int64_t number = 1; number < lane.extent().constant_term() && cost < enough; ++number) {
    Index next = substitute(position, {lane}, {number});
    if (next != previous)
      cost +=
          (next - previous).uses_axes() ? machine::kGatherSlotsWithDivision : machine::kGatherSlots;
    previous = next;
  }
  return cost;
}

/// The only reduction within a reduction's term, if that is a sum of products.
Scalar block_within(const Scalar& reduction) {
  std::vector<Scalar> found;
  visit(reduction->args[0], [&](const Scalar& node) {
    if (node->op == ScalarOp::Reduce) found.push_back(node);
  });
  return found.size() == 1 && found[0]->args[0]->is_product() ? found[0] : Scalar();
}

/// The dot product for a sum, if each factor's last index runs over the fields.
tile::Dot contiguous_dot(const Scalar& sum, const Target& target) {
  tile::Dot dot = machine::dot_for(sum, target);
  auto is_contiguous = [&](const Scalar& factor) {
    Indices at = tile::leading_load(factor)->indices;
    if (!at.empty()) at.back() = at.back() - sum->indices.back();
    return !at.empty() && std::ranges::none_of(at, [&](const Index& index) {
      return index.uses(sum->indices.back());
    });
  };
  return dot != tile::Dot::None && std::ranges::all_of(sum->args[0]->args, is_contiguous)
             ? dot
             : tile::Dot::None;
}

/// Whether all that it computes, apart from tests of indices, is integers of at most 16 bits.
bool has_only_shorts(const Scalar& body) {
  bool found = true;
  visit(body, [&](const Scalar& node) {
    bool is_test = node.dtype() == DType::Bool || node.dtype() == DType::I64;
    found = found &&
            (is_test ? !node->is_load() : is_integer(node.dtype()) && size_of(node.dtype()) <= 2);
  });
  return found && is_integer(body.dtype()) && size_of(body.dtype()) <= 2;
}

}  // namespace

std::vector<size_t> selector_axes(const Piece& piece) {
  std::set<size_t> found;
  visit(piece.body, [&](const Scalar& node) {
    if (node->op != ScalarOp::Equal || node->args[1]->op != ScalarOp::Constant ||
        node->args[0]->op != ScalarOp::IndexValue) {
      return;
    }
    auto axis = std::find(piece.axes.begin(), piece.axes.end(), node->args[0]->indices[0]);
    if (axis == piece.axes.end()) return;
    auto extent = axis->extent().as_constant();
    if (extent && *extent <= kMostUnrolledExtent) found.insert(axis - piece.axes.begin());
  });
  if (found.size() > 2 || !piece.sequential.empty()) return {};
  return {found.begin(), found.end()};
}

const AtomNode* panel_remainder(const Scalar& load) {
  const Indices& at = load->indices;
  size_t fields = !at.empty() && at.back().is_axis() ? 1 : 0;
  const AtomNode* last = at.size() <= fields ? nullptr : at[at.size() - 1 - fields].as_atom();
  bool is_packed = last != nullptr && last->kind == AtomKind::Mod && last->left.is_axis() &&
                   last->right.is_constant() && std::ranges::any_of(at, [&](const Index& index) {
                     return (index - floor_div(last->left, last->right)).is_constant();
                   });
  return is_packed ? last : nullptr;
}

int64_t group_size(const Scalar& data, const Index& column) {
  for (const Index& index : data->indices) {
    for (const Term& term : index.terms()) {
      const AtomNode& atom = *term.atoms.back();
      if (atom.kind == AtomKind::FloorDiv && atom.left == column) return atom.right.constant_term();
    }
  }
  return 0;
}

NestModel::NestModel(Piece piece, const Index& destination, const Addresser& address,
                     const std::vector<bool>& spanned, const Target& target,
                     const Estimator& estimate)
    : target_(target), estimate_(estimate), axes_(piece.axes) {
  piece.body = usual_path(piece.body);
  accesses_.push_back({.position = destination, .bytes = size_of(piece.body.dtype())});
  measure(piece.body, 0, address);
  follow_lookups(piece.body);
  shape_.lanes = machine::lanes_for(piece.body.dtype(), target);
  if (Scalar sum = block_ ? block_ : reduction_; sum && sum->args[0]->is_product())
    read_panels(sum);
  find_contiguous_axes(piece);
  for (size_t i = 2; i < accesses_.size(); ++i) {
    accesses_[i].repeats_previous =
        accesses_[i].guarded == accesses_[i - 1].guarded &&
        (accesses_[i].position - accesses_[i - 1].position).is_constant();
  }
  shape_.unrolled = selector_axes(piece);
  std::erase_if(shape_.unrolled, [&](size_t axis) { return !spanned[axis]; });
  choose_direction(piece, spanned);
  fill_short_lanes(piece);
  choose_rows(piece);
  for (const Access& access : accesses_) {
    if (is_streamed(access) && !has(shape_.streamed, *access.operand))
      shape_.streamed.push_back(*access.operand);
  }
  auto is_placed = [&](size_t axis) {
    return has(shape_.rows, axis) || has(shape_.columns, axis) || has(shape_.unrolled, axis);
  };
  for (size_t axis = 0; axis < piece.axes.size(); ++axis) {
    if (!is_placed(axis)) shape_.outer.push_back(axis);
  }
}

void NestModel::measure(const Scalar& body, double share, const Addresser& address) {
  std::set<const ScalarNode*> seen;
  std::vector<Scalar> pending = {body};
  while (!pending.empty()) {
    Scalar node = pending.back();
    pending.pop_back();
    if (!seen.insert(node.get()).second) continue;
    double slots = machine::operation_slots(*node);
    share > 0 ? inner_operations_ += share* slots : outer_operations_ += slots;
    has_function_ = has_function_ || slots > kMostUnrolledOperations;
    if (node->op == ScalarOp::Load) {
      accesses_.push_back({.position = address(node->source, node->indices),
                           .bytes = size_of(node.dtype()),
                           .reduced = share > 0,
                           .operand = node->source.kind == Source::Kind::Operand
                                          ? std::optional<size_t>(node->source.number)
                                          : std::nullopt,
                           .guarded = body->op == ScalarOp::Guard,
                           .share = share > 0 ? share : 1});
    }
    if (node->op != ScalarOp::Reduce) {
      pending.insert(pending.end(), node->args.begin(), node->args.end());
    } else if (node.get() == block_.get()) {
      measure_product(node, address);
    } else {
      measure_reduction(node, address);
    }
  }
}

double NestModel::steps_of(const Scalar& reduction) const {
  return static_cast<double>(estimate_(product(extents_of(reduction->indices)))) /
         static_cast<double>(tile::fields_of(contiguous_dot(reduction, target_)));
}

void NestModel::measure_reduction(const Scalar& reduction, const Addresser& address) {
  Scalar block = block_within(reduction);
  double block_steps = block ? std::max(steps_of(block), 1.0) : 1;
  if (double steps = steps_of(reduction) * block_steps; steps >= depth_) {
    depth_ = steps;
    reduction_ = reduction;
    reduction_axes_ = reduction->indices;
    block_ = block;
  }
  if (reduction->reducer == ScalarOp::Add && reduction->args[0]->is_product() && !block) {
    measure_product(reduction, address);
    return;
  }
  inner_operations_ += (reduction->reducer == ScalarOp::Add ? 1 : 3) / block_steps;
  measure(reduction->args[0], 1 / block_steps, address);
}

void NestModel::measure_product(const Scalar& sum, const Addresser& address) {
  const Scalar& term = sum->args[0];
  tile::Dot dot = contiguous_dot(sum, target_);
  // The multiplication is counted with the term.
  inner_operations_ += machine::product_instruction(dot, sum.dtype(), target_).slots - 1;
  auto is_narrow = [&](const Scalar& factor) {
    Scalar load = tile::leading_load(factor);
    return load && size_of(load.dtype()) < size_of(sum.dtype());
  };
  if (term->args[0].get() == term->args[1].get() || std::ranges::none_of(term->args, is_narrow)) {
    measure(term, 1, address);
    return;
  }
  inner_operations_ += dot == tile::Dot::SmallBytes && !tile::sums_in_shorts(sum) ? 2 : 1;
  int64_t fields = tile::fields_of(dot);
  for (const Scalar& factor : term->args) {
    double before = inner_operations_;
    size_t first = accesses_.size();
    measure(fields > 1 ? factor->args[0] : factor, 1, address);
    if (accesses_.size() == first) continue;
    // The leading load is met last. A dot product loads its fields as one word.
    Access& leading = accesses_.back();
    leading.operations = std::exchange(inner_operations_, before) - before;
    if (fields == 1) continue;
    leading.position = floor_div(substitute(leading.position, {sum->indices.back()}, {0}), fields);
    leading.bytes *= fields;
    if (leading.bytes < size_of(sum.dtype())) ++leading.operations;
  }
}

void NestModel::follow_lookups(const Scalar& body) {
  visit(body, [&](const Scalar& node) {
    if (node->op != ScalarOp::Lookup) return;
    Indices axes;
    visit(node->args[0], [&](const Scalar& part) {
      for (const Index& index : part->indices) collect_axes(index, axes);
    });
    // Any step but 0 or 1 stands for "scattered".
    Index scattered = dot(axes, Indices(axes.size(), 3));
    for (Access& access : accesses_) {
      if (access.position.uses(node->indices[0])) access.position = access.position + scattered;
    }
  });
}

double NestModel::try_direction(const Indices& lane_axes, bool reducing, double enough) {
  int64_t lanes = lane_axes.empty() ? 1 : shape_.lanes;
  Indices extents = extents_of(lane_axes);
  int64_t count = std::max<int64_t>(estimate_(product(extents)), 1);
  // A partial vector needs masks, which cost about as much again.
  double share = static_cast<double>(ceil_divide(count, lanes) + (count % lanes != 0 ? 1 : 0)) /
                 static_cast<double>(count);
  auto weight_of = [&](bool is_reduced) {
    return is_reduced ? depth_ * share : reducing ? 1 : share;
  };
  // At first each access counts as one load, which is the least.
  double cycles = inner_operations_ * weight_of(true) + outer_operations_ * weight_of(false) +
                  (reducing ? 2 * static_cast<double>(lanes) : 0);
  for (const Access& access : accesses_)
    cycles += weight_of(access.reduced) * access.share * (1 + access.operations);
  if (cycles >= enough) return cycles;

  Index lane = Index::axis(lanes);
  Index flat = Index::axis(ceil_div(product(extents), lanes)) * lanes + lane;
  Indices coordinates = delinearize(flat, extents);
  const Access* previous = nullptr;
  for (Access& access : accesses_) {
    double weight = weight_of(access.reduced) * access.share;
    access.follows_lanes = false;
    access.cost = 1;
    if (access.repeats_previous) {
      std::tie(access.follows_lanes, access.cost) =
          std::tie(previous->follows_lanes, previous->cost);
    } else if (uses_any(access.position, lane_axes)) {
      Index position = substitute(access.position, lane_axes, coordinates);
      auto affine = as_affine(position, {lane});
      access.follows_lanes = !affine || affine->strides[0] != 0;
      if (!affine || (access.follows_lanes && affine->strides[0] != 1)) {
        bool transposes = access.contiguous_axis &&
                          std::ranges::count(lane_axes, axes_[*access.contiguous_axis]) == 0;
        double most = transposes ? 1 + std::log2(static_cast<double>(lanes)) : kUnlimited;
        double slots = gather_cost(position, lane, std::min(most, 2 + (enough - cycles) / weight));
        access.cost = std::min(slots * (access.guarded ? machine::kGuardedGatherFactor : 1), most);
      }
    }
    cycles += weight * (access.cost - 1);
    if (cycles >= enough) break;
    previous = &access;
  }
  return cycles;
}

void NestModel::find_contiguous_axes(const Piece& piece) {
  if (depth_ > 0 || !piece.sequential.empty() || !piece.lookups.empty() ||
      !selector_axes(piece).empty() || outer_operations_ > kMostUnrolledOperations)
    return;
  for (Access& access : std::span(accesses_).subspan(1)) {
    for (size_t axis = 0; !access.guarded && axis < piece.axes.size(); ++axis) {
      auto affine = as_affine(access.position, {piece.axes[axis]});
      if (affine && affine->strides[0] == 1 && estimate_(piece.axes[axis].extent()) >= shape_.lanes)
        access.contiguous_axis = axis;
    }
  }
}

void NestModel::read_panels(const Scalar& sum) {
  const Scalar& term = sum->args[0];
  sums_products_ = term->args[0].get() != term->args[1].get();
  shape_.dot = contiguous_dot(sum, target_);
  if (sum->reducer == ScalarOp::Add)
    shape_.instruction = machine::product_instruction(shape_.dot, term.dtype(), target_).name;
  // A single panel has no remainder to show for itself, and is as wide as the last axis.
  Index column = axes_.empty() ? 0 : axes_.back();
  std::vector<Scalar> loads;
  for (const Scalar& factor : term->args) {
    if (Scalar load = tile::leading_load(factor)) loads.push_back(load);
  }
  for (const Scalar& load : loads) {
    const AtomNode* remainder = panel_remainder(load);
    if (remainder == nullptr) continue;
    column = remainder->left;
    shape_.panel = remainder->right.constant_term();
  }
  int64_t group = 0;
  for (const Scalar& data : loads) {
    if (panel_remainder(data) == nullptr) group = std::max(group, group_size(data, column));
  }
  shape_.lanes = machine::lanes_for_groups(sum.dtype(), group, target_);
}

void NestModel::choose_direction(const Piece& piece, const std::vector<bool>& spanned) {
  double best = try_direction({}, false, kUnlimited);
  auto is_free = [&](size_t axis) {
    return !has(piece.sequential, axis) && !has(shape_.unrolled, axis);
  };
  auto consider = [&](const std::vector<size_t>& columns, size_t reduced_columns) {
    Indices axes = columns.empty()
                       ? Indices(reduction_axes_.end() - static_cast<int>(reduced_columns),
                                 reduction_axes_.end())
                       : pick(piece.axes, columns);
    double cost = try_direction(axes, columns.empty(), best * kGainForDirection);
    if (cost >= best * kGainForDirection) return;
    best = cost;
    shape_.columns = columns;
    shape_.reduced_columns = reduced_columns;
  };
  for (size_t axis = piece.axes.size(); axis-- > 0;) {
    if (is_free(axis) && piece.axes[axis].extent() != 1) consider({axis}, 0);
  }
  std::vector<size_t> group;
  for (size_t axis = piece.axes.size(); axis-- > 0;) {
    if (!is_free(axis)) break;
    group.insert(group.begin(), axis);
    if (group.size() > 1) consider(group, 0);
    if (!spanned[axis]) break;
  }
  bool needs_columns = shape_.dot != tile::Dot::None && !shape_.columns.empty();
  for (size_t count = 1; count <= reduction_axes_.size() && !needs_columns; ++count)
    consider({}, count);
  if (shape_.columns.empty() && shape_.dot != tile::Dot::None) {
    shape_.dot = tile::Dot::None;
    shape_.instruction.clear();
  }

  Indices lane_axes = pick(piece.axes, shape_.columns);
  lane_axes.insert(lane_axes.end(),
                   reduction_axes_.end() - static_cast<int>(shape_.reduced_columns),
                   reduction_axes_.end());
  try_direction(lane_axes, shape_.reduced_columns > 0, kUnlimited);
  if (lane_axes.empty()) shape_.lanes = 1;
}

bool NestModel::gathers() const {
  return std::ranges::any_of(accesses_, [](const Access& access) { return access.cost != 1; });
}

void NestModel::fill_short_lanes(const Piece& piece) {
  Indices columns = pick(piece.axes, shape_.columns);
  if (depth_ > 0 || columns.empty() || !has_only_shorts(piece.body) ||
      !exact_div(product(extents_of(columns)), 2 * shape_.lanes))
    return;
  shape_.lanes *= 2;
  try_direction(columns, false, kUnlimited);
  if (!gathers()) return;
  shape_.lanes /= 2;
  try_direction(columns, false, kUnlimited);
}

void NestModel::follow_strided_access(const Piece& piece) {
  for (const Access& access : accesses_) {
    for (size_t axis = 0; access.cost > 1 && axis < piece.axes.size(); ++axis) {
      auto affine = as_affine(access.position, {piece.axes[axis]});
      if (!affine || affine->strides[0] != 1 || has(shape_.columns, axis)) continue;
      shape_.rows = {axis};
      shape_.transposes = access.contiguous_axis == axis && !shape_.columns.empty();
    }
  }
}

bool NestModel::is_streamed(const Access& access) const {
  if (!access.operand || !access.reduced || !access.follows_lanes || access.cost > 1 ||
      !sums_products_)
    return false;
  int64_t sharers = 1;
  for (const Index& axis : axes_) {
    if (!access.position.uses(axis)) sharers *= estimate_(axis.extent());
  }
  Indices axes;
  collect_axes(access.position, axes);
  if (sharers > kMostRows ||
      access.bytes * estimate_(product(extents_of(axes))) <= target_.l1_bytes)
    return false;
  auto affine = as_affine(access.position, {reduction_axes_.back()});
  return shape_.panel > 0 || (affine && !affine->strides[0].uses_axes() &&
                              access.bytes * estimate_(affine->strides[0]) <= kMostStreamStride);
}

void NestModel::choose_rows(const Piece& piece) {
  if (!shape_.unrolled.empty()) return;
  if (!piece.sequential.empty()) {
    // Each step waits for the one before, unless other sequences take turns with it.
    for (size_t axis = 0; shape_.lanes == 1 && axis < piece.axes.size(); ++axis) {
      if (!has(piece.sequential, axis) && piece.axes[axis].extent() != 1) shape_.rows = {axis};
    }
    return;
  }
  if (depth_ == 0) {
    follow_strided_access(piece);
    return;
  }
  // Rows pay off where they share a loaded vector: take the load that the most points share.
  int64_t most = 1;
  for (const Access& access : accesses_) {
    if (!access.reduced || !access.follows_lanes || access.share < 1) continue;
    std::vector<size_t> rows;
    for (size_t axis = 0; axis < piece.axes.size(); ++axis) {
      if (!has(shape_.columns, axis) && !access.position.uses(piece.axes[axis])) {
        rows.push_back(axis);
      }
    }
    int64_t count = estimate_(product(extents_of(pick(piece.axes, rows))));
    bool shares_stream = count > 1 && is_streamed(access);
    if (rows_share_stream_ && !shares_stream) continue;
    if (shares_stream || count > most || (count == most && count > 1 && access.operations > 0)) {
      rows_share_stream_ = shares_stream;
      most = count;
      shape_.rows = rows;
      shared_bytes_ = access.bytes;
    }
  }
  // Finding a row among symbolic extents takes divisions, which a shallow sum does not hide.
  if (shape_.rows.size() > 1 && depth_ <= kMostShallowDepth) {
    const Index& last = piece.axes[shape_.rows.back()].extent();
    if (!last.is_constant() && estimate_(last) >= kMostRows) shape_.rows = {shape_.rows.back()};
  }
  Indices rows = pick(piece.axes, shape_.rows);
  for (Access& access : accesses_) {
    access.follows_rows = uses_any(access.position, rows);
    if (!access.reduced || !access.follows_rows || !access.follows_lanes) continue;
    auto affine = as_affine(access.position, {rows.back(), reduction_axes_.back()});
    rows_slide_ =
        rows_slide_ || (affine && !shape_.columns.empty() && affine->strides[1] != 0 &&
                        exact_div(affine->strides[0], affine->strides[1]).has_value() &&
                        estimate_(reduction_axes_.back().extent()) <= kMostUnrolledExtent);
  }
  if (!rows_slide_) {
    // Storing each lane alone would take longer than a shallow sum does.
    auto along = rows.empty() ? std::nullopt : as_affine(accesses_[0].position, {rows.back()});
    shape_.transposes = along && along->strides[0] == 1 && accesses_[0].cost > 1 &&
                        !shape_.columns.empty() && depth_ <= kMostDepthToTranspose &&
                        outer_operations_ <= kMostUnrolledOperations &&
                        estimate_(rows.back().extent()) >= shape_.lanes;
    if (shape_.transposes) accesses_[0].cost = 1 + std::log2(static_cast<double>(shape_.lanes));
    return;
  }
  shape_.rows = {shape_.rows.back()};
  taps_ = std::max<int64_t>(estimate_(reduction_axes_.back().extent()), 1);
}

double NestModel::tile_cycles(int64_t rows, int64_t vectors) const {
  auto points = static_cast<double>(rows * vectors);
  double inner_loads = 0;
  double outer_loads = 0;
  double operations = points * inner_operations_;
  for (const Access& access : accesses_) {
    double count = static_cast<double>((access.follows_rows ? rows : 1) *
                                       (access.follows_lanes ? vectors : 1));
    if (rows_slide_ && access.reduced && access.follows_rows) {
      count = static_cast<double>((rows + taps_ - 1) * vectors) / static_cast<double>(taps_);
    }
    (access.reduced ? inner_loads : outer_loads) += count * access.cost * access.share;
    operations += count * access.operations;
  }
  using machine::kLoopExitCycles, machine::kProductLatency, machine::kVectorPorts;
  double step =
      std::max({operations / kVectorPorts, inner_loads / machine::kLoadPorts,
                block_ ? 0 : kProductLatency}) +
      (adds_apart() ? machine::kCyclesBesideLoadInPairs : machine::kCyclesBesideLoad) * inner_loads;
  double finish = (points * outer_operations_ + outer_loads) / kVectorPorts + 1;
  if (depth_ == 0)
    return shape_.rows.empty() || shape_.transposes ? finish : finish + kProductLatency;
  if (shape_.reduced_columns == 0) return depth_ * step + finish + kLoopExitCycles;
  double steps = std::ceil(depth_ / static_cast<double>(shape_.lanes * vectors));
  return steps * step + points + static_cast<double>(rows) * (6 + outer_operations_) +
         kLoopExitCycles;
}

double NestModel::cycles(const std::vector<int64_t>& extents) const {
  // Unrolled points share most of their formulas.
  return best_tile(extents).cycles * static_cast<double>(product_at(extents, shape_.outer)) *
         (shape_.unrolled.empty() ? 1 : 3);
}

const NestModel::RegisterTile& NestModel::best_tile(const std::vector<int64_t>& extents) const {
  auto [entry, fresh] = best_tiles_.try_emplace(
      {product_at(extents, shape_.rows), product_at(extents, shape_.columns)});
  if (fresh) entry->second = search_tiles(entry->first.first, entry->first.second);
  return entry->second;
}

NestModel::RegisterTile NestModel::search_tiles(int64_t rows, int64_t columns) const {
  if (shape_.reduced_columns > 0 && inner_operations_ > kMostOperationsToInterleave)
    return {1, 1, tile_cycles(1, 1) * static_cast<double>(rows)};
  RegisterTile best{.cycles = std::numeric_limits<double>::infinity()};
  bool in_threes = ceil_divide(columns, shape_.lanes) == 3 || shape_.panel == 3 * shape_.lanes;
  for (int64_t vectors : {1, 2, 3, 4, 6, 8}) {
    if (vectors == 6 && rows > 1) continue;
    int64_t block = vectors * shape_.lanes;
    bool fits = shape_.columns.empty() ? depth_ >= static_cast<double>(block) : columns >= block;
    bool odd = vectors > 1 && (vectors % 3 == 0) != in_threes;
    if (!shape_.streamed.empty() && shape_.panel >= kVectorsForStream * shape_.lanes &&
        block > shape_.panel)
      break;
    // A transposition writes whole cache lines.
    bool simple = (depth_ == 0 && (shape_.rows.empty() || vectors > 2)) || shape_.lanes == 1 ||
                  !shape_.unrolled.empty();
    if (vectors > 1 && (!fits || odd || simple || (vectors > 2 && inner_operations_ > 8))) continue;
    for (int64_t count = 1; count <= std::min(rows, depth_ == 0 ? 1 : kMostRows); ++count) {
      int64_t spare = rows_slide_ ? 4 : count == 1 ? 2 : vectors + 1;
      if (adds_apart()) ++spare;  // Each product passes through a register.
      if ((block_ ? 2 : 1) * count * vectors + spare > target_.vector_registers) break;
      auto across = [&](int64_t height) {
        if (shape_.columns.empty()) return tile_cycles(height, vectors);
        int64_t blocks = columns / block;
        return tile_cycles(height, vectors) * static_cast<double>(blocks) +
               tile_cycles(height, 1) *
                   static_cast<double>(ceil_divide(columns % block, shape_.lanes));
      };
      int64_t whole = rows / count;
      double cycles = across(count) * static_cast<double>(whole);
      if (rows % count != 0 && rows_slide_) {
        cycles += across(1) * static_cast<double>(rows % count);
      } else if (rows % count != 0) {
        cycles = (cycles + across(count)) * kUnevenRows;
      }
      if (cycles < best.cycles) best = {count, vectors, cycles};
    }
  }
  if (std::isinf(best.cycles)) return {};
  // The first rows to use a panel wait for it to reach the nearest cache.
  if (!shape_.rows.empty())
    best.cycles +=
        depth_ * static_cast<double>(columns * shared_bytes_) / machine::kPrivateCacheBandwidth;
  return best;
}

LoopNest NestModel::schedule(const std::vector<int64_t>& extents) const {
  LoopNest nest = shape_;
  RegisterTile tile = best_tile(extents);
  nest.row_count = nest.transposes ? nest.lanes : tile.rows;
  nest.vectors = nest.transposes && depth_ > 0 ? 1 : tile.vectors;
  nest.peels_rows = nest.transposes || rows_slide_;
  // A long formula is a chain of waits, so two vectors go through it side by side.
  if (depth_ == 0 && nest.unrolled.empty() && !nest.transposes && has_function_ &&
      product_at(extents, nest.columns) >= 4 * nest.lanes && !gathers())
    nest.lanes *= 2;
  // The bytes of the operand that all rows share.
  double shared =
      depth_ * static_cast<double>(product_at(extents, nest.columns) *
                                   (shared_bytes_ > 0 ? shared_bytes_ : accesses_[0].bytes));
  nest.rows_outside = depth_ > 0 && shared <= static_cast<double>(target_.l1_bytes) / 2;
  nest.roll_epilogue = tile.rows > 1 && (outer_operations_ > kMostUnrolledOperations ||
                                         depth_ >= kMostUnrolledDepth);
  // Several passes over a panel are no stream, and fetch the next panel instead.
  if (!nest.rows.empty() && !nest.rows_outside && nest.vectors * nest.lanes < nest.panel)
    nest.streamed.clear();
  nest.prefetch =
      !nest.columns.empty() && !nest.rows.empty() && !nest.rows_outside && !rows_slide_ &&
      nest.streamed.empty() &&
      std::any_of(accesses_.begin(), accesses_.end(), [&](const Access& access) {
        Indices axes;
        collect_axes(access.position, axes);
        return access.reduced && access.follows_lanes && access.operand &&
               access.bytes * estimate_(product(extents_of(axes))) > target_.l2_bytes / 8;
      });
  // With nothing to unpack, one row's loads run far enough ahead, and a prefetch only slows them.
  if (nest.rows.empty() && nest.dot == tile::Dot::None &&
      std::ranges::none_of(accesses_,
                           [](const Access& access) { return access.reduced && access.bytes < 4; }))
    nest.streamed.clear();
  return nest;
}

}  // namespace insitu
