"""Times single layers beside the faster peer, to find kinds that fall off a cliff.

An image layer stands between two small 1x1 convolutions, so that each engine has it in the layout
that it would have within a network.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from common.engines import FLOAT32_PEERS, PEERS, Arrays, Engine, load_peers, relative_error
from common.timing import race, time_cells
from onnx import helper, numpy_helper
from run import TOLERANCE

import insitu

Shape = tuple[int, ...]


@dataclass
class Input:
    """An operand that each call gives."""

    value: Any


@dataclass
class Layer:
    shape: Shape
    operator: str
    # The other operands: an Input, a constant, a shape that stands for weights, or None.
    operands: list[Any] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    # Whether it stands between convolutions, if it has the rank of an image or a sound.
    in_network: bool = True
    # The first operand, where normal numbers won't do.
    value: Any = None
    results: int = 1
    # The right result for the first operand, where the peers are too inexact to judge.
    reference: Callable[[Any], Any] | None = None


IMAGE = (1, 128, 56, 56)
MATRIX = (2000, 1500)
DOUBLE = np.array([1, 1, 2, 2], np.float32)


def integers(*numbers: int) -> Any:
    return np.array(numbers, np.int64)


def uniform(low: float, high: float, *shape: int) -> Any:
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def boxes(count: int, side: int) -> Any:
    """Two corners each, within a square of this side."""
    corners = uniform(0, 0.7 * side, count, 4)
    corners[:, 2:] = corners[:, :2] + 0.05 * side + corners[:, 2:] / 3
    return corners


def conv(shape: Shape, size: int, group: int = 1, **attributes: Any) -> Layer:
    rank = len(shape) - 2
    padding = size // 2 * attributes.get("dilations", [1])[0]
    weights = (shape[1], shape[1] // group, *[size] * rank)
    attributes |= {"group": group, "pads": [padding] * 2 * rank}
    return Layer(shape, "Conv", [weights], attributes)


def transposed_conv(shape: Shape, size: int, stride: int) -> Layer:
    rank = len(shape) - 2
    attributes = {"strides": [stride] * rank, "pads": [(size - stride) // 2] * 2 * rank}
    return Layer(shape, "ConvTranspose", [(shape[1], shape[1], *[size] * rank)], attributes)


def transpose(shape: Shape, *order: int) -> Layer:
    return Layer(shape, "Transpose", [], {"perm": order}, in_network=False)


def top_k(shape: Shape, count: int) -> Layer:
    return Layer(shape, "TopK", [integers(count)], results=2)


def power(exponent: Any) -> Layer:
    return Layer(MATRIX, "Pow", [exponent], value=uniform(0.01, 4, *MATRIX))


def suppression(count: int, classes: int, most: int, least_score: float) -> Layer:
    scores = Input(uniform(0, 1, 1, classes, count))
    operands = [scores, integers(most), *np.array([[0.5], [least_score]], np.float32)]
    value = boxes(count, 640)[None]
    return Layer(value.shape, "NonMaxSuppression", operands, in_network=False, value=value)


def roi_align(shape: Shape, count: int, side: int, samples: int) -> Layer:
    operands = [Input(boxes(count, shape[2])), Input(np.zeros(count, np.int64))]
    attributes = {"output_height": side, "output_width": side, "sampling_ratio": samples}
    return Layer(shape, "RoiAlign", operands, attributes, in_network=False)


def fourier(rows: int, length: int) -> Layer:
    def reference(x: Any) -> Any:
        spectrum = np.fft.fft(x.astype(np.float64) @ [1, 1j])
        return np.stack([spectrum.real, spectrum.imag], -1)

    return Layer((rows, length, 2), "DFT", in_network=False, reference=reference)


def short_time_fourier(samples: int, length: int, step: int) -> Layer:
    operands = [np.array(step), np.hanning(length).astype(np.float32)]
    return Layer((1, samples, 1), "STFT", operands, in_network=False)


LAYERS: dict[str, Layer] = {
    "conv 5x5": conv((1, 64, 56, 56), 5),
    "conv 7x7": conv((1, 64, 28, 28), 7),
    "conv 7x7, stride 2": conv((1, 64, 56, 56), 7, strides=[2, 2]),
    "conv 1-D": conv((1, 192, 2000), 7),
    "conv 3-D": conv((1, 32, 12, 28, 28), 3),
    "small weights 1x1": conv((1, 24, 112, 112), 1),
    "small weights 3x3": conv((1, 8, 128, 128), 3),
    "small weights, small image": conv((6, 32, 6, 96), 1),
    "dilated": conv((1, 128, 33, 33), 3, dilations=[6, 6]),
    "groups of 4": conv(IMAGE, 3, group=32),
    "groups of 8": conv(IMAGE, 3, group=16),
    "groups of 8, stride 2": conv((1, 104, 56, 56), 3, group=13, strides=[2, 2]),
    "groups of 16": conv((1, 160, 14, 14), 3, group=10),
    "groups of 24": conv((1, 120, 56, 56), 3, group=5),
    "groups of 48": conv((1, 432, 14, 14), 3, group=9),
    "depthwise 5x5": conv((1, 240, 28, 28), 5, group=240),
    "depthwise 5x5, stride 2": conv((1, 144, 56, 56), 5, group=144, strides=[2, 2]),
    "depthwise 7x7": conv((1, 96, 57, 57), 7, group=96),
    "depthwise 7x7, small image": conv((1, 384, 14, 14), 7, group=384),
    "depthwise 1-D": conv((1, 256, 1000), 31, group=256),
    "transposed 4x4": transposed_conv(IMAGE, 4, 2),
    "transposed 1-D": transposed_conv((1, 128, 500), 16, 8),
    "max pool": Layer(IMAGE, "MaxPool", [], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    "average pool": Layer(IMAGE, "AveragePool", [], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    "resize nearest": Layer(IMAGE, "Resize", [None, DOUBLE]),
    "resize linear": Layer(IMAGE, "Resize", [None, DOUBLE], {"mode": "linear"}),
    "instance norm": Layer(IMAGE, "InstanceNormalization", [(128,), (128,)]),
    "group norm": Layer(IMAGE, "GroupNormalization", [(128,), (128,)], {"num_groups": 32}),
    "reflect pad": Layer(IMAGE, "Pad", [integers(0, 0, 3, 3, 0, 0, 3, 3)], {"mode": "reflect"}),
    "channel softmax": Layer(IMAGE, "Softmax", [], {"axis": 1}),
    "deep product, 4096": Layer((128, 4096), "MatMul", [(4096, 1536)]),
    "deep product, 11008": Layer((256, 11008), "MatMul", [(11008, 768)]),
    "transpose": transpose(MATRIX, 1, 0),
    "transpose to channels last": transpose(IMAGE, 0, 2, 3, 1),
    "transpose of heads": transpose((4, 512, 12, 64), 0, 2, 3, 1),
    "softmax, first axis": Layer(MATRIX, "Softmax", [], {"axis": 0}),
    "sum, first axis": Layer(MATRIX, "ReduceSum", [integers(0)]),
    "sum of all": Layer(MATRIX, "ReduceSum"),
    "argmax": Layer(MATRIX, "ArgMax", [], {"axis": 1}),
    "running sum": Layer(MATRIX, "CumSum", [np.array(1)]),
    "sine": Layer(MATRIX, "Sin"),
    "softplus": Layer(MATRIX, "Softplus"),
    "atan": Layer(MATRIX, "Atan"),
    "pow, constant exponent": power(np.array(1.7, np.float32)),
    "pow, two tensors": power(Input(uniform(-3, 3, *MATRIX))),
    "tile rows": Layer((500, 300), "Tile", [integers(4, 5)]),
    "tile short rows": Layer((20000, 3), "Tile", [integers(1, 32)]),
    "topk 5 of 1000": top_k((256, 1000), 5),
    "topk 50 of 50000": top_k((1, 50000), 50),
    "topk 300 of 8400": top_k((8, 8400), 300),
    "topk 2 of 8": top_k((4096, 8), 2),
    "topk, whole rows": top_k((64, 1000), 1000),
    "nms, one class": suppression(5000, 1, 1000, 0.05),
    "nms, 80 classes": suppression(2000, 80, 100, 0.7),
    "roialign": roi_align((1, 256, 50, 50), 100, 7, 2),
    "roialign, adaptive": roi_align((1, 256, 50, 50), 100, 7, 0),
    "dft 1024": fourier(64, 1024),
    "dft 65536": fourier(1, 65536),
    "dft 400": fourier(300, 400),
    "dft 6000": fourier(8, 6000),
    "dft 1009, a prime": fourier(64, 1009),
    "dft 10007, a prime": fourier(2, 10007),
    "stft 400": short_time_fourier(160000, 400, 160),
}


def build(layer: Layer) -> tuple[onnx.ModelProto, Arrays]:
    random = np.random.default_rng(0)
    constants: list[onnx.TensorProto] = []
    inputs: Arrays = {}

    def operand(value: Any) -> str:
        if value is None:
            return ""
        name = f"operand{len(constants) + len(inputs)}"
        if isinstance(value, tuple):
            value = random.normal(0, math.prod(value[1:]) ** -0.5, value).astype(np.float32)
        if isinstance(value, Input):
            inputs[name] = value.value
        else:
            constants.append(numpy_helper.from_array(value, name))
        return name

    def node(first: str, results: list[str]) -> onnx.NodeProto:
        operands = [first, *map(operand, layer.operands)]
        return helper.make_node(layer.operator, operands, results, **layer.attributes)

    shape = layer.shape
    results = [f"y{i}" for i in range(layer.results)]
    if layer.in_network and len(shape) > 2:
        ones = [1] * (len(shape) - 2)
        nodes = [
            helper.make_node("Conv", ["x", operand((shape[1], 16, *ones))], ["before"]),
            node("before", ["after"]),
            helper.make_node("Conv", ["after", operand((16, shape[1], *ones))], results),
        ]
        shape = (shape[0], 16, *shape[2:])
    else:
        nodes = [node("x", results)]
    inputs["x"] = random.standard_normal(shape, np.float32) if layer.value is None else layer.value
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    graph = helper.make_graph(nodes, layer.operator, ports, outputs, constants)
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


def measure(name: str, path: Path, options: argparse.Namespace) -> bool:
    source, inputs = build(LAYERS[name])
    onnx.save(source, path)
    model = insitu.compile(path, threads=options.threads, cache=False)
    peers = load_peers(options.peers, path, options.threads, inputs)
    engines: dict[str, Engine] = {"insitu": lambda arrays: list(model.run(arrays).values())}
    have = engines["insitu"](inputs)
    reference = LAYERS[name].reference
    wanted = [[reference(inputs["x"])]] if reference else [peer(inputs) for peer in peers.values()]
    error = min(relative_error(have, want) for want in wanted)
    times = race(engines | peers, inputs, options.rounds, options.seconds)
    print(f"| {name} | {' | '.join(time_cells(times, options.peers))} | {error:.0e} |", flush=True)
    return error <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="LAYER", help="a name, or the start of some")
    parser.add_argument("--list", action="store_true", help="print the names, and time nothing")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep the layers' models")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each engine in each round")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=FLOAT32_PEERS)
    options = parser.parse_args()
    for start in options.names:
        if not any(name.startswith(start) for name in LAYERS):
            parser.error(f"no layer's name starts with '{start}'; --list shows them")
    names = [name for name in LAYERS if name.startswith(tuple(options.names or [""]))]
    if options.list:
        print(*names, sep="\n")
        return 0
    titles = ["layer", *(f"{name}, ms" for name in ["insitu", *options.peers]), "speed-up", "error"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.save or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        right = [measure(name, folder / f"{name}.onnx", options) for name in names]
    return int(not all(right))


if __name__ == "__main__":
    raise SystemExit(main())
