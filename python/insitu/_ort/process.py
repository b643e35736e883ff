"""What ONNX Runtime tells of itself, and its settings for a whole process."""

from insitu import _core

PROVIDER = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows, for libraries that compare it."""
    return "1.32.0"


def get_build_info() -> str:
    return f"insitu {_core.version}, in the place of ONNX Runtime {get_version_string()}"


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
