#include "ops/branch.h"

#include <algorithm>
#include <array>

#include "onnx/operators/blocks.h"
#include "onnx/sequences.h"
#include "onnx/table.h"
#include "onnx/values.h"

namespace insitu::onnx {
namespace {

Items inline_branch(Call& call, bool taken) {
  call.ignore("then_branch");
  call.ignore("else_branch");
  return call.inline_graph(call.graph(taken ? "then_branch" : "else_branch"), {});
}

/// Gives nothing if one If cannot give the results of both branches.
std::optional<Items> import_both_branches(Call& call, ValueId condition) {
  Builder& builder = call.builder();
  std::array<Items, 2> items;
  const auto is_held = [&](const Item& item) {
    return std::holds_alternative<ValueId>(item) || held_length(builder, item);
  };
  // Each branch gives its sequences in the form that the other last gave, if that is more general.
  const auto block = [&](bool taken) {
    return ops::build_block(builder, {}, [&](const ValueIds&) {
      const Items& others = items.at(taken ? 1 : 0);
      Items& given = items.at(taken ? 0 : 1) = inline_branch(call, taken);
      for (size_t i = 0; i < std::min(given.size(), others.size()); ++i) {
        if (held_length(builder, others[i])) given[i] = held_like(builder, given[i], others[i]);
      }
      return std::ranges::all_of(given, is_held) ? tensors_in(call, given) : ValueIds();
    });
  };
  const auto both = [&] { return If{block(true), block(false)}; };
  const auto same_forms = [&] {
    return std::ranges::equal(items[0], items[1], {}, &Item::index, &Item::index);
  };
  If branches = both();
  if (items[0].size() != items[1].size()) {
    call.fail("its branches give {} and {} outputs", items[0].size(), items[1].size());
  }
  if (!same_forms()) branches.then_block = block(true);
  if (!same_forms() || !std::ranges::all_of(items[0], is_held)) return {};
  const std::vector<TensorType> a = ops::types_of(builder, branches.then_block.results);
  const std::vector<TensorType> b = ops::types_of(builder, branches.else_block.results);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].dtype == b[i].dtype) continue;
    call.fail("its branches give {} and {}, but must agree in type", to_string(a[i]),
              to_string(b[i]));
  }
  if (!ops::branches_agree(builder, branches)) return {};
  if (a != b) prefer_known(call, condition, "results' shapes");
  const ValueIds results = ops::add_branches(builder, condition, std::move(branches), both);
  return with_tensors(items[0], results);
}

Items import_if(Call& call) {
  Builder& builder = call.builder();
  const ValueId condition = as_condition(call, call.input(0));
  if (const std::optional<double> known = constant_real(builder, condition)) {
    return inline_branch(call, *known != 0);
  }
  try {
    if (std::optional<Items> results = import_both_branches(call, condition)) return *results;
  } catch (const NeedsInputValues&) {
    throw;
  } catch (const Error&) {
    // A branch may be valid only at the sizes, or for the inputs, that choose it.
    call.restore_origin();
    if (!builder.try_elements(condition)) {
      prefer_known(call, condition, "results' ranks");
      throw;
    }
  }
  if (!builder.try_elements(condition)) prefer_known(call, condition, "results' ranks");
  return inline_branch(call, ops::guess_branch(builder, condition));
}

}  // namespace

void add_branch_operators(OperatorTable& table) {
  table.add("If", import_if).limits =
      "Where the branches differ in rank, each is compiled when a call first takes it, and in a "
      "loop every trip must take the same.";
}

}  // namespace insitu::onnx
