"""Small ONNX models for tests, and the ways to run them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import insitu

onnxruntime.set_default_logger_severity(4)


def parse(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + text)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape).astype(dtype)


def codes(shape, dtype, largest=None):
    """Random, with whole rows at each end of the range, where a pair of products saturates."""
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if not largest else (-largest, largest)
    array = np.random.default_rng(sum(shape)).integers(low, high + 1, shape).astype(dtype)
    for end, code in ((0, low), (-1, high)):
        array[end] = code
        array[..., end] = code
    return array


def floats(values):
    return np.array(values, np.float32)


def one_node(operator, *arrays, opset=21, outputs=1, domain="", constants=(), **attributes):
    """A model of one node, and its inputs. An array that is None is an input left out.

    `constants` are the positions of the arrays that become initializers.
    """
    names = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    given = {name: np.asarray(x) for name, x in zip(names, arrays, strict=True) if name}
    stored = [numpy_helper.from_array(given.pop(names[i]), names[i]) for i in constants]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        stored,
    )
    opsets = [helper.make_opsetid("", opset)] + [helper.make_opsetid(domain, 1)] * bool(domain)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), given


def blocks(bits, block, zeros, level, rows=9, depth=160, columns=40):
    """A MatMulNBits, and its input."""
    count = -(-depth // block)
    arrays = {
        "x": normal(rows, depth),
        "codes": codes((columns, count, block * bits // 8), "uint8"),
        "scales": normal(columns * count) / 2**bits,
        "zeros": codes((columns * -(-count * bits // 8),), "uint8") if zeros else None,
    }
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return one_node(
        "MatMulNBits", *arrays.values(), domain="com.microsoft", accuracy_level=level,
        constants=(1, 2, 3) if zeros else (1, 2), **attributes,
    )  # fmt: skip


def with_constant_inputs(model, inputs):
    folded = onnx.ModelProto()
    folded.CopyFrom(model)
    del folded.graph.input[:]
    folded.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in inputs.items())
    return folded


def interpreted(model, inputs):
    return list(insitu.interpret(model, inputs).values())


def compiled(model, inputs):
    return list(insitu.compile(model, poison=True).run(inputs).values())


def folded(model, inputs):
    return compiled(with_constant_inputs(model, inputs), {})


def from_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_close(results, expected, rtol=1e-4, atol=1e-5):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted)
        else:
            np.testing.assert_allclose(result.astype(float), wanted.astype(float), rtol, atol)


def assert_as_onnx_runtime(model, *calls, **tolerances):
    """Compiles once, and compares the interpreter and the compiled model at each call."""
    program = insitu.compile(model, poison=True)
    for inputs in calls:
        expected = from_onnx_runtime(model, inputs)
        assert_close(interpreted(model, inputs), expected, **tolerances)
        assert_close(list(program.run(inputs).values()), expected, **tolerances)
