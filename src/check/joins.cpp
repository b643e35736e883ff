#include "check/joins.h"

#include <algorithm>
#include <set>

#include "check/tiles.h"
#include "tile/sum_order.h"

namespace insitu {
namespace {

class JoinChecker {
 public:
  JoinChecker(const Plan& plan, const Node& node)
      : plan_(plan),
        node_(node),
        own_(*node.kernel()),
        planned_(plan.kernels[node.results[0]]),
        join_(*planned_.join),
        joined_(join_.kernel) {}

  void check(std::set<std::pair<const tile::Schedule*, const tile::Schedule*>>& proved) {
    expect(own_.is_plain() && joined_.is_plain() && !planned_.waves && !join_.result.is_shared &&
               own_.operands.size() == joined_.operands.size() &&
               own_.locals.size() == joined_.locals.size() && !join_.forms.empty(),
           "both kernels are one plain piece over the same tensors");
    Indices result_rows;
    for (const std::optional<Index>& index : join_.result.row_indices) {
      if (index) result_rows.push_back(*index);
    }
    expect(result_rows == join_.rows, "the rows cover the result once");
    for (size_t i = 0; i < own_.operands.size(); ++i) check_operand(i);
    for (size_t i = 0; i < own_.locals.size(); ++i)
      check_body(own_.locals[i], joined_.locals[i], join_.stages[i]);
    check_body({own_.pieces[0].axes, own_.pieces[0].body},
               {joined_.pieces[0].axes, joined_.pieces[0].body}, join_.result);
    for (const Join::Form& form : join_.forms) {
      const tile::Schedule& schedule = *form.schedule;
      expect(identity_of(without_accumulators(schedule.kernel, joined_.locals.size())) ==
                 identity_of(joined_),
             "each form computes the joined kernel");
      if (!proved.emplace(&schedule, planned_.schedule.get()).second) continue;
      expect(!find_tile_fault(schedule), "each form's tiles are right");
      expect(tile::sum_orders(schedule) == tile::sum_orders(*planned_.schedule),
             "each form adds in the order of the call's own schedule");
    }
  }

 private:
  void expect(bool holds, const char* claim) const {
    if (!holds) {
      throw InternalError(fmt::format("of the joined form of {} it is unproved that {}",
                                      plan_.graph.values[node_.results[0]].name, claim));
    }
  }

  /// The list as a joined tensor has it: `row`, and then the entries that do not choose the row.
  static Indices as_joined(const Indices& list, const Join::Split& split, const Index& row) {
    if (split.is_shared) return list;
    Indices joined = {row};
    for (size_t d = 0; d < list.size(); ++d) {
      if (!split.row_indices.at(d)) joined.push_back(list[d]);
    }
    return joined;
  }

  void check_operand(size_t i) const {
    const Join::Split& split = join_.operands[i];
    const TensorType& own = own_.operands[i];
    expect(joined_.operands[i] == TensorType{own.dtype, as_joined(own.shape, split, joined_rows())},
           "a row of each operand is whole");
    const Region& region = plan_.regions[node_.operands[i]];
    expect(!split.is_shared || (plan_.storages[region.storage].kind == Storage::Kind::Constant &&
                                region.offset.is_constant() &&
                                std::ranges::all_of(region.strides, &Index::is_constant)),
           "a shared operand is the same in every call");
  }

  void check_body(const Stage& own, const Stage& joined, const Join::Split& split) {
    row_ = split.is_shared || joined.axes.empty() ? Index() : joined.axes[0];
    is_shared_ = split.is_shared;
    expect(joined.axes == as_joined(own.axes, split, row_) &&
               (is_shared_ || row_.extent() == joined_rows()),
           "each body keeps its axes within a row");
    own_rows_.clear();
    piece_rows_.clear();
    for (size_t d = 0; d < own.axes.size(); ++d) {
      if (!split.row_indices.at(d)) continue;
      const Index& row = *split.row_indices[d];
      expect(!is_shared_ && std::ranges::count(join_.rows, row) == 1 &&
                 row.extent() == own.axes[d].extent(),
             "each body's rows are the piece's");
      own_rows_.push_back(own.axes[d]);
      piece_rows_.push_back(row);
    }
    compared_.clear();
    compare(own.body, joined.body);
  }

  /// Whether the index has one value for all rows of all calls.
  bool ignores_rows(const Index& index) const {
    Indices sizes;
    collect_sizes(index.is_axis() ? index.extent() : index, sizes);
    return sizes.empty() &&
           std::ranges::none_of(own_rows_, [&](const Index& row) { return index.uses(row); });
  }

  void compare(const Scalar& own, const Scalar& joined) {
    if (!compared_.emplace(own.get(), joined.get()).second) return;
    const auto fields = [](const Scalar& x) {
      return std::tuple(x->op, x->dtype, x->bits, x->source, x->reducer, x->is_fallback,
                        x->args.size());
    };
    expect(fields(own) == fields(joined) && own->op != ScalarOp::Lookup &&
               own->op != ScalarOp::LoadBytes,
           "it has the same operations, and none that can fail");
    const Join::Split whole{.is_shared = true};
    const Join::Split& split = own->is_load() ? join_.split_of(own->source) : whole;
    expect(split.is_shared || !is_shared_, "a shared stage reads no row");
    expect(joined->indices == as_joined(own->indices, split, row_), "each load is of its own row");
    for (size_t d = 0; d < own->indices.size(); ++d) {
      const Index& index = own->indices[d];
      expect(split.is_shared || !split.row_indices[d]
                 ? ignores_rows(index)
                 : substitute(index, own_rows_, piece_rows_) == *split.row_indices[d],
             "nothing but the choice of a row depends on the row");
    }
    for (size_t i = 0; i < own->args.size(); ++i) compare(own->args[i], joined->args[i]);
  }

  const Plan& plan_;
  const Node& node_;
  const Kernel& own_;
  const KernelPlan& planned_;
  const Join& join_;
  const Kernel& joined_;

  // These describe the body in hand.
  bool is_shared_ = false;
  Index row_;
  Indices own_rows_;
  Indices piece_rows_;
  std::set<std::pair<const ScalarNode*, const ScalarNode*>> compared_;
};

}  // namespace

void check_joins(const Plan& plan) {
  std::set<std::pair<const tile::Schedule*, const tile::Schedule*>> proved;
  for_each_node(plan.graph.body, [&](const Node& node) {
    if (node.kernel() != nullptr && plan.kernels[node.results[0]].join)
      JoinChecker(plan, node).check(proved);
  });
}

}  // namespace insitu
