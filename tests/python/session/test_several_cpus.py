"""One artifact with code for several CPUs."""

import json
import pickle
import platform
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import parse
from small_models import dense_layer, pattern, sum_along_given_axes

import insitu

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the CPUs are x86-64")
WEIGHT = pattern(384, 1536)
X = pattern(9, 384)
FLEET = ["neoverse-v1", "x86-64-v4", "x86-64", "x86-64-v3"]


def assert_works(model):
    np.testing.assert_array_equal(model.run({"x": X})["y"], np.maximum(X @ WEIGHT, 0))


def directory_of(path):
    """The offset and length of each constant, and by CPU those that it uses, as the manual says."""
    data, at = Path(path).read_bytes(), 64

    def number():
        nonlocal at
        at += 8
        return struct.unpack_from("<q", data, at - 8)[0]

    def text():
        nonlocal at
        length = number()
        at += length
        return data[at - length : at]

    constants, offset = [], struct.unpack_from("<Q", data, 32)[0]
    for _ in range(number()):
        length, _checksum = number(), number()
        constants.append((offset, length))
        offset += -(-length // 64) * 64
    uses = {}
    for _ in range(number()):
        _triple, cpu, _features = text(), text(), text()
        uses[cpu.decode()] = {constants[number()] for _ in range(number())}
        text()
    return uses


def chosen_cpu(path, folder):
    """A pickle holds only the code that was loaded."""
    pickled = pickle.loads(pickle.dumps(insitu.load(path)))
    pickled.save(folder / "chosen.insitu")
    (cpu,) = directory_of(folder / "chosen.insitu")
    return cpu


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("fleet") / "dense.onnx"
    onnx.save(dense_layer(WEIGHT), path)
    return path


@pytest.fixture(scope="module")
def artifact(command, source):
    path = source.with_suffix(".insitu")
    command("compile", source, *(f"--cpu={cpu}" for cpu in FLEET), "-o", path)
    return path


def test_loading_takes_the_best_code_that_runs(artifact, tmp_path):
    assert list(directory_of(artifact)) == FLEET
    for given, mmap in [(artifact, False), (artifact, True), (artifact.read_bytes(), False)]:
        assert_works(insitu.load(given, mmap=mmap))
    flags = Path("/proc/cpuinfo").read_text()
    best = "x86-64-v4" if " avx512vl" in flags else "x86-64-v3" if " avx2" in flags else "x86-64"
    assert chosen_cpu(artifact, tmp_path) == best


def test_python_writes_what_the_command_does(source, artifact, tmp_path):
    model = insitu.compile(source, cpu=FLEET)
    assert_works(model)
    pickle.loads(pickle.dumps(model)).save(tmp_path / "m.insitu")
    assert (tmp_path / "m.insitu").read_bytes() == artifact.read_bytes()


def test_native_is_this_machine_and_a_repeated_cpu_counts_once(source, tmp_path):
    insitu.compile(source).save(tmp_path / "native.insitu")
    insitu.compile(source, cpu=["native", "native"]).save(tmp_path / "twice.insitu")
    assert (tmp_path / "twice.insitu").read_bytes() == (tmp_path / "native.insitu").read_bytes()
    insitu.compile(source, cpu=["native", "x86-64"]).save(tmp_path / "both.insitu")
    (native,) = directory_of(tmp_path / "native.insitu")
    assert chosen_cpu(tmp_path / "both.insitu", tmp_path) == native


def test_a_family_shares_its_weights(artifact):
    uses = directory_of(artifact)
    large = {cpu: {each for each in uses[cpu] if each[1] >= WEIGHT.nbytes} for cpu in FLEET}
    assert large["x86-64"] == large["x86-64-v3"] == large["x86-64-v4"] != set()
    assert artifact.stat().st_size < 2.2 * WEIGHT.nbytes


def test_the_weights_of_other_cpus_are_not_read(artifact, tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    insitu.load(artifact)
    before = bytes_read()
    insitu.load(artifact)
    assert WEIGHT.nbytes < bytes_read() - before < 1.3 * WEIGHT.nbytes

    def damaged_for(cpu):
        offset, _ = max(directory_of(artifact)[cpu], key=lambda constant: constant[1])
        data = bytearray(artifact.read_bytes())
        data[offset] ^= 1
        (tmp_path / "damaged.insitu").write_bytes(data)
        return tmp_path / "damaged.insitu"

    assert_works(insitu.load(damaged_for("neoverse-v1"), mmap=True))
    with pytest.raises(insitu.Error, match="damaged: its weights"):
        insitu.load(damaged_for("x86-64-v3"))


@pytest.mark.uninstrumented
@pytest.mark.parametrize("emulated", ["Haswell", "Nehalem"])
def test_an_older_cpu_runs_its_own_code(build_folder, artifact, tmp_path, emulated):
    np.savez(tmp_path / "in.npz", x=X)
    run = [build_folder / "bin" / "insitu", "run", artifact, "--inputs=in.npz", "-o", "out.npz"]
    subprocess.run(["qemu-x86_64", "-cpu", emulated, *run], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], np.maximum(X @ WEIGHT, 0))


@pytest.mark.uninstrumented
def test_every_cpu_gets_the_variants(build_folder, tmp_path):
    cpus, x = ["x86-64", "native"], pattern(1, 3)
    squeezing = insitu.compile(parse("g (float[n, 3] x) => (y) { y = Squeeze(x) }"), cpu=cpus)
    summing = insitu.compile(sum_along_given_axes(), cpu=cpus)
    summed = {"x": pattern(2, 3), "axes": np.array([1])}
    sums = summing.run(summed)["y"]
    for model, inputs, want in [(squeezing, {"x": x}, x[0]), (summing, summed, sums)]:
        model.save(tmp_path / "m.insitu")
        np.savez(tmp_path / "in.npz", **inputs)
        run = [build_folder / "bin" / "insitu", "run", "m.insitu", "--inputs=in.npz", "-o", "y.npz"]
        subprocess.run(["qemu-x86_64", "-cpu", "Nehalem", *run], cwd=tmp_path, check=True)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], want, strict=True)


def test_an_artifact_of_version_4_still_runs():
    """The file holds `dense_layer(pattern(24, 40))`, compiled with `ragged` for these CPUs."""
    path = Path(__file__).parents[2] / "data" / "several-cpus-version-4.insitu"
    assert struct.unpack_from("<II", path.read_bytes(), 8) == (4, 3)
    assert list(directory_of(path)) == ["x86-64", "x86-64-v3", "neoverse-n1"]
    calls = [{"x": pattern(rows, 24)} for rows in (3, 1, 5)]
    for call, result in zip(calls, insitu.load(path).run_many(calls), strict=True):
        np.testing.assert_array_equal(result["y"], np.maximum(call["x"] @ pattern(24, 40), 0))


def test_what_cannot_be_done_is_refused(command, source, artifact, tmp_path):
    with pytest.raises(insitu.Error, match="would lose that for .*neoverse-v1"):
        insitu.load(artifact).save(tmp_path / "m.insitu")
    with pytest.raises(insitu.Error, match="no CPU named 'haswel'"):
        insitu.compile(source, cpu=["native", "haswel"])
    for wrong in (["native", 3], [""], 3):
        with pytest.raises(insitu.Error, match="a name or a list of names"):
            insitu.compile(source, cpu=wrong)
    cpus = ["--cpu=neoverse-n1", "--cpu=neoverse-v1"]
    assert "one CPU" in command("compile", source, *cpus, "--bundle", tmp_path, status=1).stderr
    command("compile", source, *cpus, "-o", tmp_path / "arm.insitu")
    assert json.loads(command("explain", tmp_path / "arm.insitu", "--json").stdout)["steps"]
    with pytest.raises(insitu.Error, match="compiled for aarch64"):
        insitu.load(tmp_path / "arm.insitu")
