"""Products of bytes, nibbles and bfloat16, on each instruction's path."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import (
    assert_close,
    blocks,
    codes,
    from_onnx_runtime,
    interpreted,
    normal,
    one_node,
    parse,
)

import insitu

HAS_AVX2 = "avx2" in Path("/proc/cpuinfo").read_text()
# What to compile for, and the features to plan for beside it. These take their portable form.
PATHS = {
    "host": (None, None),
    "pmaddwd": ("x86-64", None),
    "avx2": ("haswell", None),
    "vpdpbusd": ("haswell", "+avxvnni"),
    "sdot": ("x86-64", "+dotprod,+bf16"),
    "smmla": ("x86-64", "+dotprod,+i8mm"),
}


@pytest.fixture(params=PATHS if HAS_AVX2 else ["host"])
def run(request, monkeypatch):
    cpu, features = PATHS[request.param]
    if features:
        monkeypatch.setenv("INSITU_PLAN_FOR", features)

    def results(model, inputs, **options):
        program = insitu.compile(model, cpu=cpu, poison=True, cache=False, threads=2, **options)
        return list(program.run(inputs).values())

    return results


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def assert_near(result, expected, share):
    assert np.linalg.norm(result - expected) <= share * np.linalg.norm(expected)


def weight_bytes(model, **options):
    return insitu.explain(model, **options).weight_bytes


INTEGER_PRODUCTS = {
    "matrices": ("MatMulInteger", (2, 13, 70), (70, 51), {}),
    "one row": ("MatMulInteger", (1, 64), (64, 80), {}),
    "few columns": ("MatMulInteger", (5, 16), (16, 3), {}),
    "padded": ("ConvInteger", (1, 18, 9, 7), (20, 18, 3, 3), {"pads": [1, 1, 1, 1]}),
    "stem": ("ConvInteger", (1, 3, 11, 12), (16, 3, 5, 5), {"strides": [2, 2], "pads": [2] * 4}),
    "groups": ("ConvInteger", (2, 16, 9), (32, 8, 3), {"group": 2, "dilations": [2]}),
    "depthwise": ("ConvInteger", (1, 24, 6, 7), (24, 1, 3, 3), {"group": 24, "pads": [1] * 4}),
}


@pytest.mark.parametrize("case", INTEGER_PRODUCTS)
@pytest.mark.parametrize(
    ("data", "weights", "constants"),
    [("uint8", "int8", (1, 2, 3)), ("int8", "uint8", (1, 3)), ("int8", "int8", ())],
)
def test_integer_sums_are_exact(run, case, data, weights, constants):
    operator, x, w, attributes = INTEGER_PRODUCTS[case]
    zeros = np.array(np.iinfo(data).max, data), np.array(np.iinfo(weights).min + 3, weights)
    arrays = codes(x, data), codes(w, weights), *zeros
    model, inputs = one_node(operator, *arrays, constants=constants, **attributes)
    assert_close(run(model, inputs), list(insitu.interpret(model, inputs, opt_level=0).values()))


@pytest.mark.parametrize("largest", [7, 64, 65])
def test_small_weights_never_saturate(run, largest):
    x, w = codes((9, 512), "uint8"), codes((512, 48), "int8", largest)
    model, inputs = one_node("MatMulInteger", x, w, constants=(1,))
    np.testing.assert_array_equal(run(model, inputs)[0], x.astype("int32") @ w)


def byte_convolution(x, w):
    model, inputs = one_node("ConvInteger", x, w, x.dtype.type(3), constants=(1, 2), pads=[1] * 4)
    padded = np.pad(x.astype("int32") - 3, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return model, inputs, np.einsum("nchwrs,ocrs->nohw", windows, w.astype("int32"))


@pytest.mark.parametrize(
    ("inputs", "outputs", "weight", "points"),
    # 116 * 9 * 126 * 255 is just under 2^25, which is all that tiles of 4 by 4 can give.
    [(32, 40, None, 6), (64, 32, -128, 6), (116, 32, 126, 6), (116, 32, -126, 6),
     (116, 32, 127, 4), (116, 32, -127, 4), (1900, 32, 127, None), (33, 32, None, None)],
)  # fmt: skip
def test_winograds_form_of_bytes_is_exact(run, command, tmp_path, inputs, outputs, weight, points):
    x, w = codes((2, inputs, 18, 23), "uint8"), codes((outputs, inputs, 3, 3), "int8")
    x[0, :, :9], x[0, :, 9:] = 255, np.where(x[0, :, 9:] < 128, 0, 255)
    if weight:
        w[outputs // 2] = weight
        w[[0, -1]] //= 2
    model, given, expected = byte_convolution(x, w)
    np.testing.assert_array_equal(run(model, given)[0], expected)

    onnx.save(model, tmp_path / "model.onnx")
    flags = ["--cpu=haswell", "--emit=kernels"]
    text = command("opt", tmp_path / "model.onnx", *flags, env={}).stdout
    assert [n for n in (4, 6) if f"< {n}, %1 < {n}," in text] == ([points] if points else [])


@pytest.mark.parametrize("weights", ["int8", "uint8"])
def test_fields_that_lie_apart_are_gathered(run, weights):
    """Without `pack`, the weights of a dot product's steps are a row apart."""
    x, w = codes((7, 32), "uint8"), codes((32, 21), weights)
    model, inputs = one_node("MatMulInteger", x, w, constants=(1,))
    (result,) = run(model, inputs, passes=["simplify", "fuse", "dot-products"])
    np.testing.assert_array_equal(result, x.astype("int32") @ w)


def test_wide_integers_keep_their_width(run):
    x, w = np.full((9, 32), 3, "int8"), np.full((32, 8), 40_000, "int32")
    model = with_weights("g (int8[9, 32] x) => (y) { c = Cast<to = 6>(x)  y = MatMul(c, w) }", w=w)
    np.testing.assert_array_equal(run(model, {"x": x})[0], x @ w)


def residual_block(dtype):
    """Scales that are powers of two keep the float form exact too, so no tie can fall apart."""
    text = """g (float[1,16,n,9] x) => (y) {
        q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)
        f = DequantizeLinear<axis = 0>(w, ws)  b = Conv<pads = [1, 1, 1, 1]>(a, f)
        bq = QuantizeLinear(b, t, z)  c = DequantizeLinear(bq, t, z)
        g = DequantizeLinear<axis = 0>(v, ws)  d = Conv<pads = [1, 1, 1, 1], group = 16>(c, g)
        e = Add(d, a)  r = Relu(e)  rq = QuantizeLinear(r, t, z)  h = DequantizeLinear(rq, t, z)
        p = MaxPool<kernel_shape = [1, 2]>(h)  k = Concat<axis = 3>(p, a)
        y = QuantizeLinear(k, t, z) }"""
    return with_weights(
        text, s=np.float32(2**-5), t=np.float32(2**-3), z=np.array(11, dtype),
        w=codes((16, 16, 3, 3), "int8"), v=codes((16, 1, 3, 3), "int8"),
        ws=np.float32(2.0 ** -(8 + np.arange(16) % 2)),
    )  # fmt: skip


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_quantised_network_gives_the_codes_of_its_float_form(run, dtype):
    model, inputs = residual_block(dtype), {"x": normal(1, 16, 7, 9)}
    assert_close(run(model, inputs), from_onnx_runtime(model, inputs))


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("bits", "block", "zeros", "rows", "depth"),
    [(4, 32, False, 1, 160), (4, 16, True, 40, 160), (4, 128, True, 9, 256), (4, 64, False, 9, 90),
     (8, 32, False, 40, 96), (8, 64, True, 1, 128)],
)  # fmt: skip
def test_weights_in_blocks(run, bits, block, zeros, rows, depth, level):
    model, inputs = blocks(bits, block, zeros, level, rows, depth)
    (result,) = run(model, inputs)
    assert_near(result, insitu.interpret(model, inputs, opt_level=0)["y0"], 1e-5)
    exact, _ = blocks(bits, block, zeros, 0, rows, depth)
    assert_near(result, from_onnx_runtime(exact, inputs)[0], 1e-2 if level == 4 else 1e-5)


@pytest.mark.parametrize(
    "changes",
    [{"scales": normal(7)}, {"block_size": 24}, {"codes": codes((40, 5, 15), "uint8")},
     {"zeros": codes((9,), "uint8")}, {"bits": 3}],
)  # fmt: skip
def test_blocks_that_do_not_fit_name_their_node(changes):
    model, _ = blocks(bits=4, block=32, zeros=True, level=4)
    node = model.graph.node[0]
    node.name = "projection"
    for name, value in changes.items():
        if isinstance(value, int):
            next(each for each in node.attribute if each.name == name).i = value
        else:
            stored = model.graph.initializer[["codes", "scales", "zeros"].index(name)]
            stored.CopyFrom(numpy_helper.from_array(value, stored.name))
    with pytest.raises(insitu.Error, match="projection"):
        insitu.compile(model)


@pytest.mark.parametrize(
    "node", ["y = DequantizeLinear<axis = 1>(w, s)", "y = DequantizeLinear<block_size = 5>(w, b)"]
)
def test_scales_that_do_not_fit_name_their_node(node):
    weights = {"w": codes((4, 32), "int8"), "s": normal(5), "b": normal(4, 2)}
    model = with_weights(f"g () => (y) {{ [projection] {node} }}", **weights)
    with pytest.raises(insitu.Error, match="projection"):
        insitu.compile(model)


@pytest.mark.parametrize("cpu", ["znver3", "znver4", "icelake-server"] if HAS_AVX2 else [None])
@pytest.mark.parametrize("rows", [1, 64])
def test_weights_stay_as_narrow_as_their_file(cpu, rows):
    product = f"g (float[{rows},256] x) => (y) {{{{ {{}}  y = MatMul(x, f) }}}}"
    models = [
        blocks(4, 32, False, level, rows, 256, 128)[0] for level in (0, 4)
    ] + [
        one_node("MatMulInteger", codes((rows, 256), "uint8"), codes((256, 128), "int8"),
                 constants=(1,))[0],
        with_weights(product.format("f = Cast<to = 1>(w)"), w=normal(256, 128, dtype="float16")),
        with_weights(product.format("f = DequantizeLinear(w, s)"), w=codes((256, 128), "int8"),
                     s=normal(128)),
    ]  # fmt: skip
    for model in models:
        assert weight_bytes(model, cpu=cpu) <= 1.05 * model.ByteSize()


def embedding_and_product():
    text = """g (int64[n] ids) => (y) {
        e = Gather(table, ids)  h = MatMul(e, w)  t = Transpose(table)  y = MatMul(h, t) }"""
    return with_weights(text, table=normal(192, 128), w=normal(128, 128)), {"ids": np.arange(40)}


@pytest.mark.parametrize(
    ("options", "error", "size"),
    [({"precision": "bfloat16"}, 0.01, 0.51), ({"weights": "int8"}, 0.02, 0.28),
     ({"weights": "int4"}, 0.25, 0.15)],
)  # fmt: skip
def test_options_that_round_the_weights(run, options, error, size):
    model, inputs = embedding_and_product()
    (exact,), (rounded,) = interpreted(model, inputs), run(model, inputs, **options)
    assert_near(rounded, exact, error)
    assert np.abs(rounded - exact).max() > 1e-4 * np.abs(exact).max()
    assert weight_bytes(model, **options) <= size * weight_bytes(model)


def test_a_convolution_in_bfloat16(run):
    text = "g (float[1,7,9,10] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    model, inputs = with_weights(text, w=normal(24, 7, 3, 3)), {"x": normal(1, 7, 9, 10)}
    assert_near(run(model, inputs, precision="bfloat16")[0], interpreted(model, inputs)[0], 0.01)


def test_attention_and_a_wide_convolution_in_bfloat16(run):
    text = """g (float[1,96,16,16] x) => (y) <int64[3] heads = {2, 48, 256}> {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  k = Reshape(c, heads)
        q = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, k)  p = Softmax(s)  v = MatMul(p, q)
        y = MatMul(v, head) }"""
    model = with_weights(text, w=normal(96, 96, 3, 3) / 128, head=normal(48, 2))
    inputs = {"x": normal(1, 96, 16, 16)}
    exact = from_onnx_runtime(model, inputs)[0]
    assert_near(run(model, inputs, precision="bfloat16")[0], exact, 0.02)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("zero", [0, 100])
def test_the_way_to_codes_and_back_takes_any_float(dtype, zero):
    text = """g (float[n] x) => (y, again) {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  again = QuantizeLinear(d, s, z)
        n = Neg(x)  r = QuantizeLinear(n, s, z)  y = DequantizeLinear(r, s, z) }"""
    model = with_weights(text, s=np.float32(0.3), z=np.array(zero, dtype))
    ties = np.arange(-600, 600, dtype=np.float32) * np.float32(0.15)
    inputs = {"x": np.concatenate([ties, np.float32([np.nan, np.inf, -np.inf, 3e38, -1e10, -0.0])])}
    results = insitu.compile(model).run(inputs).values()
    for result, expected in zip(results, interpreted(model, inputs), strict=True):
        assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("options", [{"precision": "float16"}, {"weights": "int2"}])
def test_other_formats_are_refused(options):
    with pytest.raises(insitu.Error, match=next(iter(options.values()))):
        insitu.compile(embedding_and_product()[0], **options)


@pytest.mark.parametrize(
    ("machine", "cpu", "instruction"),
    [("x86_64", "znver4", "vpdpbusd"), ("x86_64", "icelake-server", "vpdpbusd"),
     ("x86_64", "alderlake", "vpdpbusd"), ("x86_64", "znver3", "vpmaddwd"),
     ("aarch64", "neoverse-n1", "sdot")],
)  # fmt: skip
def test_each_cpu_gets_its_instruction(command, tmp_path, machine, cpu, instruction):
    onnx.save(residual_block("uint8"), tmp_path / "m.onnx")
    flags = [f"--target={machine}-linux-gnu", f"--cpu={cpu}", "--emit=asm"]
    assert instruction in command("opt", tmp_path / "m.onnx", *flags).stdout
