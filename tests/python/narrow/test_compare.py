"""`insitu.compare`: where a compile parts from the plain float32 one."""

import json

import numpy as np
import pytest
from onnx_models import from_onnx_runtime, normal
from weighted_models import calls, distance, layers, with_weights

import insitu

INPUTS = calls(1)[0]


def test_each_output_gets_its_error():
    source = layers(2, ending="y = Identity(h)\nsame = Neg(x)", outputs="y, same")
    comparison = insitu.compare(source, INPUTS, precision="int8")
    got = insitu.compile(source, precision="int8").run(INPUTS)["y"]
    error = distance(got, from_onnx_runtime(source, INPUTS)[0])
    assert comparison.outputs == {"y": pytest.approx(error, rel=1e-3), "same": 0}
    assert comparison.error == comparison.outputs["y"]
    assert "layer0" in comparison.growth[0].nodes


@pytest.mark.parametrize("sensitive", [0, 2, 3])
@pytest.mark.parametrize("options", [{"precision": "int16"}, {"precision": "int8", "opt_level": 0}])
def test_a_sensitive_layer_is_named(sensitive, options):
    comparison = insitu.compare(layers(sensitive=sensitive), INPUTS, **options)
    [growth] = comparison.growth
    assert [node for node in growth.nodes if "layer" in node] == [f"layer{sensitive}"]
    assert growth.error > 10 * growth.error_before
    assert f"layer{sensitive}" in str(comparison)


def test_the_plain_compile_does_not_differ_from_itself():
    comparison = insitu.compare(layers(2), INPUTS)
    assert (comparison.error, comparison.growth) == (0, [])


def test_the_first_node_to_give_an_infinity_is_named():
    source = with_weights(
        "g (float[8] x) => (y) { [scale] a = Mul(x, c)\n [log] b = Log(a)\n"
        "m = ReduceMean(b)\n y = Sub(b, m) }",
        c=np.float32(1e-30),
    )
    comparison = insitu.compare(
        source, {"x": np.float32([1e-10, *range(1, 8)])}, flush_subnormals=True
    )
    assert comparison.error == np.inf
    assert "log" in comparison.growth[0].nodes


def test_convolutions_are_compared_in_their_own_layout():
    source = with_weights(
        "g (float[1, 16, 12, 12] x) => (y) { [first] a = Conv<pads = [1, 1, 1, 1]>(x, u)\n"
        "r = Add(a, bias)\n [second] b = Conv(r, v)\n c = Relu(b)\n [third] y = Conv(c, w) }",
        u=normal(16, 16, 3, 3) / 12,
        bias=np.eye(16, 1, dtype="f4")[..., None] * 100,
        v=normal(24, 16, 1, 1) * (np.arange(16) > 0)[:, None, None],
        w=normal(8, 24, 1, 1),
    )
    comparison = insitu.compare(source, {"x": normal(1, 16, 12, 12)}, precision="int8")
    assert "second" in comparison.growth[0].nodes


def test_the_command(command, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(layers(sensitive=1).SerializeToString())
    np.savez(tmp_path / "x.npz", **INPUTS)
    flags = [path, "--inputs", tmp_path / "x.npz", "--precision=int16"]
    expected = insitu.compare(path, INPUTS, precision="int16")
    assert command("compare", *flags).stdout.strip() == str(expected).strip()
    report = json.loads(command("compare", *flags, "--json").stdout)
    assert report == {"outputs": expected.outputs, "growth": [g._asdict() for g in expected.growth]}
    command("compile", path, "-o", tmp_path / "m.insitu")
    refusal = command("compare", tmp_path / "m.insitu", "--random-inputs", status=1)
    assert "needs the source" in refusal.stderr
