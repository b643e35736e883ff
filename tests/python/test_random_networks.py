"""Random chains of layers, at awkward sizes, must compute what the interpreter does.

INSITU_NETWORKS=first:last chooses the seeds.
"""

import math
import os
import random

import numpy as np
import pytest
from guarded_calls import GuardedModel

import insitu

CHANNELS = (1, 3, 5, 8, 16, 16, 24, 32, 40, 64)


class Network:
    """Every value is [batch, a, b, c]. Weights are formulas, which fold to constants."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        pick = self.random.choice
        shape = (pick((1, 1, 2, 3)), pick(CHANNELS), pick((1, 4, 7, 14, 19)), pick((2, 7, 16, 29)))
        self.symbolic = pick(((), (), (0,), (0, 2, 3)))
        self.inputs = {"x": np.random.default_rng(seed).normal(size=shape).astype("float32")}
        self.lines = []
        self.shapes = {"x": shape}
        self.last = "x"

    def text(self, results, symbolic=()):
        shape = tuple(f"n{d}" if d in symbolic else s for d, s in enumerate(self.shapes["x"]))
        head = "@I.ir_module\nclass Module:\n    @R.function\n"
        head += f'    def main(x: R.Tensor({shape}, "float32")):'
        return "\n        ".join([head, *self.lines, f"return ({', '.join(results)},)"]) + "\n"

    def grow(self):
        layers = (self.convolution,) * 3 + (self.pointwise,) * 2
        layers += (self.pool, self.dense, self.norm, self.join, self.move, self.attention)
        call = self.random.choice(layers)(self.last, *self.shapes[self.last][1:])
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {call}")
        (value,) = insitu.interpret(self.text([name]), self.inputs).values()
        if value.size > 60_000 or value.shape[1] > 130:
            self.lines.pop()
        else:
            self.shapes[name] = value.shape
            self.last = name

    def weight(self, *shape, fan=1):
        count, step = math.prod(shape), self.random.uniform(1, 3)
        angles = f'R.arange(1, {count + 1}, 1, "float64")'
        waves = f'R.sin(R.square({angles}) * R.const({step}, "float64")).astype("float32")'
        return f'R.reshape({waves} * R.const({fan**-0.5}, "float32"), {shape})'

    def window(self, h, w):
        pick = self.random.choice
        kernel = pick(((1, 1), (3, 3), (3, 3), (2, 2), (5, 5), (1, 3), (7, 2)))
        padding = pick([(kernel[0] // 2, kernel[1] // 2)] * 3 + [(0, 0)]) * 2
        kernel = (min(kernel[0], h + 2 * padding[0]), min(kernel[1], w + 2 * padding[1]))
        return kernel, f"strides={pick((1, 1, 1, 2, 2, (1, 3)))}, padding={padding}"

    def convolution(self, x, c, h, w):
        pick = self.random.choice
        kernel, window = self.window(h, w)
        groups = pick((1, 1, 1, c, math.gcd(c, 4)))
        outputs = pick(CHANNELS) if groups == 1 else c * pick((1, 1, 2))
        fan = c // groups * math.prod(kernel)
        if self.random.random() < 0.15:
            weight = self.weight(c, outputs // groups, *kernel, fan=fan)
            return f"R.nn.conv2d_transpose({x}, {weight}, {pick((1, 2))}, groups={groups})"
        weight = self.weight(outputs, c // groups, *kernel, fan=fan)
        if self.random.random() < 0.2:
            gap = pick((2, 5, 12))
            window = f"dilation={gap}, padding={(kernel[0] // 2 * gap, kernel[1] // 2 * gap) * 2}"
        return f"R.nn.conv2d({x}, {weight}, {window}, groups={groups})"

    def pool(self, x, c, h, w):
        kernel, window = self.window(h, w)
        ceil_mode = self.random.random() < 0.3
        return self.random.choice(
            (
                f"R.nn.max_pool2d({x}, {kernel}, {window}, ceil_mode={ceil_mode})",
                f"R.nn.avg_pool2d({x}, {kernel}, {window}, ceil_mode={ceil_mode})",
                f"{x} * R.sigmoid(R.mean({x}, [2, 3], True))",
                f"R.image.resize2d({x}, ({h * 2}, {w + 3}))",
            )
        )

    def pointwise(self, x, c, h, w):
        function = self.random.choice(("nn.relu", "nn.gelu", "nn.silu", "tanh", "nn.relu6"))
        bias = self.random.choice((self.weight(c, 1, 1), self.weight(c, 1, 1), self.weight(w)))
        return f"R.{function}({x} + {bias})"

    def dense(self, x, c, h, w):
        outputs = self.random.choice((*CHANNELS, 97))
        return self.random.choice(
            (
                f"R.matmul({x}, {self.weight(w, outputs, fan=w)})",
                f"R.linear({x}, {self.weight(outputs, w, fan=w)}, {self.weight(outputs)})",
                f"R.matmul({self.weight(outputs, h, fan=h)}, {x})",
            )
        )

    def norm(self, x, c, h, w):
        channel, row = self.weight(c), self.weight(w)
        statistics = f"{channel}, {channel}, {channel}, R.exp({channel})"
        return self.random.choice(
            (
                f"R.nn.batch_norm({x}, {statistics}, 1, training=False)[0]",
                f"R.nn.layer_norm({x}, {row}, {row}, -1, 0.1)",
                f"R.nn.rms_norm({x}, {row}, -1, 0.1)",
                f"R.nn.group_norm({x}, {channel}, {channel}, {math.gcd(c, 4)}, 1, [2, 3], 0.1)",
                f"R.nn.log_softmax({x}, {self.random.randrange(1, 4)})",
            )
        )

    def join(self, x, c, h, w):
        alike = [name for name, shape in self.shapes.items() if shape[2:] == (h, w)]
        other = self.random.choice(alike)
        if self.shapes[other][1] == c and self.random.random() < 0.7:
            return f"{x} + {other}"
        return f"R.concat(({other}, {x}), 1)"

    def move(self, x, c, h, w):
        mode = self.random.choice(("constant", "reflect", "replicate"))
        return self.random.choice(
            (
                f"R.permute_dims({x}, {[0, *self.random.sample((1, 2, 3), 3)]})",
                f"R.reshape({x}, (-1, {c}, {w}, {h}))",
                f"R.strided_slice({x}, [1, 3], [{c // 3}, 0], [{c}, {w}], [1, 2])",
                f'R.nn.pad({x}, [0, 0, 0, 0, 1, 0, 2, 1], "{mode}")',
                f"R.flip({x}, {self.random.randrange(4)})",
                f"R.repeat({x}, 2, {self.random.randrange(1, 4)})",
            )
        )

    def attention(self, x, c, h, w):
        mask = self.random.choice((None, "TopLeft"))
        return f"R.nn.attention(R.tanh({x}), {x}, R.sin({x}), causal_mask={mask!r})"


def seeds():
    return range(*map(int, os.environ.get("INSITU_NETWORKS", "0:12").split(":")))


@pytest.mark.parametrize("seed", seeds())
def test_an_optimised_network_matches_the_interpreter(build_folder, tmp_path, seed):
    network = Network(seed)
    for _ in range(network.random.randrange(2, 9)):
        network.grow()
    results = [network.last, *network.random.sample(sorted(network.shapes), seed % 2)]
    text = network.text(results, network.symbolic)
    expected = insitu.interpret(network.text(results), network.inputs)
    model = insitu.compile(text, threads=1 + seed % 3, poison=True, sanitize=seed % 5 == 0)
    guarded = GuardedModel(model, build_folder, tmp_path)
    calls = [model.run(network.inputs), *(guarded.run(network.inputs, end) for end in (0, 1))]
    for name, got in (output for outputs in calls for output in outputs.items()):
        scale = np.abs(expected[name]).max(initial=1e-2)
        np.testing.assert_allclose(got, expected[name], 0, 2e-4 * scale, err_msg=text)
