"""Products, convolutions and norms, which stay whole for the passes to see."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._sizes import is_empty
from insitu.torch._tape import Scalar, Value, working_type

aten = torch.ops.aten


def for_each_side(numbers: Sequence[Any] | int, count: int) -> list[Any]:
    """One number stands for the same in each spatial dimension."""
    numbers = [numbers] if isinstance(numbers, int) else list(numbers)
    return numbers * count if len(numbers) == 1 else numbers


@reads("matmul mm bmm mv dot vdot _int_mm")
def matmul(out: Result, a: Value, b: Value, *_: Any) -> Value:
    return out.operator("matmul", a.to(out.dtype), b.to(out.dtype), False)


def _wide_product(out: Result, a: Value, b: Value, transposes: bool) -> Value:
    """Half-width floats round once, after what is added to the product."""
    wide = working_type(out.dtype)
    return out.tape.operator(wide, out.shape, "matmul", a.to(wide), b.to(wide), transposes)


@reads("linear")
def linear(out: Result, x: Value, weight: Value, bias: Value | None) -> Value:
    product = _wide_product(out, x, weight, weight.rank > 1)
    return product if bias is None else out.map(lambda a, b: a + b, product, bias)


@reads("addmm.default baddbmm.default addmv")
def add_product(out: Result, c: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    def scaled(x: Scalar, factor: Any) -> Scalar:
        return x if factor == 1 else x * factor

    product = _wide_product(out, a, b, False)
    if beta == 0:  # Then not even a NaN of `c` counts.
        return out.map(lambda p: scaled(p, alpha), product)
    return out.map(lambda p, q: scaled(p, alpha) + scaled(q, beta), product, c)


@decomposes("addbmm")
def add_summed_products(c: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    return torch.addmm(c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@decomposes("bilinear")
def bilinear(a: Any, b: Any, weight: Any, bias: Any) -> Any:
    y = torch.einsum("...i,oij,...j->...o", a, weight, b)
    return (y if bias is None else y + bias).contiguous()


@reads("linalg_det.default")
def determinant(out: Result, x: Value) -> Value:
    return out.map(lambda one: one, 1) if is_empty(x.shape) else out.operator("determinant", x)


def _lengths(gaps: Any, p: float) -> Any:
    if p == 0:  # Unlike the norm, this keeps a NaN.
        return gaps.abs().ceil().clamp(max=1).sum(-1).contiguous()
    # PyTorch has no infinite norm of an empty vector, but takes such a distance for 0.
    return torch.linalg.vector_norm(gaps, p if gaps.numel() > 0 else 1, -1).contiguous()


@decomposes("_cdist_forward")
def distances(a: Any, b: Any, p: float, _: Any) -> Any:
    gaps = a[..., :, None, :] - b[..., None, :, :]
    # Eager mode's largest gap passes over a NaN.
    return _lengths(gaps.masked_fill(gaps.isnan(), 0) if p == math.inf else gaps, p)


@decomposes("_pdist_forward")
def pairwise_distances(x: Any, p: float) -> Any:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return _lengths(x[:, None] - x, p)[first, second]


@decomposes("lstm.input")
def lstm(*arguments: Any) -> Any:
    """PyTorch's decomposition would otherwise call an operator of oneDNN."""
    with torch.backends.mkldnn.flags(False, None, None, None):
        return aten.lstm.input.decompose(*arguments)


@decomposes("native_dropout")
def dropout_when_off(x: Any, _: float, training: bool | None) -> Any:
    if training is not False:
        return NotImplemented
    return x.clone(), torch.ones_like(x, dtype=torch.bool)


@reads("convolution _convolution")
def convolution(
    out: Result,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *_: Any,
) -> Value:
    count, wide = x.rank - 2, working_type(out.dtype)
    before = after = for_each_side(padding, count)
    if transposed:
        after = [a - b for a, b in zip(before, for_each_side(output_padding, count), strict=True)]
    steps = ([*map(int, for_each_side(each, count))] for each in (stride, dilation))
    name = "transposed_convolution" if transposed else "convolution"
    window = [*steps, before, after]
    y = out.tape.operator(wide, out.shape, name, x.to(wide), weight.to(wide), window, int(groups))
    return y if bias is None else out.compute(lambda i: y[i] + bias[i[1:2]])


def _softmax(name: str) -> None:
    def read(out: Result, x: Value, dim: int, _: Any) -> Value:
        x = (x if x.rank > 0 else x.reshape([1])).to(out.dtype)
        return out.tape.value(x.dtype, x.shape, name, x, [dim])

    reads(f"_{name}")(read)


_softmax("softmax")
_softmax("log_softmax")


@reads("native_layer_norm")
def layer_norm(
    out: Result, x: Value, shape: Sequence[Any], weight: Any, bias: Any, epsilon: float
) -> Any:
    if is_empty(x.shape):
        return NotImplemented
    axes = list(range(x.rank - len(shape), x.rank))
    results = out.tape.call("layer_norm", x, axes, [weight, bias, float(epsilon)])
    wide = working_type(x.dtype)
    return [
        out.tape.value(dtype, out[k].shape, "item", results, k)
        for k, dtype in enumerate((x.dtype, wide, wide))
    ]


@reads("rms_norm")
def rms_norm(out: Result, x: Value, shape: Sequence[Any], weight: Any, epsilon: Any) -> Value:
    epsilon = torch.finfo(working_type(x.dtype)).eps if epsilon is None else float(epsilon)
    axes = list(range(x.rank - len(shape), x.rank))
    return out.tape.value(x.dtype, x.shape, "rms_norm", x, axes, [weight, None, epsilon])


@reads("group_norm")
def group_norm(
    out: Result, x: Value, groups: int, weight: Any, bias: Any, epsilon: float, _: bool
) -> Value:
    norm = [weight, bias, float(epsilon)]
    return out.operator("group_norm", x, int(groups), list(range(2, x.rank)), norm)


@decomposes("batch_norm")
def batch_norm_in_training(x: Any, weight: Any, bias: Any, *others: Any) -> Any:
    mean, variance, training, momentum, epsilon, _ = others
    if not training or x.numel() == 0:
        return NotImplemented
    return aten.native_batch_norm(x, weight, bias, mean, variance, True, momentum, epsilon)[0]


@reads("batch_norm")
def batch_norm(out: Result, x: Value, weight: Any, bias: Any, *others: Any) -> Value:
    mean, variance, _, _, epsilon, _ = others
    return out.operator("batch_norm", x, mean, variance, [weight, bias, float(epsilon)])
