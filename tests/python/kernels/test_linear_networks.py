"""Seeded networks of linear steps, through which products move and unread positions drop out."""

import os
import random

import numpy as np
import onnx
import pytest
from onnx_models import from_onnx_runtime
from small_models import onnx_model

import insitu

SEEDS = range(int(os.environ.get("INSITU_LINEAR_NETWORKS", "25")))


class Network:
    """Each value is an image [n, channels, height, width], whose height and width are known."""

    def __init__(self, seed):
        self.pick = random.Random(seed)
        self.noise = np.random.default_rng(seed)
        self.nodes, self.weights = [], {}

    def constant(self, array):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(array)
        return name

    def normal(self, *shape):
        return self.constant(
            np.float32(self.noise.standard_normal(shape) / np.prod(shape[1:]) ** 0.5)
        )

    def add(self, operator, inputs, **attributes):
        self.nodes.append((operator, inputs, [f"v{len(self.nodes)}"], attributes))
        return self.nodes[-1][2][0]

    def convolve(self, x, channels, taps=1):
        outputs = self.pick.choice([3, 17, 40, 96])
        inputs = [x, self.normal(outputs, channels, taps, taps), self.normal(outputs)]
        return self.add("Conv", inputs[: self.pick.choice([2, 3])], pads=[taps // 2] * 4), outputs

    def image(self, size, depth):
        """A value of this height and width, and its channels."""
        if depth == 0:
            sizes = self.constant(size)
            return self.add("Resize", ["x", "", "", sizes], axes=[2, 3], mode="nearest"), 24
        kind = self.pick.choice(["resize", "resize", "concat", "convolve", "convolve", "other"])
        if kind == "resize":
            x, channels = self.image([self.pick.randint(1, each + 2) for each in size], depth - 1)
            mode = self.pick.choice(["nearest", "linear", "cubic"])
            inputs = [x, "", "", self.constant(size)]
            return self.add("Resize", inputs, axes=[2, 3], mode=mode), channels
        x, channels = self.image(size, depth - 1)
        if kind == "concat":
            y, more = (x, channels) if self.pick.random() < 0.2 else self.image(size, depth - 1)
            return self.add("Concat", [x, y], axis=1), channels + more
        if kind == "convolve":
            return self.convolve(x, channels, self.pick.choice([1, 1, 3]))
        steps = [
            lambda: self.add("Relu", [x]),
            lambda: self.add("Add", [x, x]),
            lambda: self.add("Sub", [self.normal(channels, 1, 1), x]),
            lambda: self.add("Add", [x, self.normal(1, *size)]),
            lambda: self.add("Mul", [x, self.normal(channels, 1, 1)]),
            lambda: self.add("Mul", [self.normal(1, *size), x]),
            lambda: self.add("Gather", [x, self.constant(np.arange(channels)[::-1])], axis=1),
            lambda: self.add("AveragePool", [x], kernel_shape=[3, 3], pads=[1] * 4),
        ]
        return self.pick.choice(steps)(), channels

    def model(self):
        size = [self.pick.randint(3, 20), self.pick.randint(3, 20)]
        y, channels = self.convolve(*self.image(size, self.pick.randint(1, 4)))
        if self.pick.random() < 0.4:
            axis = self.pick.randrange(4)
            position = self.pick.randrange(-1, [1, channels, *size][axis])
            y = self.add("Gather", [y, self.constant(position)], axis=axis)
        return onnx_model(self.nodes, {"x": ("float32", ["n", 24, 5, 6])}, [y], self.weights)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_linear_network_is_as_onnx_runtime(seed):
    network = Network(seed)
    model = network.model()
    program = insitu.compile(model, poison=True, reuse=seed % 4 > 0)
    for batch in (1, 3):
        inputs = {"x": network.noise.standard_normal((batch, 24, 5, 6), np.float32)}
        (want,) = from_onnx_runtime(model, inputs)
        (got,) = program.run(inputs).values()
        np.testing.assert_allclose(got, want, 0, 1e-4 * np.abs(want).max())


def test_products_move_in_many_of_them(command, tmp_path):
    moved = 0
    for seed in range(25):
        onnx.save(Network(seed).model(), tmp_path / "m.onnx")
        flags = ["--passes=simplify,project-first", "--emit=kernels"]
        moved += ".projected" in command("opt", tmp_path / "m.onnx", *flags).stdout
    assert moved >= 8
