"""Runs the float32 samples of PyTorch's own operator database, in strict mode, against eager.

Usage: op_samples.py [--most N] [NAME...]

An entry's samples are compiled many to a graph, since a compile costs far more than a sample.
"""

import argparse
import collections
import gc
import random
import sys
import time
import warnings

import numpy as np
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_leaves

import insitu.torch

SAMPLES_IN_A_GRAPH = 64
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
# The elements of their results are unspecified.
UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}  # fmt: skip

# The database seeds the generator around some operators, which Dynamo cannot trace.
database.wrapper_set_seed = lambda operator, *args, **kwargs: operator(*args, **kwargs)
ENTRIES = {
    entry.full_name: entry
    for entry in database.op_db
    if entry.supports_dtype(torch.float32, "cpu") and not entry.name.startswith("jiterator")  # CUDA
}


def samples_of(entry, most, dtype):
    """The same at each call. With `most`, only so many, evenly spread."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    samples = list(entry.sample_inputs("cpu", dtype, set_seed=False))
    if most and len(samples) > most:
        samples = [samples[k * (len(samples) - 1) // (most - 1)] for k in range(most)]
    return [((sample.input, *sample.args), sample.kwargs) for sample in samples]


def significant_strides(x):
    return [s for n, s in zip(x.shape, x.stride(), strict=True) if n > 1 and x.numel() > 0]


def compare(entry, have, want):
    for a, b in zip(tree_leaves(have), tree_leaves(want), strict=True):
        if not torch.is_tensor(b):
            assert a == b, f"{a} is not {b}"
        elif entry.name in UNINITIALISED:
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
        else:
            torch.testing.assert_close(a, b, equal_nan=True, **TOLERANCE)


def strides_agree(have, want):
    pairs = zip(tree_leaves(have), tree_leaves(want), strict=True)
    return all(
        significant_strides(a) == significant_strides(b) for a, b in pairs if torch.is_tensor(b)
    )


@torch.no_grad()
def judge(name, most=None, dtype=torch.float32, dynamic=False):
    """A verdict and its reason. An entry is `untraced` if it fails with any back end."""
    entry = ENTRIES[name]
    operator = entry.get_op()
    ours, theirs = samples_of(entry, most, dtype), samples_of(entry, most, dtype)
    graphs = []

    def run(samples):
        return [operator(*args, **kwargs) for args, kwargs in samples]

    def backend(module, inputs):
        graphs.append(module)
        return insitu.torch.backend(module, inputs, options={"strict": True, "cache": False})

    verdict = "passed", f"{len(ours)} samples"
    for first in range(0, len(ours), SAMPLES_IN_A_GRAPH):
        batch = slice(first, first + SAMPLES_IN_A_GRAPH)
        want = run(theirs[batch])
        torch._dynamo.reset()
        graphs.clear()
        try:
            have = torch.compile(run, backend=backend, fullgraph=True, dynamic=dynamic)(ours[batch])
        except Exception as error:
            error = getattr(error, "inner_exception", error)
            if isinstance(error, insitu.torch.UnsupportedError):
                return "refused", str(error)
            is_ours = graphs and dynamo_alone_runs(run, theirs[batch])
            return "failed" if is_ours else "untraced", f"{type(error).__name__}: {error}"
        for number, sample in enumerate(zip(have, ours[batch], want, theirs[batch], strict=True)):
            try:
                compare(entry, sample[0], sample[2])
                if entry.name not in UNINITIALISED:
                    compare(entry, tensors_in(sample[1]), tensors_in(sample[3]))
            except (AssertionError, ValueError) as error:
                return "wrong", f"sample {first + number}: {error}"
            if not strides_agree(sample[0], sample[2]):
                verdict = "other strides", f"sample {first + number}"
    return verdict if graphs else ("untraced", "it gives no graph")


def dynamo_alone_runs(function, samples):
    try:
        torch.compile(function, backend="eager", fullgraph=True, dynamic=False)(samples)
    except RuntimeError:
        return False
    return True


def tensors_in(sample):
    return [x for x in tree_leaves(sample) if torch.is_tensor(x)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(ENTRIES))
    parser.add_argument("--most", type=int, help="samples of each entry")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--dynamic", action="store_true", help="make every size symbolic")
    parser.add_argument("--after", metavar="NAME", help="resume after this entry")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.freeze()  # Or each collection walks all of the database.
    counts = collections.Counter()
    for name in options.names[options.names.index(options.after) + 1 if options.after else 0 :]:
        if not ENTRIES[name].supports_dtype(options.dtype, "cpu"):
            continue
        start = time.process_time()
        verdict, reason = judge(name, options.most, options.dtype, options.dynamic)
        counts[verdict] += 1
        seconds = time.process_time() - start
        print(f"{name}: {verdict}: {' '.join(reason.split())[:300]} ({seconds:.1f} s)", flush=True)
    print(dict(counts))
    return int(counts["wrong"] + counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
