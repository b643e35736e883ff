"""InferenceSession: a model behind ONNX Runtime's methods, with errors of its types."""

import dataclasses
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from insitu._arrays import Array, listed
from insitu._errors import Error
from insitu._interface import Declared
from insitu._model import Port
from insitu._ort import errors
from insitu._ort.absent import refusing
from insitu._ort.binding import IOBinding
from insitu._ort.devices import OrtEpDevice, OrtMemoryInfo, cpu_memory
from insitu._ort.loading import load_model, warn_of_what_is_ignored
from insitu._ort.options import RunOptions, SessionOptions
from insitu._ort.process import PROVIDER
from insitu._ort.types import numpy_type, type_text
from insitu._ort.value import OrtValue, OrtValueVector, copy_tensors


@dataclasses.dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None] = dataclasses.field(hash=False)


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str] = dataclasses.field(hash=False)
    graph_description: str = ""


def _node_arg(port: Port, declared: Declared | None, input_sizes: set[Any]) -> NodeArg:
    """A size that is not fixed has the model's own name for it, or else is None."""
    shape: list[int | str | None] = [*port.shape]
    if declared is not None:
        named = declared.shape or ()
        for axis, size in enumerate(port.shape):
            if isinstance(size, int):
                continue
            if len(named) == len(shape) and named[axis] is not None:
                shape[axis] = named[axis]
            elif size not in input_sizes:
                shape[axis] = None
    return NodeArg(port.name, type_text(port.dtype), shape)


def _converted(value: Any, dtype: str) -> Any:
    if isinstance(value, OrtValue):
        return value._value
    if not isinstance(value, list) or not dtype:
        return value
    *wrappers, element = dtype.rstrip(")").split("(")
    if "sequence" in wrappers:
        return [_converted(part, element) for part in value]
    return np.array(value, numpy_type(element))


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
        options = self._sess_options = sess_options or SessionOptions()
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._providers = [PROVIDER]
        self.model = load_model(path_or_bytes, options, providers or (), compile_options)
        interface = self.model._interface
        self._output_names = [value.name for value in interface.outputs] or self.model.output_names
        self._dtypes = {value.name: value.dtype or "" for value in interface.overridable}
        self._dtypes |= {port.name: port.dtype for port in self.model.inputs}
        self._scalars = {v.name for v in interface.inputs if (v.kind, v.shape) == ("tensor", ())}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs of these names, or all of them. A list is converted to its input's type."""
        outputs = self._call(input_feed, run_options, {})
        try:
            return listed(outputs, output_names or self._output_names)
        except KeyError as name:
            message = f"the model has no output named {name}; it has {list(outputs)}"
            raise errors.InvalidArgument(message) from None

    def _call(
        self, inputs: Mapping[str, Any], options: RunOptions | None, buffers: dict[str, Array]
    ) -> dict[str, Any]:
        feed = dict(inputs)
        for name, value in inputs.items():
            if type(value) is not np.ndarray:
                value = feed[name] = _converted(value, self._dtypes.get(name, ""))
            # Exporters declare a scalar where callers give a vector of one.
            if name in self._scalars and isinstance(value, np.ndarray) and value.size == 1:
                feed[name] = value.reshape(())
        try:
            return self.model._run(feed, None, options._terminate if options else None, buffers)
        except Error as error:
            # ONNX Runtime looks for missing inputs before anything else.
            required = (port for port in self.model.inputs if not port.dtype.startswith("optional"))
            is_missing = any(port.name not in feed for port in required)
            raise errors._translated(error, "missing_input" if is_missing else None) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(x) for x in self.run(output_names, input_dict_ort_values, run_options)]

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: OrtValueVector,
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Any,
    ) -> None:
        """Writes into `fetches`, or fills it if it is empty."""
        feed = dict(zip(feed_names, feeds, strict=True))
        results = self.run_with_ort_values(fetch_names, feed, run_options)
        if fetches:
            copy_tensors(results, fetches)
        else:
            fetches.extend(results)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """On another thread, calls `callback(results, user_data, the error's text or "")`."""
        feed = dict(input_feed)

        def run() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=run).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    create_ortvalue_from_shape_and_type = OrtValue.ortvalue_from_shape_and_type

    def _node_args(self, ports: Sequence[Port], declared: Sequence[Declared]) -> list[NodeArg]:
        sizes = {size for value in self.model._interface.inputs for size in value.shape or ()}
        by_name = {value.name: value for value in declared}
        return [_node_arg(port, by_name.get(port.name), sizes) for port in ports]

    def get_inputs(self) -> list[NodeArg]:
        return self._node_args(self.model.inputs, self.model._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        ports = {port.name: port for port in self.model.outputs}
        return self._node_args(
            [ports[name] for name in self._output_names], self.model._interface.outputs
        )

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [
            NodeArg(value.name, type_text(value.dtype or ""), [*(value.shape or ())])
            for value in self.model._interface.overridable
        ]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self.model._interface.metadata)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [cpu_memory() for _ in self.model.inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [cpu_memory() for _ in self._output_names]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self.model.inputs]

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Any = None
    ) -> None:
        warn_of_what_is_ignored(providers or ())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def disable_fallback(self) -> None:
        """Of no effect: there is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """No file's name, as when profiling is off. `insitu bench` gives a profile."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def get_tuning_results(self) -> list[Any]:
        """None, as for ONNX Runtime's own CPU provider."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise errors.Misuse("insitu has no provider that takes results of tuning")

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Of no effect: the CPU's provider has none."""

    get_provider_graph_assignment_info = refusing(
        "list of each provider's nodes", "it runs them all, and `session.model.explain()` shows how"
    )
