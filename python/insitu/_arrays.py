"""What the extension module needs for arrays that are not NumPy's own."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from insitu import _core
from insitu._errors import Error

Array: TypeAlias = npt.NDArray[Any]

# By their names in ml_dtypes, with ONNX's number for each. Compiled code has them as uint8.
NARROW_TYPES = {
    "float8_e4m3fn": 17, "float8_e4m3fnuz": 18, "float8_e5m2": 19, "float8_e5m2fnuz": 20,
    "uint4": 21, "int4": 22, "float4_e2m1fn": 23, "float8_e8m0fnu": 24, "uint2": 25, "int2": 26,
}  # fmt: skip


def _from_dlpack(value: Any) -> Array:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        bits = _core.bits_of_bfloat16(value)
        if bits is None:
            raise
        return bits.view(bfloat16())


def as_array(name: str, value: Any) -> Array:
    """The value as a NumPy array, over the same bytes where it has DLPack or a buffer."""
    if isinstance(value, np.ndarray):
        return value
    try:
        return _from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        message = f"input {name!r} cannot be read as an array: {error}"
        raise Error(message, code="invalid_argument") from error


def dtype_name(array: Array) -> str:
    return array.dtype.name


def listed(results: Mapping[str, Any], names: Iterable[str]) -> list[Any]:
    """The results of these names. One that is named again is copied, so each owns its bytes."""
    seen = set()
    arrays = []
    for name in names:
        arrays.append(copy.deepcopy(results[name]) if name in seen else results[name])
        seen.add(name)
    return arrays


def bfloat16() -> np.dtype[Any]:
    return ml_dtype("bfloat16")


def ml_dtype(name: str) -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error(f"NumPy needs the package ml_dtypes to hold a {name} tensor") from error
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype
