"""Times single layers beside ONNX Runtime, to find kinds that fall off a cliff.

An image layer stands between two small 1x1 convolutions, so that each engine has it in the layout
that it would have within a network.
"""

import argparse
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from engines import PEERS, Engine, relative_error
from onnx import helper, numpy_helper
from run import TOLERANCE, race

import insitu

Shape = tuple[int, ...]
# The input's shape, the operator, its other inputs (a shape stands for weights), its attributes.
Layer = tuple[Shape, str, list[Any], dict[str, Any]]

IMAGE = (1, 128, 56, 56)
DOUBLE = np.array([1, 1, 2, 2], np.float32)


def conv(shape: Shape, size: int, group: int = 1, **attributes: Any) -> Layer:
    rank = len(shape) - 2
    padding = size // 2 * attributes.get("dilations", [1])[0]
    weights = (shape[1], shape[1] // group, *[size] * rank)
    return shape, "Conv", [weights], {"group": group, "pads": [padding] * 2 * rank, **attributes}


def axes(*numbers: int) -> Any:
    return np.array(numbers, np.int64)


LAYERS: dict[str, Layer] = {
    "conv 5x5": conv((1, 64, 56, 56), 5),
    "conv 7x7, stride 2": conv((1, 64, 56, 56), 7, strides=[2, 2]),
    "conv 1-D": conv((1, 192, 2000), 7),
    "conv 3-D": conv((1, 32, 12, 28, 28), 3),
    "dilated": conv((1, 128, 33, 33), 3, dilations=[6, 6]),
    "groups of 4": conv(IMAGE, 3, group=32),
    "groups of 8": conv(IMAGE, 3, group=16),
    "groups of 24": conv((1, 120, 56, 56), 3, group=5),
    "depthwise 5x5": conv((1, 240, 28, 28), 5, group=240),
    "depthwise 7x7": conv((1, 96, 57, 57), 7, group=96),
    "depthwise 1-D": conv((1, 256, 1000), 31, group=256),
    "transposed 4x4": (
        IMAGE,
        "ConvTranspose",
        [(128, 128, 4, 4)],
        {"strides": [2, 2], "pads": [1] * 4},
    ),
    "transposed 1-D": (
        (1, 128, 500),
        "ConvTranspose",
        [(128, 128, 16)],
        {"strides": [8], "pads": [4, 4]},
    ),
    "max pool": (IMAGE, "MaxPool", [], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    "average pool": (IMAGE, "AveragePool", [], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    "resize nearest": (IMAGE, "Resize", [None, DOUBLE], {}),
    "resize linear": (IMAGE, "Resize", [None, DOUBLE], {"mode": "linear"}),
    "instance norm": (IMAGE, "InstanceNormalization", [(128,), (128,)], {}),
    "group norm": (IMAGE, "GroupNormalization", [(128,), (128,)], {"num_groups": 32}),
    "reflect pad": (IMAGE, "Pad", [axes(0, 0, 3, 3, 0, 0, 3, 3)], {"mode": "reflect"}),
    "channel softmax": (IMAGE, "Softmax", [], {"axis": 1}),
    "transpose": ((2000, 1500), "Transpose", [], {}),
    "softmax, first axis": ((2000, 1500), "Softmax", [], {"axis": 0}),
    "sum, first axis": ((2000, 1500), "ReduceSum", [axes(0)], {}),
    "sum of all": ((2000, 1500), "ReduceSum", [], {}),
    "argmax": ((2000, 1500), "ArgMax", [], {"axis": 1}),
    "running sum": ((2000, 1500), "CumSum", [np.array(1)], {}),
    "sine": ((2000, 1500), "Sin", [], {}),
    "softplus": ((2000, 1500), "Softplus", [], {}),
}


def build(layer: Layer) -> onnx.ModelProto:
    shape, operator, extras, attributes = layer
    random = np.random.default_rng(0)
    constants: list[onnx.TensorProto] = []

    def constant(value: Any) -> str:
        if value is None:
            return ""
        if isinstance(value, tuple):
            value = random.normal(0, math.prod(value[1:]) ** -0.5, value).astype(np.float32)
        constants.append(numpy_helper.from_array(value, f"constant{len(constants)}"))
        return constants[-1].name

    inputs = list(map(constant, extras))
    if len(shape) == 2:
        nodes = [helper.make_node(operator, ["x", *inputs], ["y"], **attributes)]
    else:
        ones = [1] * (len(shape) - 2)
        nodes = [
            helper.make_node("Conv", ["x", constant((shape[1], 16, *ones))], ["before"]),
            helper.make_node(operator, ["before", *inputs], ["after"], **attributes),
            helper.make_node("Conv", ["after", constant((16, shape[1], *ones))], ["y"]),
        ]
        shape = (shape[0], 16, *shape[2:])
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    y = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, operator, [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def measure(name: str, path: Path, options: argparse.Namespace) -> bool:
    onnx.save(build(LAYERS[name]), path)
    model = insitu.compile(path, threads=options.threads, cache=False)
    shape = [int(size) for size in model.inputs[0].shape]
    inputs = {"x": np.random.default_rng(1).normal(size=shape).astype(np.float32)}
    engines: dict[str, Engine] = {
        "insitu": lambda arrays: list(model.run(arrays).values()),
        "onnxruntime": PEERS["onnxruntime"](path, options.threads),
    }
    error = relative_error(engines["insitu"](inputs), engines["onnxruntime"](inputs))
    times, ratio = race(engines, inputs, options)
    figures = " | ".join(f"{figure:.2f}" for figure in (*times.values(), ratio))
    print(f"| {name} | {figures} | {error:.0e} |", flush=True)
    return error <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="LAYER", default=list(LAYERS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.05)
    parser.set_defaults(peers=["onnxruntime"])
    options = parser.parse_args()
    print("| layer | insitu, ms | onnxruntime, ms | speed-up | error |\n|" + " --- |" * 5)
    with tempfile.TemporaryDirectory() as folder:
        right = [measure(name, Path(folder) / "layer.onnx", options) for name in options.names]
    return int(not all(right))


if __name__ == "__main__":
    raise SystemExit(main())
