"""Control flow, functions, sequences, and shapes that are known only at a call."""

import numpy as np
import pytest
from onnx_models import assert_as_onnx_runtime, floats, interpreted, normal, parse

import insitu

YES, NO = np.array(True), np.array(False)


def test_branches_read_values_from_outside():
    model = parse("""
        g (bool c, float[n] x) => (float[n] y) {
          t = Relu(x)
          y = If(c) <then_branch = a () => (float[n] r) { r = Add(t, x) },
                     else_branch = b () => (float[n] r) { r = Identity(t) }>
        }""")
    assert_as_onnx_runtime(model, {"c": YES, "x": normal(5)}, {"c": NO, "x": normal(9)})


@pytest.mark.parametrize("stacks", [False, True])
def test_a_loop_with_no_first_condition_breaks(stacks):
    model = parse(f"""
        g (float[2] x) => (y{", rows" * stacks}) <int64 trips = {{10}}, float limit = {{20}}> {{
          y{", rows" * stacks} = Loop(trips, "", x) <body = b (int64 i, bool go, float[2] t)
              => (bool again, float[2] next{", float total" * stacks}) {{
            next = Add(t, t)  total = ReduceSum<keepdims = 0>(next)
            again = LessOrEqual(total, limit)
          }}>
        }}""")
    assert_as_onnx_runtime(model, {"x": floats([1, 2])}, {"x": floats([-1, 0])})


def test_a_size_that_is_clipped_as_a_float_stays_symbolic():
    model = parse("""
        g (float[n] x) => (y) <float least = {4}> {
          n = Shape(x)  real = Cast<to = 1>(n)  raised = Clip(real, least)
          size = Cast<to = 7>(raised)  y = ConstantOfShape(size)
        }""")
    assert insitu.compile(model).outputs[0].shape == ("max(4, n)",)


def test_branches_of_different_sizes():
    model = parse("""
        g (float[n] x) => (float[?] y) <float zero = {0}> {
          sum = ReduceSum<keepdims = 0>(x)  c = Greater(sum, zero)
          z = If(c) <then_branch = a () => (float[?] r) { r = Concat<axis = 0>(x, x) },
                     else_branch = b () => (float[?] r) {
                       keep = Less(x, zero)  r = Compress(x, keep) }>
          y = Neg(z)
        }""")
    assert_as_onnx_runtime(model, {"x": floats([1, 2, -1])}, {"x": floats([-4, 2, -1, 1])})


def test_a_size_chooses_between_ranks():
    model = parse("""
        g (float[2,n] x) => (y) <int64[1] one = {1}> {
          n = Shape<start = 1>(x)  c = Equal(n, one)
          y = If(c) <then_branch = a () => (r) { r = Squeeze(x, one) },
                     else_branch = b () => (r) { r = Identity(x) }>
        }""")
    program = insitu.compile(model)
    np.testing.assert_array_equal(program.run({"x": normal(2, 3)})["y"], normal(2, 3))
    np.testing.assert_array_equal(program.run({"x": normal(2, 1)})["y"], normal(2, 1)[:, 0])


def test_an_input_chooses_between_ranks():
    model = parse("""
        g (bool c, float[2,3] x) => (y) {
          y = If(c) <then_branch = a () => (r) { r = ReduceMax<keepdims = 0>(x) },
                     else_branch = b () => (r) { r = Neg(x) }>
        }""")
    program, x = insitu.compile(model), normal(2, 3)
    assert program.run({"c": YES, "x": x})["y"] == x.max()
    np.testing.assert_array_equal(program.run({"c": NO, "x": x})["y"], -x)


def test_carried_values_swap():
    model = parse("""
        g (int64 trips, bool go, float[n] a, float[n] b)
        => (float[n] c, float[n] d, float[?,n] all) {
          c, d, all = Loop(trips, go, a, b) <body = step
            (int64 i, bool on, float[n] p, float[n] q)
            => (bool still, float[n] r, float[n] s, float[n] t) {
              still = Identity(on)  r = Identity(q)  s = Add(p, a)  t = Mul(p, q) }>
        }""")
    calls = [
        {"trips": np.array(trips), "go": YES, "a": normal(4), "b": floats([1, -2, 3, -4])}
        for trips in (1, 2, 3)
    ]
    assert_as_onnx_runtime(model, *calls)
    for idle in ({"trips": np.array(0)}, {"trips": np.array(-1)}, {"go": NO}):
        c, d, stacked = insitu.compile(model).run(calls[0] | idle).values()
        assert (c.tolist(), d.tolist()) == (normal(4).tolist(), [1, -2, 3, -4])
        assert stacked.shape == (0, 4)


def test_a_while_loop_stacks_its_outputs():
    model = parse("""
        g (float x) => (float last, float[?] all) <bool go = {1}, float limit = {100}> {
          last, all = Loop("", go, x) <body = step
            (int64 i, bool on, float p) => (bool still, float q, float r) {
              q = Add(p, p)  still = Less(q, limit)  r = Neg(q) }>
        }""")
    assert_as_onnx_runtime(model, {"x": floats(1)}, {"x": floats(70)})


GROWING = """
    g (float[m] x, {declared}) => (float[?] y) <bool go = {{1}}> {{
      {trips}
      y = Loop(trips, go, x) <body = step
        (int64 i, bool on, float[?] p) => (bool still, float[?] q) {{
          still = Identity(on)  r = Neg(p)  q = Concat<axis = 0>(r, x) }}>
    }}"""


def test_a_tensor_grows_for_a_count_that_is_fed():
    model = parse(GROWING.format(declared="int64 trips", trips=""))
    assert_as_onnx_runtime(model, *({"x": normal(2), "trips": np.array(n)} for n in (0, 3)))


def test_a_tensor_grows_for_a_count_that_is_a_size():
    model = parse(GROWING.format(declared="float[n] other", trips="trips = Size(other)"))
    assert_as_onnx_runtime(model, *({"x": normal(2), "other": normal(n)} for n in (0, 3)))


def test_a_loop_fills_a_sequence():
    model = parse("""
        g (float[3,n] x) => (float[n,3] y) <bool go = {1}> {
          rows = SplitToSequence<keepdims = 0>(x)
          count = SequenceLength(rows)
          empty = SequenceEmpty()
          filled = Loop(count, go, empty) <body = step
            (int64 i, bool on, seq(float[n]) s) => (bool still, seq(float[n]) t) {
              still = Identity(on)  row = SequenceAt(rows, i)  e = Exp(row)
              t = SequenceInsert(s, e) }>
          y = ConcatFromSequence<axis = 1, new_axis = 1>(filled)
        }""")
    assert_as_onnx_runtime(model, {"x": normal(3, 2)}, {"x": normal(3, 5)})


def test_scan_along_other_axes_and_backwards():
    model = parse("""
        g (float[2] first, float[2,n] x) => (float[2] last, float[2,n] sums) {
          last, sums = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1],
              scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
              body = step (float[2] sum, float[2] row) => (float[2] next, float[2] shown) {
                next = Add(sum, row)  shown = Identity(next) }>
        }""")
    assert_as_onnx_runtime(model, *({"first": normal(2), "x": normal(2, n)} for n in (1, 4)))


FUNCTIONS = """
    g (float[n] x) => (float[n] y) {{ {call} }}
    <domain: "local", opset_import: ["": 21]>
    Leak <slope: float = 0.5> (x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <by> (x) => (y) {{ t = local.Leak<slope: float = @by>(x)  y = local.Leak(t) }}
    <domain: "local", opset_import: ["local": 1]>
    Endless (x) => (y) {{ y = local.Endless(x) }}"""


def test_local_functions_pass_attributes_on():
    model = parse(FUNCTIONS.format(call="y = local.Twice<by = 0.25>(x)"))
    assert interpreted(model, {"x": floats([-8, 8])})[0].tolist() == [-1, 8]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("y = local.Endless(x)", "functions call themselves"),
        ("y = local.Twice<bye = 0.25>(x)", "no attribute 'bye'; did you mean 'by'"),
    ],
)
def test_a_wrong_call_of_a_function(call, message):
    with pytest.raises(insitu.Error, match=message):
        insitu.compile(parse(FUNCTIONS.format(call=call)))


def test_axes_that_are_fed():
    model = parse("g (float[a,b] x, int64[k] axes) => (y) { y = ReduceSum(x, axes) }")
    calls = [{"x": normal(2, 3), "axes": np.array(axes)} for axes in ([0], [1], [0, 1], [0])]
    assert_as_onnx_runtime(model, *calls)


def test_shapes_and_bounds_that_data_decides():
    model = parse("""
        g (float[n] x, int64[m] counts) => (a, b, c, d, e, f)
        <int64[1] rest = {-1}, int64[1] far = {99}, int64[1] zero = {0}> {
          k = ReduceMax(counts)  minus = Neg(k)
          target = Concat<axis = 0>(k, rest)  a = Reshape(x, target)
          b = Slice(x, minus, far)  c = Slice(x, k, zero, zero, rest)
          pads = Concat<axis = 0>(minus, k)  d = Pad(x, pads)
          e, f = TopK(x, k)
        }""")
    calls = [{"x": normal(12), "counts": np.array(counts)} for counts in ([1, 3], [4], [2, 0, 1])]
    assert_as_onnx_runtime(model, *calls)


def test_shape_arithmetic_stays_symbolic():
    model = parse("""
        g (float[batch,sequence,12] x) => (y) <int64[2] tail = {-1, 4}> {
          head = Shape<end = 2>(x)  target = Concat<axis = 0>(head, tail)  y = Reshape(x, target)
        }""")
    assert insitu.compile(model).outputs[0].shape == ("batch", "sequence", 3, 4)


def test_a_slice_from_one_before_a_size_is_right_when_empty_too():
    model = parse("""
        g (float[n] x, float[m] other) => (y)
        <int64[1] one = {1}, int64[1] far = {9223372036854775807}> {
          both = Concat<axis = 0>(x, other)
          m = Shape(other)  start = Sub(m, one)  y = Slice(both, start, far)
        }""")
    program = insitu.compile(model)
    assert program.run({"x": floats([1, 2]), "other": floats([3, 4])})["y"].tolist() == [2, 3, 4]
    assert program.run({"x": floats([1, 2]), "other": floats([])})["y"].tolist() == [2]


def test_unnamed_dimensions_are_independent():
    model = parse("g (float[?] a, float[?] b) => (y) { y = Concat<axis = 0>(a, b) }")
    assert_as_onnx_runtime(model, {"a": normal(2), "b": normal(5)})


@pytest.mark.parametrize(
    ("sizes", "axis"),
    [
        ("count = Shape<end = 1>(x)  sizes = ConstantOfShape<value = int64[1] {1}>(count)", 1),
        ("sizes = Identity(given)", 0),
        ("sizes = Constant<value = int64 {2}>()", 0),
    ],
    ids=["a row each", "as given", "two rows each"],
)
def test_a_split_into_any_count_of_parts(sizes, axis):
    model = parse(f"""
        g (float[n, 4] x, int64[k] given) => (all, last, length) <int64 end = {{-1}}> {{
          {sizes}
          parts = SplitToSequence(x, sizes)
          all = ConcatFromSequence<axis = {axis}>(parts)
          last = SequenceAt(parts, end)
          length = SequenceLength(parts)
        }}""")
    calls = [{"x": normal(sum(given), 4), "given": np.array(given)} for given in ([3], [1, 0, 4])]
    assert_as_onnx_runtime(model, *calls)
    if sizes.endswith("(given)"):
        for given in ([1, 1], [4, -1]):
            with pytest.raises(insitu.Error, match="must add up to dimension 0"):
                insitu.compile(model).run({"x": normal(3, 4), "given": np.array(given)})
