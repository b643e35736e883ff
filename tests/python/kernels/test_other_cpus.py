"""Convolutions, pooling, attention and a norm, in code for CPUs that this machine may not have."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import blocks, codes, interpreted, normal, one_node, parse

pytestmark = pytest.mark.uninstrumented
HARNESS = Path(__file__).parents[2] / "c" / "bundle_on_files.c"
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


def assert_right_under_emulation(command, folder, model, x, machine, cpu, share, *flags):
    onnx.save(model, folder / "m.onnx")
    triple = f"{machine}-linux-gnu"
    flags = ["--bundle", folder, "--target", triple, "--cpu", cpu, *flags]
    command("compile", folder / "m.onnx", *flags)
    build = [f"{triple}-gcc", HARNESS, "model.o", "-I.", "-static", "-lm", "-o", "main"]
    subprocess.run(build, cwd=folder, check=True)
    x.tofile(folder / "x")
    (want,) = interpreted(model, {model.graph.input[0].name: x})
    call = [f"qemu-{machine}", "./main", "model.weights", "x", str(want.nbytes)]
    got = np.frombuffer(subprocess.check_output(call, cwd=folder), want.dtype)
    np.testing.assert_allclose(got, want.ravel(), rtol=0, atol=share * np.abs(want).max())


@pytest.mark.parametrize(("machine", "cpu"), [("aarch64", "neoverse-n1"), ("x86_64", "x86-64")])
def test_results_under_emulation(command, network, tmp_path, machine, cpu):
    x = normal(1, 3, 27, 30)
    assert_right_under_emulation(command, tmp_path, network, x, machine, cpu, 2e-4)


@pytest.mark.parametrize("cpu", ["cortex-a53", "neoverse-v1"])
def test_narrow_products_on_neon(command, tmp_path, cpu):
    def check(model, x, share, *flags):
        assert_right_under_emulation(command, tmp_path, model, x, "aarch64", cpu, share, *flags)

    arrays = codes((1, 18, 9, 7), "uint8"), codes((20, 18, 3, 3), "int8"), np.uint8(255)
    check(one_node("ConvInteger", *arrays, constants=(1, 2), pads=[1] * 4)[0], arrays[0], 0)
    model, inputs = blocks(bits=4, block=32, zeros=True, level=4)
    check(model, inputs["x0"], 1e-5)
    x = normal(9, 64)
    check(one_node("MatMul", x, normal(64, 24), constants=(1,))[0], x, 0.01, "--precision=bfloat16")
    for precision, share in (("int8", 0.02), ("int16", 0.001)):
        model = one_node("MatMul", x, normal(64, 24), constants=(1,))[0]
        check(model, x, share, f"--precision={precision}")


def assert_takes(instruction, command, folder, model, x, share, *flags):
    assert_right_under_emulation(command, folder, model, x, "aarch64", "neoverse-v1", share, *flags)
    target = ["--target=aarch64-linux-gnu", "--cpu=neoverse-v1"]
    assert (
        f"\t{instruction}\t"
        in command("opt", folder / "m.onnx", "--emit=asm", *target, *flags).stdout
    )


@pytest.mark.parametrize(
    ("instruction", "data", "weights", "rows"),
    [("smmla", "int8", "int8", 13), ("smmla", "int8", "int8", 1), ("usmmla", "uint8", "int8", 13),
     ("usmmla", "int8", "uint8", 6), ("ummla", "uint8", "uint8", 7)],
)  # fmt: skip
def test_matrix_instructions_are_exact_at_the_ends_of_their_ranges(
    command, tmp_path, instruction, data, weights, rows
):
    x, w = codes((rows, 203), data), codes((203, 37), weights)
    model, _ = one_node("MatMulInteger", x, w, constants=(1,))
    assert_takes(instruction, command, tmp_path, model, x, 0)


@pytest.mark.parametrize(("instruction", "weights"), [("usdot", "int8"), ("udot", "uint8")])
def test_grouped_bytes_take_a_dot_product_of_one_row(command, tmp_path, instruction, weights):
    x, w = codes((1, 16, 9), "uint8"), codes((32, 8, 3), weights)
    model, _ = one_node("ConvInteger", x, w, constants=(1,), group=2)
    assert_takes(instruction, command, tmp_path, model, x, 0)


@pytest.mark.parametrize("scale", [2.0**-55, 1, 2.0**55])
def test_bfmmla_is_exact_where_bfloat16_is(command, tmp_path, scale):
    x, w = (np.float32(codes(shape, "int8") * scale) for shape in ((13, 66), (66, 37)))
    model, _ = one_node("MatMul", x / 16, w, constants=(1,))
    assert_takes("bfmmla", command, tmp_path, model, x / 16, 0, "--precision=bfloat16")


def test_code_for_avx512_uses_its_widest_vectors_and_upper_registers(command, network, tmp_path):
    flags = ["--target=x86_64-linux-gnu", "--cpu=skylake-avx512", "--emit=asm"]
    lines = command("opt", tmp_path / "m.onnx", *flags).stdout.splitlines()
    assert any("vfmadd" in line and "%zmm20" in line for line in lines)
