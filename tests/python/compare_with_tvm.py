"""Compares insitu with TVM, and the in-place passes of the two. docs/tvm.md has the figures.

usage: compare_with_tvm.py [COUNT_OF_GENERATED_PROGRAMS]
"""

import collections
import re
import sys
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm_programs import Program, generate

import insitu

CASES = Path(__file__).resolve().parents[1] / "cases"


def leaves(result):
    if isinstance(result, tvm.runtime.Tensor):
        return [result.numpy()]
    return [leaf for item in result for leaf in leaves(item)]


def run_in_tvm(mod, inputs, donate=()):
    """The results of the second of two calls, or None if they differ or an input was changed."""
    target = tvm.target.Target({"kind": "llvm", "opt-level": 0})
    machine = relax.VirtualMachine(tvm.compile(mod, target), tvm.cpu())
    runs = []
    for _ in range(2):
        given = {name: tvm.runtime.tensor(array) for name, array in inputs.items()}
        runs.append(leaves(machine["main"](*given.values())))
        kept = [name for name in inputs if name not in donate]
        if not agree([given[name].numpy() for name in kept], [inputs[name] for name in kept], 0):
            return None
    return runs[1] if agree(*runs) else None


def agree(got, expected, tolerance=1e-4):
    def same(a, b):
        scale = float(np.abs(b[np.isfinite(b)]).max(initial=1)) if b.dtype.kind == "f" else 0
        alike = (a.shape, a.dtype) == (b.shape, b.dtype)
        return alike and np.allclose(a, b, 0, tolerance * scale, equal_nan=True)

    return got is not None and len(got) == len(expected) and all(map(same, got, expected))


def run_in_insitu(source, inputs):
    return list(insitu.compile(source).run(inputs).values())


def count_calls(mod):
    return mod.script().count("R.call_tir_inplace(")


def is_refused(mod):
    try:
        insitu.tvm.check(mod)
    except insitu.UnsafeError:
        return True
    return False


def compare(program, run=run_in_insitu):
    """Counts what happens to one program. A key that starts with FAULT is a fault of insitu's."""
    mod, inputs = tvm.script.from_source(program.text), program.inputs
    try:
        expected = run_in_tvm(mod, inputs)
    except ValueError:  # Its kernels take no view with a byte offset.
        return collections.Counter({"programs that TVM cannot run as written, left out": 1})
    seen = collections.Counter(programs=1)

    legalized = relax.transform.LegalizeOps()(mod)
    for stage, each in (("before", mod), ("after", legalized)):
        right = agree(run(insitu.tvm.script(each), inputs), expected)
        seen[f"FAULT: insitu differs {stage} LegalizeOps"] += not right

    for passes in (["inplace"], ["legalize", "inplace"]):
        ours = insitu.tvm.rewrite(mod, passes)
        name = ",".join(passes)
        seen[f"insitu's {name}: in-place calls"] += count_calls(ours)
        seen[f"FAULT: insitu's {name} is wrong"] += not agree(run_in_tvm(ours, inputs), expected)
        seen[f"FAULT: check refuses insitu's {name}"] += is_refused(ours)

    try:
        theirs = relax.transform.DataflowUseInplaceCalls()(mod)
        wrong = count_calls(theirs) > 0 and not agree(run_in_tvm(theirs, inputs), expected)
    except (RuntimeError, ValueError, TypeError):
        seen["TVM's pass: programs that it, or the build after it, fails on"] += 1
        return seen
    refused = is_refused(theirs)
    seen["TVM's pass: in-place calls"] += count_calls(theirs)
    seen["TVM's pass: programs computed wrongly"] += wrong
    seen["TVM's pass: programs that check refuses"] += refused
    seen["FAULT: check accepts a program that TVM computes wrongly"] += wrong and not refused
    return seen


def faults(seen):
    return [key for key, count in seen.items() if count and key.startswith("FAULT")]


def case(path):
    text = path.read_text()
    sizes = dict(re.findall(r"(\w+)=(\d+)", "".join(re.findall(r"^# dims: .*", text, re.M))))
    numbers = np.random.default_rng(0)
    inputs = {}
    for parameter in tvm.script.from_source(text)["main"].params:
        shape = [int(sizes.get(getattr(d, "name", ""), 0) or d) for d in parameter.ty.shape.values]
        inputs[parameter.name] = numbers.uniform(-2, 2, shape).astype(str(parameter.ty.dtype))
    return Program(text, inputs)


def report(title, programs):
    total = collections.Counter()
    for name, program in programs:
        print(name, file=sys.stderr, flush=True)
        seen = compare(program)
        total.update(seen)
        for line in faults(seen):
            print(f"{name}: {line}", flush=True)
        if seen["TVM's pass: programs computed wrongly"]:
            print(f"{name}: TVM's pass gives a wrong result, or changes an input", flush=True)
    print(f"{title}:", *(f"  {count:5} {key}" for key, count in sorted(total.items())), sep="\n")
    return bool(faults(total))


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
    failed = report("cases", ((path.stem, case(path)) for path in sorted(CASES.glob("*.relax"))))
    failed |= report("generated programs", ((f"seed {seed}", generate(seed)) for seed in seeds))
    sys.exit(failed)
