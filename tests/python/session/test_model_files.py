"""A model is the bytes that were read when it was made, whatever then happens to its files."""

import os
import pickle
import resource
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from file_moves import WEIGHTS, make_moves, version_of
from small_models import biased_product, dense_layer, onnx_model, pattern

import insitu


def deploy(folder, version, external=True):
    folder.mkdir(exist_ok=True)
    (folder / "weights").unlink(missing_ok=True)
    model = biased_product(WEIGHTS[version])
    onnx.save(model, folder / "m.onnx", save_as_external_data=external, location="weights")
    return folder / ("weights" if external else "m.onnx")


def written_anew(path, _):
    contents = path.read_bytes()
    os.truncate(path, 9)
    path.unlink()
    path.write_bytes(contents)


HARMLESS = {
    "deleted": lambda path, _: path.unlink(),
    "touched": lambda path, _: os.utime(path, (1, 1)),
    "renamed": lambda path, _: path.rename(path.with_name("other")),
    "replaced": lambda path, other: other.replace(path),
    "written again": lambda path, _: path.write_bytes(path.read_bytes()),
    "spoilt, and then written anew": written_anew,
    "its folder removed": lambda path, _: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("change", HARMLESS)
def test_a_variant_is_of_the_bytes_that_were_read(tmp_path, monkeypatch, change, external):
    path, other = deploy(tmp_path / "live", 0, external), deploy(tmp_path / "next", 1, external)
    monkeypatch.chdir(path.parent)
    model = insitu.compile("m.onnx")
    monkeypatch.chdir(other.parent)
    HARMLESS[change](path, other)
    assert version_of(model, 3, 1) == 0
    assert version_of(pickle.loads(pickle.dumps(model)), 1, 3) == 0


@pytest.mark.parametrize("external", [False, True])
def test_bytes_that_are_gone_fail_only_a_new_variant_and_spare_the_cache(tmp_path, external):
    path, other = deploy(tmp_path / "live", 0, external), deploy(tmp_path / "next", 1, external)
    model, first = insitu.compile(path.parent / "m.onnx", cache=tmp_path), path.read_bytes()
    for contents in (other.read_bytes(), b""):
        path.write_bytes(contents)
        assert version_of(model, 3, 3) == 0
        with pytest.raises(insitu.Error, match=f"{path}.*bytes are gone") as refusal:
            version_of(model, 3, 1)
        assert refusal.value.code == "source_gone"
    with pytest.warns(RuntimeWarning, match="only the variants that were compiled before"):
        model.save(tmp_path / "rescued.insitu")
    assert version_of(insitu.load(tmp_path / "rescued.insitu"), 3, 3) == 0
    deploy(tmp_path / "backup", 0, external)
    assert version_of(insitu.compile(tmp_path / "backup/m.onnx", cache=tmp_path), 3, 1) == 0
    path.write_bytes(first)
    assert version_of(model, 3, 1) == 0


def test_a_pickle_names_a_large_file_and_holds_one_that_has_lost_its_name(tmp_path):
    weight, x = pattern(2048, 2100), pattern(1, 2048)
    onnx.save(dense_layer(weight), tmp_path / "m.onnx")
    model = insitu.compile(tmp_path / "m.onnx")
    naming = pickle.dumps(model)
    assert len(naming) < 1.2 * weight.nbytes
    early = pickle.loads(naming)
    onnx.save(dense_layer(-weight), tmp_path / "next.onnx")
    os.replace(tmp_path / "next.onnx", tmp_path / "m.onnx")
    for copy in (early, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.trace({"x": x})["y"], np.maximum(x @ weight, 0))
    late = pickle.loads(naming)
    np.testing.assert_array_equal(late.run({"x": x})["y"], np.maximum(x @ weight, 0))
    with pytest.raises(insitu.Error, match="bytes are gone"):
        late.trace({"x": x})


@pytest.mark.uninstrumented
def test_more_files_than_descriptors_outlive_their_names(tmp_path):
    weights = {f"w{i}": np.full(70_000, i, "f") for i in range(80)}
    nodes = [("Sum", ["x", *weights], ["y"])]
    model = onnx_model(nodes, {"x": ("float32", [70_000])}, ["y"], weights)
    (tmp_path / "model").mkdir()
    onnx.save(
        model, tmp_path / "model/m.onnx", save_as_external_data=True, all_tensors_to_one_file=False
    )
    script = """
import os, shutil, numpy, insitu
first, second = insitu.compile("model/m.onnx"), insitu.compile("model/m.onnx")
last = open("model/w79", "r+b")
shutil.rmtree("model")
x = {"x": numpy.zeros(70_000, "f")}
print(first.trace(x)["y"].numpy()[-1])
last.truncate(0)
try: second.trace(x)
except insitu.Error as error: print(error.code)"""
    said = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )  # fmt: skip
    assert said.split() == [f"{sum(range(80))}.0", "source_gone"]


@pytest.mark.parametrize("contents", [b"", "other"])
def test_a_loaded_artifact_does_not_need_its_file(tmp_path, contents):
    for version in (0, 1):
        insitu.compile(biased_product(WEIGHTS[version])).save(tmp_path / f"{version}.insitu")
    model = insitu.load(tmp_path / "0.insitu")
    (tmp_path / "0.insitu").write_bytes(contents and (tmp_path / "1.insitu").read_bytes())
    assert version_of(model, 2, 2) == version_of(pickle.loads(pickle.dumps(model)), 2, 2) == 0


@pytest.mark.uninstrumented
def test_random_moves_give_no_wrong_result_and_end_no_process(tmp_path):
    counts = make_moves(tmp_path, int(os.environ.get("INSITU_MOVES_SEED", 0)), 1000)
    print(counts)
    assert min(counts["loads"], counts["calls"]) > 100 and counts["invalid_file"] > 10
