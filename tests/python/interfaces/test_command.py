"""The `insitu` command: its files, its flags and its exit statuses."""

import io
import json
import os
import pickle
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest
from small_models import (
    CLASSIFIER,
    TWO_VIEWS,
    TWO_VIEWS_RESULT,
    classify,
    onnx_model,
    pattern,
    relax,
)

import insitu

X = pattern(2, 3)


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    path = tmp_path_factory.mktemp("command") / "copy.insitu"
    insitu.compile(relax("x", x=(("n", 3), "float32"))).save(path)
    return path


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def test_run_prints_the_results(command, tmp_path):
    np.save(tmp_path / "x.npy", np.array([1, 2, 3, 4]))
    done = command("run", TWO_VIEWS, "--input", f"x={tmp_path}/x.npy")
    title, values = done.stdout.split("\n", 1)
    assert title == "output0: float32[4, 2]" and json.loads(values) == TWO_VIEWS_RESULT
    assert "note: converted input 'x' from int64 to float32" in done.stderr


def test_repeat_refills_a_donated_input(command, tmp_path):
    square = ((3, 3), "float32")
    (tmp_path / "m.relax").write_text(relax("R.matmul(R.exp(a), b)", a=square, b=square))
    np.savez(tmp_path / "in.npz", a=pattern(3, 3), b=np.eye(3, dtype="f4"))
    flags = ["--inputs=in.npz", "--output=out.npz", "--repeat=3", "--donate=a", "-O0"]
    command("run", "m.relax", *flags, cwd=tmp_path)
    result = np.load(tmp_path / "out.npz")["output0"]
    np.testing.assert_allclose(result, np.exp(pattern(3, 3)), rtol=1e-6)


ORDINARY_ARRAYS = {
    "version-1.npy": saved(np.save, X),
    "version-2.npy": saved(np.lib.format.write_array, X, version=(2, 0)),
    "version-3.npy": saved(np.lib.format.write_array, X, version=(3, 0)),
    "fortran.npy": saved(np.save, np.asfortranarray(X)),
    "big-endian.npy": saved(np.save, X.astype(">f4")),
    "a=é b.npy": saved(np.save, X.astype(">f8")),
    "half.npy": saved(np.save, X.astype("f2")),
    "stored.npz": saved(np.savez, x=X, unrelated=np.arange(3)),
    "compressed.npz": saved(np.savez_compressed, x=np.asfortranarray(X)),
}


def input_flag(path):
    return f"--inputs={path}" if path.suffix == ".npz" else f"--input=x={path}"


@pytest.mark.parametrize("name", ORDINARY_ARRAYS)
def test_ordinary_arrays(command, copier, tmp_path, name):
    (tmp_path / name).write_bytes(ORDINARY_ARRAYS[name])
    command("run", copier, input_flag(tmp_path / name), "--output", tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["output0"], X, strict=True)


BROKEN_ARRAYS = {
    "empty.npy": (b"", "empty"),
    "short.npy": (saved(np.save, X)[:-1], "cut short"),
    "header.npy": (saved(np.save, X)[:30], "cut short"),
    "huge.npy": (
        saved(np.save, X).replace(b"(2, 3), }" + b" " * 18, b"(2, 3" + b"0" * 18 + b"), }"),
        "64 bits",
    ),
    "objects.npy": (saved(np.save, np.array([{}])), "pickled"),
    "pickle.npy": (pickle.dumps(X), "pickle"),
    "complex.npy": (saved(np.save, X.astype("c8")), "'c8' is not supported"),
    "short.npz": (saved(np.savez, x=X)[:-30], "cut short"),
    "checksum.npz": (saved(np.savez, x=X).replace(X.tobytes(), (-X).tobytes()), "damaged"),
    "objects.npz": (saved(np.savez, x=np.array([{}])), "pickled"),
    "one.npz": (saved(np.save, X), "--input NAME=FILE"),
}


@pytest.mark.parametrize("name", BROKEN_ARRAYS)
def test_broken_arrays(command, copier, tmp_path, name):
    contents, cause = BROKEN_ARRAYS[name]
    (tmp_path / name).write_bytes(contents)
    place, message = command("run", copier, input_flag(tmp_path / name), status=1).stderr.split(
        "error:"
    )
    assert name in place and cause in message


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.full((1, 3), 1e300)}, "float64, but the model takes float32"),
        ({"x": np.full((1, 3), 2**24 + 1)}, "int64, but the model takes float32"),
        ({"X": X}, "did you mean 'x'"),
        ({}, "input 'x' (float32[n, 3]) is missing"),
    ],
)
def test_wrong_inputs(command, copier, tmp_path, arrays, cause):
    np.savez(tmp_path / "in.npz", **arrays)
    assert cause in command("run", copier, "--inputs", tmp_path / "in.npz", status=1).stderr


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (saved(np.savez, x=X), "zip archive"),
        (None, "No such file"),
    ],
)
def test_what_is_no_model(command, tmp_path, contents, cause):
    if contents is not None:
        (tmp_path / "model.onnx").write_bytes(contents)
    place, message = command("explain", tmp_path / "model.onnx", status=1).stderr.split("error:")
    assert "model.onnx" in place and cause in message


@pytest.mark.parametrize("name", ["no extension", "Modèle.ONNX", "PROGRAM.RELAX"])
def test_ordinary_paths(command, tmp_path, name):
    relu = onnx_model([("Relu", ["x"], ["y"])], {"x": ("float32", [2])}, ["y"]).SerializeToString()
    text = TWO_VIEWS.read_bytes()
    for contents in {"Modèle.ONNX": [relu], "PROGRAM.RELAX": [text]}.get(name, [relu, text]):
        (tmp_path / "blob").write_bytes(contents)
        (tmp_path / name).unlink(missing_ok=True)
        (tmp_path / name).symlink_to("blob")
        assert "x" in json.loads(command("explain", tmp_path / name, "--json").stdout)["values"]


def test_what_is_wrong_beside_the_model_is_told_before_it_is_compiled(command, tmp_path):
    onnx.save(onnx_model([("Neg", ["x"], ["y"])], {"x": ("float32", [2])}, ["y"]), tmp_path / "m")
    np.savez(tmp_path / "in.npz", X=X)
    (tmp_path / "binary.relax").write_bytes(b"ab\ncd\0")
    for words, cause in {
        "run m --inputs in.npz": "did you mean 'x'",
        "compile m -o absent/m.insitu": "No such file",
    }.items():
        (only_line,) = command(*words.split(), "-v", status=1, cwd=tmp_path).stderr.splitlines()
        assert cause in only_line
    assert "zero byte" in command("run", "binary.relax", status=1, cwd=tmp_path).stderr


def test_names_stay_text(command, tmp_path):
    name, result = "in/put:0=é", "../out\x1b[31m"
    model = onnx_model([("Neg", [name], [result])], {name: ("float32", [2, 3])}, [result])
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    arguments = ("run", tmp_path / "m.onnx", f"--input={name}={tmp_path}/x.npy")
    assert command(*arguments).stdout.startswith("../out\\x1b[31m: float32[2, 3]")
    assert "\x1b" not in command("explain", tmp_path / "m.onnx").stdout
    command(*arguments, "-o", tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")[result], -X)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "a command is needed"),
        (["rnu", "m"], "did you mean 'run'"),
        (["run"], "MODEL is required"),
        (["run", "m", "--thread=2"], "did you mean '--threads'"),
        (["run", "m", "--threads=0"], "--threads takes a number"),
        (["run", "m", "--dim", "n"], "NAME=N"),
        (["run", "m", "--dim=n=-1"], "--dim takes a number"),
        (["compile", "m"], "either -o"),
        (["opt", "m", "--emit=pdf"], "--emit"),
        (["opt", TWO_VIEWS, "--passes=legalise"], "did you mean 'legalize'"),
    ],
)
def test_a_wrong_command_line(command, arguments, cause):
    done = command(*arguments, status=2)
    assert cause in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--dim=row=2", "'rows'"),
        ("--donate=hiden", "did you mean 'hidden'"),
        ("--cpu=nonesuch", "no CPU named"),
        ("--target=mips", "cannot compile for"),
    ],
)
def test_a_flag_that_names_nothing(command, flag, cause):
    assert cause in command("explain", CLASSIFIER, flag, status=1).stderr


def test_help_and_version(command):
    assert command("--version").stdout == f"insitu {insitu.__version__}\n"
    assert "--max-dim" in command("explain", "--help").stdout
    from_python = subprocess.check_output([sys.executable, "-m", "insitu", "--help"], text=True)
    shared, extra = from_python.split("To run a program with insitu in the place of ONNX Runtime")
    assert shared == command("--help").stdout and "insitu exec PROGRAM" in extra


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_is_for_terminals_that_want_it(build_folder, no_color):
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run([build_folder / "bin/insitu", "check", "absent"], stderr=theirs, env=environment)
    assert (b"\x1b[" in os.read(ours, 1000)) == (not no_color)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("form", "word"),
    [
        ("relax", "R.concat"),
        ("kernels", "gv"),
        ("plan", "gv"),
        ("loops", "function"),
        ("llvm", "define"),
        ("asm", "insitu_run:"),
    ],
)
def test_opt_prints_each_form(command, form, word):
    assert word in command("opt", TWO_VIEWS, "--emit", form).stdout


def test_bench_reports_the_arena_and_each_kernel(command):
    flags = [CLASSIFIER, "--json", "--at=rows=50", "-O0", "--threads=2"]
    report = json.loads(command("bench", *flags, "--profile", "--repeat=7").stdout)
    assert report["calls"] == 7 and report["output_bytes"] == classify(50)[1].nbytes
    assert report["arena_bytes"] == json.loads(command("explain", *flags).stdout)["arena_bytes"]
    assert report["kernels"][0]["flops"] == 2 * 50 * 16 * 32
    assert all(kernel["seconds"] > 0 for kernel in report["kernels"])


def test_a_profile_names_source_nodes_and_totals_each_kind(command, tmp_path):
    nodes = [
        ("MatMul", ["x", "w"], ["a"], {"name": "first"}),
        ("Relu", ["a"], ["b"], {"name": "gate\x1b"}),
        ("TopK", ["b", "k"], ["best", "where"], {"name": "pick"}),
        ("MatMul", ["best", "v"], ["y"], {"name": "second"}),
    ]
    weights = {"w": pattern(16, 32), "k": np.array([8]), "v": pattern(8, 16)}
    onnx.save(onnx_model(nodes, {"x": ("float32", [50, 16])}, ["y"], weights), tmp_path / "m.onnx")
    command("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.insitu")
    flags = ["bench", tmp_path / "m.insitu", "--profile", "--repeat=3"]
    report = json.loads(command(*flags, "--json").stdout)
    kernels, kinds = report["kernels"], report["kinds"]
    assert [kernel["sources"] for kernel in kernels[:2]] == [["first", "gate\x1b"], ["pick"]]
    assert "second" in kernels[-1]["sources"]
    assert sum(kind["kernels"] for kind in kinds) == len(kernels)
    for kind in kinds:
        rows = [kernel for kernel in kernels if kernel["label"] == kind["label"]]
        assert kind["seconds"] == pytest.approx(sum(row["seconds"] for row in rows))
    text = command(*flags).stdout
    assert "from first, gate" in text and "kind (kernels)" in text and "\x1b" not in text
