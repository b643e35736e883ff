"""Small models for the tests of the runtime, the command and the Python package."""

import os
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
CLASSIFIER = EXAMPLES / "classifier.relax"
TWO_VIEWS = EXAMPLES / "two_views.relax"
TWO_VIEWS_RESULT = [[1, 1], [4, 2], [9, 3], [16, 4]]


def relax(result, **parameters):
    """A module whose `main` returns this expression. A parameter is (shape, dtype)."""
    listed = ", ".join(f"{n}: R.Tensor({s!r}, dtype={d!r})" for n, (s, d) in parameters.items())
    return (
        f"@I.ir_module\nclass Module:\n    @R.function\n    def main({listed}):\n"
        f"        result = {result}\n        return result\n"
    )


def onnx_model(nodes, inputs, outputs, weights=None):
    """`inputs` maps a name to (dtype, shape). Outputs are float32."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(*node[:3], **dict(*node[3:])) for node in nodes],
        "small",
        declared,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def pattern(*shape):
    """Values of both signs. The C examples fill their inputs with the same."""
    return ((np.arange(np.prod(shape, dtype=int)) % 7 - 3) / 4).astype(np.float32).reshape(shape)


def classify(rows):
    """The inputs of examples/classifier.relax, and its result."""
    inputs = {"x": pattern(rows, 16), "hidden": pattern(16, 32), "last": pattern(32, 4)}
    scores = np.exp(np.maximum(inputs["x"] @ inputs["hidden"], 0) @ inputs["last"])
    return inputs, scores / scores.sum(axis=1, keepdims=True)


def dense_layer(weight):
    """y = relu(x @ weight), for any number of rows."""
    nodes = [("MatMul", ["x", "weight"], ["product"]), ("Relu", ["product"], ["y"])]
    return onnx_model(nodes, {"x": ("float32", ["rows", len(weight)])}, ["y"], {"weight": weight})


def growing_cache():
    """Appends rows of a table to a cache, and gives the cache's sum."""
    nodes = [
        ("Gather", ["table", "ids"], ["new"]),
        ("Concat", ["cache", "new"], ["grown"], {"axis": 1}),
        ("ReduceSum", ["grown", "axes"], ["total"], {"keepdims": 0}),
    ]
    inputs = {"ids": ("int64", ["batch", "step"]), "cache": ("float32", ["batch", "past", 3])}
    weights = {"table": pattern(5, 3), "axes": np.array([1])}
    return onnx_model(nodes, inputs, ["total", "grown"], weights)


def sum_along_given_axes():
    """The values of an input decide this model's structure."""
    nodes = [("ReduceSum", ["x", "axes"], ["y"], {"keepdims": 0})]
    return onnx_model(nodes, {"x": ("float32", [2, 3]), "axes": ("int64", [1])}, ["y"])


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def biased_product(weight):
    """It needs a variant where either input has one row and the other has more."""
    nodes = [("MatMul", ["x", "w"], ["product"]), ("Add", ["product", "bias"], ["y"])]
    inputs = {"x": ("float32", ["n", len(weight)]), "bias": ("float32", ["m", len(weight)])}
    return onnx_model(nodes, inputs, ["y"], {"w": weight})
