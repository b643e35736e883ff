"""What ONNX Runtime tells of itself, and its settings for a whole process."""

import sys
from collections.abc import Callable

from insitu import _core

PROVIDER = "CPUExecutionProvider"
# The release of ONNX Runtime whose interface this follows, for libraries that compare it.
version = "1.32.0"
package_name = "onnxruntime"
cuda_version = ""
_global_threads = 0


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return version


def get_build_info() -> str:
    return f"insitu {_core.version}, in the place of ONNX Runtime {get_version_string()}"


def print_debug_info() -> None:
    print(f"{get_build_info()}, on Python {sys.version}")


def has_collective_ops() -> bool:
    return False


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Gives its threads to each later session that asks for no count of its own."""
    global _global_threads
    _global_threads = intra_op_num_threads


def global_threads() -> int:
    return _global_threads


def set_default_logger_callback(callback: Callable[..., None] | None, severity: int = 2) -> None:
    """Of no effect: insitu keeps no log."""


def set_default_logger_severity(severity: int) -> None:
    """Of no effect: insitu keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Of no effect: insitu keeps no log."""


def disable_telemetry_events() -> None:
    """Of no effect: insitu sends nothing."""


def enable_telemetry_events() -> None:
    """Of no effect: insitu sends nothing."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Of no effect: insitu needs no GPU's libraries."""
