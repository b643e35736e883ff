#include "check/waves.h"

#include <algorithm>

#include "index/constant_bounds.h"

namespace insitu::check {
namespace {

/// The addresses that a kernel's statements may load from one storage, in terms of its counters.
class LoadLister {
 public:
  LoadLister(const Plan& plan, const Node& node, StorageId storage)
      : plan_(plan),
        node_(node),
        schedule_(*plan.kernels[node.results[0]].schedule),
        program_(schedule_.pieces[0]),
        storage_(storage) {}

  /// While `counter` is at `value`: from the first byte to the last.
  std::vector<ConstantBounds> list(const Index& counter, const Index& value) {
    replacements_ = {{counter, value}};
    loads_.clear();
    list(program_.body);
    return loads_;
  }

 private:
  void list(const tile::Statements& statements) {
    for (const tile::Statement& statement : statements)
      std::visit([this](const auto& op) { list(op); }, statement.op);
  }

  void list(const tile::ChunkLoop& loop) { list(loop.body); }

  void list(const tile::SlidingLoop& loop) {
    position_ = {loop.position, here(program_.counters.back()) + loop.lead};
    list(loop.body);
  }

  void list(const tile::Accumulate& step) {
    const Stage& stage = schedule_.kernel.locals[step.stage];
    list(stage.body, stage.axes, program_.buffers[step.stage]->window);
  }

  void list(const tile::Compute& compute) {
    // A thread that starts a wave first runs the statement for the positions before its tile's.
    if (position_)
      replacements_[position_->first] = position_->second - Index::axis(compute.lead + 1);
    if (compute.destination == Source::result()) {
      const Piece& piece = schedule_.kernel.pieces[0];
      list(piece.body, piece.axes, compute.box);
    } else {
      const Stage& stage = schedule_.kernel.locals[compute.destination.number];
      list(stage.body, stage.axes, compute.box);
    }
  }

  Index here(const Index& index) const {
    return substitute(index, [&](const Index& variable) {
      auto found = replacements_.find(variable);
      return found == replacements_.end() ? std::nullopt : std::optional(found->second);
    });
  }

  void list(const Scalar& body, const Indices& axes, const tile::Box& box) {
    Indices point;
    for (const tile::Range& range : box)
      point.push_back(here(range.origin) + Index::axis(range.extent));
    visit(body, [&](const Scalar& load) {
      if (!load->is_load() || load->source.kind != Source::Kind::Operand) return;
      const Region& region = plan_.regions[node_.operands[load->source.number]];
      if (region.storage != storage_) return;
      if (load->op != ScalarOp::Load) reject("a kernel in waves reads its operand as bytes");
      Index address = region.offset + Index::axis(size_of(load.dtype()));
      for (size_t d = 0; d < load->indices.size(); ++d)
        address = address + substitute(load->indices[d], axes, point) * region.strides[d];
      auto bytes = constant_bounds(address);
      if (!bytes) reject("a kernel in waves reads at addresses that have no bound");
      loads_.push_back(*bytes);
    });
  }

  const Plan& plan_;
  const Node& node_;
  const tile::Schedule& schedule_;
  const tile::Program& program_;
  StorageId storage_;
  std::map<Index, Index> replacements_;
  std::optional<std::pair<Index, Index>> position_;  ///< Of the sliding loop, and its last value.
  std::vector<ConstantBounds> loads_;
};

/// The bytes of the result's storage that tiles store while `counter` is at `value`.
ConstantBounds stored_bytes(const Plan& plan, ValueId result, const Index& counter,
                            const Index& value) {
  const TensorType& type = plan.graph.type(result);
  const tile::Box& tile = plan.kernels[result].schedule->pieces[0].tile();
  Index address = plan.regions[result].offset + Index::axis(size_of(type.dtype));
  for (size_t d = 0; d < tile.size(); ++d) {
    auto points = constant_bounds(substitute(tile[d].origin, {counter}, {value}) +
                                  Index::axis(tile[d].extent));
    if (!points) reject("the tiles of a kernel in waves have no fixed sizes");
    Index count = min(type.shape[d], points->highest + 1) - points->lowest;
    address = address + (points->lowest + Index::axis(count)) * plan.regions[result].strides[d];
  }
  auto bytes = constant_bounds(address);
  if (!bytes) reject("a kernel in waves writes at addresses that have no bound");
  return *bytes;
}

/// The overlap of the result's storage with an operand's, and that operand's storage.
std::optional<std::pair<Storage::Overlap, StorageId>> find_overlap(const Plan& plan,
                                                                   const Node& node) {
  const StorageId written = plan.regions[node.results[0]].storage;
  for (ValueId operand : node.operands) {
    const StorageId read = plan.regions[operand].storage;
    for (const Storage::Overlap& overlap : plan.storages[std::max(read, written)].overlaps) {
      if (overlap.lower == std::min(read, written)) return std::pair(overlap, read);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<StorageId> check_waves(const Plan& plan, const Node& node) {
  const ValueId result = node.results[0];
  const std::string& name = plan.graph.values[result].name;
  const KernelPlan& planned = plan.kernels[result];
  const Waves& waves = planned.waves.value();
  const Indices counts = extents_of(planned.schedule->pieces[0].counters);
  if (!node.kernel()->is_plain() || waves.counter >= counts.size() || waves.steps < 1 ||
      !std::ranges::all_of(counts, &Index::is_constant) || product(counts) == 0 ||
      planned.schedule->tile_count(0) != product(counts) ||
      product({counts.begin(), counts.begin() + static_cast<ptrdiff_t>(waves.counter)}) != 1) {
    reject("the waves of {} are no runs of its tiles", name);
  }
  const auto found = find_overlap(plan, node);
  if (!found) return std::nullopt;
  const auto& [overlap, read] = *found;
  const auto read_bytes = plan.storages[read].bytes.as_constant();
  if (!read_bytes) reject("{} overlaps a storage of no fixed size", name);

  const Index& counter = planned.schedule->pieces[0].counters[waves.counter];
  const int64_t steps = counts[waves.counter].constant_term();
  std::vector<Index> order;
  for (int64_t first = 0; first < steps; first += waves.steps)
    order.push_back(first + Index::axis(std::min(waves.steps, steps - first)));
  if (waves.are_reversed) std::ranges::reverse(order);

  // The upper storage may lie still higher, so what is read must be clear on that side.
  LoadLister lister(plan, node, read);
  ConstantBounds stored{INT64_MAX, -1};
  for (const Index& wave : order) {
    const ConstantBounds fresh = stored_bytes(plan, result, counter, wave);
    stored = {std::min(stored.lowest, fresh.lowest), std::max(stored.highest, fresh.highest)};
    for (const ConstantBounds& load : lister.list(counter, wave)) {
      const bool is_clear =
          overlap.lower == read
              ? std::min(load.highest, *read_bytes - 1) - overlap.distance < stored.lowest
              : stored.highest - overlap.distance < std::max<int64_t>(load.lowest, 0);
      if (!is_clear) reject("a wave of {} may overwrite what is still to be read", name);
    }
  }
  return read;
}

}  // namespace insitu::check
