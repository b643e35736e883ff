"""insitu's peers behind one interface, each at its best on a given count of threads."""

import ctypes
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Arrays = dict[str, npt.NDArray[Any]]
Engine = Callable[[Arrays], list[npt.NDArray[Any]]]

LIBM = ctypes.CDLL("libm.so.6")
# The word of `fenv_t` and its bits that flush subnormal numbers: MXCSR's FTZ and DAZ, or FPCR's FZ.
FLUSH_WORD, FLUSH_BITS = (7, 0x8040) if platform.machine() == "x86_64" else (0, 1 << 24)


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    """The peers set this mode on their own threads, but on their caller's only once, if at all."""
    before, during = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    LIBM.fegetenv(before)
    LIBM.fegetenv(during)
    during[FLUSH_WORD] |= FLUSH_BITS
    LIBM.fesetenv(during)
    try:
        yield
    finally:
        LIBM.fesetenv(before)


def onnx_runtime(model: Path, threads: int, flushes: bool = True) -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.set_denormal_as_zero", str(int(flushes)))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def open_vino(model: Path, threads: int, flushes: bool = True, precision: str = "f32") -> Engine:
    # Without its telemetry package, OpenVINO reports nothing to anyone.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
        "CPU_DENORMALS_OPTIMIZATION": flushes,
        "ENABLE_HYPER_THREADING": True,  # Or two threads of one core would count as one.
        "ENABLE_CPU_PINNING": False,  # It would pin the thread that calls the other engines too.
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: list(
        request.infer(inputs, share_inputs=True, share_outputs=True).values()
    )


PEERS: dict[str, Callable[[Path, int, bool], Engine]] = {
    "onnxruntime": onnx_runtime,
    "openvino": open_vino,
    # Its default, on a CPU that has such products.
    "openvino bfloat16": partial(open_vino, precision="bf16"),
}
FLOAT32_PEERS = ["onnxruntime", "openvino"]


@dataclass
class Peer:
    run: Engine
    flushes: bool

    def __call__(self, inputs: Arrays) -> list[npt.NDArray[Any]]:
        return self.run(inputs)

    def mode(self) -> AbstractContextManager[None]:
        return flushing_subnormals() if self.flushes else nullcontext()


def load_peer(name: str, model: Path, threads: int, inputs: Arrays, flushes: bool) -> Peer:
    with flushing_subnormals() if flushes else nullcontext():
        peer = Peer(PEERS[name](model, threads, flushes), flushes)
        peer(inputs)
    return peer


def load_peers(names: list[str], model: Path, threads: int, inputs: Arrays) -> dict[str, Engine]:
    """Those of the named peers that can run the model. The others are reported."""
    engines: dict[str, Engine] = {}
    for name in names:
        # OpenVINO gets the shape arithmetic of some transformers wrong while it flushes.
        for flushes in (True, False):
            try:
                engines[name] = load_peer(name, model, threads, inputs, flushes)
                break
            except RuntimeError as error:
                reason = " ".join(str(error).split())
        else:
            print(f"{name} cannot run {model}: {reason[:300]}", file=sys.stderr)
    return engines


def relative_error(have: list[npt.NDArray[Any]], want: list[npt.NDArray[Any]]) -> float:
    """The largest difference in any output, as a share of that output's largest value."""
    pairs = list(zip(have, want, strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        return float("inf")
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))
