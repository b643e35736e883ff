"""The calls that each sweep makes of an entry of PyTorch's own operator database.

A call is a tuple of arguments and a dict of keywords. A sweep gives the same calls each time.
"""

import itertools
import math
import random

import numpy as np
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

# The database seeds the generator around some operators, which Dynamo cannot trace.
database.wrapper_set_seed = lambda operator, *args, **kwargs: operator(*args, **kwargs)
ENTRIES = {e.full_name: e for e in database.op_db if not e.name.startswith("jiterator")}  # CUDA

_MOST_ELEMENTS = 20_000
_FLOATS = [0.0, -0.0, 1, -1, 0.5, 1.7, 2.5, -3, 0.1, 100, -100, 1e-30, 1e30, -1e30, math.inf, -math.inf, math.nan, -math.nan]  # fmt: skip
_INTEGERS = [1, -1, 2, -3, 7, 31, 32, 64, 100, -100, 257, 2**31 - 1, 2**53 + 1, 2**63 - 1]
_NUMBERS = [1.7, -0.0, 3, 0.1, True, 1e30, -math.inf, 257, math.nan]
# Eager mode itself crashes on a bad index, a bad size or a NaN.
_FRAGILE = {
    "lu_unpack",
    "_segment_reduce",
    "repeat_interleave",
    "linalg.ldl_solve",
    "linalg.eig",
    "linalg.eigvals",
}


def _is_elementwise(entry):
    return isinstance(entry, UnaryUfuncInfo | BinaryUfuncInfo)


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if torch.is_tensor(x)]


def _calls(samples):
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    return [((each.input, *each.args), each.kwargs) for each in samples()]


def _spread(calls, most):
    if most and len(calls) > most:
        return [calls[k * (len(calls) - 1) // max(most - 1, 1)] for k in range(most)]
    return calls


def ordinary(entry, dtype, most):
    return _spread(_calls(lambda: entry.sample_inputs("cpu", dtype, set_seed=False)), most)


def reference(entry, dtype, most):
    """The database's harder inputs, for the entries that have any."""
    if entry.reference_inputs_func is None:
        return []
    calls = _calls(lambda: entry.reference_inputs("cpu", dtype, set_seed=False))
    small = [call for call in calls if all(x.numel() <= _MOST_ELEMENTS for x in tensors_in(call))]
    return _spread(small, most)


def extreme(entry, dtype, most):
    """Each extreme value with each other, with Python's numbers, and with tensors of other types."""
    # For a polynomial, eager mode takes a step for each degree.
    if not _is_elementwise(entry) or "polynomial" in entry.name:
        return []
    if dtype.is_floating_point:
        x = torch.tensor(_FLOATS, dtype=torch.float64).to(dtype)
        x[-1] = -x[-2]  # A conversion may lose the sign of a NaN.
    else:
        x = torch.tensor([*_INTEGERS, 0]).to(dtype)
    [(given, keywords), *_] = ordinary(entry, dtype, 2)
    if isinstance(entry, UnaryUfuncInfo):
        return [((x, *given[1:]), keywords)]
    # A zero is left out of the divisors, for one integer division by it fails the whole call.
    divisors = x if dtype.is_floating_point else x[x != 0]
    others = [torch.tensor(1.7, dtype=torch.float64), torch.full(x.shape, 257), *_NUMBERS]
    pairs = [torch.cartesian_prod(x, divisors).T.contiguous(), (1.7, x), (others[0], x)]
    return [((a, b), keywords) for a, b in pairs + [(x, other) for other in others]][:most]


def spiked(entry, dtype, most):
    """Ordinary calls, with a NaN, an infinity or a zero in some elements of the first operand."""
    if _is_elementwise(entry) or entry.name in _FRAGILE:
        return []
    calls = []
    spikes = itertools.cycle([[math.nan], [math.inf], [-0.0, 0.0, -math.inf], [-math.nan, 1e30]])
    for (x, *others), keywords in ordinary(entry, dtype, None):
        if torch.is_tensor(x) and x.dtype == dtype and x.layout == torch.strided and x.numel() > 3:
            calls.append(((x.contiguous().clone(), *others), keywords))
    calls = _spread(calls, most)
    for ((x, *_), _), values in zip(calls, spikes, strict=False):
        x.view(-1)[1 : 1 + len(values)] = torch.tensor(values)
    return calls


def erroneous(entry, dtype, most):
    """The database's own bad calls, and ordinary ones with one index out of range."""
    calls = []
    if entry.error_inputs_func is not None:
        calls = _calls(lambda: (each.sample_input for each in entry.error_inputs("cpu")))
    if _is_elementwise(entry) or entry.name in _FRAGILE:
        return _spread(calls, most)
    damaged = []
    for call in ordinary(entry, dtype, None):
        leaves, structure = tree_flatten(call)
        for k, x in enumerate(leaves):
            if torch.is_tensor(x) and x.dtype in (torch.int32, torch.int64) and x.numel() > 0:
                damaged.append((leaves, structure, k))
    for (leaves, structure, k), index in itertools.product(_spread(damaged, 3), (-1, -999, 999)):
        x = leaves[k].contiguous().clone()
        x.view(-1)[-1] = index
        calls.append(structure.unflatten([*leaves[:k], x, *leaves[k + 1 :]]))
    return _spread(calls, most)


def misshapen(entry, dtype, most):
    """Ordinary calls, in which one dimension of one tensor is a size too long or is empty."""
    if _is_elementwise(entry) or entry.name in _FRAGILE:
        return []
    calls = []
    for call in largest(entry, dtype, 1):
        leaves, structure = tree_flatten(call)
        places = [
            (k, d) for k, x in enumerate(leaves) if torch.is_tensor(x) for d in range(x.dim())
        ]
        for k, d in places:
            for x in (
                torch.cat([leaves[k], leaves[k].narrow(d, 0, 1)], d),
                leaves[k].narrow(d, 0, 0),
            ):
                calls.append(structure.unflatten([*leaves[:k], x, *leaves[k + 1 :]]))
    return _spread(calls, most)


def largest(entry, dtype, most):
    """Of the ordinary calls, those with the most sizes that can be symbolic."""

    def count_sizes(call):
        tensors = tensors_in(call)
        is_plain = all(x.layout == torch.strided and x.numel() > 0 for x in tensors)
        return is_plain * sum(size > 1 for x in tensors for size in x.shape)

    calls = filter(count_sizes, ordinary(entry, dtype, None))
    return sorted(calls, key=count_sizes, reverse=True)[:most]


def shrunk(tensors):
    """Copies with some sizes cut to 0, 1 or 2, each with that size. The first has none cut."""
    places = [(k, d) for k, x in enumerate(tensors) for d, size in enumerate(x.shape) if size > 1]
    sizes = {(k, d): tensors[k].shape[d] for k, d in places}
    groups = [(place,) for place in places] + [tuple(places)]
    groups += [tuple(p for p in places if sizes[p] == sizes[q]) for q in places]
    groups += [tuple(p for p in places if (p[1], sizes[p]) == (q[1], sizes[q])) for q in places]
    for group, size in [((), None), *itertools.product(dict.fromkeys(groups), (0, 1, 2))]:
        cut = list(tensors)
        for k, d in group:
            cut[k] = cut[k].narrow(d, 0, size)
        yield size, [x.clone(memory_format=torch.contiguous_format) for x in cut]


def copied(calls):
    """With the same strides and offsets, and sharing storages as the originals do."""
    storages = {}

    def copy(x):
        if x.layout != torch.strided or x.is_conj() or x.is_neg():
            return x.clone()
        own = x.untyped_storage()
        storage = storages.setdefault(own._cdata, own.clone())
        return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())

    def copy_within(argument):
        # Mapping over a torch.Size would make a tuple of it.
        return tree_map_only(torch.Tensor, copy, argument) if tensors_in(argument) else argument

    return [
        (tuple(map(copy_within, args)), {name: copy_within(x) for name, x in keywords.items()})
        for args, keywords in calls
    ]
