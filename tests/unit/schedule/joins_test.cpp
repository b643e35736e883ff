// The checker of joined kernels must reject each way in which one could mix up its calls.

#include "check/joins.h"

#include <gtest/gtest.h>

#include "driver/pipeline.h"
#include "network.h"

namespace insitu::testing {
namespace {

/// The plan of x @ w + x, for x of [n, 64].
Plan plan_with_a_join() {
  Network net;
  Builder& b = net.builder;
  const ValueId x = b.input("x", {DType::F32, {b.input_size("n"), 64}});
  const ValueId y = net.add(ops::matmul(b, x, net.weights({64, 64}, 64)), x);
  return plan_graph(net.finish({y}), test_target(), {.ragged = true});
}

void expect_rejected(const std::function<void(Join&)>& damage, const std::string& claim) {
  Plan plan = plan_with_a_join();
  const auto planned = std::ranges::find_if(
      plan.kernels, [](const KernelPlan& each) { return each.join != nullptr; });
  ASSERT_NE(planned, plan.kernels.end());
  Join join = *planned->join;
  damage(join);
  planned->join = std::make_shared<const Join>(join);
  try {
    check_joins(plan);
    ADD_FAILURE() << "it passed without " << claim;
  } catch (const InternalError& error) {
    EXPECT_NE(std::string(error.what()).find(claim), std::string::npos) << error.what();
  }
}

Join::Split& rows_of_data(Join& join) {
  return *std::ranges::find(join.operands, false, &Join::Split::is_shared);
}

void change_schedule(Join& join, const std::function<void(tile::Compute&)>& change) {
  tile::Schedule schedule = *join.forms[0].schedule;
  change(std::get<tile::Compute>(schedule.pieces[0].body.back().op));
  join.forms[0].schedule = std::make_shared<const tile::Schedule>(schedule);
}

TEST(Joins, RejectALoadOfAnotherRow) {
  expect_rejected(
      [](Join& join) {
        rewrite_bodies(join.kernel, [&](const Scalar& node) {
          if (!node->is_load() || join.split_of(node->source).is_shared) return node;
          return load(node->source, node.dtype(), {0, node->indices[1]});
        });
      },
      "each load is of its own row");
}

TEST(Joins, RejectCopyingOtherRowsThanTheCallReads) {
  expect_rejected([](Join& join) { rows_of_data(join).row_indices[0] = 0; }, "the choice of a row");
}

TEST(Joins, RejectSharingOneCallsData) {
  expect_rejected([](Join& join) { rows_of_data(join).is_shared = true; }, "a row of each operand");
}

TEST(Joins, RejectOtherOperations) {
  expect_rejected([](Join& join) { join.kernel.pieces[0].body = -join.kernel.pieces[0].body; },
                  "the same operations");
}

TEST(Joins, RejectTilesThatLeaveRowsOut) {
  expect_rejected(
      [](Join& join) { change_schedule(join, [](tile::Compute& all) { all.box[0].extent = 1; }); },
      "tiles are right");
}

TEST(Joins, RejectAnotherOrderOfAddition) {
  expect_rejected(
      [](Join& join) {
        change_schedule(join, [](tile::Compute& all) {
          all.leaves[0].nest = {.outer = {0, 1}, .lanes = 4, .reduced_columns = 1};
        });
      },
      "adds in the order");
}

}  // namespace
}  // namespace insitu::testing
