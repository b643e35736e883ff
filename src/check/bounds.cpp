#include "check/bounds.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "check/conditions.h"
#include "check/trend.h"
#include "graph/size_facts.h"
#include "index/facts.h"
#include "kernel/small_index.h"

namespace insitu {
namespace {

/// The most cases in which one access is proved, over all the guards around it.
constexpr size_t kMostCases = 16;

void assume_requirement(Facts& facts, const Require& required) {
  facts.assume_at_most(required.left, required.right);
  if (required.relation == Require::Relation::Equal)
    facts.assume_at_most(required.right, required.left);
}

/// How many values an index of the load may take.
Index extent_for(const ScalarNode& load, const TensorType& type, size_t d) {
  if (load.op == ScalarOp::Load) return type.shape[d];
  return max(type.byte_count() - size_of(load.dtype) + 1, 0);
}

void collect_divisors(const Index& index, Indices& divisors) {
  for (const Term& term : index.terms()) {
    for (const Atom& atom : term.atoms) {
      if (atom->kind == AtomKind::Size || atom->kind == AtomKind::Axis) continue;
      const bool divides = atom->kind == AtomKind::FloorDiv || atom->kind == AtomKind::Mod;
      if (divides && !atom->right.is_constant()) divisors.push_back(atom->right);
      collect_divisors(atom->left, divisors);
      collect_divisors(atom->right, divisors);
    }
  }
}

/// Walks one kernel with what is known at each of its nodes.
class KernelSecurer {
 public:
  KernelSecurer(Kernel& kernel, Facts& facts) : kernel_(kernel), facts_(facts) {}

  void run() {
    for (const Stage& stage : kernel_.locals) within(stage.axes, [&] { walk(stage.body); });
    for (Piece& piece : kernel_.pieces) within(piece.axes, [&] { secure_piece(piece, 0); });
    if (!unproved_.empty())
      rewrite_bodies(kernel_, [&](const Scalar& node) { return with_lookups(node); });
  }

  std::vector<Require> requirements;
  /// The first index that is tested at each element, and its extent.
  std::optional<std::pair<Index, Index>> tested;

 private:
  /// Runs `body` where each of these indices is at least zero.
  void where(const Indices& nonnegative, const std::function<void()>& body) {
    const size_t mark = facts_.mark();
    const size_t outer = local_facts_.size();
    for (const Index& fact : nonnegative) {
      facts_.assume(fact);
      local_facts_.push_back(fact);
    }
    scopes_.emplace_back();
    body();
    scopes_.pop_back();
    local_facts_.resize(outer);
    facts_.rewind(mark);
  }

  /// Runs `body` at every point of these axes, of which there then is one.
  void within(const Indices& axes, const std::function<void()>& body) {
    Indices last_steps;
    for (const Index& axis : axes) last_steps.push_back(axis.extent() - 1);
    loops_.insert(loops_.end(), axes.begin(), axes.end());
    where(last_steps, body);
    loops_.resize(loops_.size() - axes.size());
  }

  void secure_piece(Piece& piece, size_t lookups_done) {
    if (lookups_done < piece.lookups.size()) {
      const LookupAxis next = piece.lookups[lookups_done];
      walk(next.position);
      return where({next.axis.extent() - 1}, [&] { secure_piece(piece, lookups_done + 1); });
    }
    walk(piece.body);
    for (size_t d = 0; d < piece.write.size(); ++d) {
      const Index& extent = kernel_.result.shape[d];
      if (secure(piece.write[d], extent)) continue;
      piece.lookups.push_back({Index::axis(extent), index_value(piece.write[d])});
      piece.write[d] = piece.lookups.back().axis;
    }
  }

  void walk(const Scalar& node) {
    // What holds with fewer facts holds here too.
    const auto has_node = [&](const Scope& scope) { return scope.nodes.contains(node.get()); };
    if (std::ranges::any_of(scopes_, has_node)) return;
    scopes_.back().nodes.insert(node.get());
    if (node->is_load()) {
      const TensorType type = kernel_.type_of(node->source);
      for (size_t d = 0; d < node->indices.size(); ++d) {
        if (!secure(node->indices[d], extent_for(*node, type, d))) unproved_[node.get()].insert(d);
      }
    } else if (node->op == ScalarOp::Reduce) {
      within(node->indices, [&] { walk(node->args[0]); });
    } else if (node->op == ScalarOp::Lookup) {
      walk(node->args[0]);
      where({node->indices[0].extent() - 1}, [&] { walk(node->args[1]); });
    } else if (node->op == ScalarOp::Guard) {
      walk(node->args[0]);
      node->is_fallback ? walk(node->args[1]) : walk_side(node->args[0], true, node->args[1]);
      walk_side(node->args[0], false, node->args[2]);
    } else {
      for (const Scalar& arg : node->args) walk(arg);
    }
  }

  void walk_side(const Scalar& condition, bool outcome, const Scalar& side) {
    if (side->op == ScalarOp::Constant) return;
    const std::vector<check::Case> cases = check::cases_of(condition, outcome, cases_left_);
    const size_t cases_before = std::exchange(cases_left_, cases_left_ / cases.size());
    const bool was_guarded = std::exchange(is_guarded_, true);
    for (const check::Case& each : cases) where(each, [&] { walk(side); });
    is_guarded_ = was_guarded;
    cases_left_ = cases_before;
  }

  /// Whether the index is in [0, extent), given the requirements that this may add.
  bool secure(const Index& index, const Index& extent) {
    if (index.is_axis() && index.extent() == extent) return true;
    if (!scopes_.back().accesses.emplace(index, extent).second && !tested) return true;
    Indices divisors;
    collect_divisors(index, divisors);
    const auto is_positive = [&](const Index& divisor) {
      return secure_claim(1, divisor, "these sizes make it divide an index by zero");
    };
    const bool is_secure =
        std::ranges::all_of(divisors, is_positive) &&
        secure_claim(-index, 0, "these sizes make it reach before the start of a dimension") &&
        secure_claim(index + 1, extent, "these sizes make it reach past the end of a dimension");
    if (!is_secure && !tested) tested = {index, extent};
    return is_secure;
  }

  /// Whether `left <= right` at every point that runs.
  bool secure_claim(const Index& left, const Index& right, const char* message) {
    if (facts_.implies(right - left)) return true;
    const auto is_false = [&](const Index& fact) { return facts_.implies(-fact - 1); };
    if (std::ranges::any_of(local_facts_, is_false)) return true;
    // A guard may keep a corner from running, and a requirement must refuse no valid call.
    if (is_guarded_) return false;
    Index farthest = left;
    for (const Index& axis : loops_) {
      const check::Trend trend = check::trend_of(farthest, axis, facts_);
      if (trend == check::Trend::Unknown) return false;
      if (trend == check::Trend::Flat) continue;
      farthest =
          substitute(farthest, {axis}, {trend == check::Trend::Rising ? axis.extent() - 1 : 0});
    }
    if (farthest.uses_axes() || right.uses_axes()) return false;
    if (farthest != left && facts_.implies(right - farthest)) return true;
    facts_.assume(right - farthest);
    Index has_points = 1;
    for (const Index& axis : loops_) has_points = has_points * min(max(axis.extent(), 0), 1);
    requirements.push_back(
        {Require::Relation::AtMost, farthest * has_points, right * has_points, message});
    return true;
  }

  Scalar with_lookups(const Scalar& node) const {
    const auto found = unproved_.find(node.get());
    if (found == unproved_.end()) return node;
    const std::vector<size_t> dimensions(found->second.begin(), found->second.end());
    const TensorType type = kernel_.type_of(node->source);
    const std::function<Scalar(ScalarNode, size_t)> look_up = [&](ScalarNode load, size_t done) {
      if (done == dimensions.size()) return Scalar(std::move(load));
      const size_t d = dimensions[done];
      return lookup(index_value(load.indices[d]), extent_for(load, type, d), [&](const Index& i) {
        load.indices[d] = i;
        return look_up(load, done + 1);
      });
    };
    return look_up(*node, 0);
  }

  /// What has been met under one set of facts.
  struct Scope {
    std::unordered_set<const ScalarNode*> nodes;
    std::set<std::pair<Index, Index>> accesses;
  };

  Kernel& kernel_;
  Facts& facts_;
  std::vector<Scope> scopes_;
  Indices local_facts_;
  Indices loops_;  ///< The axes around the node in hand that take every one of their values.
  bool is_guarded_ = false;
  size_t cases_left_ = kMostCases;
  std::map<const ScalarNode*, std::set<size_t>> unproved_;  ///< Each load, with its dimensions.
};

class GraphSecurer {
 public:
  explicit GraphSecurer(Graph& graph) : graph_(graph) {}

  BoundsTests run() {
    // A call tests these before its first kernel, wherever they stand.
    const SizeFacts sizes(graph_);
    for (const Node& node : graph_.body.nodes) {
      const auto* required = std::get_if<Require>(&node.op);
      if (required != nullptr && !sizes.depends_on_data(required->left) &&
          !sizes.depends_on_data(required->right))
        assume_requirement(facts_, *required);
    }
    secure_block(graph_.body, {});
    return tests_;
  }

 private:
  /// What is settled for the rest of a block, and for the blocks within it.
  struct Settled {
    std::unordered_set<Identity> kernels;
    std::set<std::pair<Index, Index>> requirements;
  };

  void secure_block(Block& block, const Indices& nonnegative) {
    const size_t mark = facts_.mark();
    for (const Index& fact : nonnegative) facts_.assume(fact);
    Settled settled;
    std::vector<Node> nodes;
    for (Node& node : block.nodes) {
      if (node.kernel() != nullptr) {
        secure_kernel(node, settled, nodes);
      } else if (const auto* required = std::get_if<Require>(&node.op)) {
        assume_requirement(facts_, *required);
        settled.requirements.emplace(required->left, required->right);
      } else if (const auto* bound = std::get_if<BindSize>(&node.op)) {
        const Symbol& symbol = *std::ranges::find(graph_.symbols, bound->size, &Symbol::size);
        if (symbol.bound) facts_.assume(*symbol.bound - symbol.size);
      }
      for (Block* inner : node.blocks()) secure_block(*inner, facts_within(node));
      nodes.push_back(std::move(node));
    }
    block.nodes = std::move(nodes);
    facts_.rewind(mark);
  }

  /// A loop's body runs only for the trips below its count.
  Indices facts_within(const Node& node) const {
    const auto* loop = std::get_if<Loop>(&node.op);
    if (loop == nullptr) return {};
    if (const std::optional<Tensor>& known = graph_.values[node.operands[0]].constant) {
      int64_t trips = 0;
      std::copy_n(known->data, sizeof trips, reinterpret_cast<std::byte*>(&trips));
      return {Index(std::max<int64_t>(trips, 1) - 1) - loop->trip};
    }
    const auto count = counts_.find(node.operands[0]);
    return count == counts_.end() ? Indices() : Indices{count->second - 1 - loop->trip};
  }

  void secure_kernel(Node& node, Settled& settled, std::vector<Node>& before) {
    Kernel& kernel = *node.kernel();
    if (kernel.is_plain() && kernel.result.rank() == 0) {
      if (auto count = as_small_index(kernel.pieces[0].body)) counts_[node.results[0]] = *count;
    }
    Identity identity = identity_of(kernel);
    if (settled.kernels.contains(identity)) return;
    KernelSecurer securer(kernel, facts_);
    securer.run();
    for (Require& required : securer.requirements) {
      if (!settled.requirements.emplace(required.left, required.right).second) continue;
      required.message = node.label + ": " + required.message;
      before.push_back({.op = std::move(required), .label = node.label, .place = node.place});
      ++tests_.of_sizes;
    }
    if (!securer.tested) {
      settled.kernels.insert(std::move(identity));
      return;
    }
    tests_.of_elements.push_back(
        fmt::format("{} tests an index at each element, since it is unproved that 0 <= {} < {}",
                    graph_.values[node.results[0]].name, to_string(securer.tested->first),
                    to_string(securer.tested->second)));
  }

  Graph& graph_;
  Facts facts_;
  std::map<ValueId, Index> counts_;  ///< The scalars that are formulas of sizes.
  BoundsTests tests_;
};

}  // namespace

BoundsTests secure_bounds(Graph& graph) { return GraphSecurer(graph).run(); }

}  // namespace insitu
