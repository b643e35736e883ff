"""ONNX Runtime's other name for its native library."""

from insitu.capi.onnxruntime_pybind11_state import *  # noqa: F403
