"""Times a 4-bit mixture of experts beside a dense model of its active size.

Both are stacks of feed-forward layers with random weights, so no attention hides a difference.
A step takes one token and a prompt 128, and each call has other tokens, which choose other experts.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import insitu

WIDTH, BLOCK, PROMPT = 1024, 32, 128
Array = np.ndarray[Any, Any]


class Stack:
    def __init__(self, level: int) -> None:
        self.level = level
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def stored(self, array: Array) -> str:
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        result = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [result], **attributes))
        return result

    def quantized(self, rows: tuple[int, ...], depth: int, *packed: int) -> tuple[str, str]:
        codes = np.frombuffer(self.random.bytes(int(np.prod(rows)) * depth // 2), np.uint8)
        scales = self.random.standard_normal((*rows, depth // BLOCK), np.float32) / 5 / depth**0.5
        return self.stored(codes.reshape(*rows, *packed)), self.stored(scales)

    def dense(self, x: str, hidden: int) -> str:
        def product(x: str, depth: int, columns: int) -> str:
            return self.add(
                "MatMulNBits", x, *self.quantized((columns,), depth, -1, BLOCK // 2), K=depth,
                N=columns, block_size=BLOCK, accuracy_level=self.level, domain="com.microsoft",
            )  # fmt: skip

        gate = product(x, WIDTH, hidden)
        gated = self.add(
            "Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), product(x, WIDTH, hidden)
        )
        return product(gated, hidden, WIDTH)

    def mixture(self, x: str, hidden: int, experts: int, chosen: int) -> str:
        router = self.stored(self.random.standard_normal((WIDTH, experts), np.float32) / 32)
        return self.add(
            "QMoE", x, self.add("MatMul", x, router),
            *self.quantized((experts, 2 * hidden), WIDTH, -1), "",
            *self.quantized((experts, WIDTH), hidden, -1), k=chosen, block_size=BLOCK,
            activation_type="swiglu", swiglu_fusion=1, normalize_routing_weights=1,
            accuracy_level=self.level, domain="com.microsoft",
        )  # fmt: skip


def build(level: int, layers: int, layer: Callable[[Stack, str], str]) -> bytes:
    stack, x = Stack(level), "x"
    for _ in range(layers):
        normal = stack.add("LayerNormalization", x, stack.stored(np.ones(WIDTH, np.float32)))
        x = stack.add("Add", x, layer(stack, normal))
    ports = [helper.make_tensor_value_info(name, 1, ["tokens", WIDTH]) for name in ("x", x)]
    graph = helper.make_graph(stack.nodes, "stack", ports[:1], ports[1:], stack.weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString())


def milliseconds(model: insitu.Model, tokens: int, calls: int) -> float:
    times = []
    for x in np.random.default_rng(0).standard_normal((calls, tokens, WIDTH), np.float32):
        start = time.perf_counter()
        model.run({"x": x})
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--experts", type=int, default=8)
    parser.add_argument("--chosen", type=int, default=2)
    parser.add_argument("--hidden", type=int, default=1792, help="the width of an expert")
    parser.add_argument("--levels", type=int, nargs="+", default=[4, 0], help="accuracy levels")
    args = parser.parse_args()
    layers: list[Callable[[Stack, str], str]] = [
        lambda stack, x: stack.mixture(x, args.hidden, args.experts, args.chosen),
        lambda stack, x: stack.dense(x, args.hidden * args.chosen),
    ]
    print("| accuracy level | tokens | mixture, ms | dense, ms | share of the dense speed |")
    print("| --- | --- | --- | --- | --- |")
    for level in args.levels:
        models = [
            insitu.compile(
                build(level, args.layers, layer), threads=args.threads, variants=[{"tokens": 1}]
            )
            for layer in layers
        ]
        for tokens, calls in ((1, 30), (PROMPT, 2)):
            rounds = [[milliseconds(m, tokens, calls) for m in models] for _ in range(args.rounds)]
            mixed, dense = sorted(rounds, key=lambda pair: pair[1] / pair[0])[args.rounds // 2]
            print(f"| {level} | {tokens} | {mixed:.1f} | {dense:.1f} | {dense / mixed:.2f} |")


if __name__ == "__main__":
    main()
