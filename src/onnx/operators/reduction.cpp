#include "ops/reduction.h"

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

/// `axes_moved_in` is the opset from which the axes are an input.
ops::Over reduced_axes(Call& call, int64_t axes_moved_in = 18) {
  ops::Over over{attribute_or_input(call, "axes", 1, axes_moved_in).value_or(Integers()),
                 call.flag("keepdims", true)};
  const bool empty_is_none = call.opset() >= axes_moved_in && call.flag("noop_with_empty_axes");
  if (over.axes.empty() && !empty_is_none) {
    over.axes = ops::axes_from(0, call.builder().rank(call.input(0)));
  }
  return over;
}

template <ScalarOp reducer, int64_t axes_moved_in = 18>
ValueId import_reduce(Call& call) {
  return ops::reduce(call.builder(), reducer, call.input(0), reduced_axes(call, axes_moved_in));
}

/// Applies `reduction` in float32 to half-width floats, and in float64 to integers.
ValueId in_floats(Call& call, const std::function<ValueId(ValueId, const ops::Over&)>& reduction) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const DType dtype = builder.dtype(x);
  const DType working = is_float(dtype) ? ops::working_type(dtype) : DType::F64;
  const ops::Over over = reduced_axes(call);
  if (working == dtype) return reduction(x, over);
  return ops::cast(builder, reduction(ops::cast(builder, x, working), over), dtype);
}

Scalar squared(const Scalar& x) { return x * x; }
Scalar magnitude(const Scalar& x) { return unary(ScalarOp::Abs, x); }
Scalar square_root(const Scalar& x) { return unary(ScalarOp::Sqrt, x); }
Scalar logarithm(const Scalar& x) { return unary(ScalarOp::Log, x); }

template <Scalar (*term)(const Scalar&)>
ValueId import_sum_of(Call& call) {
  if (call.builder().dtype(call.input(0)) == DType::Bool) call.fail("its input cannot be bool");
  return ops::reduce(call.builder(), ScalarOp::Add, call.input(0), reduced_axes(call), term);
}

template <ScalarOp reducer>
ValueId import_arg_extreme(Call& call) {
  return ops::arg_extreme(
      call.builder(), reducer, call.input(0),
      {call.integer("axis", 0), call.flag("keepdims", true), call.flag("select_last_index")});
}

template <ScalarOp reducer>
ValueId import_cumulative(Call& call) {
  return ops::cumulative(
      call.builder(), reducer, call.input(0),
      {known_integer(call, call.input(1), "axis"), call.flag("exclusive"), call.flag("reverse")});
}

}  // namespace

void add_reduction_operators(OperatorTable& table) {
  table.add("ReduceSum", import_reduce<ScalarOp::Add, 13>);
  table.add("ReduceProd", import_reduce<ScalarOp::Mul>);
  table.add("ReduceMin", import_reduce<ScalarOp::Min>);
  table.add("ReduceMax", import_reduce<ScalarOp::Max>);
  table.add("ReduceL1", import_sum_of<magnitude>);
  table.add("ReduceSumSquare", import_sum_of<squared>);
  table.add("ReduceMean", [](Call& call) {
    return ops::mean(call.builder(), call.input(0), reduced_axes(call));
  });
  table.add("ReduceL2", [](Call& call) {
    return in_floats(call, [&](ValueId x, const ops::Over& over) {
      return ops::reduce(call.builder(), ScalarOp::Add, x, over, squared, square_root);
    });
  });
  table.add("ReduceLogSum", [](Call& call) {
    return in_floats(call, [&](ValueId x, const ops::Over& over) {
      return ops::reduce(call.builder(), ScalarOp::Add, x, over, {}, logarithm);
    });
  });
  table.add("ReduceLogSumExp", [](Call& call) {
    return in_floats(call, [&](ValueId x, const ops::Over& over) {
      return ops::log_sum_exp(call.builder(), x, over);
    });
  });
  table.add("ArgMin", import_arg_extreme<ScalarOp::Min>);
  table.add("ArgMax", import_arg_extreme<ScalarOp::Max>);
  table.add("CumSum", import_cumulative<ScalarOp::Add>);
  table.add("CumProd", import_cumulative<ScalarOp::Mul>);
}

}  // namespace insitu::onnx
