"""Ctrl-C stops long work, and a kill in mid-write damages no file."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import dense_layer, onnx_model, pattern, relax

import insitu


def long_chain(layers):
    """Each layer has a size of its own, so that none shares another's code."""
    nodes = [("Identity", ["x"], ["v0"])]
    for i in range(layers):
        nodes.append(("Concat", [f"v{i}", "x"], [f"c{i}"], {"axis": 1}))
        nodes.append(("Softmax", [f"c{i}"], [f"v{i + 1}"]))
    return onnx_model(nodes, {"x": ("float32", ["n", 1])}, [f"v{layers}"])


@pytest.fixture
def interrupt_after():
    """Raises KeyboardInterrupt as Ctrl-C does, once the process has computed for so long."""
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, earlier)


@pytest.mark.parametrize("seconds", [0.05, 0.3, 1.0])
def test_python_compiles_again_after_an_interrupted_compile(interrupt_after, seconds):
    source = long_chain(3000)
    with pytest.raises(KeyboardInterrupt):
        interrupt_after(seconds)
        insitu.compile(source)
    result = insitu.compile(long_chain(1)).run({"x": pattern(3, 1)})["v1"]
    np.testing.assert_allclose(result, np.full((3, 2), 0.5))


def test_python_is_interrupted_within_one_kernel():
    source = relax("R.matmul(x, x)", x=((8192, 8192), "float32"))
    script = f"""
import signal, numpy, insitu
x = numpy.zeros((8192, 8192), "float32")
signal.signal(signal.SIGVTALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_VIRTUAL, 1)
insitu.interpret({source!r}, {{"x": x}})"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert b"in interpret" in done.stderr and b"KeyboardInterrupt" in done.stderr


@pytest.mark.parametrize("through_python", [False, True])
def test_the_command_stops_and_writes_nothing(build_folder, tmp_path, through_python):
    onnx.save(long_chain(3000), tmp_path / "m.onnx")
    program = [sys.executable, "-m", "insitu"] if through_python else [build_folder / "bin/insitu"]
    with subprocess.Popen(
        [*program, "compile", "m.onnx", "-o", "m.insitu", "-v"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"read" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert os.listdir(tmp_path) == ["m.onnx"]


def bytes_written_beneath(folder, process):
    """To a file that the process has open, whether or not it has a name yet."""
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        try:
            if folder in link.readlink().parents:
                return link.stat().st_size
        except FileNotFoundError:
            continue
    return 0


def test_a_kill_in_mid_write_leaves_the_earlier_artifact(tmp_path):
    onnx.save(dense_layer(pattern(2048, 2048)), tmp_path / "m.onnx")
    artifact = tmp_path / "saved/m.insitu"
    artifact.parent.mkdir()
    insitu.compile(tmp_path / "m.onnx").save(artifact)
    whole = artifact.read_bytes()
    script = "import insitu\nm = insitu.compile('m.onnx')\nwhile True: m.save('saved/m.insitu')"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as process:
        while True:
            process.send_signal(signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            if 0 < bytes_written_beneath(artifact.parent, process) < len(whole):
                break
            process.send_signal(signal.SIGCONT)
            time.sleep(0.002)
        process.kill()
    assert artifact.read_bytes() == whole
