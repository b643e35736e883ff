"""Options that ONNX's node tests leave out, compared with ONNX Runtime.

One case of each operator runs as generated code, or with INSITU_ALL_NODE_TESTS=1 every case.
"""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import (
    assert_as_onnx_runtime,
    assert_close,
    compiled,
    floats,
    from_onnx_runtime,
    interpreted,
    normal,
    one_node,
    parse,
)
from onnx_operator_table import ANGLES, CASES, PAST

import insitu


@pytest.mark.parametrize("name", CASES)
def test_in_the_interpreter(name):
    operator, arrays, attributes = CASES[name]
    model, inputs = one_node(operator, *arrays, **attributes)
    assert_close(interpreted(model, inputs), from_onnx_runtime(model, inputs))


ONE_OF_EACH = {name.partition("-")[0]: name for name in CASES}.values()


@pytest.mark.parametrize("name", CASES if os.environ.get("INSITU_ALL_NODE_TESTS") else ONE_OF_EACH)
def test_as_generated_code(name):
    operator, arrays, attributes = CASES[name]
    model, inputs = one_node(operator, *arrays, **attributes)
    assert_close(compiled(model, inputs), from_onnx_runtime(model, inputs))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scale", [2, 0.7, 1.2])
def test_resize_of_symbolic_sizes(mode, scale):
    model = parse(f"""
        g (float[1,2,h,w] x) => (y) <float[4] scales = {{1, 1, {scale}, {scale}}}> {{
          y = Resize<mode = "{mode}">(x, "", scales)
        }}""")
    assert_as_onnx_runtime(model, {"x": normal(1, 2, 3, 4)}, {"x": normal(1, 2, 10, 9)})


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("opset", "inputs"), [(10, "x, scales"), (13, 'x, "", scales')])
def test_resize_by_a_quotient_of_sizes(mode, opset, inputs):
    model = parse(
        f"""g (float[1,2,h,w] x, float[1,2,H,W] like) => (y) {{
          have = Shape(x)  want = Shape(like)  a = Cast<to = 1>(want)  b = Cast<to = 1>(have)
          scales = Div(a, b)  y = Resize<mode = "{mode}">({inputs})
        }}""",
        opset,
    )
    sizes = [(4, 4, 8, 12), (3, 9, 7, 4), (5, 5, 5, 5), (41, 2, 1, 3)]
    calls = [{"x": normal(1, 2, *s[:2]), "like": normal(1, 2, *s[2:])} for s in sizes]
    assert_as_onnx_runtime(model, *calls)
    assert insitu.compile(model).outputs[0].shape[:2] == (1, 2)


def test_a_pad_may_cut_into_the_fill_of_its_other_side():
    model = parse("g (float[n] x) => (y) <int64[2] pads = {-5, 3}> { y = Pad(x, pads) }")
    program = insitu.compile(model)
    for inputs in ({"x": normal(n)} for n in (9, 5, 4, 2)):
        assert_close(list(program.run(inputs).values()), from_onnx_runtime(model, inputs))
    with pytest.raises(insitu.Error, match="cuts too much"):
        program.run({"x": normal(1)})


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resize_keeps_the_aspect_ratio_of_any_image(policy):
    model = parse(f"""
        g (float[1,2,h,w] x) => (y) <int64[2] sizes = {{4, 4}}> {{
          y = Resize<mode = "linear", antialias = 1, axes = [2, 3],
                     keep_aspect_ratio_policy = "{policy}">(x, "", "", sizes)
        }}""")
    program = insitu.compile(model)
    for x in (normal(1, 2, 7, 18), normal(1, 2, 9, 3)):
        expected = ReferenceEvaluator(model).run(None, {"x": x})
        assert_close(list(program.run({"x": x}).values()), expected)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 1, 3])
def test_regions_of_any_count_and_size(mode, samples):
    model = parse(f"""
        g (float[2,19,h,w] x, float[n,4] boxes, int64[n] images) => (y) {{
          y = RoiAlign<mode = "{mode}", sampling_ratio = {samples}, output_height = 3,
                       output_width = 2>(x, boxes, images)
        }}""")
    boxes = floats([[1, 2, 2.5, 3], [4, 4, 4, 9], [-9, -3, 40, 33], [50, 1, 60, 7], [0, 0, 12, 6]])
    calls = [
        {"x": normal(2, 19, h, w), "boxes": boxes[:n], "images": np.arange(n) % 2}
        for h, w, n in [(20, 31, 5), (1, 3, 3), (9, 9, 1), (9, 9, 0)]
    ]
    assert_as_onnx_runtime(model, *calls)


@pytest.mark.parametrize("repeats", ["2, 3, 5", "1, 4, 1", "3, 1, 1", "2, 1, 0"])
@pytest.mark.parametrize("width", ["3", "w"])
def test_tiles_of_symbolic_sizes(repeats, width):
    model = parse(
        f"g (float[b,h,{width}] x) => (y) <int64[3] r = {{{repeats}}}> {{ y = Tile(x, r) }}"
    )
    shapes = [(2, 5, 3), (1, 0, 3), (3, 1, 3 if width == "3" else 21)]
    assert_as_onnx_runtime(model, *({"x": normal(*shape)} for shape in shapes))


def test_a_recurrent_layer_takes_any_length():
    model = parse("""
        g (float[t,b,5] x, float[2,12,5] w, float[2,12,3] r) => (y, h) {
          y, h = LSTM<hidden_size = 3, direction = "bidirectional">(x, w, r)
        }""")
    weights = {"w": normal(2, 12, 5), "r": normal(2, 12, 3)}
    assert_as_onnx_runtime(model, *({"x": normal(t, b, 5)} | weights for t, b in [(1, 3), (6, 1)]))


@pytest.mark.parametrize("run", [interpreted, compiled])
def test_random_numbers_have_their_distribution(run):
    model = parse("""
        g (float[n] x) => (a, b, c) {
          a = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
          b = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
          c = RandomUniformLike<low = -1.0, high = 3.0, seed = 5.0>(x)
        }""")
    insitu.set_seed(0)
    a, b, c = run(model, {"x": np.zeros(40_000, np.float32)})
    np.testing.assert_allclose(np.quantile(a, [0.1587, 0.5, 0.8413]), [-1, 1, 3], atol=0.05)
    np.testing.assert_allclose(np.quantile(c, [0, 0.25, 0.5, 1]), [-1, 0, 1, 3], atol=0.05)
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.02
    assert abs(np.corrcoef(c[1:], c[:-1])[0, 1]) < 0.02


def test_group_query_attention_refuses_a_padded_batch():
    model, inputs = one_node(
        "GroupQueryAttention", normal(1, 3, 128), None, None, *PAST, np.int32([5]), np.int32(7),
        domain="com.microsoft", num_heads=4, kv_num_heads=2,
    )  # fmt: skip
    for run in (interpreted, compiled):
        with pytest.raises(insitu.Error, match="padded batches"):
            run(model, inputs)


def test_one_compile_takes_new_keys_or_shared_ones():
    model = parse("""
        g (float[1,s,64] q, float[1,n,32] k, float[1,2,p,16] past, int32[1] last, int32 total,
           float[9,8] cos, float[9,8] sin) => (y, keys, values) {
          y, keys, values = com.microsoft.GroupQueryAttention<
              num_heads = 4, kv_num_heads = 2, do_rotary = 1>(q, k, k, past, past, last, total, cos, sin)
        }""")
    model.opset_import.add(domain="com.microsoft", version=1)

    def call(queries, keys):
        lengths = {"last": np.int32([3 + keys]), "total": np.array(4 + keys, np.int32)}
        tokens = {"q": normal(1, queries, 64), "k": normal(1, keys, 32), "past": PAST[0]}
        return tokens | lengths | {"cos": ANGLES[0], "sin": ANGLES[1]}

    assert_as_onnx_runtime(model, call(3, 3), call(3, 0), call(1, 0))
    with pytest.raises(insitu.Error, match="as long as the query, or empty"):
        compiled(model, call(3, 2))


def test_left_padding_leaves_no_nan_for_the_next_layer():
    model = parse(
        """g (float[1,2,n,8] x, bool[n,n] mask) => (y) {
          h = Attention(x, x, x, mask)  y = Attention(h, h, h, mask)
        }""",
        opset=23,
    )
    masks = [np.tri(n, dtype=bool) & (np.arange(n) >= 2) for n in (5, 150)]
    assert_as_onnx_runtime(model, *({"x": normal(1, 2, len(m), 8), "mask": m} for m in masks))


def test_zeros_for_a_masked_row_hide_no_nan_and_keep_the_scores_in_scratch():
    x, mask = normal(1, 2, 512, 8), np.tri(512, k=-1, dtype=bool)
    query = x.copy()
    query[0, 0, 7] = np.nan
    model, inputs = one_node("Attention", query, x, x, mask, opset=23)
    (y,) = compiled(model, inputs)
    assert not y[:, :, 0].any()
    np.testing.assert_array_equal(np.isnan(y), np.isnan(query))
    assert insitu.explain(model, threads=1).arena_bytes < 4 * 512 * 512


def test_the_list_of_operators_in_the_docs_is_current():
    root = Path(__file__).resolve().parents[3]
    page = runpy.run_path(str(root / "tools/operator_docs.py"))["page"]()
    assert page == (root / "docs/operators.md").read_text()


PIECES = {
    "RotaryEmbedding(a, cos, sin)": """l, r = Split<axis = -1, num_outputs = 2>(a)  n = Neg(r)
        t = Concat<axis = -1>(n, l)  c = Mul(a, k)  s = Mul(t, gain)  b = Add(c, s)""",
    "Gelu(a)": "d = Div(a, root)  e = Erf(d)  f = Add(e, one)  h = Mul(a, f)  b = Mul(h, half)",
    "Swish(a)": "d = Sigmoid(a)  b = Mul(a, d)",
    "RMSNormalization(a, gain)": """p = Pow(a, two)  m = ReduceMean(p, last)  e = Add(m, epsilon)
        s = Sqrt(e)  r = Reciprocal(s)  n = Mul(a, r)  b = Mul(gain, n)""",
    "Attention(a, k, k)": """t = Transpose<perm = [0, 1, 3, 2]>(k)  p = MatMul(a, t)
        s = Mul(p, eighth)  e = Softmax(s)  b = MatMul(e, k)""",
}


@pytest.mark.parametrize("whole", PIECES)
def test_an_operator_in_pieces_fuses_as_well_as_a_whole_one(whole):
    def plan(nodes):
        text = f"""
            g (float[1,2,256,64] x, float[1,2,256,64] k, float[64,64] w, float[64] gain,
               float[1,256,32] cos, float[1,256,32] sin) => (y)
            <float half = {{0.5}}, float one = {{1}}, float two = {{2}}, float root = {{1.414214}},
             float eighth = {{0.125}}, float epsilon = {{0.00001}}, int64[1] last = {{-1}}> {{
              a = MatMul(x, w)  {nodes}  y = MatMul(b, w)
            }}"""
        return insitu.explain(parse(text, opset=24), threads=1)

    pieces, one = plan(PIECES[whole]), plan(f"b = {whole}")
    assert len(pieces.steps) <= len(one.steps)
    assert pieces.arena_bytes <= one.arena_bytes
