"""`run_many` gives each call the bits that `run` does, in any company and on any threads.

INSITU_RAGGED=first:end chooses the seeds of the generated models.
"""

import os
import pickle
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import from_onnx_runtime, normal, parse
from ragged_models import RaggedModel
from small_models import resident_bytes

import insitu

SEEDS = range(*map(int, os.environ.get("INSITU_RAGGED", "0:24").split(":")))
THREADS = (1, 2, 3, 16, 64)


def bits(results):
    """Of two NaNs that meet, the CPU passes on either, so all NaNs count as one."""
    return [
        {name: (x.shape, np.where(np.isnan(x), np.nan, x).tobytes()) for name, x in each.items()}
        for each in results
    ]


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), k) for k, x in weights.items()
    )
    return model


@pytest.mark.parametrize("seed", SEEDS)
def test_a_call_gets_the_same_bits_alone_and_in_any_company(monkeypatch, tmp_path, seed):
    monkeypatch.setenv("INSITU_CORES", "64")
    made = RaggedModel(seed)
    options = made.options() | {"poison": True, "reuse": seed % 7 != 0}
    model = insitu.compile(made.model(), opt_level=0 if seed % 11 == 10 else 2, **options)
    batches = [made.pick([1, 1, 2, 3]) for _ in range(7)]
    turns = [[made.call(batch) for batch in batches] for _ in range(2)]
    turns[0][2]["noise"].flat[0] = np.nan

    def run_all(model, run):
        states = [model.new_state() if made.carry else None for _ in batches]
        return [bits(run(calls, states)) for calls in turns], bits(state or {} for state in states)

    def in_groups(model, *groups):
        def run(calls, states):
            results = {}
            for group in groups:
                given = model.run_many([calls[i] for i in group], [states[i] for i in group])
                results |= zip(group, given, strict=True)
            return [results[i] for i in range(len(calls))]

        return run_all(model, run)

    alone = run_all(model, lambda calls, states: map(model.run, calls, states))
    assert in_groups(model, range(7)) == alone
    model.save(tmp_path / "model.insitu")
    loaded = insitu.load(tmp_path / "model.insitu", threads=THREADS[seed % len(THREADS)])
    assert in_groups(loaded, [6, 1], [3], [5, 2, 0, 4]) == alone


@pytest.mark.uninstrumented
def test_batches_in_c_on_many_threads(build_folder, tmp_path):
    """`make sanitize` runs this on a runtime that was built with ThreadSanitizer."""
    sanitized = os.environ.get("INSITU_TSAN_BUILD")
    libraries, root = Path(sanitized or build_folder) / "lib", Path(__file__).parents[3]
    flags = ["-std=c11", "-Wall", "-Werror", *(["-fsanitize=thread"] if sanitized else [])]
    flags += [f"-I{root}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-linsitu_runtime"]
    program = tmp_path / "ragged_batch"
    subprocess.run(["cc", root / "tests/c/ragged_batch.c", *flags, "-o", program], check=True)
    paths = [tmp_path / f"{seed}.insitu" for seed in range(100, 120 if sanitized else 104)]
    for path in paths:
        made = RaggedModel(int(path.stem))
        insitu.compile(made.model(), ragged=True, **made.options()).save(path)
    for threads in ("3", "16", "64"):
        subprocess.run(
            [program, threads, *paths], check=True, env=os.environ | {"INSITU_CORES": "64"}
        )


LAYERS = """g (float[n, 64] x) => (y) {
  h = MatMul(x, w)  mean = ReduceMean(h, zero)  c = Sub(h, mean)  y = MatMul(c, w) }"""


@pytest.fixture(scope="module")
def layers():
    return with_weights(LAYERS, w=normal(64, 64), zero=[0])


def test_explain_and_an_artifact_show_what_is_joined(layers, command, tmp_path):
    model, calls = insitu.compile(layers), [{"x": normal(n, 64)} for n in (3, 0, 1, 200, 5)]
    assert "joined" not in str(model.explain())
    results = model.run_many(calls)
    for given, got in zip(calls, results, strict=True):
        np.testing.assert_allclose(got["y"], from_onnx_runtime(layers, given)[0], atol=1e-3)
    text = str(model.explain())
    assert "joined: it runs once over the rows of all calls" in text
    assert "for each call: it sums over no weights" in text
    onnx.save(layers, tmp_path / "m.onnx")
    command("compile", tmp_path / "m.onnx", "--ragged", "-o", tmp_path / "m.insitu")
    assert "kernels are joined" in command("explain", tmp_path / "m.insitu").stdout
    for other in (insitu.load(tmp_path / "m.insitu"), pickle.loads(pickle.dumps(model))):
        assert bits(other.run_many(calls)) == bits(results)


def test_more_calls_than_run_at_once(layers):
    model, calls = insitu.compile(layers), [{"x": normal(1 + n % 4, 64)} for n in range(150)]
    assert bits(model.run_many(iter(calls))) == bits(map(model.run, calls))
    assert model.run_many([]) == []


@pytest.mark.uninstrumented
def test_batches_keep_one_arena_between_them():
    wide = with_weights(
        LAYERS.replace("c, w", "c, v"), w=normal(64, 2048), v=normal(2048, 8), zero=[0]
    )
    model, calls = insitu.compile(wide), [{"x": normal(20, 64)}] * 40
    for _ in range(2):
        model.run_many(calls)
    before = resident_bytes()
    for _ in range(30):
        model.run_many(calls)
    assert resident_bytes() - before < 4 << 20


# The sum is overwritten in place, and the index that may be bad is read late.
FALLIBLE = """g (float[n, 64] x, int64[1] at, float[64] sum) => (y, next) {
  h = MatMul(x, w)  total = ReduceSum<keepdims = 0>(h, zero)  next = Add(sum, total)
  again = MatMul(h, w)  y = Gather(again, at) }"""


@pytest.mark.parametrize("reuse", [True, False])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"at": np.array([9])}, "call 2: .*an index is out of range"),
        ({"x": np.zeros((2, 63), np.float32)}, "call 2: .*'x'"),
        ({"z": np.zeros(1)}, "call 2: .*'z'"),
        ({"x": object()}, "call 2: .*'x'"),
    ],
)
def test_a_bad_call_is_named_and_leaves_every_state_as_it_was(bad, message, reuse):
    source = with_weights(FALLIBLE, w=normal(64, 64), zero=[0])
    # The calls of one row take another variant, which must wait for the others too.
    model = insitu.compile(source, carry={"sum": "next"}, variants=[{"n": 1}], reuse=reuse)
    calls = [{"x": normal(n, 64), "at": np.array([0])} for n in (1, 300, 2, 1)]
    states = [model.new_state({"sum": normal(64)}) for _ in calls]
    before, copies = bits(states), [state.copy() for state in states]
    with pytest.raises(insitu.Error, match=message):
        model.run_many([*calls[:2], calls[2] | bad, calls[3]], states)
    assert bits(states) == before
    assert bits(model.run_many(calls, states)) == bits(map(model.run, calls, copies))
    assert bits(states) == bits(copies) != before


def test_what_is_no_batch_is_refused():
    source = with_weights(FALLIBLE, w=normal(64, 64), zero=[0])
    model = insitu.compile(source, carry={"sum": "next"})
    call, state = {"x": normal(1, 64), "at": np.array([0])}, model.new_state()
    for arguments, message in [
        ((call,), "takes a list"),
        (([call], state), "not one state"),
        (([call] * 2, [state]), "2 calls, but 1 states"),
        (([call, 3],), "call 1: inputs are a mapping"),
        (([call] * 2, [state, state]), "call 1: call 0 has the same state"),
        (([call] * 5000, [model.new_state() for _ in range(5000)]), "at most 4096 calls"),
    ]:
        with pytest.raises(insitu.Error, match=message):
            model.run_many(*arguments)
    passed = [call | {"sum": normal(64)}, call]
    assert bits(model.run_many(passed, [None, state])[:1]) == bits([model.run(passed[0])])


def test_calls_that_need_other_variants_sizes_from_data_and_loops():
    source = with_weights(
        """g (float[a, 64] x, float[b, 64] y, int64 trips, int64[1] k) => (found, best, at, z) {
          s = Add(x, y)  go = Constant<value = bool {1}>()
          z = Loop(trips, go, s) <body = l (int64 i, bool c, float[] v) => (bool d, float[] u) {
            d = Identity(c)  p = MatMul(v, w)  u = Tanh(p) }>
          r = Relu(z)  found = NonZero(r)  best, at = TopK(z, k) }""",
        w=normal(64, 64),
    )
    calls = [
        {"x": normal(a, 64), "y": normal(b, 64), "trips": np.array(trips), "k": np.array([k])}
        for a, b, trips, k in [(3, 3, 2, 1), (1, 4, 0, 5), (2, 1, 2000, 2), (5, 5, 3, 0)]
    ]
    for options in ({}, {"sanitize": True}, {"donate": ["x"]}):
        calls[2]["trips"] = np.array(5 if options else 2000)
        expected = bits(map(insitu.compile(source).run, calls))
        assert bits(insitu.compile(source, **options).run_many(calls)) == expected


def test_ctrl_c_stops_a_batch():
    model = insitu.compile(
        parse("""g (float[1] x, int64 trips) => (z) { go = Constant<value = bool {1}>()
          z = Loop(trips, go, x) <body = l (int64 i, bool c, float[1] v) => (bool d, float[1] u) {
            d = Identity(c)  u = Sin(v) }> }"""),
        ragged=True,
    )
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            model.run_many([{"x": normal(1), "trips": np.array(2**60)}] * 2)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert len(model.run_many([{"x": normal(1), "trips": np.array(2)}] * 2)) == 2
