"""Tile programs as users see them, and the sums and softmaxes that they cut into chunks."""

import re

import numpy as np
import onnx
import pytest
from small_models import EXAMPLES, dense_layer, onnx_model, relax

import insitu

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture
def emit(command, tmp_path):
    def run(model, form, *flags):
        onnx.save(model, tmp_path / "model.onnx")
        return command("opt", tmp_path / "model.onnx", f"--emit={form}", "--threads=2", *flags)

    return run


def attention(masked=False):
    nodes = [("MatMul", ["q", "k"], ["scores"])]
    inputs = {"q": ["rows", 16], "k": [16, "keys"], "v": ["keys", 24]}
    if masked:
        nodes.append(("Add", ["scores", "mask"], ["masked"]))
        inputs["mask"] = ["rows", "keys"]
    nodes += [("Softmax", nodes[-1][2], ["shares"]), ("MatMul", ["shares", "v"], ["y"])]
    return onnx_model(nodes, {name: ("float32", shape) for name, shape in inputs.items()}, ["y"])


def test_tiles_are_printed_and_checked(emit):
    done = emit(attention(), "tiles", "-v")
    for part in ("on any thread", "128 of keys steps at a time", "with its correction", "vectors"):
        assert part in done.stdout
    stages = re.findall(r"^(\S+) +[\d.]+ ms$", done.stderr, re.MULTILINE)
    assert stages[-4:] == ["schedule", "check-tiles", "plan", "check"]
    assert "plainer" not in done.stderr


def test_the_memory_of_attention_does_not_grow_with_its_keys():
    model = insitu.compile(attention(masked=True), threads=2)
    sizes = [model.explain({"rows": 256, "keys": keys}).arena_bytes for keys in (128, 1 << 20)]
    assert sizes[1] <= sizes[0] < 1 << 19


@pytest.mark.parametrize("options", [{}, {"reuse": False}, {"opt_level": 0}, {"sanitize": True}])
def test_a_running_softmax_gives_the_whole_ones_result(options):
    model = insitu.compile(attention(masked=True), poison=True, **options)
    for rows, keys in ((1, 1), (7, 128), (9, 129), (150, 700), (3, 0)):
        q, k, v = normal(rows, 16), normal(16, keys), normal(keys, 24)
        # Whole chunks are masked, before and after the ones that count, and later scores dwarf
        # earlier ones.
        mask = (
            np.linspace(0, 200, keys, dtype=np.float32) * np.float32(np.arange(rows) % 2)[:, None]
        )
        mask[::3, : keys // 2] = mask[1::3, keys // 3 + 1 :] = -np.inf
        scores = q.astype(float) @ k + mask
        powers = np.exp(scores - scores.max(1, keepdims=True, initial=-np.inf))
        want = powers / powers.sum(1, keepdims=True) @ v
        got = model.run({"q": q, "k": k, "v": v, "mask": mask})["y"]
        np.testing.assert_allclose(got, want, atol=1e-4)


LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize("sanitize", [False, True])
@pytest.mark.parametrize("hidden", [-np.inf, LOWEST])
def test_masked_chunks_change_no_result(hidden, sanitize):
    model = insitu.compile(attention(masked=True), poison=True, sanitize=sanitize)
    q, k, v = normal(531, 16), normal(16, 531), normal(531, 24)
    distance = np.subtract.outer(np.arange(531), np.arange(531))
    # The last has one key that a single row sees, and rows that see none. Under a finite mask, such
    # a row is the mean of all values.
    lonely = (distance == -529) | ((distance >= 0) & (np.arange(531) >= 200))
    for seen in (distance >= 0, (distance >= 0) & (distance < 40), lonely):
        inputs = {"q": q, "k": k, "v": v, "mask": np.where(seen, np.float32(0), np.float32(hidden))}
        want = insitu.interpret(attention(masked=True), inputs, opt_level=0)["y"]
        np.testing.assert_allclose(model.run(inputs)["y"], want, atol=2e-5)


def test_a_masked_chunk_is_not_read():
    mask = np.where(np.arange(600) < 100, np.float32(0), LOWEST) * np.ones((9, 1), np.float32)
    inputs = {"q": normal(9, 16), "k": normal(16, 600), "v": normal(600, 24), "mask": mask}
    model = insitu.compile(attention(masked=True))
    want = model.run(inputs)["y"]
    inputs["v"][512:] = np.nan
    np.testing.assert_array_equal(model.run(inputs)["y"], want)


def test_costs_can_be_set_for_a_trial(emit, monkeypatch, command, tmp_path):
    emit(attention(), "tiles")
    words = ["opt", tmp_path / "model.onnx", "--emit=tiles"]
    assert "64 of keys steps" in command(*words, env={"INSITU_COSTS": "keys_in_chunk=64"}).stdout
    for setting in ("keys=64", "keys_in_chunk=0", "keys_in_chunk", "keys_in_chunk=1x"):
        monkeypatch.setenv("INSITU_COSTS", setting)
        with pytest.raises(insitu.Error, match=f"'{setting}' does not set a cost"):
            insitu.compile(attention(), cache=False)


def test_a_nan_or_a_row_without_keys_still_gives_nan():
    mask = np.zeros((4, 400), np.float32)
    mask[0], mask[1, 5], mask[2, 300] = -np.inf, np.nan, np.inf
    inputs = {"q": normal(4, 16), "k": normal(16, 400), "v": normal(400, 24), "mask": mask}
    got = insitu.compile(attention(masked=True)).run(inputs)["y"]
    assert np.isnan(got[:3]).all() and np.isfinite(got[3]).all()


@pytest.mark.parametrize("depth", [4096, 3001])
def test_a_deep_product_is_summed_in_chunks(emit, depth):
    weight = normal(depth, 72)
    for cpu in ("znver3", "znver4"):
        assert f"of {depth} steps" in emit(dense_layer(weight), "tiles", f"--cpu={cpu}").stdout
    model = insitu.compile(dense_layer(weight), poison=True)
    for rows in (1, 67):
        x = normal(rows, depth)
        want = np.maximum(x.astype(float) @ weight, 0)
        np.testing.assert_allclose(model.run({"x": x})["y"], want, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint8", "bool"])
@pytest.mark.parametrize("sanitize", [False, True])
def test_transposes_of_any_size(dtype, sanitize):
    nodes = [("Transpose", ["x"], ["y"], {"perm": [0, 2, 1]})]
    source = onnx_model(nodes, {"x": (dtype, [2, "m", "n"])}, [])
    source.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
    model = insitu.compile(source, poison=True, sanitize=sanitize)
    for shape in ((1, 1), (16, 32), (37, 530), (7, 0)):
        x = RANDOM.integers(0, 2 if dtype == "bool" else 200, (2, *shape)).astype(dtype)
        np.testing.assert_array_equal(model.run({"x": x})["y"], x.swapaxes(1, 2))


@pytest.mark.parametrize(
    "flag", ["--cpu=x86-64", "--cpu=znver3", "--cpu=icelake-server", "--target=aarch64-linux-gnu"]
)
def test_a_leaf_names_the_instruction_that_its_code_has(emit, flag):
    model = dense_layer(normal(64, 128))
    named = re.search(r"(\w+), panels of", emit(model, "tiles", flag).stdout)
    assert named and named[1] in emit(model, "asm", flag).stdout


def test_the_manuals_example_is_what_the_command_prints(command):
    flags = ("--threads=2", "--cpu=znver3", "--emit=tiles")
    printed = command("opt", EXAMPLES / "convolution.relax", *flags).stdout
    manual = (EXAMPLES.parent / "docs" / "architecture.md").read_text()
    assert printed and set(printed.splitlines()) <= set(manual.splitlines())


@pytest.mark.parametrize("options", [{}, {"sanitize": True}, {"reuse": False}])
def test_a_last_convolution_writes_its_channels_first(options):
    nodes = [
        ("Conv", ["x", "first"], ["inner"], {"pads": [1] * 4}),
        ("Conv", ["inner", "last"], ["y"]),
    ]
    weights = {"first": normal(8, 8, 3, 3), "last": normal(19, 8, 1, 1)}
    source = onnx_model(nodes, {"x": ("float32", [1, 8, "height", "width"])}, ["y"], weights)
    model = insitu.compile(source, poison=True, **options)
    for size in ((1, 1), (5, 8), (9, 37)):
        x = {"x": normal(1, 8, *size)}
        want = insitu.interpret(source, x, opt_level=0)["y"]
        np.testing.assert_allclose(model.run(x)["y"], want, atol=1e-3)


def test_the_sanitizer_follows_a_view_through_a_transposing_leaf():
    text = relax(
        "R.permute_dims(a) + R.permute_dims(b + b)",
        a=((40, 48), "float32"),
        b=((40, 48), "float32"),
    )
    a, b = normal(40, 48), normal(40, 48)
    for passes in ([], ["fuse"], None):
        got = insitu.compile(text, passes=passes, sanitize=True).run({"a": a, "b": b})["output0"]
        np.testing.assert_array_equal(got, (a + (b + b)).T)


@pytest.mark.parametrize("flags", [[], ["--typical-dim=n=1"]])
def test_a_square_mask_does_not_cut_attention_into_points(emit, flags):
    """Each point would compute its row's maximum again, which takes cubic time."""
    nodes = [
        ("MatMul", ["q", "k"], ["s"]),
        ("Add", ["s", "mask"], ["t"]),
        ("Softmax", ["t"], ["y"]),
    ]
    shapes = {"q": [1, "n", 16], "k": [1, 16, "n"], "mask": ["n", "n"]}
    model = onnx_model(nodes, {name: ("float32", shape) for name, shape in shapes.items()}, ["y"])
    tiles = emit(model, "tiles", *flags).stdout
    assert re.search(r"compute out\[.*0:n\]", tiles)
    assert bool(flags) == bool(re.search(r"t\d < n,", tiles))


@pytest.mark.parametrize("options", [{}, {"reuse": False}, {"sanitize": True}])
def test_shorter_register_tiles_cover_any_count_of_rows(emit, options):
    weight = normal(200, 64)
    source = onnx_model(
        [("MatMul", ["x", "w"], ["y"])], {"x": ("float32", ["rows", 200])}, ["y"], {"w": weight}
    )
    flags = ["--cpu=znver3", "--typical-dim=rows=16"]
    assert "the last tiles shorter" in emit(source, "tiles", *flags).stdout
    model = insitu.compile(source, typical_dims={"rows": 16}, poison=True, **options)
    x = normal(60, 200)
    whole = model.run({"x": x})["y"]
    np.testing.assert_allclose(whole, x @ weight, atol=1e-4)
    for rows in range(60):
        np.testing.assert_array_equal(model.run({"x": x[:rows]})["y"], whole[:rows])


def test_a_product_fetches_what_the_next_chunk_packs(emit):
    flags = ["--cpu=znver3", "--dim=rows=600", "--dim=keys=4000"]
    assert "fetching in" in emit(attention(), "tiles", *flags).stdout
