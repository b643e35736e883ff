"""The losses whose decompositions in PyTorch give other values than eager mode does."""

from typing import Any

import torch

from insitu.torch._operators.table import decomposes
from insitu.torch._tape import working_type


def _reduced(losses: Any, reduction: int) -> Any:
    return (torch.clone, torch.mean, torch.sum)[reduction](losses)


@decomposes("multi_margin_loss")
def multi_margin_loss(
    x: Any, labels: Any, power: Any, margin: Any, weight: Any, reduction: int
) -> Any:
    """A margin that is NaN does not count."""
    scores, rows = torch.atleast_2d(x).to(working_type(x.dtype)), labels.reshape(-1, 1)
    margins = margin - scores.gather(1, rows) + scores
    is_counted = (torch.arange(scores.shape[1]) != rows) & (margins > 0)
    losses = torch.where(is_counted, margins**power, 0).mean(1)
    if weight is not None:
        losses = losses * weight.reshape(-1).index_select(0, rows[:, 0])
    return _reduced(losses.reshape(labels.shape), reduction).to(x.dtype)


@decomposes("multilabel_margin_loss_forward")
def multilabel_margin_loss(x: Any, labels: Any, reduction: int) -> Any:
    """A row's labels end at its first -1, and what follows does not count."""
    scores, labels = torch.atleast_1d(x.to(working_type(x.dtype)), labels)
    count = scores.shape[-1]
    is_label = (labels < 0).cumsum(-1) == 0
    is_named = (is_label[..., None] & (labels[..., None] == torch.arange(count))).any(-2)
    margins = 1 - scores.gather(-1, labels.clamp(min=0))[..., None] + scores[..., None, :]
    is_counted = is_label[..., None] & ~is_named[..., None, :] & (margins > 0)
    losses = torch.where(is_counted, margins, 0).sum((-2, -1)) / count
    return _reduced(losses, reduction).to(x.dtype), is_named.to(x.dtype).reshape(x.shape)
