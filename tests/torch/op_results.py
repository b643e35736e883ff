"""What it means for an operator's results to agree with eager mode's."""

from typing import NamedTuple

import torch
from op_inputs import tensors_in
from torch.utils._pytree import tree_leaves

# For the halves, this is one step between neighbouring numbers.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2**-10, torch.bfloat16: 2**-7}  # fmt: skip
# The elements of their results are unspecified.
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}  # fmt: skip
# Of two zeros, eager mode takes one in its vector loop and the other in the loop's tail.
_ANY_ZERO = {"max", "min", "maximum", "minimum", "fmax", "fmin", "clamp_min", "clamp_max", "relu", "relu6", "hardtanh", "softshrink"}  # fmt: skip
# Which of equal elements they name is unspecified, so a position is judged by the element there.
_ANY_POSITION = {"sort", "argsort", "topk", "kthvalue", "median", "nanmedian"}


def _with_named_elements(name, call, results):
    """The results, with the positions in the last replaced by the elements that they name."""
    (x, *others), keywords = call
    *values, positions = tree_leaves(results)
    dims = others[1:] if name in ("topk", "kthvalue") else others
    dim = keywords.get("dim", dims[0] if dims else -1)
    assert positions.dtype == torch.int64
    return [*values, x.gather(dim, positions if positions.dim() == x.dim() else positions.unsqueeze(dim))]  # fmt: skip


class Standard(NamedTuple):
    """Shapes and types must be the same, and so must every element that is not a float."""

    name: str
    narrowest: torch.dtype = torch.float64
    """The type that a result may have been worked out in."""
    is_exacting: bool = False
    """Whether each element is judged alone, by where eager mode rounds and by its zero's sign."""

    def check_call(self, call, have, want, in_float64=lambda: None):
        has_positions = self.name == "argsort" or len(tree_leaves(want)) == 2
        if self.name in _ANY_POSITION and has_positions and not call[1].get("stable"):
            have, want = (_with_named_elements(self.name, call, x) for x in (have, want))
        self.check(have, want, in_float64)

    def check(self, have, want, in_float64=lambda: None):
        """A float may also be near what `in_float64` gives, where eager mode is the less exact."""
        for k, (a, b) in enumerate(zip(tree_leaves(have), tree_leaves(want), strict=True)):
            if not torch.is_tensor(b):
                assert repr(a) == repr(b), f"{a} is not {b}"
                continue
            assert a.dtype == b.dtype, f"{a.dtype} is not {b.dtype}"
            assert a.shape == b.shape, f"{a.shape} is not {b.shape}"
            if self.name in _UNINITIALISED:
                continue
            a, b = a.to_dense().flatten(), b.to_dense().flatten()
            right = self._is_near(a, b) if b.dtype in TOLERANCES else a == b
            if not right.all() and b.dtype in TOLERANCES and (exact := in_float64()) is not None:
                is_exact = self._is_near(a, tree_leaves(exact)[k].flatten().to(b.dtype))
                # Eager mode's fmod gives NaN where the quotient would overflow.
                right |= is_exact & b.isnan() if self.is_exacting else is_exact
            at = (~right).nonzero().flatten()[:6]
            assert right.all(), f"{a[at].tolist()} is not {b[at].tolist()} at {at.tolist()}"

    def _is_near(self, have, want):
        share = max(TOLERANCES[want.dtype], TOLERANCES.get(self.narrowest, 0))
        a, b = have.double(), want.double()
        floor = min(share, TOLERANCES[torch.float32])
        if share > floor and not self.is_exacting:
            # A sum of halves errs by a share of its terms, which may be far larger than it is.
            floor = 2 * share * torch.cat([b[b.isfinite()].abs(), b.new_ones(1)]).max().item()
        is_near = torch.isclose(a, b, share, floor, equal_nan=True)
        if self.is_exacting and self.name.rpartition(".")[2] not in _ANY_ZERO:
            is_near &= (a != 0) | (b != 0) | (a.signbit() == b.signbit())
        # Where an infinity meets a weight of 0 or a running mean, eager mode makes a NaN of it.
        return is_near | (a.isinf() & b.isnan() & (not self.is_exacting))


def significant_strides(results):
    return [
        [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]
        for x in tensors_in(results)
        if x.numel() > 0
    ]
