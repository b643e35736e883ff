"""What the extension module needs for arrays that are not NumPy's own."""

from collections.abc import Iterable, Mapping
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


def listed(results: Mapping[str, Array], names: Iterable[str]) -> list[Array]:
    """The results of these names. One that is named again is copied, so each owns its bytes."""
    seen = set()
    arrays = []
    for name in names:
        arrays.append(results[name].copy() if name in seen else results[name])
        seen.add(name)
    return arrays


def bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error("NumPy needs the package ml_dtypes to hold a bfloat16 result") from error
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype
