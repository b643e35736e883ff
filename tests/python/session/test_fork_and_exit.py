"""A process forks and exits safely beside its other threads, and compiles with few resources."""

import os
import resource
import subprocess
import sys

import pytest

pytestmark = pytest.mark.uninstrumented

PRELUDE = """
import os, random, signal, sys, threading, time, warnings
import insitu
from file_moves import WEIGHTS, version_of
from small_models import biased_product
warnings.simplefilter("ignore", DeprecationWarning)
data = biased_product(WEIGHTS[0]).SerializeToString()
shared = None
def compile_variants():
    global shared
    shared = insitu.compile(data)
    version_of(shared, 3, 1)
def load_from_the_cache():
    insitu.compile(data, cache="cache")
def call(as_given=lambda x: x):
    model, x = insitu.compile(data), as_given(WEIGHTS[1][:32])
    while True: model.run({"x": x, "bias": x})
def call_through_python():
    call(memoryview)
def repeat(work):
    while True: work()
threading.Thread(target=repeat, args=[globals()[sys.argv[1]]], daemon=True).start()
"""


def python(script, *arguments, cwd, **options):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | options.pop("env", {})
    words = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(
        words, cwd=cwd, env=environment, capture_output=True, text=True, timeout=200, **options
    )


@pytest.mark.parametrize("work", ["compile_variants", "load_from_the_cache"])
def test_a_child_compiles_and_calls(tmp_path, work):
    script = """
random.seed(0)
for _ in range(20):
    time.sleep(random.random() / 50)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        model = shared or insitu.compile(data, cache="cache")
        sys.exit(version_of(model, 3, 1) != 0)
    assert os.waitpid(child, 0)[1] == 0
"""
    done = python(PRELUDE + script, work, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "work", ["compile_variants", "load_from_the_cache", "call", "call_through_python"]
)
def test_a_program_ends_with_its_own_status(tmp_path, work):
    for seconds in (0.02, 0.15, 0.3):
        done = python(PRELUDE + f"time.sleep({seconds})\nsys.exit(7)", work, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (7, "")


LARGE_COMPILE = """
import numpy, onnx, os, insitu
from small_models import dense_layer
{prepare}
assert insitu.compile("m.onnx").run({{"x": numpy.ones((1, 3000), "f")}})["y"].min() == 3000
"""


@pytest.fixture
def large_model(tmp_path):
    save = 'onnx.save(dense_layer(numpy.ones((3000, 3000), "f")), "m.onnx")'
    assert python(LARGE_COMPILE.format(prepare=save), cwd=tmp_path).returncode == 0


def test_a_compile_needs_no_temporary_folder(tmp_path, large_model):
    hide = "for each in /var/tmp /dev/shm /tmp; do mount -t tmpfs -o ro none $each || exit; done"
    # Some builds and environments are in /tmp themselves, so they are loaded before it is hidden.
    prepare = f'insitu.compile(dense_layer(numpy.ones((2, 2), "f")))\nprint(os.system({hide!r}))'
    done = subprocess.run(
        ["unshare", "-rm", sys.executable, "-c", LARGE_COMPILE.format(prepare=prepare)], cwd=tmp_path, text=True,
        capture_output=True, env=os.environ | {"TMPDIR": "/var/tmp"},
    )  # fmt: skip
    if not done.stdout.startswith("0"):
        pytest.skip("this user cannot mount a file system")
    assert done.returncode == 0, done.stderr


def test_a_compile_needs_no_large_file(tmp_path, large_model):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = python(
        LARGE_COMPILE.format(prepare=""),
        cwd=tmp_path,
        preexec_fn=limit,
        env={"INSITU_CACHE": "cache"},
    )
    assert done.returncode == 0 and "File too large" in done.stderr


def test_a_compile_needs_no_second_thread(tmp_path):
    """A thread's stack is as large as the limit says, so none can be started."""
    script = """
import numpy, threading, insitu
from small_models import dense_layer
try: threading.Thread().start()
except RuntimeError: print("alone")
print(insitu.compile(dense_layer(numpy.ones((3, 3), "f"))).run({"x": numpy.ones((1, 3), "f")})["y"].sum())"""

    def limit():
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 36, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_AS, (1 << 35, 1 << 35))

    assert python(script, cwd=tmp_path, preexec_fn=limit).stdout.split() == ["alone", "9.0"]
