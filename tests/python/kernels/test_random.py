"""Random operators give fresh numbers on each call, and repeat them from a seed."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import compiled, floats, interpreted, one_node, parse

import insitu

NOISE = "g () => (y) { y = RandomNormal<shape = [64]>() }"
ONES = np.ones(64, np.float32)
OPERATORS = {
    "RandomUniform": ([], {"shape": [64]}),
    "RandomNormal": ([], {"shape": [64], "dtype": onnx.TensorProto.DOUBLE}),
    "RandomUniformLike": ([ONES], {}),
    "RandomNormalLike": ([ONES], {}),
    "Bernoulli": ([ONES / 2], {}),
    "Multinomial": ([ONES[None]], {"sample_size": 16}),
    "Dropout": ([ONES, np.float32(0.5), np.True_], {}),
}


def random_node(name, **attributes):
    """Every operand is a constant, which tempts the compiler to fold the node."""
    arrays, required = OPERATORS[name]
    return one_node(name, *arrays, constants=range(len(arrays)), **required, **attributes)[0]


def draws(model, count=3):
    return [model.run({})[model.output_names[0]].tobytes() for _ in range(count)]


@pytest.mark.parametrize("name", OPERATORS)
def test_calls_differ_and_a_seed_repeats_them(name):
    model = insitu.compile(random_node(name))
    insitu.set_seed(7)
    first = draws(model)
    insitu.set_seed(2**64 - 1)
    assert len({*first, *draws(model)}) == 6
    insitu.set_seed(7)
    assert draws(model) == first


@pytest.mark.parametrize("name", OPERATORS)
def test_a_seed_of_its_own_gives_each_loaded_model_one_sequence(name):
    seed, other = (3, 4) if name == "Dropout" else (3.0, 4.0)
    model = insitu.compile(random_node(name, seed=seed))
    first = draws(model)
    assert len({*first, *draws(insitu.compile(random_node(name, seed=other)))}) == 6
    assert draws(pickle.loads(pickle.dumps(model))) == first
    insitu.set_seed(1)
    assert draws(model) == first


def test_the_numbers_do_not_depend_on_how_the_model_is_run(tmp_path):
    source = parse("g () => (y) { y = RandomUniform<shape = [300, 500]>() }")
    insitu.compile(source).save(tmp_path / "m.insitu")
    insitu.set_seed(5)
    (want,) = interpreted(source, {})
    models = [insitu.load(tmp_path / "m.insitu", threads=3), insitu.compile(source, threads=1)]
    for model in [*models, insitu.compile(source, opt_level=0, reuse=False, sanitize=True)]:
        insitu.set_seed(5)
        np.testing.assert_array_equal(model.run({})["y"], want)


def test_variants_of_a_model_continue_its_sequence():
    model = insitu.compile(
        parse("""g (int64[1] axes) => (y) {
          noise = RandomUniform<shape = [8], seed = 1.0>()  y = Unsqueeze(noise, axes)
        }""")
    )
    assert len({model.run({"axes": np.array([axis])})["y"].tobytes() for axis in (0, 1, 0)}) == 3


@pytest.mark.parametrize("run", [interpreted, compiled])
def test_equal_nodes_draw_apart_and_readers_of_one_agree(run):
    model = parse("""
        g () => (a, b, c, d, none) {
          a = RandomUniform<shape = [9]>()  b = RandomUniform<shape = [9]>()
          c = local.noise()  d = local.noise()
          same = Identity(a)  none = Sub(a, same)
        }
        <domain: "local", opset_import: ["": 21]>
        noise () => (y) { y = RandomUniform<shape = [9]>() }""")
    *apart, none = run(model, {})
    assert len(np.unique(apart)) == 36 and not none.any()


@pytest.mark.parametrize("run", [interpreted, compiled])
@pytest.mark.parametrize("seed", ["", ", seed = 2.0"])
def test_each_trip_of_nested_loops_draws_anew(run, seed):
    model = parse(f"""
        g (int64 trips, float[3, 1] rows) => (y) {{
          y = Loop(trips, "") <body = outer (int64 i, bool on) => (on, scanned) {{
            scanned = Scan(rows) <num_scan_inputs = 1, body = inner (row) => (noise) {{
              noise = RandomUniform<shape = [2]{seed}>()
            }}>
          }}>
        }}""")
    (y,) = run(model, {"trips": np.array(4), "rows": np.zeros((3, 1), np.float32)})
    assert y.shape == (4, 3, 2) and len(np.unique(y)) == 24


def test_each_trip_of_an_unrolled_loop_draws_anew():
    model = parse("""
        g (float[1] x) => (y) <int64 trips = {5}> {
          y = Loop(trips, "", x) <body = b (int64 i, bool on, all) => (on, longer) {
            noise = RandomUniform<shape = [1], seed = 1.0>()  longer = Concat<axis = 0>(all, noise)
          }>
        }""")
    assert len(np.unique(compiled(model, {"x": floats([2])})[0])) == 6


def test_a_loop_that_stops_at_random_stacks_the_draws_that_stopped_it():
    model = insitu.compile(
        parse("""g () => (y) <bool yes = {1}, float limit = {0.8}> {
          y = Loop("", yes) <body = b (int64 i, bool on) => (again, noise) {
            noise = RandomUniformLike(limit)  again = Less(noise, limit)
          }>
        }""")
    )
    insitu.set_seed(0)
    stacks = [model.run({})["y"] for _ in range(30)]
    assert all((y[:-1] < 0.8).all() and y[-1] >= 0.8 for y in stacks)
    assert len({len(y) for y in stacks}) > 3


@pytest.mark.parametrize("run", [interpreted, compiled])
def test_discrete_draws_have_their_probabilities(run):
    insitu.set_seed(0)
    chances = floats([0, 0.1, 0.5, 1])
    (coins,) = run(
        *one_node("Bernoulli", np.tile(chances, (20_000, 1)), dtype=onnx.TensorProto.BOOL)
    )
    np.testing.assert_allclose(coins.mean(0), chances, rtol=0, atol=0.012)
    assert coins.dtype == bool and not coins[:, 0].any() and coins[:, 3].all()

    logits = floats([[-np.inf, 1000, 1000 + np.log(3), -np.inf], [0, 0, 0, 0]])
    (classes,) = run(*one_node("Multinomial", logits, sample_size=20_000))
    shares = [np.bincount(row, minlength=4) / row.size for row in classes]
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.25] * 4], rtol=0.05)
    assert classes.dtype == np.int32

    x = np.linspace(1, 2, 20_000, dtype=np.float32)
    y, kept = run(*one_node("Dropout", x, np.float32(0.75), np.True_, outputs=2))
    np.testing.assert_array_equal(y, 4 * x * kept)
    assert abs(kept.mean() - 0.25) < 0.012


@pytest.mark.uninstrumented
def test_without_a_seed_processes_differ_even_after_a_fork(tmp_path):
    onnx.save(parse(NOISE), tmp_path / "m.onnx")
    script = """if True:
        import insitu, os
        model = insitu.compile("m.onnx")
        child = os.fork()
        os.write(1, model.run({})["y"].tobytes().hex().encode() + b" ")
        os.wait() if child else os._exit(0)"""
    runs = [subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) for _ in range(2)]
    assert len(set(b"".join(runs).split())) == 4


def test_the_command_takes_a_seed(command, tmp_path):
    onnx.save(parse(NOISE), tmp_path / "m.onnx")
    assert len({command("run", tmp_path / "m.onnx").stdout for _ in range(2)}) == 2
    command("run", tmp_path / "m.onnx", "--seed=9", "-o", tmp_path / "y.npz")
    insitu.set_seed(9)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], *compiled(parse(NOISE), {}))


@pytest.mark.parametrize("seed", [-1, 2**64, 0.5])
def test_a_seed_is_a_whole_number(seed):
    with pytest.raises(insitu.Error, match="the seed must be a whole number"):
        insitu.set_seed(seed)
