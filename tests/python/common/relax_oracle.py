"""The meaning of a Relax program, computed with NumPy and with no buffer reuse at all.

TVMScript is Python syntax, so the oracle executes the text against NumPy stand-ins for `R`, `T`
and `I`. It executes its input: give it only programs that you trust. It covers graph-level
operators, not `T.prim_func`.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

Array = np.ndarray
Inputs = dict[str, Array]


@dataclass(frozen=True)
class TensorType:
    shape: Sequence[int | str]
    dtype: str


def _view(
    data: Array, shape: Any = None, dtype: Any = None, relative_byte_offset: Any = None
) -> Array:
    raw = np.ascontiguousarray(data).tobytes()
    shape = data.shape if shape is None else shape
    count = int(np.prod(shape))
    return np.frombuffer(raw, dtype or data.dtype, count, relative_byte_offset or 0).reshape(shape)


def _strided_slice(x: Array, axes: Any, begin: Any, end: Any, strides: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, begin, end, strides or [1] * len(axes), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _slice_scatter(x: Array, src: Array, start: int, end: int, step: int, axis: int = 0) -> Array:
    out = x.copy()
    _strided_slice(out, [axis], [start], [end], [step])[...] = src
    return out


def _softmax(x: Array, axis: int = -1) -> Array:
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def _axes(axis: Any) -> Any:
    return tuple(axis) if isinstance(axis, list) else axis


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


R = SimpleNamespace(
    function=lambda f=None, **_: staticmethod(f) if f else staticmethod,
    Tensor=TensorType,
    Tuple=lambda *fields: fields,
    dataflow=contextlib.nullcontext,
    output=lambda *_: None,
    const=lambda value, dtype: np.array(value, dtype),
    shape=tuple,
    dtype=str,
    prim_value=int,
    zeros=np.zeros,
    ones=np.ones,
    add=np.add,
    subtract=np.subtract,
    multiply=np.multiply,
    divide=np.divide,
    maximum=np.maximum,
    minimum=np.minimum,
    greater=np.greater,
    where=np.where,
    negative=np.negative,
    abs=np.abs,
    exp=np.exp,
    tanh=np.tanh,
    sigmoid=_sigmoid,
    matmul=np.matmul,
    astype=lambda x, dtype: x.astype(dtype),
    sum=lambda x, axis=None, keepdims=False: x.sum(_axes(axis), x.dtype, keepdims=keepdims),
    max=lambda x, axis=None, keepdims=False: x.max(_axes(axis), keepdims=keepdims),
    cumsum=lambda x, axis: x.cumsum(axis, x.dtype),
    reshape=np.reshape,
    flatten=np.ravel,
    expand_dims=lambda x, axis: np.expand_dims(x, _axes(axis)),
    squeeze=lambda x, axis=None: np.squeeze(x, _axes(axis)),
    permute_dims=lambda x, axes=None: np.transpose(x, axes),
    broadcast_to=np.broadcast_to,
    flip=np.flip,
    take=lambda x, indices, axis: np.take(x, indices, axis),
    strided_slice=_strided_slice,
    slice_scatter=_slice_scatter,
    split=lambda x, indices_or_sections, axis=0: tuple(np.split(x, indices_or_sections, axis)),
    concat=lambda tensors, axis=0: np.concatenate(tensors, axis),
    nn=SimpleNamespace(
        relu=lambda x: np.maximum(x, x.dtype.type(0)),
        silu=lambda x: x * _sigmoid(x),
        softmax=_softmax,
        batch_flatten=lambda x: x.reshape(x.shape[0], -1),
    ),
    memory=SimpleNamespace(view=_view, ensure_zero_offset=lambda x: x),
)


class _BindDims(ast.NodeTransformer):
    """Turns the declaration `n = T.int64()` into the value that `n` has in this run."""

    def __init__(self, dims: dict[str, int]) -> None:
        self.dims = dims

    def visit_Assign(self, node: ast.Assign) -> ast.Assign:
        if ast.unparse(node.value) == "T.int64()":
            node.value = ast.Constant(self.dims[ast.unparse(node.targets[0])])
        return node


def _leaves(value: Any) -> Iterator[Array]:
    if isinstance(value, tuple):
        for field in value:
            yield from _leaves(field)
    else:
        yield np.array(value)


class Program:
    """The function `main` of the class `Module` in `text`, with its symbolic sizes bound."""

    def __init__(self, text: str, dims: dict[str, int] | None = None) -> None:
        self.dims = dims or {}
        tree = ast.fix_missing_locations(_BindDims(self.dims).visit(ast.parse(text)))
        scope: dict[str, Any] = {"R": R, "I": SimpleNamespace(ir_module=lambda cls: cls)}
        exec(compile(tree, "<relax>", "exec", dont_inherit=True), scope)
        self.main = scope["Module"].main

    def sample_inputs(self, seed: int) -> Inputs:
        rng = np.random.default_rng(seed)
        inputs = {}
        for name, ty in self.main.__annotations__.items():
            if name == "return":
                continue
            shape = [self.dims[d] if isinstance(d, str) else d for d in ty.shape]
            if ty.dtype == "bool":
                inputs[name] = np.full(shape, seed % 2 == 0)
            elif ty.dtype.startswith("float"):
                inputs[name] = rng.uniform(-2, 2, shape).astype(ty.dtype)
            else:
                inputs[name] = rng.integers(1, 9, shape).astype(ty.dtype)
        return inputs

    def run(self, inputs: Inputs) -> list[Array]:
        return list(_leaves(self.main(**inputs)))
