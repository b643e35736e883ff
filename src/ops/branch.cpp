#include "ops/branch.h"

#include <algorithm>

#include "ops/creation.h"

namespace insitu::ops {
namespace {

/// Computes sizes that only the branches know. They must be bound before the If whose results have
/// them, so `branches` become an If of their own, of which the optimiser keeps what decides them.
ValueIds sizes_from_branches(Builder& builder, ValueId condition, If branches,
                             const Indices& then_sizes, const Indices& else_sizes) {
  for (Block* block : {&branches.then_block, &branches.else_block}) {
    for_each_node(*block, [](Node& node) { node.requested_destination.reset(); });
    extend_block(builder, *block, {}, [&](const ValueIds&) {
      ValueIds sizes;
      for (const Index& size : block == &branches.then_block ? then_sizes : else_sizes) {
        sizes.push_back(full(builder, {}, index_value(size)));
      }
      return sizes;
    });
  }
  return builder.add({.op = std::move(branches), .operands = {condition}},
                     std::vector(then_sizes.size(), TensorType{DType::I64, {}}));
}

/// `x`, with the shape that the If gives it. Where a variant has fixed that shape, a branch that
/// cannot have it never runs.
ValueId as_result(Builder& builder, ValueId x, const TensorType& type) {
  for (size_t d = 0; d < type.rank(); ++d) {
    const Index& own = builder.shape(x)[d];
    if (provably_less(own, type.shape[d]) || provably_less(type.shape[d], own)) {
      return full(builder, type.shape, number(type.dtype, 0));
    }
  }
  return restate_shape(builder, x, type.shape, "a branch's size changed");
}

}  // namespace

bool branches_agree(const Builder& builder, const If& branches) {
  return std::ranges::equal(
      branches.then_block.results, branches.else_block.results, [&](ValueId a, ValueId b) {
        return builder.dtype(a) == builder.dtype(b) && builder.rank(a) == builder.rank(b);
      });
}

ValueIds add_branches(Builder& builder, ValueId condition, If branches,
                      const std::function<If()>& build_again) {
  std::vector<TensorType> types = types_of(builder, branches.then_block.results);
  const std::vector<TensorType> others = types_of(builder, branches.else_block.results);
  std::vector<Index*> differing;
  Indices then_sizes;
  Indices else_sizes;
  for (size_t i = 0; i < types.size(); ++i) {
    for (size_t d = 0; d < types[i].rank(); ++d) {
      if (types[i].shape[d] == others[i].shape[d]) continue;
      differing.push_back(&types[i].shape[d]);
      then_sizes.push_back(types[i].shape[d]);
      else_sizes.push_back(others[i].shape[d]);
    }
  }
  if (uses_inner_size(branches.then_block, then_sizes) ||
      uses_inner_size(branches.else_block, else_sizes)) {
    const ValueIds sizes =
        sizes_from_branches(builder, condition, std::move(branches), then_sizes, else_sizes);
    for (size_t k = 0; k < sizes.size(); ++k) *differing[k] = builder.bind_size(sizes[k]);
    branches = build_again();
    if (!branches_agree(builder, branches)) builder.fail("its branches differ in rank");
  } else {
    for (size_t k = 0; k < differing.size(); ++k) {
      const Scalar size =
          select(builder.at(condition, {}), index_value(then_sizes[k]), index_value(else_sizes[k]));
      *differing[k] = builder.bind_size(full(builder, {}, size));
    }
  }
  for (Block* block : {&branches.then_block, &branches.else_block}) {
    extend_block(builder, *block, {}, [&](const ValueIds&) {
      ValueIds results = block->results;
      for (size_t i = 0; i < results.size(); ++i) {
        results[i] = as_result(builder, results[i], types[i]);
      }
      return results;
    });
  }
  return builder.add({.op = std::move(branches), .operands = {condition}}, types);
}

bool guess_branch(Builder& builder, ValueId condition) {
  if (const std::optional<Indices> sizes = builder.try_elements(condition)) {
    return builder.guess(sizes->at(0), at_ordinary_sizes(sizes->at(0)) != 0);
  }
  const ValueId number = full(builder, {}, cast(DType::I64, builder.at(condition, {})));
  return builder.guess(builder.bind_size(number, Index(1)), true);
}

void stub_other_branch(Builder& builder, If& branches, bool taken) {
  const Block& kept = taken ? branches.then_block : branches.else_block;
  Block& other = taken ? branches.else_block : branches.then_block;
  extend_block(builder, other, {}, [&](const ValueIds&) {
    ValueIds results = other.results;
    for (size_t i = 0; i < results.size(); ++i) {
      TensorType type = builder.type(kept.results[i]);
      if (type.rank() == builder.rank(results[i])) continue;
      if (uses_inner_size(kept, type.shape)) type.shape.assign(type.rank(), 0);
      results[i] = full(builder, type.shape, number(type.dtype, 0));
    }
    return results;
  });
}

}  // namespace insitu::ops
