"""InferenceSession: a model behind ONNX Runtime's methods, with errors of its types."""

import dataclasses
import os
import re
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from insitu._arrays import Array, listed
from insitu._compile import compile
from insitu._errors import Error
from insitu._interface import Declared, Interface
from insitu._model import Port
from insitu._ort import errors
from insitu._ort.binding import IOBinding
from insitu._ort.options import RunOptions, SessionOptions
from insitu._ort.process import PROVIDER
from insitu._ort.types import numpy_type, type_text
from insitu._ort.value import OrtValue
from insitu._source import open_source

# Keywords that tune ONNX Runtime's own optimiser and providers.
_IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
# The runtime has one type for all of these, so only its words tell them apart.
_BAD_ARGUMENT = re.compile(r"^input '|no input named|an index is out of range")
_UNSUPPORTED = re.compile(r"(is|are) not supported")


@dataclasses.dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]
    graph_description: str = ""


def _warn_of_what_is_ignored(options: SessionOptions, providers: Sequence[Any]) -> None:
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    ignored = [name for name in names if name != PROVIDER]
    ignored += [f for f in ("enable_profiling", "optimized_model_filepath") if getattr(options, f)]
    if ignored:
        warnings.warn(f"insitu runs on the CPU and ignores {', '.join(ignored)}", stacklevel=3)


def _overrides_that_apply(dims: Mapping[str, int], model: Any) -> dict[str, int]:
    """ONNX Runtime passes over a name that the model lacks, where `compile` refuses it."""
    inputs = Interface.of(open_source(model)).inputs if dims else ()
    names = {
        name
        for value in inputs
        for axis, size in enumerate(value.shape or ())
        for name in (size, f"{value.name}_dim{axis}" if size is None else size)
    }
    return {name: size for name, size in dims.items() if name in names or not inputs}


def _type_of_load_error(error: Error, model: Any) -> type[Error]:
    if _UNSUPPORTED.search(str(error)):
        return errors.Unsupported
    if isinstance(model, str | os.PathLike) and not os.path.exists(model):
        return errors.NoSuchFile
    try:
        is_onnx = bool(Interface.of(open_source(model)).outputs)
    except Error:
        is_onnx = False
    return errors.Fail if is_onnx else errors.InvalidProtobuf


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
        _warn_of_what_is_ignored(options, providers or ())
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._providers = [PROVIDER]
        given = {k: v for k, v in compile_options.items() if k not in _IGNORED_KEYWORDS}
        try:
            implied: dict[str, Any] = {
                "threads": max(options.intra_op_num_threads, 0),
                "opt_level": 2 if options.graph_optimization_level else 0,
                "dims": _overrides_that_apply(options._dims, path_or_bytes),
                "flush_subnormals": options._entries.get("session.set_denormal_as_zero") == "1",
            }
            self.model = compile(path_or_bytes, **(implied | given))
        except Error as error:
            if type(error) is not Error:
                raise
            raise _type_of_load_error(error, path_or_bytes)(str(error)) from None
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
            if type(error) is not Error:
                raise
            raise self._type_of_run_error(error, feed)(str(error)) from None

    def _type_of_run_error(self, error: Error, feed: Mapping[str, Any]) -> type[Error]:
        required = (port for port in self.model.inputs if not port.dtype.startswith("optional"))
        if any(port.name not in feed for port in required):
            return errors.MissingInput
        if _BAD_ARGUMENT.search(str(error)):
            return errors.InvalidArgument
        return errors.Unsupported if _UNSUPPORTED.search(str(error)) else errors.Fail

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(x) for x in self.run(output_names, input_dict_ort_values, run_options)]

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

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Any = None
    ) -> None:
        _warn_of_what_is_ignored(SessionOptions(), providers or ())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def disable_fallback(self) -> None:
        """Of no effect: there is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """No file's name, as when profiling is off. `insitu bench` gives a profile."""
        return ""
