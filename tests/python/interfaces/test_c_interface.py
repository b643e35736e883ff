"""libinsitu_runtime as it is installed, and bundles."""

import os
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import parse
from small_decoders import export, greedy, oracle
from small_models import CLASSIFIER, EXAMPLES, classify, growing_cache, onnx_model, pattern

import insitu

pytestmark = pytest.mark.uninstrumented
PROGRAMS = Path(__file__).parents[2] / "c"
STRICT = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(build_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build_folder, "--component=runtime", "--prefix", folder)
    return folder


def test_the_library_is_small_and_stands_alone(prefix):
    library = prefix / "lib/libinsitu_runtime.so"
    assert library.stat().st_size < 1_000_000
    needed = re.findall(r"NEEDED.*\[([^.]*)", run("readelf", "-d", library))
    assert {name for name in needed if "ld-linux" not in name} <= {
        "libc",
        "libm",
        "libstdc++",
        "libgcc_s",
    }
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert exported and all(name.startswith("insitu_") for name in exported)


def test_the_example_runs_in_exactly_its_workspace(command, prefix, tmp_path):
    run("cmake", "-GNinja", "-S", EXAMPLES / "c", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    for level in ("-O0", "-O2"):
        command("compile", CLASSIFIER, level, "-o", tmp_path / "m.insitu")
        for rows in (0, 1, 37, 5001):
            lines = run(tmp_path / "workspace", tmp_path / "m.insitu", "rows", rows).splitlines()
            arena = insitu.load(tmp_path / "m.insitu").explain({"rows": rows}).arena_bytes
            assert lines[0] == f"workspace: {arena} bytes"
            assert re.fullmatch(r"allocations: [1-9]\d* before the call, 0 in it", lines[1])
            printed = np.float32(lines[2].split()[1:])
            np.testing.assert_allclose(printed, classify(rows)[1].ravel()[:8], atol=1e-5)


def test_the_example_decodes_with_both_variants(command, prefix, tmp_path):
    folder, library = export("genai", tmp_path), prefix / "lib/libinsitu_runtime.so"
    paths = [f"-I{prefix}/include", library, f"-Wl,-rpath,{library.parent}"]
    run("cc", *STRICT, EXAMPLES / "c/decode.c", *paths, "-o", folder / "decode")
    flags = ("--carry=auto", "--last-position=logits", "-o", folder / "m.insitu")
    command("compile", folder / "model.onnx", *flags)
    printed = run(folder / "decode", folder / "m.insitu", 10, 4, 9, 2)
    assert [*map(int, printed.split())] == greedy(oracle(folder), [4, 9, 2], 10)


def test_the_example_generates_through_the_engine(build_folder, tmp_path):
    folder, prefix = export("genai", tmp_path / "model"), tmp_path / "prefix"
    run("cmake", "--install", build_folder, "--prefix", prefix)
    found = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "insitu-generation", env=found).split()
    program = tmp_path / "generate"
    run("cc", *STRICT, EXAMPLES / "c/generate.c", *flags, f"-Wl,-rpath,{prefix}/lib", "-o", program)
    tokens, logprobs = np.reshape(run(program, folder, 4, 9, 2).split(), (-1, 2)).astype(float).T
    logits = oracle(folder)
    assert tokens.tolist() == greedy(logits, [4, 9, 2], 20)
    first = logits([4, 9, 2])
    assert logprobs[0] == pytest.approx(first.max() - np.logaddexp.reduce(first), abs=2e-3)
    done = subprocess.run([program, folder, "4", "99"], capture_output=True, text=True)
    assert done.returncode == 1 and "token 99, at position 1" in done.stderr


def test_a_workspace_suits_the_variant_that_serves(command, prefix, tmp_path):
    library = prefix / "lib/libinsitu_runtime.so"
    paths = [f"-I{prefix}/include", library, f"-Wl,-rpath,{library.parent}"]
    run("cc", EXAMPLES / "c/workspace.c", *paths, "-o", tmp_path / "workspace")
    command("compile", CLASSIFIER, "--variant=rows=900", "-o", tmp_path / "m.insitu")
    for rows in (900, 3):
        lines = run(tmp_path / "workspace", tmp_path / "m.insitu", "rows", rows).splitlines()
        assert lines[1].endswith(" 0 in it")
        printed = np.float32(lines[2].split()[1:])
        np.testing.assert_allclose(printed, classify(rows)[1].ravel()[:8], atol=1e-5)


def test_errors_and_state_through_pkg_config(prefix, tmp_path):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "insitu", env=environment).split()
    run("cc", *STRICT, PROGRAMS / "errors_and_state.c", *flags, "-o", tmp_path / "test")
    source = growing_cache()
    source.metadata_props.add(key="labels", value="a,b")
    model = insitu.compile(source, carry={"cache": "grown"}, max_dims={"past": 2})
    model.save(tmp_path / "m.insitu")
    run(tmp_path / "test", tmp_path / "m.insitu", env={"LD_LIBRARY_PATH": str(prefix / "lib")})


@pytest.mark.parametrize("machine", sorted({platform.machine(), "aarch64"}))
def test_a_bundle_needs_only_libc_and_libm(command, tmp_path, machine):
    command("compile", CLASSIFIER, "--bundle", tmp_path, "--target", f"{machine}-linux-gnu")
    sources = [EXAMPLES / "c/bundle.c", tmp_path / "model.o", f"-I{tmp_path}"]
    run(f"{machine}-linux-gnu-gcc", *STRICT, *sources, "-static", "-lm", "-o", tmp_path / "main")
    emulator = [] if machine == platform.machine() else [f"qemu-{machine}"]
    printed = run(*emulator, tmp_path / "main", tmp_path / "model.weights")
    np.testing.assert_allclose(np.loadtxt(printed.splitlines()), classify(5)[1], atol=1e-5)


@pytest.mark.parametrize("way", ["library", *sorted({platform.machine(), "aarch64"})])
def test_seeds_and_float_modes(command, prefix, tmp_path, way):
    source = parse("g (float[2] x) => (y, noise) { y = Mul(x, x)  noise = RandomUniformLike(x) }")
    onnx.save(source, tmp_path / "m.onnx")
    flags = [*STRICT, PROGRAMS / "seeds_and_modes.c", "-o", "main"]
    if way == "library":
        command("compile", "m.onnx", "-o", "m.insitu", cwd=tmp_path)
        library = prefix / "lib/libinsitu_runtime.so"
        paths = [f"-I{prefix}/include", f"-Wl,-rpath,{library.parent}"]
        run("cc", *flags, *paths, library, "-lm", cwd=tmp_path)
        call = ["./main", "m.insitu"]
    else:
        command("compile", "m.onnx", "--bundle=.", f"--target={way}-linux-gnu", cwd=tmp_path)
        linked = ["-DBUNDLE", "-I.", "model.o", "-static", "-lm"]
        run(f"{way}-linux-gnu-gcc", *flags, *linked, cwd=tmp_path)
        call = [f"qemu-{way}"] * (way != platform.machine()) + ["./main", "model.weights"]
    printed = b"".join(subprocess.check_output(call, cwd=tmp_path) for _ in range(2))
    squares, noise = np.frombuffer(printed, np.float32).reshape(8, 2, 2).swapaxes(0, 1)

    x = np.float32([1e-20, 1.1])
    last = x * x * np.float32([way != "library", 1])
    np.testing.assert_array_equal(squares[:4], [x * x, x * x, x * x, last])
    model = insitu.compile(source)
    insitu.set_seed(7)
    first, second = (model.run({"x": x})["noise"] for _ in range(2))
    np.testing.assert_array_equal(noise[1:4], [first, second, first])
    assert noise[0].tolist() != noise[4].tolist()


def test_a_bundle_with_weights_sorting_and_awkward_names(command, tmp_path):
    name = '*/ "@$%SLOTS%??/\n#error é'
    nodes = [
        ("Mul", [name, "scale"], ["scaled"]),
        ("TopK", ["scaled", "k"], ["best", "where"]),
        ("Greater", ["best", "zero"], ["wanted"]),
        ("Compress", ["best", "wanted"], ["y"]),
    ]
    scale = np.random.default_rng(0).normal(size=40).astype("f4")
    weights = {"scale": scale, "k": np.array([30]), "zero": np.float32(0)}
    onnx.save(onnx_model(nodes, {name: ("float32", [40])}, ["y"], weights), tmp_path / "m.onnx")
    command("compile", tmp_path / "m.onnx", "--bundle", tmp_path, "--name=best")
    sources = [PROGRAMS / "bundle_of_best.c", tmp_path / "best.o", f"-I{tmp_path}"]
    run("cc", *STRICT, *sources, "-lm", "-o", tmp_path / "main")
    values, printed_name = run(tmp_path / "main", tmp_path / "best.weights").split("\n", 1)
    expected = np.sort(pattern(40) * scale)[::-1]
    np.testing.assert_allclose(np.float32(values.split()), expected[expected > 0], rtol=1e-6)
    assert printed_name == name
    run("c++", "-fsyntax-only", "-Wall", "-Werror", "-x", "c++", tmp_path / "best.h")
