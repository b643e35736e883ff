"""ONNX Runtime's spelling of the same things, so that `import insitu as ort` is enough."""

import dataclasses
import enum
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from insitu._arrays import Array, listed
from insitu._compile import compile
from insitu._errors import Error
from insitu._model import Port

_PROVIDER = "CPUExecutionProvider"
_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclasses.dataclass
class SessionOptions:
    """docs/python.md lists the options that count; the rest tune what insitu lacks."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _dims: dict[str, int] = dataclasses.field(default_factory=dict)
    _entries: dict[str, str] = dataclasses.field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._dims[name] = value

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"the session options have no entry {key!r}")
        return self._entries[key]


@dataclasses.dataclass
class RunOptions:
    """Accepted, and of no effect: insitu keeps no log."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


@dataclasses.dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Of no effect: insitu keeps no log."""


def _node_args(ports: list[Port]) -> list[NodeArg]:
    return [
        NodeArg(port.name, f"tensor({_ONNX_TYPE_NAMES.get(port.dtype, port.dtype)})", [*port.shape])
        for port in ports
    ]


def _warn_of_what_is_ignored(options: SessionOptions, providers: Sequence[Any]) -> None:
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    ignored = [name for name in names if name != _PROVIDER]
    ignored += [f for f in ("enable_profiling", "optimized_model_filepath") if getattr(options, f)]
    if ignored:
        warnings.warn(f"insitu runs on the CPU and ignores {', '.join(ignored)}", stacklevel=3)


class InferenceSession:
    """A compiled model behind ONNX Runtime's methods. Other keywords go to `insitu.compile`."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **compile_options: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        _warn_of_what_is_ignored(self._options, providers or ())
        implied: dict[str, Any] = {
            "threads": self._options.intra_op_num_threads,
            "opt_level": 2 if self._options.graph_optimization_level else 0,
            "dims": self._options._dims,
            "flush_subnormals": self._options._entries.get("session.set_denormal_as_zero") == "1",
        }
        self.model = compile(path_or_bytes, **(implied | compile_options))
        self._metadata = ModelMetadata(*self.model._source.metadata())
        self._output_names = self.model._source.listed_outputs() or self.model.output_names
        self._dtypes = {port.name: port.dtype for port in self.model.inputs}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The outputs of these names, or all of them. A list is converted to its input's type."""
        feed = {
            name: np.array(value, self._dtypes.get(name)) if isinstance(value, list) else value
            for name, value in input_feed.items()
        }
        outputs = self.model.run(feed)
        try:
            return listed(outputs, output_names or self._output_names)
        except KeyError as name:
            raise Error(f"the model has no output named {name}; it has {list(outputs)}") from None

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self.model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        ports = {port.name: port for port in self.model.outputs}
        return _node_args([ports[name] for name in self._output_names])

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: every initializer is compiled in as a constant."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(self, providers: Sequence[Any] = (), provider_options: Any = None) -> None:
        _warn_of_what_is_ignored(SessionOptions(), providers)

    def get_session_options(self) -> SessionOptions:
        return self._options
