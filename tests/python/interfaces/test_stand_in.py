"""insitu in the place of ONNX Runtime, for programs that import it by that name."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import TWO_VIEWS

pytestmark = pytest.mark.uninstrumented

LIBRARY = f"""
import importlib.metadata, importlib.util, sys
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.transformers.io_binding_helper import TypeHelper

assert importlib.util.find_spec("onnxruntime")
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__ == "float64"
onnxruntime.disable_telemetry_events()
session = InferenceSession({str(TWO_VIEWS)!r}, providers=onnxruntime.get_available_providers())
try:
    session.run(None, {{"x": [1]}})
except InvalidArgument:
    print(session.run(None, {{"x": [1, 2, 3, 4]}})[0].sum(), *sys.argv[1:])
assert "onnxruntime" not in open("/proc/self/maps").read()
"""
INSTALL = "import insitu; insitu.install_as_onnxruntime()\n"


def python(*arguments, status=0, **options):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == status, done.stderr
    return done


def test_it_stands_in_where_onnx_runtime_is_not_installed(build_folder, tmp_path):
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / folder.name).symlink_to(folder)
    environment = os.environ | {"PYTHONPATH": f"{build_folder / 'python'}:{tmp_path}"}
    assert "No module" in python("-S", "-c", LIBRARY, env=environment, status=1).stderr
    assert python("-S", "-c", INSTALL * 2 + LIBRARY, env=environment).stdout == "40.0\n"


def test_a_program_is_run_unedited_with_its_children(tmp_path):
    (tmp_path / "library.py").write_text(
        LIBRARY.replace("from onnxruntime.tr", "#").replace("assert TypeH", "#")
    )
    (tmp_path / "parent.py").write_text(
        "import subprocess, sys\nsubprocess.run([sys.executable, 'library.py', '-v'])\nsys.exit(5)"
    )
    assert python("-m", "insitu", "parent.py", cwd=tmp_path, status=5).stdout == "40.0 -v\n"
    for start in ([], ["exec", sys.executable]):
        assert (
            python("-m", "insitu", *start, "-m", "library", "a", cwd=tmp_path).stdout == "40.0 a\n"
        )
    assert "cannot run './absent'" in python("-m", "insitu", "exec", "./absent", status=1).stderr


def test_a_program_gets_the_flags_of_a_compile(tmp_path):
    script = """
import sys, numpy, onnx, onnxruntime
model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18]> g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }')
model.graph.initializer.append(onnx.numpy_helper.from_array(numpy.eye(64, dtype="f") * 257, "w"))
session = onnxruntime.InferenceSession(model.SerializeToString())
print(session.run(None, {"x": numpy.ones((2, 64), "f")})[0].max(), session.get_inputs()[0].shape, *sys.argv[1:])"""
    flags = ["--precision", "bfloat16", "--dim=n=2", "--dim", "absent=3", "-O2", "--cache", "kept"]
    assert python("-m", "insitu", "-c", script).stdout == "257.0 ['n', 64]\n"
    for start in (flags, ["exec", *flags, sys.executable]):
        said = python("-m", "insitu", *start, "-c", script, "--threads", cwd=tmp_path).stdout
        assert said == "256.0 [2, 64] --threads\n" and os.listdir(tmp_path / "kept")
    for flag, message in (
        ("--precison=x", "did you mean '--precision'"),
        ("--precision=x", "float32, bfloat16"),
        ("--carry=auto", "no flag"),
    ):
        assert message in python("-m", "insitu", flag, "-c", "pass", status=2).stderr


def test_the_tools_of_an_installed_onnx_runtime_still_import():
    script = """
import onnxruntime.tools, onnxruntime.datasets
assert "insitu" not in onnxruntime.datasets.__file__.rpartition("site-packages")[2]
assert onnxruntime.InferenceSession is insitu.InferenceSession
assert "onnxruntime" not in open("/proc/self/maps").read()"""
    python("-c", INSTALL + script)


def test_too_late_is_said():
    assert "too late" in python("-c", "import onnxruntime\n" + INSTALL, status=1).stderr
