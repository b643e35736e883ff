"""Products, convolutions, norms and attention, which stay whole for the passes to see."""

import math
from collections.abc import Sequence
from operator import floordiv
from typing import Any

import torch
from torch.nn import functional

from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._sizes import all_same, is_empty
from insitu.torch._tape import Indices, Scalar, Value, working_type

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


def _with_heads(x: Value, leading: Sequence[Any]) -> Value:
    """As [batch, heads, rows, columns], with its dimensions before the heads broadcast."""
    shape = [*leading, *[1, 1, 1, *x.shape][-3:]]
    if not all_same(shape, x.shape):
        x = x.tape.compute(shape, x.broadcast_at)
    return x.reshape([math.prod(leading), *shape[-3:]])


@reads("scaled_dot_product_attention")
def attention(
    out: Result,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    _: bool = False,
) -> Any:
    heads = [1, *out.shape][-3]
    if dropout != 0 or is_empty(key.shape) or not all_same([heads], [1, *query.shape][-3:-2]):
        return NotImplemented
    leading = out.shape[:-3]
    query, key, value = (_with_heads(x, leading) for x in (query, key, value))
    if mask is not None and len(leading) > 1:
        mask = _with_heads(mask, leading)
    scale = None if scale is None else float(scale)
    shape = [*query.shape[:3], value.shape[3]]
    return out.tape.operator(
        out.dtype, shape, "attention", query, key, value, mask, scale, is_causal
    )


@decomposes("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Any, key: Any, value: Any, dropout: float, is_causal: bool, mask: Any, scale: Any
) -> Any:
    result = functional.scaled_dot_product_attention(
        query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=True
    )
    keys = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
    scores = query @ keys.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    totals = (scores if mask is None else scores + mask).to(working_type(query.dtype)).logsumexp(-1)
    return result, totals.masked_fill(totals == -math.inf, 0).mT.contiguous().mT


def _attend_by_heads(
    inputs: Sequence[Any], heads: int, weights: Sequence[Any], mask: Any, mask_type: int | None
) -> tuple[Any, Any]:
    """The result of nn.MultiheadAttention, and each head's weights. The mask is what to hide."""
    in_weight, in_bias, out_weight, out_bias = weights
    query, key, value = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip(inputs, in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = query @ key.mT * query.shape[-1] ** -0.5
    if mask is not None:
        is_key_padding = mask_type == 1 and mask.dim() == 2
        scores = scores.masked_fill(
            mask[:, None, None].bool() if is_key_padding else mask.bool(), -math.inf
        )
    shares = scores.softmax(-1)
    return functional.linear(
        (shares @ value).transpose(1, 2).flatten(2), out_weight, out_bias
    ), shares


@decomposes("_native_multi_head_attention")
def multi_head_attention(query: Any, key: Any, value: Any, _: int, heads: int, *others: Any) -> Any:
    *weights, mask, needs_shares, averages, mask_type = others
    y, shares = _attend_by_heads((query, key, value), heads, weights, mask, mask_type)
    if not needs_shares:
        return y, None
    return y, shares.mean(1) if averages else shares


@decomposes("_transformer_encoder_layer_fwd")
def encoder_layer(x: Any, width: int, heads: int, *others: Any) -> Any:
    uses_gelu, norm_first, epsilon = others[4:7]
    norms, dense, (mask, mask_type) = others[7:11], others[11:15], others[15:]

    def attend(x: Any) -> Any:
        return _attend_by_heads((x, x, x), heads, others[:4], mask, mask_type)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *dense[:2])), *dense[2:])

    for block, (weight, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = block(functional.layer_norm(x, [width], weight, bias, epsilon)) + x
        else:
            x = functional.layer_norm(block(x) + x, [width], weight, bias, epsilon)
    return x.contiguous()


@reads("grid_sampler_2d grid_sampler_3d")
def grid_sample(
    out: Result, x: Value, grid: Value, interpolation: int, outside: int, align_corners: bool
) -> Value:
    linear, nearest, cubic = 1, 0, 2  # As src/ops/resize.h numbers them.
    mode = (linear, nearest, cubic)[interpolation]
    return out.operator("grid_sample", x, grid, mode, outside, align_corners)


def _nearest(name: str, shift: float) -> None:
    def read(out: Result, x: Value, _: Any, *scales: float | None) -> Value:
        tape, sizes = out.tape, x.shape[2:]
        pairs = list(zip(sizes, out.shape[2:], strict=True))
        factors = [new // old if isinstance(old, int) else 2 for old, new in pairs]
        if all(
            all_same([old * factor], [new]) and scale in (None, factor)
            for (old, new), factor, scale in zip(pairs, factors, scales, strict=True)
        ):
            return out.compute(lambda i: x[[*i[:2], *map(floordiv, i[2:], factors)]])

        def element(i: Indices) -> Scalar:
            positions = []
            for index, (old, new), scale in zip(i[2:], pairs, scales, strict=True):
                # Eager mode works in float32, whose rounding decides some positions.
                step = tape.scalar(1 / scale, torch.float32) if scale else None
                step = tape.scalar(old, torch.float32) / new if step is None else step
                at = ((tape.scalar(index, torch.float32) + shift) * step).to(torch.int64)
                positions.append(at.min(old - 1))
            return tape.look_up(positions, sizes, lambda k: x[i[:2] + k])

        return out.compute(element)

    reads(" ".join(f"{name}{rank}d.default" for rank in (1, 2, 3)))(read)


_nearest("upsample_nearest", 0)
_nearest("_upsample_nearest_exact", 0.5)
