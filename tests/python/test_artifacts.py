"""Saving, loading, pickling and caching compiled models."""

import os
import pickle
import platform
import resource
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import dense_layer, pattern, resident_bytes, sum_along_given_axes

import insitu

WEIGHT = pattern(24, 40)
X = pattern(3, 24)
DATA = Path(__file__).parents[1] / "data"
ON_X86 = platform.machine() == "x86_64"


def assert_works(model, weight=WEIGHT):
    np.testing.assert_array_equal(model.run({"x": X})["y"], np.maximum(X @ weight, 0))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("artifacts") / "dense.onnx"
    onnx.save(dense_layer(WEIGHT), path)
    return path


@pytest.fixture(scope="module")
def artifact(source):
    insitu.compile(source).save(source.with_suffix(".insitu"))
    return source.with_suffix(".insitu")


def test_a_loaded_model_runs_and_explains(source, artifact):
    for given in (artifact, artifact.read_bytes()):
        assert_works(insitu.load(given, threads=3))
    at = {"rows": 9}
    assert insitu.load(artifact).explain(at).json() == insitu.explain(source, at).json()


def test_the_same_model_gives_the_same_bytes(command, source, artifact, tmp_path):
    command("compile", shutil.copy(source, tmp_path), "-o", tmp_path / "again.insitu")
    assert (tmp_path / "again.insitu").read_bytes() == artifact.read_bytes()


def test_weights_are_mapped_read_only_from_a_page(artifact):
    model = insitu.load(artifact)
    lines = Path("/proc/self/maps").read_text().splitlines()
    assert {line.split()[1] for line in lines if line.endswith(str(artifact))} == {"r--p"}
    offset, size = struct.unpack_from("<QQ", artifact.read_bytes(), 32)
    assert offset % 4096 == 0 and size >= WEIGHT.nbytes
    assert_works(model)


def test_a_compiled_model_no_longer_needs_its_file(source, tmp_path):
    path = Path(shutil.copy(source, tmp_path))
    model = insitu.compile(path, opt_level=0)
    path.write_bytes(b"")
    assert_works(model)
    with pytest.raises(insitu.Error, match="changed"):
        model.trace({"x": X})


@pytest.mark.skipif(not ON_X86, reason="the file holds x86-64 code")
@pytest.mark.parametrize("version", [1, 2])
def test_an_artifact_of_each_version_still_runs(command, version):
    path = DATA / f"dense-version-{version}.insitu"
    assert struct.unpack_from("<II", path.read_bytes(), 8) == (version, version)
    assert "MatMul" in command("bench", path, "--profile", "--repeat=1").stdout
    model = insitu.load(path)
    assert_works(model)
    assert model.explain().weight_bytes >= WEIGHT.nbytes


@pytest.mark.skipif(not ON_X86, reason="the file holds x86-64 code")
def test_the_builtins_of_version_2_still_run():
    """The file holds `y, positions = TopK(RandomUniform<shape = [6]>(), 2)`."""
    model = insitu.load(DATA / "builtins-version-2.insitu")
    insitu.set_seed(1)
    assert [model.run({})["positions"].tolist() for _ in range(2)] == [[1, 5], [2, 1]]


@pytest.mark.skipif(not ON_X86, reason="the file holds x86-64 code")
def test_the_variants_of_version_2_still_run():
    """The file holds `y = x w + bias`, with a variant for a bias of one row."""
    model, x = insitu.load(DATA / "variants-version-2.insitu"), pattern(3, 8)
    for bias in (pattern(3, 8), pattern(1, 8)):
        result = model.run({"x": x, "bias": bias})["y"]
        np.testing.assert_array_equal(result, x @ pattern(8, 8) + bias)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:20], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: flipped(data, 0), "not an insitu artifact"),
        (lambda data: flipped(data, 17), "damaged: its header"),
        (lambda data: flipped(data, 700), "damaged: its code"),
        (lambda data: flipped(data, len(data) - 100), "damaged: its weights"),
        (lambda data: data[:8] + b"\3" + data[9:], "newer"),
        (lambda data: data[:12] + b"\4" + data[13:], "newer"),
    ],
)
def test_a_broken_artifact_is_refused(command, artifact, tmp_path, damage, cause):
    broken = tmp_path / "broken.insitu"
    broken.write_bytes(damage(artifact.read_bytes()))
    message = command("run", broken, "--random-inputs", status=1).stderr
    assert str(broken) in message and cause in message


@pytest.mark.skipif(not ON_X86, reason="the CPUs named are x86-64")
def test_code_for_another_machine_is_refused(command, source, tmp_path):
    # No CPU has both FMA4 and AVX-512.
    has_fma4 = " fma4" in Path("/proc/cpuinfo").read_text()
    for flag, cause in [
        ("--cpu=skylake-avx512" if has_fma4 else "--cpu=bdver2", "this CPU lacks"),
        ("--target=aarch64-linux-gnu", "compiled for aarch64"),
    ]:
        command("compile", source, flag, "-o", tmp_path / "other.insitu")
        with pytest.raises(insitu.Error, match=cause):
            insitu.load(tmp_path / "other.insitu")


def test_a_failed_write_leaves_the_earlier_artifact(command, artifact, tmp_path):
    onnx.save(dense_layer(pattern(512, 512)), tmp_path / "large.onnx")
    kept = Path(shutil.copy(artifact, tmp_path))

    def fill_the_disk_early():
        resource.setrlimit(resource.RLIMIT_FSIZE, (512 << 10, 512 << 10))

    arguments = ("compile", tmp_path / "large.onnx", "-o", kept)
    done = command(*arguments, status=1, preexec_fn=fill_the_disk_early)
    assert f"{kept}: error: cannot write" in done.stderr
    assert kept.read_bytes() == artifact.read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["dense.insitu", "large.onnx"]


def test_ahead_of_time_values_that_decide_structure_are_bound(command, tmp_path):
    source, artifact = tmp_path / "sum.onnx", tmp_path / "sum.insitu"
    onnx.save(sum_along_given_axes(), source)
    assert "--input" in command("compile", source, "-o", artifact, status=1).stderr
    np.save(tmp_path / "axes.npy", np.array([1]))
    command("compile", source, "-o", artifact, f"--input=axes={tmp_path}/axes.npy")
    model, x = insitu.load(artifact), pattern(2, 3)
    np.testing.assert_array_equal(model.run({"x": x, "axes": np.array([1])})["y"], x.sum(1))
    with pytest.raises(insitu.Error, match="other values of input 'axes'"):
        model.run({"x": x, "axes": np.array([0])})


@pytest.mark.uninstrumented
def test_loading_and_unloading_leaks_nothing(artifact, tmp_path):
    insitu.compile(dense_layer(-WEIGHT)).save(tmp_path / "other.insitu")
    other = insitu.load(tmp_path / "other.insitu")
    assert_works(insitu.load(artifact))
    memory, files = resident_bytes(), len(os.listdir("/proc/self/fd"))
    for _ in range(1000):
        assert_works(insitu.load(artifact))
    assert resident_bytes() - memory < 1 << 20 and len(os.listdir("/proc/self/fd")) == files
    assert_works(other, -WEIGHT)


def test_every_kind_of_model_pickles(source, artifact):
    for model in (insitu.compile(source), insitu.compile(onnx.load(source)), insitu.load(artifact)):
        assert_works(pickle.loads(pickle.dumps(model)))
    deferred = pickle.loads(pickle.dumps(insitu.compile(sum_along_given_axes())))
    assert deferred.run({"x": pattern(2, 3), "axes": np.array([0])})["y"].shape == (3,)


def test_the_cache_is_keyed_by_contents_and_options(tmp_path):
    cache, path = tmp_path / "cache", tmp_path / "dense.onnx"

    def entries_after(weight, **options):
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(dense_layer(weight), path, save_as_external_data=True, location="weights")
        assert_works(insitu.compile(path, cache=cache, **options), weight)
        return {entry.stat().st_ino for entry in cache.iterdir()}

    assert len(first := entries_after(WEIGHT)) == 1
    assert entries_after(WEIGHT) == first
    assert len(entries_after(-WEIGHT)) == 2
    assert len(entries_after(WEIGHT, dims={"rows": 3})) == 3


def test_the_cache_is_bounded_and_outlives_damage_and_races(source, tmp_path, monkeypatch):
    insitu.compile(source, cache=tmp_path)
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-9])
    assert_works(insitu.compile(source, cache=tmp_path))
    assert entry.read_bytes() == whole

    limit = 2 * len(whole)
    monkeypatch.setenv("INSITU_CACHE_BYTES", str(limit))
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(
            lambda n: insitu.compile(source, threads=n, cache=tmp_path), [1, 3, 4, 4]
        ):
            assert_works(model)
    assert 0 < sum(entry.stat().st_size for entry in tmp_path.iterdir()) <= limit
