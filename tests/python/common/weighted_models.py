"""Models with constant weights, for the tests of narrow formats."""

import numpy as np
from onnx import numpy_helper
from onnx_models import parse

WIDTH, ROWS = 256, 96


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def distance(got, expected):
    """The error, as `max_error` means it."""
    got, expected = np.float64(got), np.float64(expected)
    return np.linalg.norm(got - expected) / (np.linalg.norm(expected) or 1)


def layers(count=4, sensitive=None, ending="y = Identity(h)", outputs="y", outlier=3000):
    """A perceptron whose products are the nodes layer0, layer1 and so on.

    The sensitive layer's data has one large channel, which its weights ignore. That changes nothing
    in float32, but takes up the range of an integer.
    """
    generator = np.random.default_rng(0)
    lines, weights, last = [], {}, "x"
    for i in range(count):
        w = generator.standard_normal((WIDTH, WIDTH), np.float32) * np.float32(2 / WIDTH) ** 0.5
        if i == sensitive:
            w[0] = 0
            weights["outlier"] = np.eye(1, WIDTH, dtype=np.float32)[0] * np.float32(outlier)
            lines.append(f"raised = Add({last}, outlier)")
            last = "raised"
        weights[f"w{i}"] = w
        lines.append(f"[layer{i}] p{i} = MatMul({last}, w{i})")
        last = f"h{i}" if i + 1 < count else "h"
        lines.append(f"{last} = Relu(p{i})")
    body = "\n".join([*lines, ending])
    return with_weights(f"g (float[n, {WIDTH}] x) => ({outputs}) {{ {body} }}", **weights)


def calls(count, seed=1, rows=ROWS):
    generator = np.random.default_rng(seed)
    return [{"x": generator.standard_normal((rows, WIDTH), np.float32)} for _ in range(count)]
