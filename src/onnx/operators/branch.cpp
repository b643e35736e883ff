#include "onnx/operators/blocks.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/loop.h"

namespace insitu::onnx {
namespace {

Items inline_branch(Call& call, bool taken) {
  call.ignore("then_branch");
  call.ignore("else_branch");
  return call.inline_graph(call.graph(taken ? "then_branch" : "else_branch"), {});
}

If import_branches(Call& call) {
  const auto block = [&](bool taken) {
    return ops::build_block(call.builder(), {}, [&](const ValueIds&) {
      return as_tensors(call, inline_branch(call, taken));
    });
  };
  If branches{block(true), block(false)};
  const std::vector<TensorType> a = types_of(call.builder(), branches.then_block.results);
  const std::vector<TensorType> b = types_of(call.builder(), branches.else_block.results);
  if (a.size() != b.size()) call.fail("its branches give {} and {} outputs", a.size(), b.size());
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].dtype == b[i].dtype && a[i].rank() == b[i].rank()) continue;
    call.fail("branches that give {} and {} are not supported: the rank and the type must agree",
              to_string(a[i]), to_string(b[i]));
  }
  return branches;
}

/// The results' types, with a new size for each dimension in which the branches differ. The sizes
/// must be bound before the If that gives those results, so `branches` become an If of their own,
/// of which the optimiser keeps only what decides the sizes.
std::vector<TensorType> bind_result_sizes(Builder& builder, ValueId condition, If branches) {
  std::vector<TensorType> types = types_of(builder, branches.then_block.results);
  const std::vector<TensorType> others = types_of(builder, branches.else_block.results);
  std::vector<std::pair<size_t, size_t>> differing;
  for (size_t i = 0; i < types.size(); ++i) {
    for (size_t d = 0; d < types[i].rank(); ++d) {
      if (types[i].shape[d] != others[i].shape[d]) differing.emplace_back(i, d);
    }
  }
  for (Block* block : {&branches.then_block, &branches.else_block}) {
    extend_block(builder, *block, {}, [&](const ValueIds&) {
      ValueIds sizes;
      for (const auto& [i, d] : differing) {
        sizes.push_back(ops::full(builder, {}, index_value(builder.shape(block->results[i])[d])));
      }
      return sizes;
    });
  }
  const ValueIds sizes = builder.add({.op = std::move(branches), .operands = {condition}},
                                     std::vector(differing.size(), TensorType{DType::I64, {}}));
  for (size_t k = 0; k < sizes.size(); ++k) {
    types[differing[k].first].shape[differing[k].second] = builder.bind_size(sizes[k]);
  }
  return types;
}

Items import_both_branches(Call& call, ValueId condition) {
  Builder& builder = call.builder();
  If branches = import_branches(call);
  std::vector<TensorType> types = types_of(builder, branches.then_block.results);
  if (types != types_of(builder, branches.else_block.results)) {
    prefer_known(call, condition, "results' shapes");
    types = bind_result_sizes(builder, condition, std::move(branches));
    branches = import_branches(call);
    for (Block* block : {&branches.then_block, &branches.else_block}) {
      extend_block(builder, *block, {}, [&](const ValueIds&) {
        ValueIds results = block->results;
        for (size_t i = 0; i < results.size(); ++i) {
          results[i] =
              restate_shape(builder, results[i], types[i].shape, "a branch's size changed");
        }
        return results;
      });
    }
  }
  const ValueIds results = builder.add({.op = std::move(branches), .operands = {condition}}, types);
  return {results.begin(), results.end()};
}

/// Takes the branch that ordinary sizes choose, and has each call check that its sizes do too.
Items assume_branch(Call& call, const Index& condition) {
  const int64_t usual = at_ordinary_sizes(condition);
  call.builder().require({.left = condition,
                          .right = usual,
                          .message = "these sizes choose a branch whose result has another rank",
                          .assumed = true});
  return inline_branch(call, usual != 0);
}

Items import_if(Call& call) {
  Builder& builder = call.builder();
  const ValueId condition = as_condition(call, call.input(0));
  if (const std::optional<double> known = constant_real(builder, condition)) {
    return inline_branch(call, *known != 0);
  }
  try {
    return import_both_branches(call, condition);
  } catch (const NeedsInputValues&) {
    throw;
  } catch (const Error&) {
    // The branches do not fit one If, but the one that is taken may be fine on its own.
    call.restore_origin();
    if (const std::optional<Indices> sizes = builder.try_elements(condition)) {
      return assume_branch(call, sizes->at(0));
    }
    prefer_known(call, condition, "results' ranks");
    throw;
  }
}

}  // namespace

void add_branch_operators(OperatorTable& table) {
  table.add("If", import_if).limits =
      "Branches whose results differ in rank need a condition that follows from sizes or from "
      "small inputs.";
}

}  // namespace insitu::onnx
