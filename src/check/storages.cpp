#include "check/storages.h"

#include <algorithm>
#include <map>
#include <set>

#include "check/pieces.h"
#include "runtime/abi.h"

namespace insitu::check {
namespace {

using Kind = Storage::Kind;

/// -1 for the arena itself, and its symbol's position for a late one.
std::optional<int64_t> arena_of(const Storage& storage) {
  if (storage.kind == Kind::Arena) return -1;
  return storage.kind == Kind::Heap ? std::optional<int64_t>(storage.number) : std::nullopt;
}

void expect_home(const Plan& plan, ValueId value, Kind kind, size_t number, const Indices& shape) {
  const Value& described = plan.graph.values[value];
  if (!plan.regions[value].storage.valid()) reject("{} has no storage", described.name);
  const Storage& storage = plan.storages[plan.regions[value].storage];
  if (storage.kind != kind || storage.number != number || !has_layout(plan, value, shape) ||
      storage.bytes != product(shape) * size_of(described.type.dtype)) {
    reject("{} is not where the caller has it", described.name);
  }
}

void check_storage_table(const Plan& plan) {
  SizeFacts facts(plan.graph);
  std::map<Kind, size_t> counts{{Kind::Input, plan.graph.body.parameters.size()},
                                {Kind::Output, plan.graph.body.results.size()},
                                {Kind::Constant, plan.constants.size()}};
  std::set<std::pair<Kind, size_t>> given;
  for (StorageId id : plan.storages.ids()) {
    const Storage& storage = plan.storages[id];
    if (counts.contains(storage.kind) && (storage.number >= counts[storage.kind] ||
                                          !given.emplace(storage.kind, storage.number).second)) {
      reject("storage {} has no bytes of its own", id.number);
    }
    if (storage.kind == Kind::Arena && facts.depends_on_data(storage.bytes)) {
      reject("the size of storage {} is not known before the call", id.number);
    }
    if (storage.kind == Kind::Heap &&
        (storage.number >= plan.graph.symbols.size() ||
         plan.graph.symbols[storage.number].origin == Symbol::Origin::Input)) {
      reject("storage {} waits for no size that data decides", id.number);
    }
    std::vector<StorageId> lowers = storage.below;
    for (const auto& [lower, distance] : storage.overlaps) {
      lowers.push_back(lower);
      if (distance <= 0 || distance % abi::kArenaAlignment != 0)
        reject("storage {} is not aligned above the one that it overlaps", id.number);
    }
    for (StorageId lower : lowers) {
      if (lower >= id || !arena_of(storage) ||
          arena_of(plan.storages[lower]) != arena_of(storage)) {
        reject("storage {} cannot lie below storage {}", lower.number, id.number);
      }
    }
  }
}

void check_region_table(const Plan& plan) {
  const Graph& graph = plan.graph;
  if (plan.regions.size() != graph.values.size()) reject("not every value has a region");
  for (ValueId id : graph.values.ids()) {
    const Region& region = plan.regions[id];
    const Value& value = graph.values[id];
    if (!region.storage.valid()) continue;
    if (static_cast<size_t>(region.storage.number) >= plan.storages.size() ||
        region.strides.size() != value.type.rank()) {
      reject("the region of {} is malformed", value.name);
    }
    const auto& parameters = graph.body.parameters;
    if (!value.constant || (plan.storages[region.storage].kind == Kind::Input &&
                            std::count(parameters.begin(), parameters.end(), id) > 0)) {
      continue;
    }
    size_t number = plan.storages[region.storage].number;
    expect_home(plan, id, Kind::Constant, number, value.type.shape);
    if (plan.constants[number].data != value.constant->data) {
      reject("{} lies in another constant", value.name);
    }
  }
}

/// Answers whether one storage lies below another, directly or not.
class Stacking {
 public:
  explicit Stacking(const Plan& plan) : below_(plan.storages.size()), seen_(plan.storages.size()) {
    for (StorageId id : plan.storages.ids()) {
      below_[id] = plan.storages[id].below;
      std::sort(below_[id].begin(), below_[id].end());
      bool continues = !below_[id].empty() && below_[id].back().number == id.number - 1;
      stack_bottom_.add(continues ? stack_bottom_[below_[id].back()] : id);
    }
  }

  bool is_below(StorageId lower, StorageId upper) {
    ++query_;
    for (std::vector<StorageId> open{upper}; !open.empty();) {
      StorageId id = open.back();
      open.pop_back();
      auto next = std::lower_bound(below_[id].begin(), below_[id].end(), lower);
      if (stack_bottom_[id] <= lower || (next != below_[id].end() && *next == lower)) return true;
      for (; next != below_[id].end(); ++next) {
        if (std::exchange(seen_[*next], query_) != query_) open.push_back(*next);
      }
    }
    return false;
  }

 private:
  IdVector<StorageId, std::vector<StorageId>> below_;
  /// The lowest id from which each storage rests on the one before it, up to this one.
  IdVector<StorageId, StorageId> stack_bottom_;
  IdVector<StorageId, int64_t> seen_;
  int64_t query_ = 0;
};

}  // namespace

void check_interface(const Plan& plan) {
  check_storage_table(plan);
  check_region_table(plan);
  const Graph& graph = plan.graph;
  std::set<size_t> carried_inputs;
  std::set<size_t> carried_outputs;
  for (const Carry& carry : graph.carried) {
    ValueId input = graph.body.parameters[carry.input];
    for (ValueId value : {input, graph.body.results[carry.output]}) {
      expect_home(plan, value, Kind::Input, carry.input, capacity_of(graph.type(input)));
    }
    carried_inputs.insert(carry.input);
    carried_outputs.insert(carry.output);
  }
  for (size_t i = 0; i < graph.body.parameters.size(); ++i) {
    ValueId input = graph.body.parameters[i];
    if (!carried_inputs.contains(i))
      expect_home(plan, input, Kind::Input, i, graph.type(input).shape);
  }
  for (size_t i = 0; i < graph.body.results.size(); ++i) {
    ValueId output = graph.body.results[i];
    if (carried_outputs.contains(i)) continue;
    expect_home(plan, output, Kind::Output, i, graph.type(output).shape);
  }
}

void check_arena(const Plan& plan, const IdVector<StorageId, Use>& uses,
                 const std::map<int64_t, Handover>& handovers) {
  std::multimap<int64_t, StorageId> starts;
  for (StorageId id : plan.storages.ids()) {
    if (arena_of(plan.storages[id]) && uses[id].first >= 0) starts.emplace(uses[id].first, id);
  }
  // Those in use in each arena form one stack, in the order of their ids, if each fits between its
  // neighbours. One pair at a time may overlap, so there the next neighbours count too.
  Stacking stacking(plan);
  std::map<std::optional<int64_t>, std::set<StorageId>> stacks;
  auto stack_of = [&](StorageId id) -> auto& { return stacks[arena_of(plan.storages[id])]; };
  std::multimap<int64_t, StorageId> ends;
  auto expect_below = [&](StorageId lower, StorageId upper) {
    const int64_t time = std::max(uses[lower].first, uses[upper].first);
    if (auto found = handovers.find(time); found != handovers.end()) {
      const auto [read, written] = found->second;
      if (std::min(read, written) == lower && std::max(read, written) == upper &&
          uses[read].last == time && uses[written].first == time) {
        return;
      }
    }
    if (stacking.is_below(lower, upper)) return;
    reject("storages {} and {} are in use together, and may overlap", lower.number, upper.number);
  };
  for (auto [time, id] : starts) {
    for (; !ends.empty() && ends.begin()->first < time; ends.erase(ends.begin())) {
      stack_of(ends.begin()->second).erase(ends.begin()->second);
    }
    std::set<StorageId>& stack = stack_of(id);
    auto lower = stack.insert(id).first;
    auto upper = std::next(lower);
    for (int reach = handovers.contains(time) ? 2 : 1; reach > 0; --reach) {
      if (lower != stack.begin()) expect_below(*--lower, id);
      if (upper != stack.end()) expect_below(id, *upper++);
    }
    ends.emplace(uses[id].last, id);
  }
}

}  // namespace insitu::check
