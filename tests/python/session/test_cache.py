"""The disk cache: its keys, its weights, its bound, and what it says when it cannot be used."""

import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from file_moves import WEIGHTS, version_of
from onnx_models import normal, parse
from small_models import biased_product, onnx_model, resident_bytes

import insitu


def entries(folder, kind="code"):
    return {path.name: path.stat().st_ino for path in folder.glob(f"*.{kind}.insitu")}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def compile_version(version, cache, **options):
    model = insitu.compile(biased_product(WEIGHTS[version]), cache=cache, **options)
    assert version_of(model, 2, 2) == version
    return model


def test_the_key_is_the_contents_and_the_options(tmp_path):
    cache, path = tmp_path / "cache", tmp_path / "m.onnx"

    def entries_after(version, **options):
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(
            biased_product(WEIGHTS[version]), path, save_as_external_data=True, location="weights"
        )
        assert version_of(insitu.compile(path, cache=cache, **options), 2, 2) == version
        return entries(cache)

    assert len(first := entries_after(0)) == 1
    assert entries_after(0) == first
    assert len(entries_after(1)) == 2
    assert len(entries_after(0, dims={"n": 2})) == 3
    assert len(entries_after(0, max_dims={"n": 2})) == 4


@pytest.mark.parametrize("rows", [4, 40_000])
def test_the_same_contents_find_their_entry_under_any_name(tmp_path, rows):
    cache, table = tmp_path / "cache", {"table": normal(rows, 8)}
    model = onnx_model([("Gather", ["table", "i"], ["y"])], {"i": ("int64", [1])}, ["y"], table)
    onnx.save(model, tmp_path / "first.onnx")
    shutil.copy(tmp_path / "first.onnx", tmp_path / "second.onnx")
    insitu.compile(tmp_path / "first.onnx", cache=cache)
    first = entries(cache)
    for source in (model, model.SerializeToString(), tmp_path / "second.onnx"):
        compiled = insitu.compile(source, cache=cache)
        np.testing.assert_array_equal(compiled.run({"i": np.array([2])})["y"], table["table"][2:3])
        assert entries(cache) == first
    with pytest.raises(insitu.Error, match=r"second\.onnx.*out of range"):
        compiled.run({"i": np.array([rows])})


def test_variants_are_cached(tmp_path):
    model = parse("g (float[2, 3] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    x, seen = normal(2, 3), []
    for axis in (0, 1, 0, 1):
        y = insitu.compile(model, cache=tmp_path).run({"x": x, "axes": np.array([axis])})["y"]
        np.testing.assert_allclose(y, x.sum(axis, keepdims=True), atol=1e-6)
        seen.append(entries(tmp_path))
    assert [len(each) for each in seen] == [1, 2, 2, 2]
    assert seen[1] == seen[3]


def test_variants_options_and_other_models_share_the_weights(tmp_path):
    model = compile_version(0, tmp_path)
    weights = entries(tmp_path, "weights")
    assert version_of(model, 3, 1) == 0
    compile_version(0, tmp_path, max_dims={"n": 100}, threads=1)
    renamed = biased_product(WEIGHTS[0])
    renamed.doc_string = "another model"
    insitu.compile(renamed, cache=tmp_path)
    assert len(entries(tmp_path)) == 4 and entries(tmp_path, "weights") == weights
    assert size_of(tmp_path) < 1.3 * WEIGHTS[0].nbytes


def test_the_command_and_python_share_entries(command, tmp_path):
    onnx.save(biased_product(WEIGHTS[0]), tmp_path / "m.onnx")
    run = ("run", tmp_path / "m.onnx", "--random-inputs", "--at=n=2", "--at=m=2", "-v")
    environment = os.environ | {"INSITU_CACHE": str(tmp_path)}
    cold, warm = (command(*run, env=environment) for _ in range(2))
    assert "emit" in cold.stderr and "emit" not in warm.stderr and cold.stdout == warm.stdout
    assert "emit" in command(*run, "--no-cache", env=environment).stderr
    assert "after fuse" in command(*run, "--print-after=fuse", env=environment).stderr
    first = entries(tmp_path)
    assert version_of(insitu.compile(tmp_path / "m.onnx", cache=tmp_path), 2, 2) == 0
    assert entries(tmp_path) == first
    for name, flag in (
        ("a", "--no-cache"),
        ("b", f"--cache={tmp_path}"),
        ("c", f"--cache={tmp_path}"),
    ):
        command("compile", tmp_path / "m.onnx", flag, "-o", tmp_path / name)
    assert len({(tmp_path / name).read_bytes() for name in "abc"}) == 1


DAMAGES = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 9),
    "zeros": lambda path: path.write_bytes(path.read_bytes()[:-4096] + bytes(4096)),
    "deleted": Path.unlink,
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("kind", ["code", "weights"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_mended(tmp_path, kind, damage):
    compile_version(1, tmp_path)
    (path,) = tmp_path.glob(f"*.{kind}.insitu")
    whole = path.read_bytes()
    DAMAGES[damage](path)
    compile_version(1, tmp_path, mmap=damage == "zeros")
    assert path.read_bytes() == whole


def test_weights_are_mapped_only_for_those_who_ask(tmp_path):
    def is_mapped():
        return f"{tmp_path}/" in Path("/proc/self/maps").read_text()

    models = [compile_version(0, tmp_path) for _ in range(2)]
    assert not is_mapped()
    models = [compile_version(0, tmp_path, mmap=True)]
    assert is_mapped()
    models = [compile_version(0, tmp_path)]
    assert not is_mapped()
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    assert version_of(models[0], 2, 2) == 0


def test_what_was_used_longest_ago_makes_room(tmp_path, monkeypatch):
    own = tmp_path / f"{'0' * 64}.insitu"
    own.write_bytes(bytes(1000))
    limit = int(2.5 * WEIGHTS[0].nbytes)
    monkeypatch.setenv("INSITU_CACHE_BYTES", str(limit))
    compile_version(0, tmp_path)
    first = entries(tmp_path) | entries(tmp_path, "weights")
    compile_version(1, tmp_path)
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1) if path.name in first else (2, 2))
    compile_version(0, tmp_path)
    insitu.compile(biased_product(2 * WEIGHTS[0]), cache=tmp_path)
    assert size_of(tmp_path) <= limit and own.exists()
    assert first.items() <= (entries(tmp_path) | entries(tmp_path, "weights")).items()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: compile_version(n % 2, tmp_path, threads=n), [1, 3, 4, 4]))
    assert 0 < size_of(tmp_path) <= limit


@pytest.mark.parametrize(
    "cause", ["any user", "not a folder", "cannot be made", "more than", "count of bytes"]
)
def test_a_cache_that_cannot_be_used_says_so_once(command, tmp_path, monkeypatch, cause):
    folder = {"not a folder": tmp_path / "m.onnx", "cannot be made": tmp_path / "m.onnx/cache"}.get(
        cause, tmp_path
    )
    onnx.save(biased_product(WEIGHTS[0]), tmp_path / "m.onnx")
    tmp_path.chmod(0o777 if cause == "any user" else 0o700)
    monkeypatch.setenv(
        "INSITU_CACHE_BYTES", {"more than": "1000", "count of bytes": "4G"}.get(cause, "")
    )
    with pytest.warns(RuntimeWarning, match=f"{folder}.*{cause}"):
        compile_version(0, folder)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        compile_version(1, folder)
    said = command("compile", tmp_path / "m.onnx", "--cache", folder, "-o", os.devnull).stderr
    assert said.count(cause) == 1 and os.listdir(tmp_path) == ["m.onnx"]


ON_A_SMALL_DISK = """
import os, warnings, numpy, insitu
from small_models import dense_layer
def start(scale, rows):
    with warnings.catch_warnings(record=True) as said:
        insitu.compile(dense_layer(numpy.full((rows, 1024), scale, "f")), cache="disk/cache")
    sizes = [entry.stat().st_size >> 20 for entry in os.scandir("disk/cache")]
    print(sum(sizes), *("too little room" in str(each.message) for each in said))
start(1, 256), start(2, 1024), start(3, 1024), start(4, 4096)
"""


@pytest.mark.uninstrumented
def test_the_default_bound_follows_the_disk_and_spares_what_was_just_stored(tmp_path):
    (tmp_path / "disk").mkdir()
    shell = 'mount -t tmpfs -o size=16m none disk && echo mounted && exec "$0" -c "$1"'
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", shell, sys.executable, ON_A_SMALL_DISK], cwd=tmp_path, text=True, capture_output=True,
    )  # fmt: skip
    if "mounted" not in done.stdout:
        pytest.skip("this user cannot mount a file system")
    assert done.stdout.splitlines()[1:] == ["1", "5", "4", "4 True"], done.stderr


@pytest.mark.uninstrumented
def test_a_cycle_of_many_variants_loads_each_once_and_keeps_few_arenas(tmp_path):
    source = parse("""g (seq(float[1, 1]) xs, float[600, 600] w) => (float y) {
        x = ConcatFromSequence<axis = 0>(xs)  total = ReduceSum<keepdims = 0>(x)  v = Mul(w, total)
        zero = Constant<value_int = 0>()  sums = CumSum(v, zero)  y = ReduceMax<keepdims = 0>(sums) }""")
    model, w = insitu.compile(source, cache=tmp_path, threads=1), np.ones((600, 600), "f")

    def cycle(lengths):
        for n in lengths:
            assert model.run({"xs": [w[:1, :1]] * n, "w": w})["y"] == 600 * n

    cycle(range(1, 11))
    before = resident_bytes()
    cycle(range(11, 41))
    assert resident_bytes() - before < 15 * w.nbytes
    shutil.rmtree(tmp_path)
    cycle(range(1, 41))
    assert not tmp_path.exists()
