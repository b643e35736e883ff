#include "check/pieces.h"

#include <algorithm>

#include "check/leaves.h"

namespace insitu::check {
namespace {

/// An axis of extent 1 is zero.
Index settle(const Index& index) {
  return substitute(index, [](const Index& variable) {
    return variable.is_axis() && variable.extent() == 1 ? std::optional<Index>(0) : std::nullopt;
  });
}

Index element_address(const Region& region, Indices indices) {
  std::transform(indices.begin(), indices.end(), indices.begin(), settle);
  return region.offset + dot(indices, region.strides);
}

bool has_strides_over(const Plan& plan, ValueId value, const Indices& shape) {
  const TensorType& type = plan.graph.type(value);
  Indices expected = dense_strides(type.dtype, shape);
  for (size_t d = 0; d < type.rank(); ++d) {
    if (type.shape[d] != 1 && plan.regions[value].strides[d] != expected[d]) return false;
  }
  return true;
}

}  // namespace

Footprint footprint_of(const Plan& plan, ValueId value) {
  const TensorType& type = plan.graph.type(value);
  const Region& region = plan.regions[value];
  std::vector<Footprint::Dimension> dimensions;
  for (size_t d = 0; d < type.rank(); ++d) dimensions.push_back({type.shape[d], region.strides[d]});
  return {region.offset, size_of(type.dtype), dimensions};
}

bool has_layout(const Plan& plan, ValueId value, const Indices& shape) {
  return plan.regions[value].offset == 0 && has_strides_over(plan, value, shape);
}

bool has_dense_strides(const Plan& plan, ValueId value) {
  return has_strides_over(plan, value, plan.graph.type(value).shape);
}

PieceAddresses::PieceAddresses(const Plan& plan, const Node& node, size_t piece,
                               const SizeFacts& facts)
    : plan_(plan),
      node_(node),
      kernel_(std::get<Kernel>(node.op)),
      number_(piece),
      piece_(kernel_.pieces[piece]),
      facts_(facts) {
  gather(piece_.body, std::nullopt);
  for (const LookupAxis& lookup : piece_.lookups) gather(lookup.position, std::nullopt);
  if (!reads_stages_) return;
  for (size_t stage = 0; stage < kernel_.locals.size(); ++stage) {
    gather(kernel_.locals[stage].body, stage);
  }
}

void PieceAddresses::gather(const Scalar& body, std::optional<size_t> stage) {
  visit(body, [&](const Scalar& scalar) {
    if (!scalar->is_load()) return;
    if (scalar->source.kind == Source::Kind::Operand) {
      loads_.push_back({node_.operands[scalar->source.number], scalar, stage});
    } else if (scalar->source.kind == Source::Kind::Local) {
      reads_stages_ = true;
    }
  });
}

std::optional<Index> PieceAddresses::address_of(const Load& load) const {
  const Region& region = plan_.regions[load.value];
  if (load.scalar->op == ScalarOp::Load) return element_address(region, load.scalar->indices);
  Index byte = settle(load.scalar->indices[0]);
  if (has_dense_strides(plan_, load.value)) return region.offset + byte;
  const TensorType& type = plan_.graph.type(load.value);
  if (size_of(type.dtype) != size_of(load.scalar.dtype())) return std::nullopt;
  auto position = exact_div(byte, size_of(type.dtype));
  if (!position) return std::nullopt;
  return element_address(region, delinearize(*position, type.shape));
}

Index PieceAddresses::store_address() const {
  return element_address(plan_.regions[node_.results[0]], piece_.write);
}

Footprint PieceAddresses::read_by(const Load& load) const {
  if (auto address = address_of(load)) {
    if (auto exact = Footprint::of_address(*address, size_of(load.scalar.dtype()))) return *exact;
  }
  return footprint_of(plan_, load.value);
}

Footprint PieceAddresses::written() const {
  if (kernel_.is_plain()) return footprint_of(plan_, node_.results[0]);
  auto exact = Footprint::of_address(store_address(), size_of(kernel_.result.dtype));
  return exact ? *exact : footprint_of(plan_, node_.results[0]);
}

bool PieceAddresses::loads_what_it_stores(const Load& load) const {
  return plan_.regions[load.value].storage == plan_.regions[node_.results[0]].storage &&
         size_of(load.scalar.dtype()) == size_of(kernel_.result.dtype) &&
         address_of(load) == store_address();
}

bool PieceAddresses::copies_nothing() const {
  Scalar body = piece_.body;
  while (body->op == ScalarOp::Bitcast) body = Scalar(body->args[0]);
  if (loads_.size() != 1 || loads_[0].scalar.get() != body.get()) return false;
  bool makes_bools =
      body.dtype() == DType::Bool && plan_.graph.type(loads_[0].value).dtype != DType::Bool;
  return !makes_bools && piece_.lookups.empty() && loads_what_it_stores(loads_[0]);
}

bool PieceAddresses::precedes_stores(const Load& load) const {
  if (load.stage) return stays_in_its_tile(load);
  if (!piece_.lookups.empty() || !loads_what_it_stores(load)) return false;
  // No other point may store there. That a result has no repeats is checked for every write.
  if (kernel_.is_plain()) return true;
  auto linear = as_affine(store_address(), piece_.axes);
  if (!linear) return false;
  std::vector<Footprint::Dimension> points;
  for (size_t d = 0; d < piece_.axes.size(); ++d) {
    points.push_back({piece_.axes[d].extent(), linear->strides[d]});
  }
  return Footprint(0, size_of(kernel_.result.dtype), points).has_no_repeats(facts_);
}

bool PieceAddresses::stays_in_its_tile(const Load& load) const {
  const tile::Schedule& schedule = *plan_.kernels[node_.results[0]].schedule;
  Indices cut;
  Indices followers;
  for (size_t d = 0; d < piece_.axes.size(); ++d) {
    const Index& axis = piece_.axes[d];
    if (axis.extent() == 1 || !schedule.cuts(number_, d)) continue;
    auto follower = follow_axis(kernel_, axis)[*load.stage];
    if (!follower) return false;
    cut.push_back(axis);
    followers.push_back(kernel_.locals[*load.stage].axes[*follower]);
  }
  if (cut.empty()) return true;
  auto address = address_of(load);
  auto read = address ? as_affine(*address, followers) : std::nullopt;
  auto stored = as_affine(store_address(), cut);
  if (!read || !stored || read->strides != stored->strides) return false;
  std::vector<Footprint::Dimension> grid;
  for (size_t d = 0; d < cut.size(); ++d) {
    if (stored->strides[d].uses_axes()) return false;
    grid.push_back({cut[d].extent(), stored->strides[d]});
  }
  auto read_cell = Footprint::of_address(read->offset, size_of(load.scalar.dtype()));
  auto stored_cell = Footprint::of_address(stored->offset, size_of(kernel_.result.dtype));
  return read_cell && stored_cell && read_cell->tiles_with(*stored_cell, grid, facts_);
}

}  // namespace insitu::check
