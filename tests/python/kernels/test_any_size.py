"""One compile serves every size well, and its own work stays in proportion to the model."""

import re

import numpy as np
import onnx
import pytest
from onnx_models import assert_as_onnx_runtime, from_onnx_runtime, normal, parse

import insitu


def with_weights(text, **weights):
    model = parse(text)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


@pytest.fixture
def notes_on(command, tmp_path):
    """What `-v` says of accesses and tiles that could not be proved."""

    def compile_verbosely(model):
        onnx.save(model, tmp_path / "model.onnx")
        said = command("explain", tmp_path / "model.onnx", "-v").stderr
        assert "check-bounds" in said
        return [line for line in said.splitlines() if "unproved" in line]

    return compile_verbosely


def test_a_size_is_raised_until_strided_layers_leave_some_rows():
    model = with_weights(
        """g (float[batch, 1, samples] x) => (y) {
          frames = Conv<strides = [320]>(x, filter)  y = Relu(frames) }""",
        filter=normal(16, 1, 400),
    )
    sizes = insitu.explain(model).sizes
    assert sizes["batch"] == 1
    assert 64 <= sizes["samples"] // 320 <= 128
    assert insitu.explain(model, max_dims={"samples": 3000}).sizes["samples"] == 3000
    assert insitu.explain(model, typical_dims={"samples": 500}).sizes["samples"] == 500


@pytest.mark.parametrize("body", ["y = Transpose(x)", "y = Softmax<axis = 0>(x)"])
def test_many_symbolic_dimensions(body):
    model = parse(f"g (float[{', '.join('n' * 12)}] x) => (y) {{ {body} }}")
    assert_as_onnx_runtime(model, {"x": normal(*[2] * 12)})


def test_a_division_that_truncates_gives_the_size_that_a_convolution_does():
    model = with_weights(
        """g (float[1, 1, n] x) => (y) <int64[1] five = {5}, int64[1] two = {2}, int64[1] one = {1}> {
          frames = Conv<strides = [2]>(x, filter)
          length = Shape<start = 2>(x)  rest = Sub(length, five)  steps = Div(rest, two)
          count = Add(steps, one)  ones = ConstantOfShape(count)  y = Add(frames, ones) }""",
        filter=normal(1, 1, 5),
    )
    assert "max" not in str(insitu.compile(model).outputs[0].shape)
    assert_as_onnx_runtime(model, {"x": normal(1, 1, 5)}, {"x": normal(1, 1, 12)})


def attention_over_pixels():
    """The queries are an image's pixels, and the keys those of a smaller one, as in SegFormer."""
    return with_weights(
        """g (float[batch, 3, height, width] x) => (y) <int64[3] flat = {0, 16, -1}> {
          fine = Conv<strides = [4, 4], pads = [3, 3, 3, 3]>(x, patches)
          mixed = Conv<group = 16, pads = [1, 1, 1, 1]>(fine, depthwise)
          coarse = Conv<strides = [8, 8]>(fine, pooling)
          many = Reshape(mixed, flat)  few = Reshape(coarse, flat)
          rows = Transpose<perm = [0, 2, 1]>(many)  q = Erf(rows)  v = Transpose<perm = [0, 2, 1]>(few)
          scores = MatMul(q, few)  shares = Softmax(scores)  y = MatMul(shares, v) }""",
        patches=normal(16, 3, 7, 7) / 12,
        depthwise=normal(16, 1, 3, 3) / 3,
        pooling=normal(16, 16, 8, 8) / 32,
    )


def test_attention_over_pixels_is_proved_and_grows_with_their_count(notes_on):
    model = attention_over_pixels()
    assert notes_on(model) == []
    small, large = (
        insitu.explain(model, at={"height": side, "width": side}, threads=2).arena_bytes
        for side in (1024, 2048)
    )
    assert large <= 4.1 * small
    assert_as_onnx_runtime(model, {"x": normal(2, 3, 40, 70)}, {"x": normal(1, 3, 131, 33)})


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_of_any_size_needs_no_test_at_each_element(mode, notes_on):
    model = parse(f"""g (float[2, n] x) => (y) <int64[4] pads = {{0, 3, 0, 2}}> {{
      y = Pad<mode = "{mode}">(x, pads) }}""")
    assert notes_on(model) == []


def test_shuffles_in_a_row_keep_their_indices_short(command, tmp_path):
    steps = [
        f"a{i} = Reshape(t{i}, s{i % 2})  b{i} = Transpose<perm = [0, 2, 1]>(a{i})"
        f"  t{i + 1} = Reshape(b{i}, flat)"
        for i in range(16)
    ]
    text = f"g (float[n, 60] t0) => (t16) {{ {' '.join(steps)} }}"
    model = with_weights(text, s0=[0, 4, 15], s1=[0, 10, 6], flat=[0, 60])
    onnx.save(model, tmp_path / "model.onnx")
    assert len(command("opt", tmp_path / "model.onnx", "--emit=kernels").stdout) < 20_000
    assert_as_onnx_runtime(model, {"t0": normal(3, 60)})


def test_a_long_loop_that_appends_stays_a_loop():
    model = with_weights(
        """g (float[b, 16] x) => (y) <int64 trips = {500}, bool go = {1}> {
          none = SequenceEmpty()
          last, all = Loop(trips, go, x, none) <body = trip
            (int64 i, bool c, float[b, 16] s, seq(float[b, 16]) q) =>
            (bool on, float[b, 16] next, seq(float[b, 16]) longer) {
              on = Identity(c)  a = MatMul(s, w)  next = Tanh(a)  longer = SequenceInsert(q, next) }>
          y = ConcatFromSequence<axis = 0, new_axis = 1>(all) }""",
        w=normal(16, 16) / 5,
    )
    assert len(insitu.explain(model).steps) < 50
    assert_as_onnx_runtime(model, {"x": normal(3, 16)})


def test_a_filter_that_follows_from_constants_is_made_once():
    model = with_weights(
        """g (float[1, 1, samples] x) => (y) {
          t = Add(tap, phase)  sine = Sin(t)  w = Div(sine, t)  y = Conv<strides = [441]>(x, w) }""",
        tap=np.linspace(-6, 6, 475, dtype=np.float32)[None, None],
        phase=np.linspace(0.001, 1, 160, dtype=np.float32)[:, None, None],
    )
    assert set(insitu.explain(model).steps) == {"start", "Conv", "end"}
    assert_as_onnx_runtime(model, {"x": normal(1, 1, 3000)}, atol=1e-4)


def test_tiles_shrink_as_the_axis_that_they_take_whole_grows():
    model = parse("g (float[256, n] x) => (y) { e = Tanh(x)  y = Softmax(e) }")
    compiled = insitu.compile(model, threads=2, poison=True)
    length = 1 << 20
    assert compiled.explain({"n": length}).arena_bytes <= 2 * 4 * (4 * length)
    for n in (1, 100, 257, 1000, 20001):
        x = normal(256, n)
        powers = np.exp(np.tanh(x))
        want = powers / powers.sum(1, keepdims=True)
        np.testing.assert_allclose(compiled.run({"x": x})["y"], want, rtol=1e-5)


def test_a_sum_that_is_typically_short_is_not_left_to_one_thread(command, tmp_path):
    model = parse("g (float[n, 256] x) => (y) <int64[1] a = {0}> { y = ReduceSum(x, a) }")
    onnx.save(model, tmp_path / "m.onnx")
    text = command("opt", tmp_path / "m.onnx", "--emit=tiles", "--threads=2").stdout
    assert re.search(r"for t0 < .*\bn\b.*on any thread", text)
    # Each column is summed in one order, however the call is cut.
    compiled, x = insitu.compile(model, threads=2), normal(50, 256)
    longer = np.concatenate([x, np.zeros((5000, 256), np.float32)])
    np.testing.assert_array_equal(compiled.run({"x": longer})["y"], compiled.run({"x": x})["y"])


def test_pixels_in_a_list_are_not_computed_again_for_each_part_of_a_row(command, tmp_path):
    """A window of several rows holds all the pixels between, so its tile must span the width."""
    model = with_weights(
        """g (float[1, 32, h, w] x) => (y) <int64[3] flat = {1, 32, -1}, int64[2] lead = {1, 128}> {
          size = Shape<start = 2>(x)  shape = Concat<axis = 0>(lead, size)
          listed = Reshape(x, flat)  pixels = Transpose<perm = [0, 2, 1]>(listed)
          wide = MatMul(pixels, up)  turned = Transpose<perm = [0, 2, 1]>(wide)
          image = Reshape(turned, shape)  c = Conv<group = 128, pads = [1, 1, 1, 1]>(image, taps)
          y = ReduceMax<keepdims = 0>(c, channels) }""",
        up=normal(32, 128), taps=normal(128, 1, 3, 3), channels=[1],
    )  # fmt: skip
    onnx.save(model, tmp_path / "model.onnx")
    done = command("opt", tmp_path / "model.onnx", "--emit=tiles", "--cpu=znver3", "-v")
    assert "unproved" not in done.stderr
    (loops,) = re.findall(r"for (.*), on any thread", done.stdout)
    window = re.search(r"compute local0\[.*:\+(.*), 0:128\]", done.stdout)[1]
    assert "h" in loops and ("w" in loops) != ("w" in window)
    assert_as_onnx_runtime(
        model, {"x": normal(1, 32, 5, 700)}, {"x": normal(1, 32, 40, 3)}, atol=1e-3
    )


def test_overlapping_windows_slide(command, tmp_path):
    """Otherwise each band would compute two rows of the costly first layer again."""
    model = with_weights(
        """g (float[1, 64, 112, 112] x) => (y) {
          a = Conv(x, up)  b = Relu(a)  c = Conv<group = 384, pads = [1, 1, 1, 1]>(b, taps)
          d = Relu(c)  y = Conv(d, down) }""",
        up=normal(384, 64, 1, 1), taps=normal(384, 1, 3, 3), down=normal(16, 384, 1, 1),
    )  # fmt: skip
    onnx.save(model, tmp_path / "model.onnx")
    for cpu in ("znver3", "znver4", "icelake-server", "neoverse-v1"):
        assert (
            "slide"
            in command("opt", tmp_path / "model.onnx", "--emit=tiles", f"--cpu={cpu}").stdout
        )


def test_any_count_of_rows_is_divided_evenly():
    """The scratch of a perceptron shows how many rows its tiles have."""
    model = with_weights(
        "g (float[n, m, 96] x) => (y) { h = MatMul(x, up)  a = Relu(h)  y = MatMul(a, down) }",
        up=normal(96, 1024) / 10, down=normal(1024, 96) / 32,
    )  # fmt: skip
    options = {"typical_dims": {"m": 2000}, "threads": 2}

    def scratch(rows):
        return insitu.explain(model, {"n": 1, "m": rows}, **options).arena_bytes

    for_a_row = (scratch(32) - scratch(16)) / 16
    most = round(2 * scratch(10**6) / for_a_row) // 4
    assert most >= 16
    # One more row than two whole tiles hold makes four tiles of about half the size.
    assert scratch(2 * most + 1) < 0.8 * scratch(2 * most)

    compiled, x = insitu.compile(model, poison=True, **options), normal(3, 2 * most + 9, 96)
    whole = compiled.run({"x": x})["y"]
    np.testing.assert_allclose(whole, from_onnx_runtime(model, {"x": x})[0], atol=1e-4)
    for batch, rows in [
        (1, 0),
        (0, 5),
        (1, 1),
        (2, 7),
        (1, most + 1),
        (3, most),
        (1, 2 * most + 1),
    ]:
        part = compiled.run({"x": x[:batch, :rows]})["y"]
        np.testing.assert_array_equal(part, whole[:batch, :rows])


def test_a_bias_for_each_head_is_laid_out_along_the_keys(command, tmp_path):
    """A table of relative positions gives the heads last, where the scores would gather them."""
    model = with_weights(
        """g (float[12, n, 32] q, float[12, 32, n] k, int64[n, n] places) => (y, z) {
          rows = Gather(table, places)  bias = Transpose<perm = [2, 0, 1]>(rows)
          s = MatMul(q, k)  y = Add(s, bias)  r = Relu(q)  t = MatMul(r, k)  z = Add(t, bias) }""",
        table=normal(32, 12),
    )
    onnx.save(model, tmp_path / "model.onnx")
    assert (
        "-> float32[n, 12, n]" in command("opt", tmp_path / "model.onnx", "--emit=kernels").stdout
    )
    places = np.random.default_rng(0).integers(-32, 32, (37, 37))
    inputs = {"q": normal(12, 37, 32), "k": normal(12, 32, 37), "places": places}
    assert_as_onnx_runtime(model, inputs, atol=1e-4)
