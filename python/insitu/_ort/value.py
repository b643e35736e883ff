"""OrtValue, as a thin cover over a NumPy array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from insitu import _core
from insitu._arrays import Array, as_array
from insitu._ort.absent import refuse_sparse
from insitu._ort.devices import require_cpu
from insitu._ort.errors import Misuse
from insitu._ort.types import ELEMENT_TYPES, numpy_type, type_text


class OrtValue:
    """A tensor over the caller's own bytes. An output may also be a sequence, or hold nothing."""

    def __init__(self, value: Array | list[Array] | None) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """The same bytes as another type, such as bfloat16 for uint16."""
        dtype = numpy_type(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise Misuse(f"{data.dtype} cannot stand for {dtype}, which has another width")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.zeros(shape, numpy_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(as_array("data", data))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise Misuse("this OrtValue holds no tensor; InferenceSession.run gives any output")
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        array = self.numpy()
        if array.dtype.name == "bfloat16":
            array = _core.bfloat16_of_bits(array.view(np.uint16))
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: Array | OrtValue) -> None:
        source, target = np.asarray(data), self.numpy()
        if source.dtype != target.dtype or source.size != target.size:
            raise Misuse(
                f"{source.dtype}{list(source.shape)} cannot fill {target.dtype}{self.shape()}"
            )
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if isinstance(self._value, list) and self._value:
            return type_text(f"sequence({self._value[0].dtype.name})")
        return type_text(self.numpy().dtype.name)

    def element_type(self) -> int:
        return ELEMENT_TYPES[self.numpy().dtype.name]

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    as_sparse_tensor = ort_value_from_sparse_tensor = refuse_sparse

    def _get_c_value(self) -> OrtValue:
        """Callers fill an OrtValueVector with this."""
        return self

    _ortvalue = property(_get_c_value)


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any) -> None:
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value))

    def reserve(self, count: int = 0) -> None:
        """Of no effect: a list manages its own room."""

    shrink_to_fit = reserve

    def element_type_at(self, position: int) -> int:
        return self[position].element_type()

    def dlpack_at(self, position: int) -> Any:
        return self[position].__dlpack__()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        capsules = [value.__dlpack__() for value in self]
        return capsules if to_tensor is None else [*map(to_tensor, capsules)]


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: Any = None) -> None:
    if len(src) != len(dst):
        raise Misuse(f"there are {len(src)} tensors to copy, but {len(dst)} to fill")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
