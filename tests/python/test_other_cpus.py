"""Convolutions, pooling, attention and a norm, in code for CPUs that this machine may not have."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import interpreted, normal, parse

pytestmark = pytest.mark.uninstrumented
HARNESS = Path(__file__).parents[1] / "c" / "bundle_on_files.c"
WEIGHTS = {
    "stem": (64, 3, 5, 5),
    "middle": (64, 64, 3, 3),
    "depthwise": (64, 1, 3, 3),
    "gain": (64,),
    "head": (64, 4099),
}
NETWORK = """
    g (float[1,3,27,30] x) => (y) <int64[3] rows = {0, 64, -1}> {
      a = Conv<pads = [2, 2, 2, 2]>(x, stem)  b = Relu(a)
      c = Conv<pads = [1, 1, 1, 1]>(b, middle)  d = Gelu(c)  e = Add(d, b)
      f = Conv<pads = [1, 1, 1, 1], group = 64>(e, depthwise)
      p = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(f)
      keys = Reshape(p, rows)  tokens = Transpose<perm = [0, 2, 1]>(keys)
      scores = MatMul(tokens, keys)  shares = Softmax(scores)  mixed = MatMul(shares, tokens)
      normal = LayerNormalization(mixed, gain)  y = MatMul(normal, head)
    }"""


@pytest.fixture
def network(tmp_path):
    model = parse(NETWORK)
    for name, shape in WEIGHTS.items():
        model.graph.initializer.append(numpy_helper.from_array(normal(*shape) / 8, name))
    onnx.save(model, tmp_path / "m.onnx")
    return model


@pytest.mark.parametrize(("machine", "cpu"), [("aarch64", "neoverse-n1"), ("x86_64", "x86-64")])
def test_results_under_emulation(command, network, tmp_path, machine, cpu):
    triple = f"{machine}-linux-gnu"
    command("compile", tmp_path / "m.onnx", "--bundle", tmp_path, "--target", triple, "--cpu", cpu)
    build = [f"{triple}-gcc", HARNESS, "model.o", "-I.", "-static", "-lm", "-o", "main"]
    subprocess.run(build, cwd=tmp_path, check=True)
    x = normal(1, 3, 27, 30)
    x.tofile(tmp_path / "x")
    (want,) = interpreted(network, {"x": x})
    call = [f"qemu-{machine}", "./main", "model.weights", "x", str(want.nbytes)]
    got = np.frombuffer(subprocess.check_output(call, cwd=tmp_path), np.float32)
    np.testing.assert_allclose(got, want.ravel(), rtol=0, atol=2e-4 * np.abs(want).max())


def test_code_for_avx512_uses_its_widest_vectors_and_upper_registers(command, network, tmp_path):
    flags = ["--target=x86_64-linux-gnu", "--cpu=skylake-avx512", "--emit=asm"]
    lines = command("opt", tmp_path / "m.onnx", *flags).stdout.splitlines()
    assert any("vfmadd" in line and "%zmm20" in line for line in lines)
