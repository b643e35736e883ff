"""insitu and its peers behind one interface, each in float32 on a given count of threads."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Arrays = dict[str, npt.NDArray[Any]]
Engine = Callable[[Arrays], list[npt.NDArray[Any]]]


def onnx_runtime(model: Path, threads: int) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def open_vino(model: Path, threads: int) -> Engine:
    # Without its telemetry package, OpenVINO reports nothing to anyone.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # It would pin the thread that calls the other engines too.
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: list(
        request.infer(inputs, share_inputs=True, share_outputs=True).values()
    )


PEERS: dict[str, Callable[[Path, int], Engine]] = {
    "onnxruntime": onnx_runtime,
    "openvino": open_vino,
}


def relative_error(have: list[npt.NDArray[Any]], want: list[npt.NDArray[Any]]) -> float:
    """The largest difference in any output, as a share of that output's largest value."""
    pairs = zip(have, want, strict=True)
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))
