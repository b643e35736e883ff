"""What eager mode tests of an operator's arguments, where PyTorch's fake operators do not.

A requirement on sizes that fails leaves the operator to eager mode, which raises its own error. One
on data makes the call fail.
"""

from collections.abc import Sequence
from typing import Any

import torch

from insitu.torch._operators.indexing import is_mask
from insitu.torch._operators.table import precedes
from insitu.torch._sizes import Shape, is_from_data, require


def _not_empty(sizes: Shape) -> None:
    for size in sizes:
        require(size > 0, "a dimension is empty")


def _same_shape(shape: Shape, other: Shape) -> None:
    require(len(shape) == len(other), f"{shape} does not have the rank of {other}")
    for size, expected in zip(shape, other, strict=True):
        require(size == expected, f"the shape {shape} is not {other}")


def _shape_of(x: Any) -> Shape:
    """A tensor of no dimensions counts as one of one element."""
    return list(x.shape) or [1]


# Windows and images.


@precedes("convolution _convolution")
def convolution(x: Any, weight: Any, bias: Any, *others: Any) -> None:
    is_transposed, groups = others[3], others[5]
    taken, given = weight.shape[1] * groups, weight.shape[0]
    taken, given = (given, taken) if is_transposed else (taken, given)
    _same_shape([x.shape[1]], [taken])
    _not_empty([*x.shape[2:], weight.shape[0], *weight.shape[2:]])
    require(weight.shape[0] % groups == 0, "the groups do not divide the filters")
    if bias is not None:
        _same_shape(bias.shape, [given])


def _image(count: int) -> None:
    """Only the batch of an image may be empty."""
    linear = ("linear", "bilinear", "trilinear")[count - 1]
    stems = ["adaptive_avg_pool", "_adaptive_avg_pool", "_upsample_nearest_exact"]
    stems += [f"upsample_{mode}" for mode in ("nearest", "bicubic", linear)]

    @precedes(" ".join(f"{stem}{count}d" for stem in stems))
    def image(x: Any, *_: Any) -> None:
        _not_empty(x.shape[-count - 1 :])

    @precedes(f"max_unpool{count}d")
    def max_unpool(x: Any, positions: Any, size: Sequence[Any], *_: Any) -> None:
        require(x.dim() - count in (1, 2) and len(size) == count, "the ranks differ")
        _same_shape(positions.shape, x.shape)
        _not_empty(x.shape[1:])


for _count in (1, 2, 3):
    _image(_count)


# Layers and losses.


@precedes(
    "native_batch_norm _native_batch_norm_legit.no_stats "
    "_native_batch_norm_legit.default _batch_norm_with_update.default"
)
def batch_norm(x: Any, *others: Any) -> None:
    _not_empty(x.shape)
    for each in filter(torch.is_tensor, others):
        _same_shape([each.numel()], [x.shape[1]])


@precedes("bilinear")
def bilinear(a: Any, b: Any, weight: Any, bias: Any) -> None:
    _same_shape(a.shape[:-1], b.shape[:-1])
    _same_shape(weight.shape[1:], [a.shape[-1], b.shape[-1]])
    _not_empty(weight.shape)
    if bias is not None:
        _same_shape(bias.shape, weight.shape[:1])


@precedes("nll_loss2d_forward")
def image_loss(x: Any, target: Any, weight: Any, *_: Any) -> None:
    _same_shape(target.shape, [x.shape[0], *x.shape[2:]])
    if weight is not None:
        _same_shape([weight.numel()], [x.shape[1]])


@precedes("binary_cross_entropy")
def probabilities(x: Any, target: Any, *_: Any) -> None:
    for each in (x, target):
        torch._assert_async(((each >= 0) & (each <= 1)).all(), "a probability is outside [0, 1]")


@precedes("multi_margin_loss")
def margins(x: Any, labels: Any, power: Any, _: Any, weight: Any, *__: Any) -> None:
    require(x.dim() <= 2 and power in (1, 2), "the rank or the power is out of range")
    rows, count = torch.atleast_2d(x).shape
    _same_shape(_shape_of(labels), [rows])
    _not_empty([rows, count])
    if weight is not None:
        _same_shape(_shape_of(weight), [count])


@precedes("multilabel_margin_loss_forward")
def labelled_margins(x: Any, labels: Any, _: int) -> None:
    require(x.dim() <= 2, "the rank is out of range")
    _same_shape(labels.shape, x.shape)
    _not_empty(x.shape)
    is_inside = (labels >= -1) & (labels < _shape_of(x)[-1])
    torch._assert_async(is_inside.all(), "a label is out of range")


# Indices.


def _has_targets(x: Any, index: Any) -> None:
    """Eager mode tests an index into an empty tensor, where compiled code would look up nothing."""
    if not any(map(is_from_data, (*x.shape, *index.shape))):
        require((x.numel() > 0) | (index.numel() == 0), "an index into an empty tensor")


@precedes("index_select index_fill scatter scatter_add scatter_reduce")
def index_along(x: Any, _: int, index: Any, *__: Any) -> None:
    _has_targets(x, index)


@precedes("index_add index_copy index_reduce")
def write_slices(x: Any, dim: int, index: Any, source: Any, *_: Any) -> None:
    require(index.dim() <= 1, "the index is not a vector")
    _has_targets(x, index)
    expected = list(_shape_of(x))
    expected[dim] = index.numel()
    _same_shape(_shape_of(source), expected)


@precedes("index.Tensor index_put _index_put_impl _unsafe_index_put")
def indices_fit(x: Any, indices: Sequence[Any], *_: Any) -> None:
    dim = 0
    for index in indices:
        if is_mask(index):
            _same_shape(index.shape, x.shape[dim : dim + index.dim()])
        elif index is not None:
            _has_targets(x, index)
        dim += index.dim() if is_mask(index) else 1


@precedes("put")
def put(x: Any, index: Any, source: Any, _: bool) -> None:
    _has_targets(x, index)
    _same_shape([index.numel()], [source.numel()])


@precedes("kthvalue")
def kth_value(x: Any, k: Any, dim: int, _: bool) -> None:
    require((k >= 1) & (k <= _shape_of(x)[dim]), "k is out of range")


@precedes("max.default min.default")
def extreme(x: Any) -> None:
    _not_empty(x.shape)


@precedes("median.dim nanmedian.dim")
def median(x: Any, dim: int, _: bool) -> None:
    _not_empty([_shape_of(x)[dim]])
