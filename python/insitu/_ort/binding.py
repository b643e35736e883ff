"""I/O binding: calls that read and write the caller's own buffers."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from insitu._arrays import Array
from insitu._errors import Error
from insitu._ort.devices import require_cpu
from insitu._ort.errors import Misuse
from insitu._ort.types import numpy_type
from insitu._ort.value import OrtValue, OrtValueVector

if TYPE_CHECKING:
    from insitu._ort.options import RunOptions
    from insitu._ort.session import InferenceSession


def _array_at(name: str, address: int, element_type: Any, shape: Sequence[int]) -> Array:
    dtype = numpy_type(element_type)
    if min(shape, default=0) < 0:
        raise Misuse(f"{name!r} is bound with a negative dimension: {list(shape)}")
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if not address:
        raise Misuse(f"{name!r} is bound to a null pointer")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. Memory bound by address must outlive it."""

    def __init__(self, session: InferenceSession) -> None:
        arguments = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = [argument.name for argument in arguments]
        self._output_names = session.model.output_names
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, Array | None] = {}
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise Misuse(f"the model has no input named {name!r}; it has {self._input_names}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(name, buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, one call allocates the output, and later ones write it again."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._bind_buffer(name, None)
        elif element_type is None or shape is None:
            raise Misuse(f"the buffer of {name!r} needs an element_type and a shape")
        else:
            self._bind_buffer(name, _array_at(name, buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_buffer(name, ortvalue.numpy())

    def _bind_buffer(self, name: str, buffer: Array | None) -> None:
        if name not in self._output_names:
            raise Misuse(f"the model has no output named {name!r}; it has {self._output_names}")
        if buffer is not None and not buffer.flags.writeable:
            raise Misuse(f"output {name!r} is bound to an array that is read-only")
        self._buffers[name] = self._results[name] = buffer

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [OrtValue(result) for result in self._results.values()]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(result) for result in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Of no effect: the CPU has nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _run(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        if not self._buffers:
            raise Misuse("no output is bound; call bind_output first")
        buffers = {name: x for name, x in self._results.items() if isinstance(x, np.ndarray)}
        try:
            results = session._call(self._inputs, run_options, buffers)
        except Error as error:
            raise Misuse(str(error), code=error.code) from error
        for name, bound in self._buffers.items():
            result, buffer = results[name], buffers.get(name)
            if result is buffer:
                continue
            if buffer is not None and (result.dtype, result.shape) == (buffer.dtype, buffer.shape):
                # It could not be written directly, as when the buffer is an input's too.
                buffer[...] = result
            elif bound is None:
                self._results[name] = result
            else:
                raise Misuse(
                    f"output {name!r} is {result.dtype}{list(result.shape)}, but is bound to "
                    f"{bound.dtype}{list(bound.shape)}"
                )
