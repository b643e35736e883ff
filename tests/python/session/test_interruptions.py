"""Ctrl-C stops long work, and a kill in mid-write damages no file."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import parse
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


LOOP = parse(
    """g (int64 trips, float[4] x) => (float[4] y) {
         y = Loop(trips, "", x) <body = b (int64 i, bool on, float[4] v) => (bool still, float[4] w) {
             still = Identity(on)  w = Neg(v) }> }"""
)
ENDLESS = {"trips": np.array(2**62), "x": pattern(4)}
SHORT = {"trips": np.array(3), "x": pattern(4)}


def test_python_calls_again_after_an_interrupted_call(interrupt_after):
    model = insitu.compile(LOOP)
    with pytest.raises(KeyboardInterrupt):
        interrupt_after(0.05)
        model.run(ENDLESS)
    np.testing.assert_array_equal(model.run(SHORT)["y"], -pattern(4))


def test_another_thread_terminates_a_call():
    session, options = insitu.InferenceSession(LOOP), insitu.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for inputs in (ENDLESS, SHORT):
        with pytest.raises(insitu.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
            session.run(None, inputs, options)
    options.terminate = False
    np.testing.assert_array_equal(session.run(None, SHORT, options)[0], -pattern(4))


def test_an_interrupted_call_leaves_its_state_whole(interrupt_after):
    counter = parse(
        """g (int64 trips, int64[4] x) => (int64[4] y) <int64 one = {1}> {
             y = Loop(trips, "", x) <body = b (int64 i, bool on, int64[4] v) => (bool still, int64[4] w) {
                 still = Identity(on)  w = Add(v, one) }> }"""
    )
    model = insitu.compile(counter, carry={"x": "y"})
    state, trips = model.new_state(), 5_000_001
    with pytest.raises(KeyboardInterrupt):
        interrupt_after(0.01)
        while True:
            model.run({"trips": np.array(trips)}, state)
    assert state["x"][0] % trips == 0 and len(set(state["x"])) == 1


def test_a_long_compile_shows_its_progress_on_a_terminal(tmp_path):
    onnx.save(long_chain(3000), tmp_path / "m.onnx")
    ours, theirs = os.openpty()
    with (
        subprocess.Popen(
            [sys.executable, "-c", "import insitu; insitu.compile('m.onnx')"],
            cwd=tmp_path,
            stderr=theirs,
            env=os.environ | {"TERM": "xterm"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
        open(ours, "rb", buffering=0) as terminal,
    ):
        os.close(theirs)
        shown = terminal.read(1000)
        process.send_signal(signal.SIGINT)
        assert shown.startswith(b"\rinsitu is compiling a model: ")
        while b"KeyboardInterrupt" not in shown:
            shown += terminal.read(1000)
    assert b"\r\x1b[KTraceback" in shown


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
