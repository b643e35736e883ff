"""The functions that ONNX Runtime's quantisation tools take from its native library.

Each fills the arrays that it is given. A block is `block_size` rows of one column of the weights.
"""

import functools

import numpy as np

from insitu._arrays import Array

__all__ = [
    "quantize_matmul_2bits",
    "quantize_matmul_4bits",
    "quantize_matmul_8bits",
    "quantize_matmul_bnb4",
    "quantize_qdq_matmul_2bits",
    "quantize_qdq_matmul_4bits",
]

# The values of the 16 codes of bitsandbytes' two types, as shares of a block's largest magnitude.
_FP4_MAGNITUDES = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4_VALUES = [
    -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip


def _in_blocks(values: Array, block_size: int) -> Array:
    """[rows, ...] as float32 [blocks, block_size, ...], with zeros after the last row."""
    padding = [(0, -len(values) % block_size)] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values.astype(np.float32), padding).reshape(-1, block_size, *values.shape[1:])


def _reciprocal(scales: Array) -> Array:
    result: Array = np.divide(1, scales, out=np.zeros_like(scales), where=scales != 0)
    return result


def _round_half_up(values: Array, largest: int) -> Array:
    codes: Array = np.floor(np.clip(values, 0, largest).astype(np.float64) + 0.5).astype(np.uint8)
    return codes


def _pack(codes: Array, bits: int, filler: int = 0) -> Array:
    """Along the last axis, with the first code in the low bits of each byte."""
    per_byte = 8 // bits
    padding = [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)]
    padded = np.pad(codes, padding, constant_values=filler)
    packed: Array = functools.reduce(
        np.bitwise_or, (padded[..., i::per_byte] << (i * bits) for i in range(per_byte))
    )
    return packed


def _ranges(
    blocks: Array, bits: int, symmetric: bool, dtype: np.dtype[np.generic]
) -> tuple[Array, Array]:
    """The scale and the zero point of each block, as [blocks, columns]."""
    low, high = np.minimum(blocks.min(1), 0), np.maximum(blocks.max(1), 0)
    middle = 1 << (bits - 1)
    if symmetric:
        # The value of the largest magnitude gets the lowest code, which has no opposite.
        scales = np.where(high > -low, high, low) / np.float32(-middle)
        return scales.astype(dtype), np.full(scales.shape, middle, np.uint8)
    scales = (high - low) / np.float32(2 * middle - 1)
    points = np.divide(-low, scales, out=np.zeros_like(scales), where=scales != 0)
    return scales.astype(dtype), _round_half_up(points, 2 * middle - 1)


def _fill(target: Array, values: Array) -> None:
    target[...] = values.reshape(target.shape)


def _quantize_matmul(
    bits: int, packed: Array, weights: Array, scales: Array, zero_points: Array,
    block_size: int, columns: int, rows: int, symmetric: bool,
) -> None:  # fmt: skip
    """For MatMulNBits, which has each column's blocks together."""
    blocks = _in_blocks(weights.reshape(-1, columns)[:rows], block_size)
    steps, points = _ranges(blocks, bits, symmetric, scales.dtype)
    shifted = blocks * _reciprocal(steps.astype(np.float32))[:, None] + points[:, None]
    codes = _round_half_up(shifted, (1 << bits) - 1).reshape(-1, columns)
    codes[rows:] = 0
    _fill(packed, _pack(codes.T, bits))
    _fill(scales, steps.T)
    if not symmetric:
        _fill(zero_points, _pack(points.T, bits, filler=1 << (bits - 1)))


def _quantize_qdq_matmul(
    bits: int, packed: Array, weights: Array, scales: Array, zero_points: Array,
    block_size: int, columns: int, rows: int, symmetric: bool,
) -> bool:  # fmt: skip
    """For DequantizeLinear, which keeps the weights' order. Gives whether the codes are signed."""
    blocks = _in_blocks(weights.reshape(-1, columns)[:rows], block_size)
    steps, points = _ranges(blocks, bits, symmetric, scales.dtype)
    shifted = blocks * _reciprocal(steps.astype(np.float32))[:, None]
    count = 1 << bits
    codes = np.clip(
        np.copysign(_round_half_up(abs(shifted), count), shifted) + points[:, None], 0, count - 1
    ).astype(np.uint8)
    if symmetric:
        codes ^= count // 2
    else:
        _fill(zero_points, _pack(points.ravel(), bits))
    _fill(packed, _pack(codes.ravel()[: rows * columns], bits))
    _fill(scales, steps)
    return bool(symmetric)


def quantize_matmul_bnb4(
    packed: Array, weights: Array, largest: Array, block_size: int, kind: int,
    columns: int, rows: int,
) -> None:  # fmt: skip
    """For MatMulBnb4, whose blocks run through the flat weights. `kind` is 0 for FP4, 1 for NF4."""
    blocks = _in_blocks(weights.ravel(), block_size)
    magnitudes = abs(blocks).max(1)
    shares = (blocks * _reciprocal(magnitudes)[:, None]).ravel()[: weights.size + weights.size % 2]
    values = np.array(_NF4_VALUES if kind else _FP4_MAGNITUDES)
    order = np.argsort(values)
    borders = (values[order][1:] + values[order][:-1]) / 2
    codes = order[np.searchsorted(borders, shares if kind else abs(shares))]
    if not kind:
        codes += 8 * (shares < 0)
    _fill(packed, codes[::2] << 4 | codes[1::2])
    _fill(largest, magnitudes)


quantize_matmul_2bits = functools.partial(_quantize_matmul, 2)
quantize_matmul_4bits = functools.partial(_quantize_matmul, 4)
quantize_matmul_8bits = functools.partial(_quantize_matmul, 8)
quantize_qdq_matmul_2bits = functools.partial(_quantize_qdq_matmul, 2)
quantize_qdq_matmul_4bits = functools.partial(_quantize_qdq_matmul, 4)
