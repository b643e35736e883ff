#include "ragged/joins.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "ragged/lift.h"
#include "support/interruption.h"
#include "tile/sum_order.h"

namespace insitu {
namespace {

/// Weights must be this many times a row's own bytes, or copying the row costs more than it saves.
constexpr int64_t kLeastWeightsForRow = 4;
/// Calls of one row get a form for each of these counts. A register tile for more rows would be
/// partly idle, and a tile of fewer would read the weights again.
constexpr std::array<int64_t, 3> kFewRows = {2, 8, 32};
constexpr int64_t kManyRows = 256;

/// Whether the operand is a constant that every call reads at the same place.
bool is_fixed(const Plan& plan, ValueId operand) {
  const Region& region = plan.regions[operand];
  return plan.storages[region.storage].kind == Storage::Kind::Constant &&
         region.offset.is_constant() && std::ranges::all_of(region.strides, &Index::is_constant);
}

/// The bytes of the fixed operands that a sum reads, itself or through stages.
int64_t weight_bytes(const Kernel& kernel, const std::vector<bool>& fixed) {
  std::set<Source> summed;
  const auto add_loads = [&](const Scalar& node) {
    if (node->is_load()) summed.insert(node->source);
  };
  for_each_body(kernel, [&](const Scalar& body) {
    visit(body, [&](const Scalar& node) {
      if (node->op == ScalarOp::Reduce) visit(node, add_loads);
    });
  });
  for (size_t i = kernel.locals.size(); i-- > 0;) {
    if (summed.contains(Source::local(i))) visit(kernel.locals[i].body, add_loads);
  }
  int64_t bytes = 0;
  for (size_t i = 0; i < fixed.size(); ++i) {
    if (fixed[i] && summed.contains(Source::operand(i)))
      bytes += kernel.operands[i].byte_count().as_constant().value_or(0);
  }
  return bytes;
}

int64_t row_bytes(const Join& join) {
  Index bytes = join.kernel.result.byte_count();
  for (size_t i = 0; i < join.operands.size(); ++i) {
    if (!join.operands[i].is_shared) bytes = bytes + join.kernel.operands[i].byte_count();
  }
  return substitute(bytes, {joined_rows()}, {1}).constant_term();
}

/// Makes each leaf whose own schedule runs its lanes along a reduction do so in the same way.
void adopt_orders(tile::Statements& statements, const std::map<Source, tile::SumOrder>& orders) {
  for (tile::Statement& statement : statements) {
    auto* compute = std::get_if<tile::Compute>(&statement.op);
    if (compute == nullptr || !orders.contains(compute->destination)) continue;
    const tile::SumOrder& wanted = orders.at(compute->destination);
    tile::LoopNest& nest = compute->leaves.back().nest;
    if (wanted.reduced_columns == 0 || tile::sum_order(nest) == wanted) continue;
    if (nest.reduced_columns == 0) {
      nest = {.outer = std::vector<size_t>(compute->box.size())};
      std::iota(nest.outer.begin(), nest.outer.end(), 0);
    }
    // The register tile keeps its count of sums.
    nest.row_count = std::max<int64_t>(nest.row_count * nest.vectors / wanted.vectors, 1);
    nest.row_count = nest.rows.empty() ? 1 : nest.row_count;
    if (nest.last_rows == tile::LastRows::Shorter) nest.last_rows = tile::LastRows::Repeated;
    nest.reduced_columns = wanted.reduced_columns;
    nest.lanes = wanted.lanes;
    nest.vectors = wanted.vectors;
  }
}

class JoinFinder {
 public:
  JoinFinder(Plan& plan, const Target& target,
             const std::function<bool(const tile::Schedule&)>& is_proved)
      : plan_(plan), target_(target), is_proved_(is_proved) {}

  JoinRefusal add_join(const Node& node) {
    KernelPlan& planned = plan_.kernels[node.results[0]];
    std::vector<bool> fixed;
    for (const ValueId operand : node.operands) fixed.push_back(is_fixed(plan_, operand));
    const int64_t weights = weight_bytes(*node.kernel(), fixed);
    if (weights == 0) return JoinRefusal::NoWeights;
    std::variant<Join, JoinRefusal> lifted = lift_rows(*node.kernel(), fixed);
    if (const auto* refusal = std::get_if<JoinRefusal>(&lifted)) return *refusal;
    Join& join = std::get<Join>(lifted);
    if (weights < kLeastWeightsForRow * row_bytes(join)) return JoinRefusal::FewWeights;
    if (planned.waves) return JoinRefusal::InWaves;
    const auto [entry, is_new] =
        forms_.try_emplace({planned.schedule.get(), identity_of(join.kernel)});
    if (is_new) entry->second = find_forms(join, *planned.schedule);
    if (entry->second.empty()) return JoinRefusal::OtherOrder;
    join.forms = entry->second;
    planned.join = std::make_shared<const Join>(std::move(join));
    return JoinRefusal::None;
  }

 private:
  std::vector<Join::Form> find_forms(const Join& join, const tile::Schedule& own) const {
    const int64_t own_rows = plan_.graph.typical(product(extents_of(join.rows)));
    const std::map<Source, tile::SumOrder> orders = tile::sum_orders(own);
    std::vector<Join::Form> forms;
    const auto try_rows = [&](int64_t rows) {
      allow_interruption();
      const Graph sizes{.symbols = {{.size = joined_rows(), .typical = rows}}};
      tile::Schedule schedule = choose_schedule(
          join.kernel, target_, [&](const Index& size) { return sizes.typical(size); });
      adopt_orders(schedule.pieces[0].body, orders);
      if (tile::sum_orders(schedule) == orders && is_proved_(schedule))
        forms.push_back({rows, std::make_shared<const tile::Schedule>(std::move(schedule))});
    };
    if (own_rows == 1) {
      std::ranges::for_each(kFewRows, try_rows);
    } else {
      try_rows(kManyRows);
    }
    // At the call's own size, the search is likeliest to cut a long sum as it did there.
    if (forms.empty() && own_rows > 1) try_rows(own_rows);
    return forms;
  }

  Plan& plan_;
  const Target& target_;
  const std::function<bool(const tile::Schedule&)>& is_proved_;
  std::map<std::pair<const tile::Schedule*, Identity>, std::vector<Join::Form>> forms_;
};

}  // namespace

void find_joins(Plan& plan, const Target& target,
                const std::function<bool(const tile::Schedule&)>& is_proved) {
  JoinFinder finder(plan, target, is_proved);
  for_each_node(std::as_const(plan.graph.body), [&](const Node& node) {
    if (node.kernel() == nullptr) return;
    const JoinRefusal refusal = finder.add_join(node);
    plan.kernels[node.results[0]].join_refusal = refusal;
  });
}

}  // namespace insitu
