"""Saving, loading and pickling compiled models."""

import os
import pickle
import platform
import resource
import shutil
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import parse
from small_models import dense_layer, pattern, resident_bytes, sum_along_given_axes

import insitu

WEIGHT = pattern(24, 40)
X = pattern(3, 24)
DATA = Path(__file__).parents[2] / "data"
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


def test_weights_are_mapped_only_if_that_is_asked(artifact):
    def permissions():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line.split()[1] for line in lines if line.endswith(str(artifact))}

    models = [insitu.load(artifact)]
    assert permissions() == set()
    models.append(insitu.load(artifact, mmap=True))
    assert permissions() == {"r--p"}
    offset, size = struct.unpack_from("<QQ", artifact.read_bytes(), 32)
    assert offset % 4096 == 0 and size >= WEIGHT.nbytes
    for model in models:
        assert_works(model)


@pytest.mark.parametrize("mmap", [False, True])
def test_damage_to_large_weights_is_found(tmp_path, mmap):
    insitu.compile(dense_layer(pattern(2048, 2304))).save(tmp_path / "m.insitu")
    whole = (tmp_path / "m.insitu").read_bytes()
    for damaged in (flipped(whole, len(whole) // 2), whole[: -(4 << 20)] + bytes(4 << 20)):
        (tmp_path / "m.insitu").write_bytes(damaged)
        for given in (tmp_path / "m.insitu", damaged):
            with pytest.raises(insitu.Error, match="damaged: its weights"):
                insitu.load(given, mmap=mmap)


def test_a_session_over_an_artifact_declares_what_the_model_does(command, tmp_path):
    model = parse(
        "g (float[batch,?] x) => (float[batch,?] y, float[batch,?] y, seq(float[batch,1]) s) { y = Neg(x)  s = SequenceConstruct(y) }"
    )
    onnx.helper.set_model_props(model, {"labels": "cat\ndog"})
    model.producer_name, model.model_version, model.graph.doc_string = "maker", 7, "negates"
    onnx.save(model, tmp_path / "m.onnx")
    command("compile", tmp_path / "m.onnx", "-o", tmp_path / "first.insitu")
    pickle.loads(pickle.dumps(insitu.load(tmp_path / "first.insitu"))).save(tmp_path / "m.insitu")
    assert insitu.load(tmp_path / "m.insitu").metadata == {"labels": "cat\ndog"}
    ours, original = (insitu.InferenceSession(tmp_path / name) for name in ("m.insitu", "m.onnx"))
    for query in ("get_modelmeta", "get_inputs", "get_outputs"):
        assert getattr(ours, query)() == getattr(original, query)()
    np.testing.assert_equal(ours.run(None, {"x": X}), [-X, -X, [-X]])


@pytest.mark.skipif(not ON_X86, reason="the file holds x86-64 code")
def test_an_artifact_of_version_3_keeps_its_metadata_variants_and_codes():
    """The file holds `y = Squeeze(Gather(x, i, axis=1))`, for x of [batch, 4] and i of [count]."""
    path = DATA / "declared-version-3.insitu"
    assert struct.unpack_from("<II", path.read_bytes(), 8) == (3, 3)
    model = insitu.load(path)
    assert model.metadata == {"labels": "cat\ndog"}
    for batch, i in ((3, [2, 0]), (1, [2, 0]), (3, [1]), (1, [1])):
        y = model.run({"x": pattern(batch, 4), "i": np.array(i)})["y"]
        np.testing.assert_array_equal(y, pattern(batch, 4)[:, i].squeeze(), strict=True)
    with pytest.raises(insitu.Error, match="out of range") as refusal:
        model.run({"x": pattern(2, 4), "i": np.array([0, 4])})
    assert refusal.value.code == "invalid_argument"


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
        (lambda data: data[:12] + b"\4" + data[13:], "newer"),
        (lambda data: data[:8] + b"\5" + data[9:], "newer"),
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
