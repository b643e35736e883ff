"""Attention, and the fused layers that `torch.nn` uses for inference."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._sizes import all_same, is_empty
from insitu.torch._tape import Value, working_type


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
