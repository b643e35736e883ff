"""What the extension module needs for arrays that are not NumPy's own."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from insitu._errors import Error

Array: TypeAlias = npt.NDArray[Any]


def as_array(name: str, value: Any) -> Array:
    """The value as a NumPy array, over the same bytes where it has DLPack or a buffer."""
    try:
        return np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"input {name!r} cannot be read as an array: {error}") from error


def bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error("NumPy needs the package ml_dtypes to hold a bfloat16 result") from error
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype
