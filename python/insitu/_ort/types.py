"""Element types as NumPy, ONNX and ONNX Runtime name them."""

import re
from typing import Any

import numpy as np

from insitu._arrays import NARROW_TYPES, ml_dtype
from insitu._ort.errors import Misuse

# TensorProto.DataType.
ELEMENT_TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7,
    "bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16,
    **NARROW_TYPES,
}  # fmt: skip
_NAMES = {number: name for name, number in ELEMENT_TYPES.items()}
_SPELLINGS = {
    "float32": "tensor(float)",
    "float64": "tensor(double)",
    "float8_e4m3fn": "tensor(float8e4m3fn)",
    "float8_e4m3fnuz": "tensor(float8e4m3fnuz)",
    "float8_e5m2": "tensor(float8e5m2)",
    "float8_e5m2fnuz": "tensor(float8e5m2fnuz)",
    "float8_e8m0fnu": "tensor(float8e8m0)",
    "float4_e2m1fn": "tensor(float4e2m1)",
    "sequence": "seq",
    "optional": "optional",
}


def type_text(dtype: str) -> str:
    """From a port's "sequence(float32)" to "seq(tensor(float))"."""
    return re.sub(r"\w+", lambda word: _SPELLINGS.get(word[0], f"tensor({word[0]})"), dtype)


def numpy_type(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number for a type, its name, or whatever NumPy takes for one."""
    if isinstance(element_type, int):
        if element_type not in _NAMES:
            raise Misuse(f"ONNX's element type {element_type} is not supported")
        element_type = _NAMES[element_type]
    is_foreign = isinstance(element_type, str) and element_type in ("bfloat16", *NARROW_TYPES)
    return ml_dtype(element_type) if is_foreign else np.dtype(element_type)
