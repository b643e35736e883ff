#include "check/checker.h"

#include <algorithm>
#include <map>

#include "check/pieces.h"
#include "check/storages.h"
#include "check/tiles.h"
#include "check/waves.h"
#include "graph/mutation.h"

namespace insitu {
namespace {

using check::Footprint;
using check::PieceAddresses;
using check::reject;

/// Walks the steps in order and logs each write to each storage. A read finds the value that it
/// means if every write that can have run since that value was complete missed the bytes read.
class Walker {
 public:
  explicit Walker(const Plan& plan)
      : plan_(plan),
        graph_(plan.graph),
        facts_(plan.graph),
        values_(graph_.values.size()),
        storages_(plan.storages.size()),
        uses_(plan.storages.size()) {
    for (const Region& region : plan.regions) {
      if (region.storage.valid()) storages_[region.storage].holds_values = true;
    }
    for (const Symbol& symbol : graph_.symbols) {
      if (symbol.origin != Symbol::Origin::Input) late_sizes_[symbol.size.name()] = -1;
    }
    for (StorageId id : plan.storages.ids()) {
      if (plan.storages[id].kind != Storage::Kind::Heap) continue;
      late_arenas_[graph_.symbols[plan.storages[id].number].size.name()].push_back(id);
    }
    auto own = [&](ValueId input) { storages_[plan.regions[input].storage].is_given_up = true; };
    std::for_each(graph_.donated.begin(), graph_.donated.end(), own);
    for (const Carry& carry : graph_.carried) own(graph_.body.parameters[carry.input]);
  }

  void run() {
    walk(graph_.body, nullptr);
    check::check_arena(plan_, uses_, handovers_);
  }

 private:
  struct Write {
    int64_t time = 0;
    ValueId value;
    Footprint bytes;
  };
  struct StorageState {
    std::vector<Write> writes;
    int allocated_in = -1;  ///< The scope, if it is allocated during the call.
    bool holds_values = false;
    bool is_given_up = false;
  };
  struct ValueState {
    int scope = -1;
    size_t unchecked = 0;  ///< The first write that is not known to have missed it.
    std::optional<Footprint> bytes;
  };
  struct OpenLoop {
    int scope = 0;
    ValueIds outer_values;  ///< What the next trip will read again.
  };

  const std::string& name(ValueId value) const { return graph_.values[value].name; }
  bool is_open(int scope) const { return scope >= 0 && open_[scope]; }

  StorageId storage_of(ValueId value) const {
    StorageId id = plan_.regions[value].storage;
    if (!id.valid()) reject("{} has no storage", name(value));
    return id;
  }

  void expect_bound(const Index& index) const {
    if (!facts_.depends_on_data(index)) return;
    Indices sizes;
    collect_sizes(index, sizes);
    for (const Index& size : sizes) {
      auto late = late_sizes_.find(size.name());
      if (late != late_sizes_.end() && !is_open(late->second)) {
        reject("the size {} is used where it has no value", size.name());
      }
    }
  }

  bool is_dynamic(StorageId id) const {
    const Storage& storage = plan_.storages[id];
    return storage.kind == Storage::Kind::Heap || facts_.depends_on_data(storage.bytes);
  }

  void allocate(StorageId id) {
    expect_bound(plan_.storages[id].bytes);
    storages_[id].allocated_in = scope_;
  }

  void allocate_output(StorageId id) {
    bool is_heap = plan_.storages[id].kind == Storage::Kind::Heap;
    if (storages_[id].allocated_in < 0 && is_dynamic(id) && !is_heap) allocate(id);
  }

  /// Gives the size its value, and with that its late arena.
  void bind(const Index& size) {
    if (std::exchange(late_sizes_[size.name()], scope_) >= 0)
      reject("the size {} is bound twice", size.name());
    for (StorageId id : late_arenas_[size.name()]) allocate(id);
  }

  void touch(StorageId id) {
    if (is_dynamic(id) && !is_open(storages_[id].allocated_in)) {
      reject("storage {} is used where it may not be allocated", id.number);
    }
    if (uses_[id].first < 0) uses_[id].first = time_;
    uses_[id].last = time_;
  }

  void define(ValueId value) {
    if (values_[value].scope >= 0) reject("{} is defined twice", name(value));
    StorageId storage = storage_of(value);
    expect_bound(plan_.regions[value].offset);
    for (const Index& stride : plan_.regions[value].strides) expect_bound(stride);
    touch(storage);
    values_[value].scope = scope_;
    values_[value].unchecked = storages_[storage].writes.size();
  }

  const Footprint& bytes_of(ValueId value) {
    auto& bytes = values_[value].bytes;
    if (!bytes) bytes = check::footprint_of(plan_, value);
    return *bytes;
  }

  void expect_available(ValueId value) {
    if (graph_.values[value].constant && values_[value].scope < 0) values_[value].scope = 0;
    if (!is_open(values_[value].scope)) reject("{} is read where it is not defined", name(value));
    touch(storage_of(value));
  }

  /// With a `piece`, only its loads have to be intact.
  void read(ValueId value, const PieceAddresses* piece = nullptr) {
    expect_available(value);
    ValueState& state = values_[value];
    auto loop = std::find_if(loops_.begin(), loops_.end(),
                             [&](const OpenLoop& open) { return open.scope > state.scope; });
    if (loop != loops_.end()) loop->outer_values.push_back(value);

    const std::vector<Write>& writes = storages_[storage_of(value)].writes;
    for (size_t i = state.unchecked; i < writes.size(); ++i) {
      const Write& write = writes[i];
      if (misses_all_of(write, value)) {
        state.unchecked += static_cast<size_t>(state.unchecked == i);
      } else if (!is_in_other_branch(write.time) && !misses_loads(write, value, piece)) {
        reject("{} is read after {} may have overwritten it", name(value), name(write.value));
      }
    }
  }

  /// A piece's bytes are the fewer, but their bounds may be harder to prove than the result's.
  bool misses_all_of(const Write& write, ValueId value) {
    return write.bytes.is_apart_from(bytes_of(value), facts_) ||
           bytes_of(write.value).is_apart_from(bytes_of(value), facts_);
  }

  bool is_in_other_branch(int64_t time) const {
    return std::any_of(other_branches_.begin(), other_branches_.end(), [&](const check::Use& use) {
      return use.first <= time && time <= use.last;
    });
  }

  bool misses_loads(const Write& write, ValueId value, const PieceAddresses* piece) const {
    return piece != nullptr &&
           std::all_of(piece->loads().begin(), piece->loads().end(), [&](const auto& load) {
             return load.value != value || write.bytes.is_apart_from(piece->read_by(load), facts_);
           });
  }

  void expect_writable(ValueId result) {
    StorageId id = storage_of(result);
    const Storage& storage = plan_.storages[id];
    if (storage.kind == Storage::Kind::Constant ||
        (storage.kind == Storage::Kind::Input && !storages_[id].is_given_up)) {
      reject("{} is written to bytes that the program does not own", name(result));
    }
    if (!bytes_of(result).has_no_repeats(facts_)) {
      reject("elements of {} may share an address", name(result));
    }
    if (!bytes_of(result).lies_within(storage.bytes, facts_)) {
      reject("{} may be written outside its storage", name(result));
    }
  }

  void run_piece(const Node& node, size_t number) {
    ValueId result = node.results[0];
    PieceAddresses piece(plan_, node, number, facts_);
    for (const auto& load : piece.loads()) read(load.value, &piece);
    touch(storage_of(result));
    if (plan_.kernels[result].erased[number]) {
      if (!piece.copies_nothing()) reject("{} is not where its erased copy puts it", name(result));
      return;
    }
    Write write{time_, result, piece.written()};
    for (const auto& load : piece.loads()) {
      if (storage_of(load.value) != storage_of(result) || piece.precedes_stores(load) ||
          misses_all_of(write, load.value) ||
          write.bytes.is_apart_from(piece.read_by(load), facts_)) {
        continue;
      }
      reject("{} may overwrite {} before it has read it", name(result), name(load.value));
    }
    storages_[storage_of(result)].writes.push_back(std::move(write));
  }

  void run_kernel(const Node& node, const Kernel& kernel) {
    ValueId result = node.results[0];
    const KernelPlan& planned = plan_.kernels[result];
    if (planned.erased.size() != kernel.pieces.size() ||
        !is_scheduled(kernel, planned.schedule.get())) {
      reject("not every piece of {} is planned", name(result));
    }
    if (!late_sizes_.empty()) {
      for (const Index& size : sizes_of(kernel)) expect_bound(size);
    }
    bool runs = std::count(planned.erased.begin(), planned.erased.end(), false) > 0;
    if (runs) expect_writable(result);
    if (auto overlapped = planned.waves ? check::check_waves(plan_, node) : std::nullopt)
      handovers_[time_] = {*overlapped, storage_of(result)};
    bool has_scratch = runs && planned.schedule->scratch_bytes != 0;
    if (has_scratch) use_scratch(result, planned);
    for (size_t piece = 0; piece < kernel.pieces.size(); ++piece) {
      time_ += static_cast<int64_t>(piece > 0);
      run_piece(node, piece);
    }
    if (has_scratch) use_scratch(result, planned);
  }

  bool is_scheduled(const Kernel& kernel, const tile::Schedule* schedule) {
    if (schedule == nullptr) return false;
    auto [entry, fresh] = scheduled_.try_emplace(schedule);
    if (fresh)
      entry->second = identity_of(without_accumulators(schedule->kernel, kernel.locals.size()));
    return entry->second == identity_of(kernel);
  }

  void use_scratch(ValueId result, const KernelPlan& planned) {
    if (!planned.scratch) reject("{} has no scratch", name(result));
    const Storage& storage = plan_.storages[*planned.scratch];
    bool is_temporary = storage.kind == Storage::Kind::Arena || storage.kind == Storage::Kind::Heap;
    if (!is_temporary || storages_[*planned.scratch].holds_values ||
        !facts_.at_most(planned.schedule->scratch_bytes * thread_count(), storage.bytes)) {
      reject("the scratch of {} is too small, or not its own", name(result));
    }
    touch(*planned.scratch);
  }

  void run_builtin(const Node& node) {
    ValueId result = node.results[0];
    expect_writable(result);
    storages_[storage_of(result)].writes.push_back({time_, result, bytes_of(result)});
    bool is_dense = check::has_dense_strides(plan_, result);
    for (ValueId operand : node.operands) {
      read(operand);  // It reads throughout, so after its own write too.
      is_dense &= check::has_dense_strides(plan_, operand);
    }
    if (!is_dense) reject("the builtin for {} needs row-major tensors", name(result));
  }

  void expect_same_regions(std::span<const ValueId> values, const ValueIds& slots) const {
    for (size_t i = 0; i < slots.size(); ++i) {
      const Region& a = plan_.regions[values[i]];
      const Region& b = plan_.regions[slots[i]];
      if (a.storage != b.storage || a.offset != b.offset || a.strides != b.strides) {
        reject("{} is not in the slot of {}", name(values[i]), name(slots[i]));
      }
    }
  }

  void run_if(const Node& node, const If& branch) {
    expect_same_regions(branch.then_block.results, node.results);
    expect_same_regions(branch.else_block.results, node.results);
    int64_t start = time_ + 1;
    walk(branch.then_block, nullptr);
    other_branches_.push_back({start, time_});
    walk(branch.else_block, nullptr);
    other_branches_.pop_back();
    ++time_;
  }

  void run_loop(const Node& node, const Loop& loop) {
    expect_same_regions(std::span(node.operands).subspan(1), node.results);
    expect_same_regions(loop.body.parameters, node.results);
    expect_same_regions(loop.body.results, node.results);
    loops_.push_back({static_cast<int>(open_.size()), {node.operands[0]}});
    walk(loop.body, &loop);
    // Every trip makes the same writes, so a second look at what outlives one is the fixed point.
    ValueIds outer_values = std::move(loops_.back().outer_values);
    loops_.pop_back();
    for (ValueId value : outer_values) read(value);
    ++time_;
  }

  void run_node(const Node& node) {
    ++time_;
    for (ValueId result : node.results) allocate_output(storage_of(result));
    for (ValueId operand : node.operands) {
      // A kernel's operands count at the pieces that load them.
      bool is_early = !graph_.values[operand].constant && !is_open(values_[operand].scope);
      if (node.kernel() == nullptr || is_early) read(operand);
    }
    if (const Kernel* kernel = node.kernel()) {
      run_kernel(node, *kernel);
    } else if (const auto* call = std::get_if<BuiltinCall>(&node.op)) {
      for (const Index& parameter : call->parameters) expect_bound(parameter);
      run_builtin(node);
    } else if (const auto* binding = std::get_if<BindSize>(&node.op)) {
      bind(binding->size);
    } else if (const auto* require = std::get_if<Require>(&node.op)) {
      expect_bound(require->left);
      expect_bound(require->right);
    } else if (const auto* branch = std::get_if<If>(&node.op)) {
      run_if(node, *branch);
    } else if (const auto* loop = std::get_if<Loop>(&node.op)) {
      run_loop(node, *loop);
    }
    for (ValueId result : node.results) define(result);
  }

  void walk(const Block& block, const Loop* loop) {
    int outer = std::exchange(scope_, static_cast<int>(open_.size()));
    open_.push_back(true);
    ++time_;
    if (loop != nullptr) bind(loop->trip);
    for (ValueId parameter : block.parameters) define(parameter);
    for (const Node& node : block.nodes) {
      run_node(node);
      if (scope_ > 0 || graph_.carried.empty() || !can_fail(graph_, node, facts_)) continue;
      // A call that fails here must leave the state as it was.
      for (const Carry& carry : graph_.carried) {
        if (!is_mutated(graph_, carry)) read(block.parameters[carry.input]);
      }
    }
    ++time_;
    for (ValueId result : block.results) read(result);
    open_[scope_] = false;
    scope_ = outer;
  }

  const Plan& plan_;
  std::map<const tile::Schedule*, Identity> scheduled_;  ///< The kernel that each computes.
  const Graph& graph_;
  SizeFacts facts_;
  IdVector<ValueId, ValueState> values_;
  IdVector<StorageId, StorageState> storages_;
  IdVector<StorageId, check::Use> uses_;
  std::map<std::string, int> late_sizes_;  ///< The scope in which each has its value.
  std::map<std::string, std::vector<StorageId>> late_arenas_;
  std::map<int64_t, check::Handover> handovers_;  ///< By time.
  std::vector<bool> open_;                        ///< By scope, numbered as they are entered.
  std::vector<OpenLoop> loops_;
  std::vector<check::Use> other_branches_;
  int scope_ = -1;
  int64_t time_ = 0;
};

}  // namespace

std::optional<std::string> find_plan_fault(const Plan& plan) {
  try {
    check::check_interface(plan);
    Walker(plan).run();
  } catch (const check::Fault& fault) {
    return fault.message;
  }
  return std::nullopt;
}

void check_plan(const Plan& plan) {
  if (auto fault = find_plan_fault(plan))
    throw InternalError("the memory plan is wrong: " + *fault);
}

}  // namespace insitu
