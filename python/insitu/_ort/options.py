"""The options of a session and of a call. docs/python.md lists those that count."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from insitu import _core
from insitu._arrays import Array
from insitu._ort.absent import refuse_adapters
from insitu._ort.devices import OrtEpDevice
from insitu._ort.errors import Misuse, Unsupported
from insitu._ort.value import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise Misuse(f"the options have no entry {key!r}")
    return entries[key]


@dataclasses.dataclass(eq=False)
class SessionOptions:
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
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    profile_file_prefix: str = "onnxruntime_profile_"
    use_per_session_threads: bool = True
    _initializers: list[tuple[str, Array, bool]] = dataclasses.field(default_factory=list)
    _data_files: list[tuple[str, bytes]] = dataclasses.field(default_factory=list)
    _providers: list[str] = dataclasses.field(default_factory=list)
    _is_canceled: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release lacks the later fields."""
        self.__dict__.update(vars(SessionOptions()) | state)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._dims[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """Of no effect: the size stays symbolic, and the code is right at any."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise Unsupported(f"insitu cannot load {path}: custom operators need ONNX Runtime itself")

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Takes the place of the model's initializer of this name, if it has one."""
        self._initializers.append((name, value.numpy(), False))

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        if len(names) != len(values):
            raise Misuse(f"there are {len(names)} names, but {len(values)} values")
        self._initializers += [
            (name, value.numpy(), True) for name, value in zip(names, values, strict=True)
        ]

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        if not len(names) == len(buffers) == len(lengths):
            raise Misuse("each file needs a name, a buffer and a length")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._data_files.append((name, bytes(buffer)[:length]))

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self._providers.append(name)

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]
    ) -> None:
        self._providers += [device.ep_name for device in devices]

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_provider_selection_policy(self, policy: Any) -> None:
        """Of no effect: there is one provider to choose from."""

    set_provider_selection_policy_delegate = set_provider_selection_policy

    def set_load_cancellation_flag(self, value: bool) -> None:
        """While it is set, making a session fails. A compile that has started ends first."""
        self._is_canceled = bool(value)


@dataclasses.dataclass(eq=False)
class RunOptions:
    """Only `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    def __post_init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._terminate = _core.Flag()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has a flag of its own."""
        state = {"_entries": dict(self._entries)}
        return RunOptions, dataclasses.astuple(self), (state, {"terminate": self.terminate})

    @property
    def terminate(self) -> bool:
        """While it is set, each call that has these options fails before its next kernel."""
        return self._terminate.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate.is_set = bool(value)

    add_active_adapter = refuse_adapters

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
