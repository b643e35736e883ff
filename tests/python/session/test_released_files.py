"""What users stored with a release opens in every later one. released_files.py made these."""

import pickle
import platform
from pathlib import Path

import numpy as np
import pytest
from released_files import CACHE, METADATA
from small_models import classify, pattern

import insitu

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they hold x86-64 code")
RELEASES = sorted((Path(__file__).parents[2] / "data").glob("release-*"))
TABLE = pattern(5, 3)


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(request):
    def read(name):
        path = request.param / name
        if name.startswith(("session", "generator")) and request.param.name == "release-1":
            pytest.skip("this release stored none of these")
        return insitu.load(path) if path.suffix == ".insitu" else pickle.loads(path.read_bytes())

    return read


@pytest.mark.parametrize("name", ["control-flow.insitu", "onnx-model.pickle"])
@pytest.mark.parametrize(("size", "trips", "negate"), [(5, 3, True), (70, 0, False)])
def test_control_flow(stored, name, size, trips, negate):
    x = pattern(size)
    got = stored(name).run({"x": x, "trips": np.array(trips), "negate": np.array(negate)})["y"]
    np.testing.assert_array_equal(got, (-x if negate else np.maximum(x, 0)) * 2**trips)


def test_sizes_from_data_and_functions_of_the_runtime(stored):
    got = stored("sizes-from-data.insitu").run({"x": np.float32([0, 3, 0, 7, -1])})
    assert [each.tolist() for each in got.values()] == [[[1, 3, 4]], [7, 3], [3, 1]]


@pytest.mark.parametrize("name", ["attention.insitu", "loaded-model.pickle"])
@pytest.mark.parametrize(("rows", "keys"), [(3, 5), (300, 171)])
def test_symbolic_sizes_and_scratch(stored, name, rows, keys):
    q, k, v = pattern(rows, 16), pattern(16, keys), pattern(keys, 16)
    shares = np.exp(q @ k) / np.exp(q @ k).sum(1, keepdims=True)
    got = stored(name).run({"q": q, "k": k, "v": v})["y"]
    np.testing.assert_allclose(got, shares @ v, atol=1e-5)


@pytest.mark.parametrize("name", ["sanitized.insitu", "relax-model.pickle"])
def test_relax_programs(stored, name):
    inputs, want = classify(9)
    np.testing.assert_allclose(stored(name).run(inputs)["output0"], want, atol=1e-5)


def test_a_pickled_model_still_has_its_source(stored):
    inputs, want = classify(2)
    traced = stored("relax-model.pickle").trace(inputs)
    np.testing.assert_allclose(list(traced.values())[-1].numpy(), want, atol=1e-5)
    x = pattern(2, 3)
    got = stored("deferred-model.pickle").run({"x": x, "axes": np.array([1])})["y"]
    np.testing.assert_array_equal(got, x.sum(1))


def test_carried_state(stored):
    loaded = stored("carried.insitu")
    for model, state in ((loaded, loaded.new_state({"cache": CACHE})), stored("state.pickle")):
        total = model.run({"ids": np.array([[4]])}, state=state)["total"]
        want = np.concatenate([CACHE, TABLE[None, [4]]], 1)
        np.testing.assert_array_equal(state["cache"], want)
        np.testing.assert_array_equal(total, want.sum(1))


def test_the_plan_is_still_explained(stored):
    plan = stored("attention.insitu").explain({"rows": 64, "keys": 64})
    assert plan.arena_bytes > 0 and "y" in str(plan) and "<svg" in plan.html()


def test_a_new_state_takes_its_batch_from_the_first_call(stored):
    model, state = stored("new-state.pickle")
    model.run({"ids": np.array([[4], [1]])}, state=state)
    np.testing.assert_array_equal(state["cache"], TABLE[[[4], [1]]])


def test_a_session_keeps_its_options_and_metadata(stored):
    session = stored("session.pickle")
    q, k, v = pattern(3, 16), pattern(16, 5), pattern(5, 16)
    shares = np.exp(q @ k) / np.exp(q @ k).sum(1, keepdims=True)
    [got] = session.run(None, {"q": q, "k": k, "v": v})
    np.testing.assert_allclose(got, shares @ v, atol=1e-5)
    assert [each.shape for each in session.get_inputs()] == [["rows", 16], [16, 5], [5, 16]]
    assert session.get_modelmeta().custom_metadata_map == METADATA
    options = session.get_session_options()
    assert options.intra_op_num_threads == 2
    assert options.get_session_config_entry("session.set_denormal_as_zero") == "1"


@pytest.mark.parametrize(("n", "m"), [(3, 3), (3, 1), (1, 3)])
def test_a_session_keeps_its_variants_and_compiles_more(stored, n, m):
    x, z = pattern(n, 4), pattern(m, 4) + 1
    [got] = stored("session-with-variant.pickle").run(["y"], {"x": x, "z": z})
    np.testing.assert_array_equal(got, x + z)


def test_a_generator_keeps_its_settings_and_its_caches_type(stored):
    lm, texts = stored("generator.pickle")
    assert len(texts[0]) == 8 and lm.generate([[3, 4]], 8) == texts
    assert lm.generate([[3, 4]] * 2, 8) == texts * 2
    assert 1 not in lm.generate([[3, 4]], temperature=99, seed=0)[0]
