"""Runs Relax programs in each mode, against the NumPy oracle."""

import re
import textwrap

import numpy as np
from relax_oracle import Program

import insitu

MODES = {
    "fused": {},
    "unfused": {"opt_level": 0},
    "fused-sanitized": {"sanitize": True},
    "unfused-sanitized": {"opt_level": 0, "sanitize": True},
    "no-reuse": {"reuse": False},
}


def module(body, **parameters):
    """The text of a function. A parameter is a float32 shape, or a shape and a dtype."""

    def annotate(name, kind):
        shape, dtype = kind if kind and isinstance(kind[0], tuple) else (kind, "float32")
        return f'{name}: R.Tensor({shape!r}, dtype="{dtype}")'

    signature = ", ".join(annotate(*item) for item in parameters.items())
    sizes = sorted(set(re.findall(r"'(\w+)'", signature)))
    lines = [f"{size} = T.int64()" for size in sizes] + [textwrap.dedent(body).strip()]
    head = f"@I.ir_module\nclass Module:\n    @R.function\n    def main({signature}):\n"
    return head + textwrap.indent("\n".join(lines), " " * 8) + "\n"


def header(text, key):
    """The words of the comment `# key: ...`."""
    found = re.search(rf"^# {key}: (.*)$", text, re.MULTILINE)
    return found.group(1).split() if found else []


def sizes_in(text):
    return {name: int(size) for name, size in (word.split("=") for word in header(text, "dims"))}


def assert_close(outputs, expected):
    assert len(outputs) == len(expected)
    for have, want in zip(outputs, expected, strict=True):
        assert (have.shape, have.dtype) == (want.shape, want.dtype)
        scale = max(1.0, float(np.abs(want.astype(np.float64)).max(initial=0)))
        np.testing.assert_allclose(have, want, rtol=1e-4, atol=1e-4 * scale)


def check_calls(model, text, donate=(), dims=None, calls=3):
    """Each call must give the oracle's values, in arrays of their own, and keep its inputs.

    The results are overwritten after each call, which must not show in the next.
    """
    oracle = Program(text, dims)
    for seed in range(calls):
        inputs = oracle.sample_inputs(seed)
        given = {name: array.copy() for name, array in inputs.items()}
        outputs = list(model.run(given).values())
        assert_close(outputs, oracle.run(inputs))
        kept = [name for name in inputs if name not in donate]
        for position, output in enumerate(outputs):
            others = outputs[:position] + [given[name] for name in kept]
            assert not any(np.shares_memory(output, other) for other in others)
        for output in outputs:
            output[...] = 1
        for name in kept:
            np.testing.assert_array_equal(given[name], inputs[name])


def check(text, mode, donate=(), dims=None):
    """Compiles with the arena and the outputs filled with NaN before each call, and checks it."""
    model = insitu.compile(text, donate=donate, threads=2, poison=True, **MODES[mode])
    check_calls(model, text, donate, dims)
    return model
