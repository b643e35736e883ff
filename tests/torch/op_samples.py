"""Runs PyTorch's own operator database through the back end, in strict mode, against eager mode.

Usage: op_samples.py [--sweep SWEEP]... [--most N] [NAME...]

An entry's calls are compiled many to a graph, since a compile costs far more than a call.
"""

import argparse
import collections
import functools
import gc
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import op_inputs
import torch
from op_inputs import ENTRIES, copied, tensors_in
from op_results import Standard, significant_strides
from support import Wrapped
from torch.utils._pytree import tree_flatten, tree_map_only

import insitu.torch
from insitu.torch._runner import tensor_of

CALLS_IN_A_GRAPH = 64
FAULTS = ("wrong", "failed", "accepted")


class Sweep(NamedTuple):
    calls: Callable
    dtype: torch.dtype = torch.float32
    autocast: bool = False


TYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16", "float64", "int64", "bool")}  # fmt: skip
SWEEPS = {
    **{name: Sweep(op_inputs.ordinary, dtype) for name, dtype in TYPES.items()},
    "autocast": Sweep(op_inputs.ordinary, autocast=True),
    "autocast-bfloat16": Sweep(op_inputs.ordinary, torch.bfloat16, autocast=True),
    "reference": Sweep(op_inputs.reference),
    **{f"extreme-{name}": Sweep(op_inputs.extreme, dtype) for name, dtype in TYPES.items()},
    "spiked": Sweep(op_inputs.spiked),
    "errors": Sweep(op_inputs.erroneous),
    "misshapen": Sweep(op_inputs.misshapen),
    "exported": Sweep(op_inputs.largest),
}


def in_float64(operator, call):
    """None if eager mode has no such operator."""

    def widened(x):
        return x.double() if x.is_floating_point() else x

    result = attempt(operator, tree_map_only(torch.Tensor, widened, copied([call])[0]))
    return None if isinstance(result, Exception) else result


def attempt(operator, call):
    try:
        return operator(*call[0], **call[1])
    except Exception as error:
        return error


class Compiled:
    """Makes a list of calls as one graph."""

    def __init__(self, operator, dynamic):
        self.run = lambda calls: [operator(*args, **kwargs) for args, kwargs in calls]
        self.dynamic = dynamic
        self.has_graph = False

    def backend(self, module, inputs):
        self.has_graph = True
        return insitu.torch.backend(module, inputs, options={"strict": True, "cache": False})

    def __call__(self, calls, backend=None):
        torch._dynamo.reset()
        options = {"backend": backend or self.backend, "fullgraph": True, "dynamic": self.dynamic}
        result = attempt(torch.compile(self.run, **options), ([calls], {}))
        return getattr(result, "inner_exception", result)


def judge_values(entry, calls, dynamic, standard):
    operator = entry.get_op()
    theirs = copied(calls)
    results = [attempt(operator, call) for call in theirs]
    kept = [k for k, result in enumerate(results) if not isinstance(result, Exception)]
    verdict = ("passed", f"{len(kept)} calls") if kept else ("absent", "")
    compiled = Compiled(operator, dynamic)
    for first in range(0, len(kept), CALLS_IN_A_GRAPH):
        batch = kept[first : first + CALLS_IN_A_GRAPH]
        ours = copied([calls[k] for k in batch])
        haves = compiled(ours)
        if isinstance(haves, insitu.torch.UnsupportedError):
            return "refused", str(haves)
        if isinstance(haves, Exception):
            is_ours = compiled.has_graph and not isinstance(compiled(ours, "eager"), Exception)
            return "failed" if is_ours else "untraced", f"{type(haves).__name__}: {haves}"
        if not compiled.has_graph:
            return "untraced", "it gives no graph"
        for k, have, call in zip(batch, haves, ours, strict=True):
            try:
                exact = functools.partial(in_float64, operator, calls[k])
                standard.check_call(calls[k], have, results[k], exact)
                standard.check(tensors_in(call), tensors_in(theirs[k]))
            except (AssertionError, ValueError) as error:
                return "wrong", f"call {k}: {error}"
            if significant_strides(have) != significant_strides(results[k]):
                verdict = "other strides", f"call {k}"
    return verdict


def judge_errors(entry, calls):
    """Each call for which eager mode raises an error must raise one, or be left to eager mode."""
    operator = entry.get_op()
    errors = {k: attempt(operator, copied([call])[0]) for k, call in enumerate(calls)}
    errors = {k: error for k, error in errors.items() if isinstance(error, Exception)}
    for k, error in errors.items():
        compiled = Compiled(operator, dynamic=False)
        have = compiled(copied([calls[k]]))
        if isinstance(have, insitu.InternalError):
            return "failed", f"call {k}: {have}"
        # Where Dynamo itself loses the error, no back end can raise it.
        if not isinstance(have, Exception) and isinstance(compiled(copied([calls[k]]), "eager"), Exception):  # fmt: skip
            return "accepted", f"call {k}: {error}"
    return ("passed", f"{len(errors)} calls") if errors else ("absent", "")


def judge_exported(entry, call):
    """Exports with every size symbolic. At sizes of 0, 1 and 2, a call is right or is refused."""
    leaves, structure = tree_flatten(call, is_leaf=lambda x: isinstance(x, torch.Size))

    def run(*tensors):
        given = iter(tensors)
        args, kwargs = structure.unflatten(
            [next(given) if torch.is_tensor(x) else x for x in leaves]
        )
        return tensors_in(entry.get_op()(*args, **kwargs))

    example = tuple(x.contiguous().clone() for x in tensors_in(call))
    shapes = (tuple([torch.export.Dim.AUTO] * x.dim() for x in example),)
    program = attempt(torch.export.export, ((Wrapped(run), example), {"dynamic_shapes": shapes}))
    if isinstance(program, Exception):
        return "untraced", str(program)
    model = attempt(insitu.compile, ([program], {"cache": False}))
    if isinstance(model, Exception):
        is_refused = isinstance(model, insitu.torch.UnsupportedError)
        return "refused" if is_refused else "failed", str(model)
    served = collections.Counter()
    for size, tensors in op_inputs.shrunk(example):
        ours = {f"arguments_{k}": x.clone().numpy() for k, x in enumerate(tensors)}
        have, where = attempt(model.run, ([ours], {})), [list(x.shape) for x in tensors]
        if isinstance(have, insitu.Error) and not isinstance(have, insitu.InternalError):
            continue
        if isinstance(have, Exception):
            return "failed", f"at {where}: {have}"
        want = attempt(run, (tensors, {}))
        if isinstance(want, Exception):
            # A test that the operator's Python code makes is not in the program.
            want = attempt(program.module(), (tensors, {}))
        if isinstance(want, Exception):
            return "accepted", f"at {where}: {want}"
        try:
            Standard(entry.name).check([*map(tensor_of, have.values())], want)
        except (AssertionError, ValueError) as error:
            return "wrong", f"at {where}: {error}"
        served[size] += 1
    return "passed" if served else "refused", f"calls served, by size: {dict(served)}"


@torch.no_grad()
def judge(name, sweep="float32", most=None, dynamic=False):
    """A verdict and its reason. An entry is `untraced` if it fails with any back end."""
    entry, (make_calls, dtype, autocast) = ENTRIES[name], SWEEPS[sweep]
    if not entry.supports_dtype(dtype, "cpu"):
        return "absent", ""
    calls = make_calls(entry, dtype, most)
    if sweep in ("errors", "misshapen"):
        return judge_errors(entry, calls)
    if sweep == "exported":
        verdicts = [judge_exported(entry, call) for call in calls] or [("absent", "")]
        return max(verdicts, key=lambda each: (each[0] in FAULTS, each[0] == "passed"))
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        narrowest = torch.bfloat16 if autocast else dtype
        standard = Standard(entry.name, narrowest, is_exacting=make_calls is op_inputs.extreme)
        return judge_values(entry, calls, dynamic, standard)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(ENTRIES))
    parser.add_argument("--sweep", action="append", choices=SWEEPS, help="by default, each")
    parser.add_argument("--most", type=int, help="calls of each entry, evenly spread")
    parser.add_argument("--dynamic", action="store_true", help="make every size symbolic")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.freeze()  # Or each collection walks all of the database.
    faults = 0
    for sweep in options.sweep or SWEEPS:
        counts = collections.Counter()
        for name in options.names:
            verdict, reason = judge(name, sweep, options.most, options.dynamic)
            if verdict != "absent":
                counts[verdict] += 1
                print(f"{sweep} {name}: {verdict}: {' '.join(reason.split())[:300]}", flush=True)
        print(sweep, dict(counts))
        faults += sum(counts[verdict] for verdict in FAULTS)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
