"""The operators that ONNX Runtime's tools write, compared with ONNX Runtime.

One case of each operator runs as generated code, or with INSITU_ALL_NODE_TESTS=1 every case.
"""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx_models import (
    assert_as_onnx_runtime,
    assert_close,
    compiled,
    from_onnx_runtime,
    interpreted,
    normal,
    one_node,
    parse,
)
from onnx_runtime_operator_table import CASES, LEFT, PROJECTION, TOKENS, WEIGHT, codes
from onnxruntime import quantization

import insitu

ONE_OF_EACH = {name.partition("-")[0]: name for name in CASES}.values()
COMPILED = CASES if os.environ.get("INSITU_ALL_NODE_TESTS") else ONE_OF_EACH


def contributed(operator, *arrays, **attributes):
    return one_node(operator, *arrays, domain="com.microsoft", **attributes)


@pytest.mark.parametrize(
    ("run", "name"), [(interpreted, n) for n in CASES] + [(compiled, n) for n in COMPILED]
)
def test_one_node(run, name):
    operator, arrays, attributes = CASES[name]
    model, inputs = one_node(operator, *arrays, **attributes)
    for attribute in model.graph.node[0].attribute:  # The name `opset` is taken by one_node.
        attribute.name = attribute.name.rstrip("_")
    results, expected = run(model, inputs), from_onnx_runtime(model, inputs)
    if expected[0].dtype.itemsize > 1:
        assert_close(results, expected)
        return
    # Scales are multiplied in another order, so a value at a tie may round the other way.
    assert (results[0].dtype, results[0].shape) == (expected[0].dtype, expected[0].shape)
    steps = np.abs(results[0].astype(int) - expected[0])
    assert steps.max() <= 1
    assert steps.mean() < 0.02


@pytest.mark.parametrize("per_gate", [False, True])
def test_a_dynamically_quantised_lstm_is_the_lstm_of_its_weights(per_gate):
    shape = (2, 12) if per_gate else (2,)
    scale = abs(normal(*shape)) / 200 + np.float32(0.005)
    zero = np.zeros(shape, np.int8) if per_gate else np.int8([3, -2])
    x, bias = normal(5, 2, 4), normal(2, 24)
    weights = [codes(2, 4, 12, dtype=np.int8), codes(2, 3, 12, dtype=np.int8)]
    options = {"outputs": 3, "hidden_size": 3, "direction": "bidirectional"}
    model, inputs = contributed(
        "DynamicQuantizeLSTM", x, *weights, bias, *[None] * 4, scale, zero, scale, zero, **options
    )
    results = compiled(model, inputs)
    assert_close(results, from_onnx_runtime(model, inputs), atol=0.02)
    real = [(w.swapaxes(1, 2) - zero.reshape(2, -1, 1)) * scale.reshape(2, -1, 1) for w in weights]
    assert_close(results, from_onnx_runtime(*one_node("LSTM", x, *real, bias, **options)))


def test_g_idx_in_order_changes_nothing():
    arrays = normal(2, 64), codes(8, 2, 16), normal(8, 2), codes(8, 1)
    sizes = {"K": 64, "N": 8, "block_size": 32}
    reordered = contributed("MatMulNBits", *arrays, np.int32(np.arange(64) // 32), **sizes)
    assert_close(
        compiled(*reordered), from_onnx_runtime(*contributed("MatMulNBits", *arrays, **sizes))
    )


THREE, ONE, ZERO = np.ones(3, np.float32), np.float32(1), np.int8(0)
MISSHAPEN = {
    "QGemm": (*LEFT, WEIGHT, THREE, ZERO),
    "QLinearAdd": (*LEFT, *LEFT, THREE, LEFT[2]),
    "QLinearSigmoid": (LEFT[0], np.ones(8, np.float32), LEFT[2], *LEFT[1:]),
    "DynamicQuantizeMatMul": (TOKENS, WEIGHT, np.ones((5, 1, 1, 24), np.float32)),
    "MatMulIntegerToFloat": (LEFT[0], WEIGHT, ONE, ONE, None, np.zeros(8, np.int8)),
    "QLinearMatMul": (*LEFT, WEIGHT, np.ones((2, 1, 24), np.float32), ZERO, *LEFT[1:]),
}


@pytest.mark.parametrize("operator", MISSHAPEN)
def test_a_scale_of_the_wrong_shape_names_its_node(operator):
    domain = "" if onnx.defs.has(operator) else "com.microsoft"
    model, _ = one_node(operator, *MISSHAPEN[operator], domain=domain)
    model.graph.node[0].name = "layer7"
    with pytest.raises(insitu.Error, match=f"layer7.*{operator}: a scale or zero point of the"):
        insitu.compile(model)


@pytest.mark.parametrize(
    ("operator", "arrays", "attributes", "message"),
    [
        ("Attention", [TOKENS, *PROJECTION], {"num_heads": 2, "do_rotary": 1}, "do_rotary=1"),
        ("Attention", [TOKENS, *PROJECTION, np.int32([1] * 3)], {"num_heads": 2}, "mask's length"),
        ("Attention", [TOKENS, *PROJECTION], {"num_heads": 2, "unidirectional": 2}, "0 or 1"),
        ("Gelu", [TOKENS, None, TOKENS], {}, "input 2 .* is not supported"),
        ("FusedGemm", [TOKENS[0], PROJECTION[0]], {"activation": "Loop"}, "choices are"),
        ("FusedConv", [TOKENS, TOKENS], {"activation": "Clip"}, "activation_params is too short"),
        ("FusedConv", [TOKENS, TOKENS], {"stride": [2]}, "'stride'.*'strides'"),
    ],
)
def test_refusals(operator, arrays, attributes, message):
    with pytest.raises(insitu.Error, match=message):
        insitu.compile(contributed(operator, *arrays, **attributes)[0])


def test_its_domain_needs_no_import():
    model = parse("g (float[n] x) => (y) { y = com.microsoft.Gelu(x) }")
    assert_as_onnx_runtime(model, {"x": normal(5)})


def test_one_error_lists_every_operator_that_is_refused():
    model = parse("""
        g (float[n] x) => (y) {
          a = ai.onnx.ml.Binarizer(x)  b = StringConcat(a, a)  c = Rellu(b)
          d = ai.onnx.preview.training.Adam(c)  y = com.microsoft.nchwc.ReorderInput(d)
        }""")
    with pytest.raises(insitu.Error) as caught:
        insitu.compile(model)
    lines = str(caught.value).splitlines()[1:]
    hints = ["'Relu'", "strings", "machine learning", "training is", "ORT_ENABLE_EXTENDED"]
    for line, node, hint in zip(lines, "cbady", hints, strict=True):
        assert f"at node '{node}'" in line
        assert hint in line


def with_weights(text, opset, **shapes):
    model = parse(text, opset=opset)
    del model.opset_import[1]
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = rng.standard_normal(shape) / np.sqrt(shape[0])
        model.graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), name))
    return model


def classifier():
    text = """
        g (float[n,3,8,8] x) => (float[n,5] y) <float low = {0}, float high = {6}> {
          c = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  a = Clip(c, low, high)
          d = Conv(a, w2, b1)  e = LeakyRelu<alpha = 0.1>(d)  s = Sigmoid(e)  m = Mul(s, a)
          r = Add(m, e)  j = Concat<axis = 1>(r, a)  q = MaxPool<kernel_shape = [2, 2]>(j)
          v = AveragePool<kernel_shape = [2, 2]>(q)  p = GlobalAveragePool(v)  f = Flatten(p)
          h = Gemm(f, w3, b3)  t = Relu(h)  o = MatMul(t, w4)  u = Add(o, b4)  y = Softmax(u)
        }"""
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 1, 1), "w3": (16, 12), "b3": (12,)}
    calls = [{"x": normal(n, 3, 8, 8)} for n in (1, 3)]
    return with_weights(text, 17, **shapes, w4=(12, 5), b4=(5,)), calls


def encoder():
    """A layer of BERT, as PyTorch exports it."""
    text = """
        g (int64[b,t] ids, int64[b,t] kinds, int64[b,t] mask) => (float[b,t,16] y)
        <int64[4] split = {0, 0, 2, 8}, int64[3] merge = {0, 0, 16}, int64 zero = {0}, int64 unit = {1},
         float one = {1}, float filter = {-10000}, float root = {2.828427}, float half = {0.5},
         float root2 = {1.4142135}> {
          size = Shape(ids)  length = Gather(size, unit)  count = Cast<to = 7>(length)
          range = Range(zero, count, unit)  row = Unsqueeze<axes = [0]>(range)
          whole = Shape(ids)  positions = Expand(row, whole)
          e1 = Gather(words, ids)  e2 = Gather(places, positions)  e3 = Gather(segments, kinds)
          e4 = Add(e1, e2)  e5 = Add(e4, e3)  x = LayerNormalization<axis = -1>(e5, gain, shift)
          m1 = Unsqueeze<axes = [1]>(mask)  m2 = Unsqueeze<axes = [2]>(m1)  m3 = Cast<to = 1>(m2)
          m4 = Sub(one, m3)  m5 = Mul(m4, filter)
          q1 = MatMul(x, wq)  q2 = Add(q1, bq)  q3 = Reshape(q2, split)
          k1 = MatMul(x, wk)  k2 = Add(k1, bk)  k3 = Reshape(k2, split)
          v1 = MatMul(x, wv)  v2 = Add(v1, bv)  v3 = Reshape(v2, split)
          q = Transpose<perm = [0, 2, 1, 3]>(q3)  k = Transpose<perm = [0, 2, 3, 1]>(k3)
          v = Transpose<perm = [0, 2, 1, 3]>(v3)
          s1 = MatMul(q, k)  s2 = Div(s1, root)  s3 = Add(s2, m5)  s = Softmax<axis = 3>(s3)
          a1 = MatMul(s, v)  a2 = Transpose<perm = [0, 2, 1, 3]>(a1)  a3 = Reshape(a2, merge)
          a4 = MatMul(a3, wo)  a5 = Add(a4, bo)  a6 = Add(a5, x)
          h = LayerNormalization<axis = -1>(a6, gain, shift)
          f1 = MatMul(h, wf)  f2 = Add(f1, bf)  f3 = Div(f2, root2)  f4 = Erf(f3)  f5 = Add(f4, one)
          f6 = Mul(f2, f5)  y = Mul(f6, half)
        }"""
    shapes = {"words": (9, 16), "places": (12, 16), "segments": (2, 16)}
    shapes |= {f"w{x}": (16, 16) for x in "qkvof"} | {f"b{x}": (16,) for x in "qkvof"}

    def call(lengths):
        ids = np.arange(len(lengths) * max(lengths)).reshape(len(lengths), -1) % 9
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        return {"ids": ids, "kinds": ids % 2, "mask": mask.astype(np.int64)}

    return with_weights(text, 12, **shapes, gain=(16,), shift=(16,)), [call([5]), call([2, 11, 7])]


def optimised(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(options.optimized_model_filepath)


def dynamically_quantised(model, folder):
    quantization.quantize_dynamic(
        optimised(model, folder), folder / "quantised.onnx", reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )  # fmt: skip
    return optimised(onnx.load(folder / "quantised.onnx"), folder)


def statically_quantised(model, folder):
    class Samples(quantization.CalibrationDataReader):
        calls = iter(classifier()[1])

        def get_next(self):
            return next(self.calls, None)

    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx", folder / "quantised.onnx", Samples(),
        quantization.QuantFormat.QOperator, per_channel=True, reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )  # fmt: skip
    return onnx.load(folder / "quantised.onnx")


@pytest.mark.parametrize(
    ("make", "rewrite", "written", "tolerance"),
    [
        (classifier, optimised, "FusedConv FusedGemm", 1e-5),
        (encoder, optimised, "EmbedLayerNormalization Attention BiasGelu", 1e-5),
        (encoder, dynamically_quantised, "QEmbedLayerNormalization QAttention", 0.01),
        (classifier, statically_quantised, "QGemm QLinearAdd QLinearConcat QLinearSoftmax", 0.01),
    ],
)
def test_a_model_that_its_tools_wrote(make, rewrite, written, tolerance, tmp_path):
    model, calls = make()
    model = rewrite(model, tmp_path)
    assert {node.op_type for node in model.graph.node} >= set(written.split())
    assert_as_onnx_runtime(model, *calls, atol=tolerance)
