"""Structure that only a call decides: ranks, branches, sizes of 1, and loops that grow."""

import pickle
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import (
    assert_as_onnx_runtime,
    assert_close,
    floats,
    from_onnx_runtime,
    normal,
    parse,
)
from small_models import biased_product, onnx_model, pattern, resident_bytes, sum_along_given_axes

import insitu

YES, NO = np.array(True), np.array(False)


def artifact_of(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.insitu")
        insitu.compile(model, **options).save(path)
        return insitu.load(path.read_bytes())


def assert_one_artifact_serves(model, *calls, **options):
    """An artifact compiles nothing, so this shows that a single compile is right for each call."""
    loaded = artifact_of(model, **options)
    for inputs in calls:
        assert_close(list(loaded.run(inputs).values()), from_onnx_runtime(model, inputs))


def test_a_branch_is_guessed_so_that_the_rest_of_the_model_reads():
    model = parse("""
        g (float[batch,4,frames] x) => (y) <int64[1] zero = {0}, int64[1] one = {1},
                                            int64[1] two = {2}> {
          last = Shape<start = 2>(x)  c = Equal(last, one)
          squeezed = If(c) <then_branch = a () => (r) { r = Squeeze(x, two) },
                            else_branch = b () => (r) { r = Identity(x) }>
          step = Unsqueeze(squeezed, zero)  y = LSTM<hidden_size = 3>(step, w, u)
        }""")
    for name, width in (("w", 4), ("u", 3)):
        model.graph.initializer.append(numpy_helper.from_array(normal(1, 12, width), name))
    assert_one_artifact_serves(model, {"x": normal(1, 4, 1)}, {"x": normal(3, 4, 1)})
    with pytest.raises(insitu.Error, match="LSTM: input 0 must have rank 3"):
        insitu.compile(model).run({"x": normal(1, 4, 2)})


def test_data_chooses_between_ranks_twice():
    model = parse("""
        g (float[n] x) => (y, z) <float zero = {0}> {
          top = ReduceMax<keepdims = 0>(x)  c = Greater(top, zero)
          y = If(c) <then_branch = a () => (r) { r = Neg(top) },
                     else_branch = b () => (r) { r = Neg(x) }>
          sum = ReduceSum<keepdims = 0>(x)  d = Greater(sum, zero)
          z = If(d) <then_branch = a () => (r) { r = Abs(x) },
                     else_branch = b () => (r) { r = Abs(sum) }>
        }""")
    calls = ([1, 2], [1, -2, -3], [-1, -2], [3], [-1])
    assert_as_onnx_runtime(model, *({"x": floats(x)} for x in calls))


def test_a_size_of_one_broadcasts_inside_a_branch():
    model = parse("""
        g (float[n,4] x, float[m,4] z, bool c) => (y) {
          y = If(c) <then_branch = a () => (r) { r = Add(x, z) },
                     else_branch = b () => (r) { r = Neg(x) }>
        }""")
    sizes = [(3, 1, YES), (5, 1, YES), (1, 2, YES), (3, 3, YES), (3, 2, NO)]
    calls = [{"x": normal(n, 4), "z": normal(m, 4), "c": c} for n, m, c in sizes]
    assert_as_onnx_runtime(model, *calls)
    with pytest.raises(insitu.Error, match="do not broadcast"):
        insitu.compile(model).run(calls[-1] | {"c": YES})


MATCHES = """
    g (float[n] x, float[m] z) => (y) <float zero = {{0}}> {{
      keep = Greater(x, zero)  {rest}
    }}"""
SQUEEZED_MATCHES = MATCHES.format(
    rest="at = NonZero(keep)  rows = Transpose(at)  y = Squeeze(rows)"
)


def test_a_size_that_data_decides_broadcasts():
    model = parse(MATCHES.format(rest="kept = Compress(x, keep)  y = Add(kept, z)"))
    calls = [([1, -1, 2], 2), ([1, -1, -2], 3), ([1, 3, 2], 1), ([-1, -3], 1)]
    assert_as_onnx_runtime(model, *({"x": floats(x), "z": normal(m)} for x, m in calls))


def test_a_single_match_is_squeezed():
    calls = ([1, 2, -1], [-1, 1, -1], [-1, -1], [-1, -1, -1, 5])
    assert_as_onnx_runtime(
        parse(SQUEEZED_MATCHES), *({"x": floats(x), "z": normal(1)} for x in calls)
    )


def test_a_call_that_starts_again_draws_the_same_numbers():
    program = insitu.compile(
        parse("""
        g (float[2] x) => (y, noise) <float zero = {0}> {
          noise = RandomNormalLike(x)  keep = Greater(noise, zero)
          kept = Compress(noise, keep)  y = Squeeze(kept)
        }""")
    )
    insitu.set_seed(1)
    results = [program.run({"x": normal(2)}) for _ in range(30)]
    assert {result["y"].shape for result in results} == {(), (0,), (2,)}
    for result in results:
        np.testing.assert_array_equal(result["y"], result["noise"][result["noise"] > 0].squeeze())


def test_a_call_does_not_start_again_on_a_donated_input():
    program = insitu.compile(parse(SQUEEZED_MATCHES), donate=["x"])
    with pytest.raises(insitu.Error, match="may have overwritten a donated input"):
        program.run({"x": floats([1, -1]), "z": normal(1)})


def test_one_name_for_two_sizes():
    model = parse("""
        g (float[batch,sequence,4] x, float[batch,sequence,4] memory) => (y) {
          keys = Transpose<perm = [0, 2, 1]>(memory)  y = MatMul(x, keys)
        }""")
    sizes = [(1, 6), (3, 3), (5, 2)]
    assert_as_onnx_runtime(
        model, *({"x": normal(2, a, 4), "memory": normal(2, b, 4)} for a, b in sizes)
    )
    with pytest.raises(insitu.Error, match="(?s)'sequence' is 1 in .* before you save"):
        artifact_of(model).run({"x": normal(2, 1, 4), "memory": normal(2, 6, 4)})
    bounded = insitu.compile(model, max_dims={"sequence": 4})
    with pytest.raises(insitu.Error, match="at most 4"):
        bounded.run({"x": normal(2, 1, 4), "memory": normal(2, 6, 4)})
    with pytest.raises(insitu.Error, match=r"(?s)broadcast.*'batch' is 2 in input 'x', but 3"):
        bounded.run({"x": normal(2, 1, 4), "memory": normal(3, 1, 4)})


def test_inputs_with_no_rank():
    model = parse("g (float[] x, int64[] axes) => (y) { y = ReduceSum(x, axes) }")
    shapes = [(2, 3), (4, 5), (3,)]
    assert_as_onnx_runtime(
        model, *({"x": normal(*shape), "axes": np.array([0])} for shape in shapes)
    )
    with pytest.raises(insitu.Error, match="input 'axes' is missing"):
        insitu.compile(model).run({"x": normal(2)})


LOOPS = {
    "appends until a condition": """
        y = Loop("", go, x) <body = b (int64 i, bool on, float[] p) => (bool still, float[] q) {
          top = ReduceMax(p, zero)  row = Add(top, unit)  q = Concat<axis = 0>(p, row)
          most = ReduceMax<keepdims = 0>(q)  still = Less(most, limit) }>""",
    "appends on every trip": """
        y = Loop(n, go, x) <body = b (int64 i, bool on, float[] p) => (bool still, float[] q) {
          still = Identity(on)  row = ReduceMean(p, zero)  q = Concat<axis = 0>(p, row) }>""",
    "grows in two dimensions and stacks": """
        grown, sums = Loop(n, go, x) <body = b (int64 i, bool on, float[] p)
            => (bool still, float[] q, float sum) {
          t = Transpose(p)  row = ReduceMax(t, zero)  q = Concat<axis = 0>(row, t)
          sum = ReduceSum<keepdims = 0>(q)  still = Less(sum, limit) }>
        total = ReduceSum<keepdims = 0>(sums)  y = Add(grown, total)""",
    "shrinks": """
        y = Loop(n, go, x) <body = b (int64 i, bool on, float[] p) => (bool still, float[] q) {
          low = ReduceMin<keepdims = 0>(p, one)  least = ReduceMin<keepdims = 0>(p)
          keep = Greater(low, least)  q = Compress<axis = 0>(p, keep)
          size = Size(q)  still = Greater(size, two) }>""",
    "appends to a sequence": """
        empty = SequenceEmpty()
        all = Loop(n, go, empty) <body = b (int64 i, bool on, seq(float[]) s)
            => (bool still, seq(float[]) t) {
          still = Identity(on)  row = Gather(x, i)  h = Tanh(row)  t = SequenceInsert(s, h) }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(all)""",
    "appends parts of many lengths": """
        empty = SequenceEmpty()
        all = Loop(n, go, empty) <body = b (int64 i, bool on, seq(float[]) s)
            => (bool still, seq(float[]) t) {
          still = Identity(on)  row = Gather(x, i)  keep = Less(row, unit)
          part = Compress<axis = 1>(x, keep)  t = SequenceInsert(s, part) }>
        whole = ConcatFromSequence<axis = 1>(all)  head = SequenceAt(all, first)
        back = Constant<value_int = -1>()  tail = SequenceAt(all, back)
        y = Concat<axis = 1>(tail, whole, head)""",
    "appends a tensor that grows, on some trips": """
        start = SequenceConstruct(x)
        last, all = Loop(n, go, x, start) <body = b (int64 i, bool on, float[] p, seq(float[]) s)
            => (bool still, float[] q, seq(float[]) t) {
          still = Identity(on)  row = ReduceMin(p, zero)  q = Concat<axis = 0>(p, row)
          odd = Mod(i, two)  c = Greater(odd, first)
          t = If(c) <then_branch = a () => (r) { r = Identity(s) },
                     else_branch = b () => (r) { r = SequenceInsert(s, q) }> }>
        y = ConcatFromSequence<axis = 0>(all)""",
    "edits a sequence on some trips": """
        rows = SplitToSequence(x)
        all = Loop(n, go, rows) <body = b (int64 i, bool on, seq(float[]) s)
            => (bool still, seq(float[]) t) {
          still = Identity(on)  row = SequenceAt(rows, i)  sum = ReduceSum<keepdims = 0>(row)
          c = Less(sum, unit)
          t = If(c) <then_branch = a () => (r) { h = Neg(row)  r = SequenceInsert(s, h, i) },
                     else_branch = b () => (r) {
                       longer = SequenceInsert(s, row)  r = SequenceErase(longer, i) }> }>
        y = ConcatFromSequence<axis = 1>(all)""",
}


def loop_model(text):
    return parse(f"""
        g (float[rows,2] x) => (float[] y)
        <bool go = {{1}}, float limit = {{80}}, float unit = {{1}}, int64 first = {{0}},
         int64 two = {{2}}, int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
          shape = Shape(x)  n = Gather(shape, first)  {text}
        }}""")


@pytest.mark.parametrize("options", [{}, {"opt_level": 0, "reuse": False}, {"sanitize": True}])
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_changes_what_it_carries(name, options):
    calls = [{"x": normal(1, 2)}, {"x": normal(5, 2) + 75}, {"x": normal(40, 2)}]
    assert_one_artifact_serves(loop_model(LOOPS[name]), *calls, **options)


PREFIXES = """
    empty = SequenceEmpty()
    all = Loop(n, go, empty) <body = b (int64 i, bool on, seq(float[]) s)
        => (bool still, seq(float[]) t) {{
      still = Identity(on)  end = Unsqueeze(i, zero)  part = Slice(x, zero, end)
      {part}  t = SequenceInsert(s, kept) }}>
    {rest}"""


def test_tensors_of_many_lengths_cannot_be_stacked():
    rest = "y = ConcatFromSequence<axis = 0, new_axis = 1>(all)"
    program = insitu.compile(loop_model(PREFIXES.format(part="kept = Neg(part)", rest=rest)))
    assert program.run({"x": normal(1, 2)})["y"].shape == (1, 0, 2)
    with pytest.raises(insitu.Error, match="must have one shape"):
        program.run({"x": normal(3, 2)})


def test_a_sequence_that_varies_in_two_dimensions_needs_a_fixed_count():
    square = "turned = Transpose(part)  kept = MatMul(part, turned)"
    model = loop_model(PREFIXES.format(part=square, rest="y = SequenceAt(all, two)"))
    with pytest.raises(insitu.Error, match=r"one dimension; compile with dims=\{'rows': N\}"):
        insitu.compile(model)
    assert_one_artifact_serves(model, {"x": normal(3, 2)}, dims={"rows": 3})


def test_a_sequence_that_is_an_output_needs_a_known_length():
    text = """
        g (float[rows] x, int64 fed) => (seq(float[]) all) <bool go = {{1}}, int64[1] zero = {{0}}> {{
          n = {count}  {loop}
        }}"""
    loop = PREFIXES.format(part="kept = Neg(part)", rest="")
    inputs = {"x": floats([1, 2, 3]), "fed": np.array(3)}
    parts = insitu.compile(parse(text.format(count="Identity(fed)", loop=loop))).run(inputs)["all"]
    assert [part.tolist() for part in parts] == [[], [-1], [-1, -2]]
    with pytest.raises(insitu.Error, match=r"output 'all': .* dims=\{'rows': N\}"):
        insitu.compile(parse(text.format(count="Size(x)", loop=loop)))


def test_a_loop_that_adds_the_same_on_each_trip_has_a_symbolic_size():
    program = insitu.compile(loop_model(LOOPS["appends on every trip"]))
    assert program.outputs[0].shape == ("2 * rows", 2)


def test_trips_that_need_different_variants_fail():
    model = loop_model("""
        y = Loop(n, go, x) <body = b (int64 i, bool on, float[] p) => (bool still, float[] q) {
          still = Identity(on)  row = Gather(x, i)  keep = Less(row, unit)
          kept = Compress(row, keep)  few = Squeeze(kept)  q = Add(p, few) }>""")
    assert_as_onnx_runtime(model, {"x": floats([[-1, 2], [3, -4]])})
    with pytest.raises(insitu.Error, match="changes within a call"):
        insitu.compile(model).run({"x": floats([[-1, -2], [3, -4]])})


def test_a_refusal_names_the_size_to_fix():
    text = "axis = Mod(n, two)  axes = Unsqueeze(axis, zero)  y = ReduceSum(x, axes)"
    with pytest.raises(insitu.Error, match=r"dims=\{'rows': N\} \(--dim rows=N\)"):
        insitu.compile(loop_model(text))
    assert_one_artifact_serves(loop_model(text), {"x": normal(3, 2)}, dims={"rows": 3})


def test_an_artifact_is_ready_for_sizes_of_one():
    pooled = parse("""g (float[batch, frames, 4] x) => (y) <int64[1] axis = {1}> {
        mean = ReduceMean(x, axis)  y = Squeeze(mean) }""")
    shapes = [(1, 50), (1, 80), (3, 1), (1, 1), (2, 9)]
    assert_one_artifact_serves(pooled, *({"x": normal(*shape, 4)} for shape in shapes))
    added = parse("g (float[n] x, float[m] z) => (y) { y = Add(x, z) }")
    sizes = [(3, 1), (1, 3), (1, 1), (2, 2)]
    assert_one_artifact_serves(added, *({"x": normal(n), "z": normal(m)} for n, m in sizes))


def test_an_artifact_advises_the_least_variant_that_serves():
    model = parse("""g (float[batch, ?] x, float[batch, ?] z, float[k] c) => (y, d) {
        sum = Add(x, z)  y = Squeeze(sum)  d = Neg(c) }""")
    loaded = artifact_of(model)
    for batch, advice in ((2, {"z_dim1": 1}), (1, {"batch": 1, "z_dim1": 1})):
        calls = [{"x": normal(batch, n), "z": normal(batch, 1), "c": normal(1)} for n in (5, 9)]
        with pytest.raises(insitu.Error, match=re.escape(f"variants=[{advice}]")) as refusal:
            loaded.run(calls[0])
        assert refusal.value.code == "needs_variant"
        assert_one_artifact_serves(model, *calls, variants=[advice])
    with pytest.raises(insitu.Error, match="no source; make this call from Python before you save"):
        artifact_of(parse(SQUEEZED_MATCHES)).run({"x": floats([1, -1]), "z": normal(1)})


def assert_serves(model, weight, *sizes):
    for n, m in sizes:
        x, bias = pattern(n, len(weight)), pattern(m, len(weight))
        np.testing.assert_array_equal(model.run({"x": x, "bias": bias})["y"], x @ weight + bias)


def test_an_artifact_holds_its_variants_and_their_weights_once(tmp_path):
    weight = pattern(512, 512)
    model = insitu.compile(biased_product(weight), variants=[{"n": 1}])
    assert_serves(model, weight, (3, 1))
    model.save(tmp_path / "model.insitu")
    assert (tmp_path / "model.insitu").stat().st_size < 1.2 * weight.nbytes
    for copy in (insitu.load(tmp_path / "model.insitu"), pickle.loads(pickle.dumps(model))):
        assert_serves(copy, weight, (1, 4), (5, 1), (2, 2), (1, 1))


@pytest.mark.parametrize("cpu", ["znver3", "znver4", "icelake-server"])
def test_one_row_and_many_share_a_layout(command, tmp_path, cpu):
    weight = pattern(384, 384)
    source = onnx_model(
        [("MatMul", ["x", "w"], ["y"])], {"x": ("float32", ["rows", 384])}, ["y"], {"w": weight}
    )
    onnx.save(source, tmp_path / "model.onnx")
    flags = ("--typical-dim=rows=128", "--variant=rows=1", "--target=x86_64-linux-gnu")
    command("compile", tmp_path / "model.onnx", *flags, f"--cpu={cpu}", "-o", tmp_path / "m.insitu")
    assert (tmp_path / "m.insitu").stat().st_size < 1.2 * weight.nbytes


def test_an_artifact_holds_the_variants_for_inputs_values(tmp_path):
    model, x = insitu.compile(sum_along_given_axes()), pattern(2, 3)
    for axis in (0, 1):
        model.run({"x": x, "axes": np.array([axis])})
    model.save(tmp_path / "model.insitu")
    loaded = insitu.load(tmp_path / "model.insitu")
    for axis in (1, 0):
        np.testing.assert_array_equal(
            loaded.run({"x": x, "axes": np.array([axis])})["y"], x.sum(axis)
        )
    with pytest.raises(insitu.Error, match="other values of input 'axes'"):
        loaded.run({"x": x, "axes": np.array([-1])})


@pytest.mark.uninstrumented
def test_variants_share_the_weights_in_memory():
    weight = normal(2048, 2048).round()
    model = insitu.compile(biased_product(weight))
    assert_serves(model, weight, (2, 2), (2, 1))
    before = resident_bytes()
    twins = [insitu.compile(biased_product(weight), dims={"m": m}) for m in (2, 3)]
    sources = 2 * weight.nbytes
    assert_serves(model, weight, (1, 2))
    assert resident_bytes() - before < sources + weight.nbytes
    del model
    assert_serves(twins[1], weight, (3, 3))


def test_variants_share_a_state():
    source = parse("""
        g (float[batch,n,8] x, float[m,8] bias, float[batch,length,8] past) => (y, present) {
          new = Add(x, bias)  present = Concat<axis = 1>(past, new)  y = ReduceSum(present)
        }""")
    model = insitu.compile(source, carry="auto", variants=[{"batch": 1}], poison=True)
    for batch in (1, 2):
        state, rows = model.new_state(), []
        for n, m in ((3, 1), (1, 1), (2, 2), (1, 4), (3, 1)):
            x, bias = pattern(batch, n, 8), pattern(m, 8)
            rows.append(x + bias)
            assert model.run({"x": x, "bias": bias}, state)["y"] == np.concatenate(rows, 1).sum()
        np.testing.assert_array_equal(state["past"], np.concatenate(rows, 1))


def test_threads_that_need_variants_at_once():
    weight = pattern(8, 8)
    model = insitu.compile(biased_product(weight))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: assert_serves(model, weight, (n, 1), (1, n), (n, n)), range(2, 10)))


RELAX = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), c: R.Tensor((), "bool")):
        if c:
            out = {then}
        else:
            out = R.negative(x)
        result = R.abs(out)
        return result
"""


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("R.concat((x, x), axis=0)", lambda x: np.concatenate([x, x])),
        ("R.max(x, axis=0)", lambda x: x.max(0)),
        ("R.unique(x)", np.unique),
    ],
)
def test_relax_branches_of_different_shapes(then, expected):
    program = insitu.compile(RELAX.format(then=then), poison=True)
    for x in (normal(3, 4), normal(1, 4)):
        for c, right in ((YES, expected(x)), (NO, -x)):
            np.testing.assert_array_equal(
                program.run({"x": x, "c": c})["output0"], abs(right), strict=True
            )


def overwriting_after(then):
    """Its else branch gives the input itself, and the result is then written in place."""
    return f"""
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def negate(a: T.Buffer((4,), "float32")):
        for i in range(4):
            with T.sblock("negate"):
                vi = T.axis.remap("S", [i])
                a[vi] = -a[vi]

    @R.function
    def main(x: R.Tensor((4,), "float32"), c: R.Tensor((), "bool")):
        cls = Module
        if c:
            out = {then}
        else:
            out = x
        flat = R.reshape(out, R.shape([4]))
        result = R.call_tir_inplace(cls.negate, (flat,), [0], R.Tensor((4,), "float32"))
        return result
"""


@pytest.mark.parametrize(
    ("then", "status", "message"),
    [("R.unique(x)", 3, "may not overwrite"), ("R.stack((R.exp(x),))", 1, "but not checked")],
)
def test_an_alias_through_a_branch_is_never_called_safe(command, tmp_path, then, status, message):
    path = tmp_path / "model.relax"
    path.write_text(overwriting_after(then))
    assert message in command("check", path, status=status).stderr
