"""The conversions of types that optimum asks for."""

import importlib
from typing import Any

from insitu._ort.types import ELEMENT_TYPES, numpy_type, type_text

_DTYPES = {type_text(name): name for name in ELEMENT_TYPES}


def _dtype_name(ort_type: str) -> str:
    if ort_type not in _DTYPES:
        raise ValueError(f"{ort_type} is not a type of tensor that insitu has")
    return _DTYPES[ort_type]


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return numpy_type(_dtype_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), _dtype_name(ort_type))

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return ELEMENT_TYPES[_dtype_name(ort_type)]
