"""Compares each Relax operator with TVM, or with NumPy where TVM cannot build it.

Each group runs on its first dtype and one other. INSITU_EVERY_DTYPE=1 runs them all.
"""

import functools
import os

import numpy as np
import pytest
from relax_operator_table import GROUPS, make_input, program

import insitu

tvm = pytest.importorskip("tvm")

TOLERANCE = {"float64": 1e-6, "float32": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}
HALVES = ("float16", "bfloat16")


def run_in_tvm(calls, inputs):
    """For each call, a list of its results."""
    if not calls:
        return []
    module = tvm.script.from_source(program(calls, inputs))
    target = tvm.target.Target({"kind": "llvm", "opt-level": 0})
    with target:
        module = tvm.relax.backend.DispatchSortScan()(module)
    machine = tvm.relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())
    results = machine["main"](*map(tvm.runtime.tensor, inputs.values()))
    results = [[r] if isinstance(r, tvm.runtime.Tensor) else r for r in results]
    return [[tensor.numpy() for tensor in result] for result in results]


@functools.cache
def prepare(name, dtype):
    """The calls, the inputs, and each result with its call. Half floats are judged in float32."""
    group, random = GROUPS[name], np.random.default_rng(0)
    inputs = {key: make_input(wanted, dtype, random) for key, wanted in group.inputs.items()}
    wide = {k: v.astype("float32") if v.dtype.name in HALVES else v for k, v in inputs.items()}
    calls = [line.strip() for line in group.calls.splitlines() if line.strip()]
    results = run_in_tvm(calls, wide) + [[f(**wide)] for f in group.by_numpy.values()]
    calls += group.by_numpy
    return (
        calls,
        inputs,
        [(c, np.asarray(r)) for c, rs in zip(calls, results, strict=True) for r in rs],
    )


def difference(got, expected, dtype):
    narrowed = got.dtype.name == dtype and dtype in HALVES and expected.dtype == np.float32
    if got.shape != expected.shape or (got.dtype != expected.dtype and not narrowed):
        return f"{got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind == "f":
        tolerance = max(TOLERANCE[got.dtype.name], TOLERANCE.get(dtype, 0))
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        same = np.isclose(got.astype("float64"), expected, 0, tolerance * scale, equal_nan=True)
    else:
        same = got == expected
    return "" if same.all() else f"{got[~same][:4]}, not {expected[~same][:4]}"


def in_interpreter(calls, inputs, symbolic):
    return insitu.interpret(program(calls, inputs, symbolic), inputs)


def as_tvm_prints_it(calls, inputs, symbolic):
    module = tvm.script.from_source(program(calls, inputs))
    return insitu.compile(module.script(), opt_level=0).run(inputs)


def optimised(calls, inputs, symbolic):
    return insitu.compile(program(calls, inputs)).run(inputs)


def at_symbolic_sizes(calls, inputs, symbolic):
    return insitu.compile(program(calls, inputs, symbolic)).run(inputs)


def cases():
    everything = os.environ.get("INSITU_EVERY_DTYPE") == "1"
    for number, (name, group) in enumerate(GROUPS.items()):
        first, *others = group.dtypes
        chosen = others[number % len(others)] if others else None
        for dtype in group.dtypes:
            ways = [in_interpreter, as_tvm_prints_it, optimised, at_symbolic_sizes]
            if dtype != first and not everything:
                ways = [in_interpreter, optimised] if dtype == chosen else []
            if dtype == "bfloat16":  # TVM refuses it for some operators.
                ways = [way for way in ways if way is not as_tvm_prints_it]
            for way in ways:
                yield pytest.param(name, dtype, way, id=f"{name}-{dtype}-{way.__name__}")


@pytest.mark.parametrize(("name", "dtype", "run"), list(cases()))
def test_operators_match_their_reference(name, dtype, run):
    calls, inputs, expected = prepare(name, dtype)
    outputs = run(calls, inputs, set(inputs) - set(GROUPS[name].fixed))
    faults = [
        f"{call}: {fault}"
        for got, (call, wanted) in zip(outputs.values(), expected, strict=True)
        if (fault := difference(got, wanted, dtype))
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("R.add(x, i)", "one dtype, but are float32 and int32"),
        ("R.exp(i)", "exp is not defined for int32"),
        ("R.nn.gelu(i)", "must be a float, but is int32"),
        ("R.matmul(x, x)", r"inner dimensions of \[2, 3\] and \[2, 3\] must be equal: 3 is not 2"),
        ("R.sum(x, axis=2)", "axis 2 is out of range for rank 2"),
        ("R.permute_dims(x, [1, -1])", "axis 1 is named twice"),
        ("R.reshape(x, (4, -1))", r"cannot reshape \[2, 3\] to \[4, -1\]"),
        ("R.take(x, x)", "indices must be integers"),
        ('R.einsum((x,), "ijk")', "'ijk' does not fit"),
        ('R.nn.pad(x, [0, 0, 1, 1], "mirror")', "pad_mode must be one of .* but is 'mirror'"),
        ('R.nn.max_pool1d(x, layout="NW")', "the layout 'NW' must have each of NCW once"),
        ("R.nn.max_pool1d(R.expand_dims(x, 0), 4)", "kernel is larger .* 4 is more than 3"),
        ("R.topk(x, k=4)", "k exceeds dimension 1"),
    ],
)
def test_a_wrong_call_is_refused_at_its_place(call, message):
    inputs = {"x": np.zeros((2, 3), "float32"), "i": np.zeros(3, "int32")}
    with pytest.raises(insitu.Error, match=rf"5:\d+: error: .*{message}"):
        insitu.interpret(program([call], inputs), inputs)
