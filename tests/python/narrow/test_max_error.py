"""`max_error`: the search for the fastest formats within an error."""

import json
import pickle
import platform
from pathlib import Path

import numpy as np
import pytest
from onnx_models import from_onnx_runtime, normal
from weighted_models import WIDTH, calls, distance, layers, with_weights

import insitu

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="int16 is fast on x86-64")
SAMPLES = calls(8)


def formats(model):
    return [row.format for row in model.explain().products]


def largest_error(model, source, others=None):
    return max(
        distance(got, expected)
        for inputs in others or calls(4, seed=2)
        for got, expected in zip(
            model.run(inputs).values(), from_onnx_runtime(source, inputs), strict=True
        )
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A model with a sensitive layer, and its samples."""
    folder = tmp_path_factory.mktemp("budget")
    (folder / "m.onnx").write_bytes(layers(sensitive=2).SerializeToString())
    for number, sample in enumerate(SAMPLES):
        np.savez(folder / f"{number}.npz", **sample)
    return folder / "m.onnx", sorted(folder.glob("*.npz"))


def plan_with_vnni(source, budget, samples=SAMPLES):
    """Such a CPU gains from both formats. The search itself runs on this one."""
    return insitu.explain(source, max_error=budget, samples=samples, cpu="icelake-server")


@pytest.mark.parametrize("budget", [3.5e-4, 0.002, 0.03])
def test_the_error_is_within_the_budget_and_as_reported(budget):
    source = layers()
    model = insitu.compile(source, max_error=budget, samples=SAMPLES)
    plan = model.explain()
    assert largest_error(model, source) <= budget
    assert plan.error == pytest.approx(largest_error(model, source, SAMPLES[1::2]), rel=0.1)
    assert sum(row.error_share for row in plan.products) == pytest.approx(1)


def test_a_larger_error_buys_narrower_formats():
    plans = [plan_with_vnni(layers(), budget) for budget in (3.5e-4, 0.002, 0.015, 0.2)]
    assert [sorted({row.format for row in plan.products}) for plan in plans] == [
        ["float32", "int16"], ["int16"], ["int16", "int8"], ["int8"],
    ]  # fmt: skip


@pytest.mark.parametrize(("outlier", "spared"), [(30000, "float32"), (100, "int16")])
def test_a_sensitive_layer_is_spared(outlier, spared):
    plan = plan_with_vnni(layers(sensitive=2, outlier=outlier), 0.03)
    assert [row.format for row in plan.products] == ["int8", "int8", spared, "int8"]
    assert plan.products[2].node == "layer2"


def test_samples_that_were_not_searched_on_can_refuse_the_result():
    """Every other sample has an outlier, in a channel that the first layer ignores."""
    source, samples = layers(1, sensitive=0, outlier=0), calls(8)
    assert plan_with_vnni(source, 0.05, samples).products[0].format == "int8"
    for sample in samples[1::2]:
        sample["x"][:, 0] = 200
    assert plan_with_vnni(source, 0.05, samples).products[0].format == "int16"


def test_a_product_that_no_sample_exercises_stays_float32():
    source = with_weights(
        f"""g (float[n, {WIDTH}] x, float[n, {WIDTH}] state, bool flag) => (y) {{
            [recurrent] r = MatMul(state, u)
            b = If(flag) <then_branch = a () => (p) {{ [taken] p = MatMul(x, v) }},
                          else_branch = b () => (q) {{ [other] q = MatMul(x, w) }}>
            y = Add(b, r) }}""",
        **{name: normal(WIDTH, WIDTH) + i for i, name in enumerate("uvw")},
    )
    samples = [each | {"state": 0 * each["x"], "flag": np.array(True)} for each in SAMPLES]
    plan = plan_with_vnni(source, 0.002, samples)
    chosen = {row.node: row.format for row in plan.products}
    assert chosen == {"recurrent": "float32", "taken": "int16", "other": "float32"}


def test_where_nothing_fits_the_result_is_float32_and_says_so():
    source = layers(2)
    with pytest.warns(RuntimeWarning, match="stays float32"):
        model = insitu.compile(source, max_error=1e-7, samples=SAMPLES)
    assert "so all is float32" in str(model.explain())
    expected = insitu.compile(source).run(SAMPLES[0])["y"]
    np.testing.assert_array_equal(model.run(SAMPLES[0])["y"], expected)


def test_the_choice_outlives_the_samples(tmp_path):
    model = insitu.compile(layers(sensitive=1), max_error=0.01, samples=iter(SAMPLES))
    expected = model.run(SAMPLES[0])["y"]
    model.save(tmp_path / "m.insitu")
    restored = pickle.loads(pickle.dumps(model))
    for copy in (insitu.load(tmp_path / "m.insitu"), restored):
        assert copy.explain().products == model.explain().products
        np.testing.assert_array_equal(copy.run(SAMPLES[0])["y"], expected)
    # Tracing compiles again.
    np.testing.assert_array_equal(restored.trace(SAMPLES[0])["h"].numpy(), expected)


def test_a_model_that_compiles_at_its_first_call():
    source = layers(2, ending="y = ReduceSum(h, axes)")
    source.graph.input.add().CopyFrom(source.graph.input[0])
    axes = source.graph.input[1]
    axes.name, axes.type.tensor_type.elem_type = "axes", 7
    del axes.type.tensor_type.shape.dim[1]
    axes.type.tensor_type.shape.dim[0].dim_value = 1
    source.graph.node[-1].attribute.add(name="keepdims", i=0, type=2)
    samples = [sample | {"axes": np.array([i // 4])} for i, sample in enumerate(SAMPLES)]
    model = insitu.compile(source, max_error=0.001, samples=samples)
    assert 1e-6 < largest_error(model, source, samples) <= 0.001


def test_random_operators_and_donated_inputs_add_no_error():
    source = layers(2, ending="r = RandomNormalLike(h)\ny = Add(h, r)")
    before = SAMPLES[0]["x"].copy()
    model = insitu.compile(source, max_error=0.002, samples=SAMPLES, donate=["x"])
    assert formats(model) == ["int16"] * 2
    np.testing.assert_array_equal(SAMPLES[0]["x"], before)


def test_the_error_of_labels_is_the_share_that_changes():
    source = layers(2, ending="y = ArgMax<axis = 1>(h)")
    model = insitu.compile(source, max_error=0.01, samples=calls(8, rows=1000))
    other = calls(1, seed=2, rows=4000)[0]
    assert "float32" not in formats(model)
    assert np.mean(model.run(other)["y"] != from_onnx_runtime(source, other)[0]) <= 0.01


def test_too_few_labels_allow_only_int16():
    ending = "m = ReduceMean(h, first)\ny = ArgMax<axis = 1>(m)"
    source = layers(2, ending=f"first = Constant<value_ints = [0]>()\n{ending}")
    assert [row.format for row in plan_with_vnni(source, 0.2).products] == ["int16"] * 2


def test_a_size_that_depends_on_data_must_stay_the_same():
    source = layers(1, ending="y = NonZero(h)")
    with pytest.warns(RuntimeWarning, match="stays float32"):
        insitu.compile(source, max_error=0.5, samples=calls(8, rows=400))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": None}, "at least 4 different samples, but has 0"),
        ({"samples": SAMPLES[:3]}, "at least 4 different samples, but has 3"),
        ({"samples": SAMPLES[:1] * 8}, "has 1 among the 8 given"),
        ({"samples": SAMPLES[0]}, "samples is a list"),
        ({"samples": [*SAMPLES, {"x": np.ones((2, 3), "f4")}]}, rf"samples\[8\].*\[n, {WIDTH}\]"),
        ({"samples": [{"z": SAMPLES[0]["x"]}, *SAMPLES]}, r"samples\[0\].*'z'"),
        ({"max_error": None}, "samples go with a max_error"),
        ({"max_error": 5}, "such as 0.01 for 1%"),
        ({"max_error": float("nan")}, "such as 0.01 for 1%"),
        ({"precision": "int8"}, "give no precision"),
    ],
)
def test_a_wrong_request_says_what_would_do(options, message):
    with pytest.raises(insitu.Error, match=message):
        insitu.compile(layers(1), **{"max_error": 0.01, "samples": SAMPLES} | options)


def test_the_command_searches_once_and_shows_its_progress(command, files, tmp_path):
    path, samples = files

    def compile_to(name, budget=0.01, given=samples):
        flags = ["--max-error", budget, "--samples", *given, "--cache", tmp_path / "cache", "-v"]
        return command("compile", path, *flags, "-o", tmp_path / name).stderr

    assert "search: call" in compile_to("first.insitu")
    assert "search" not in compile_to("second.insitu")
    for entry in (tmp_path / "cache").glob("*formats*"):
        entry.write_bytes(entry.read_bytes().replace(b"layer2", b"layerX"))
    assert "search" in compile_to("third.insitu")
    assert len({file.read_bytes() for file in tmp_path.glob("*.insitu")}) == 1
    assert "search" in compile_to("other.insitu", budget=0.02)
    assert "search" in compile_to("other.insitu", given=samples[1:])
    report = command("explain", tmp_path / "first.insitu").stdout
    assert "float32                0.0%  layer2" in report
    assert "go together" in command("explain", path, "--max-error=0.01", status=2).stderr


@pytest.mark.parametrize(("cpu", "narrowest"), [("znver3", "int16"), ("icelake-server", "int8")])
def test_the_formats_suit_the_cpu_that_is_named(command, files, cpu, narrowest):
    path, samples = files
    flags = ["--json", f"--cpu={cpu}", "--max-error=0.2", "--samples", *samples]
    plan = json.loads(command("explain", *flags, path).stdout)
    assert plan["products"][0]["format"] == narrowest


def test_a_stored_artifact_keeps_its_formats():
    """The file holds `y = MatMul(x, w)`, compiled with max_error=0.01."""
    plan = insitu.load(Path(__file__).parents[2] / "data" / "formats.insitu").explain()
    assert plan.products == [{"node": "dense", "format": "int16", "error_share": 1}]
    assert 0 < plan.error < plan.max_error == 0.01
