"""Compares insitu with TVM, and the in-place passes of the two. docs/tvm.md has the figures.

usage: compare_with_tvm.py [COUNT_OF_GENERATED_PROGRAMS [FIRST_SEED]]
"""

import collections
import itertools
import multiprocessing
import re
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm_programs import Program, generate

import insitu

CASES = Path(__file__).resolve().parents[2] / "cases"
# Only LLVM's own passes depend on this level, and they take most of a build's time.
TARGET = tvm.target.Target({"kind": "llvm", "opt-level": 0})
BATCH = 25
TVM_ERRORS = (RuntimeError, ValueError, TypeError, AssertionError)


def leaves(result):
    if isinstance(result, tvm.runtime.Tensor):
        return [result.numpy()]
    return [leaf for item in result for leaf in leaves(item)]


def load(executable):
    """TVM's JIT optimises whatever the target's level, and takes three times as long as this."""

    def link(library, objects):
        subprocess.run(["ld", "-shared", "-o", library, *objects], check=True)

    with tempfile.TemporaryDirectory() as folder:
        executable.export_library(f"{folder}/module.so", fcompile=link)
        return relax.VirtualMachine(tvm.runtime.load_module(f"{folder}/module.so"), tvm.cpu())


def run_in_tvm(mod, inputs, donate=(), build="plain"):
    """The results of the second of two calls, or None if they differ or an input was changed."""
    pipeline = relax.get_default_pipeline(TARGET) if build == "fusing" else "default"
    machine = load(tvm.compile(mod, TARGET, relax_pipeline=pipeline))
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


def is_accepted(mod):
    try:
        insitu.tvm.check(mod)
    except insitu.UnsafeError:
        return False
    return True


def verdict_on(mod):
    """What `check` says of a module that will not be fused:
    "safe", "refused", or "unfused" if it is safe only while that holds."""
    with warnings.catch_warnings(action="error", category=insitu.tvm.FusionWarning):
        try:
            insitu.tvm.check(mod, strict=False)
        except insitu.UnsafeError:
            return "refused"
        except insitu.tvm.FusionWarning:
            return "unfused"
    return "safe"


class Trial:
    """One program, whose plain build as written gives the expected results."""

    def __init__(self, program):
        self.mod, self.inputs = tvm.script.from_source(program.text), program.inputs
        self.expected = run_in_tvm(self.mod, self.inputs)
        if self.expected is None:
            raise ValueError("two calls of the program as written differ")
        self.seen = collections.Counter(programs=1)

    def outcome(self, mod, build):
        try:
            results = run_in_tvm(mod, self.inputs, build=build)
        except TVM_ERRORS:
            return "failed"
        return "right" if agree(results, self.expected) else "wrong"

    def first_bad_build(self, mod):
        """The first build that goes right only for the program as written, with its outcome."""
        if (outcome := self.outcome(mod, "plain")) != "right":
            return {"plain": outcome}
        if (outcome := self.outcome(mod, "fusing")) == "right":
            return {}
        if self.outcome(self.mod, "fusing") == "right":
            return {"fusing": outcome}
        self.seen["rewrites judged by the plain build alone: TVM cannot fuse the program"] += 1
        return {}

    def judge_reading(self):
        legalized = relax.transform.LegalizeOps()(self.mod)
        for stage, mod in (("before", self.mod), ("after", legalized)):
            text = insitu.tvm.script(mod)
            if re.search(r"call_packed|call_pure_packed|while ", text):
                continue  # docs/relax.md lists these forms of LegalizeOps as not run.
            right = agree(run_in_insitu(text, self.inputs), self.expected)
            self.seen[f"FAULT: insitu differs {stage} LegalizeOps"] += not right

    def judge_ours(self, name, mod):
        calls = count_calls(mod)
        self.seen[f"insitu's {name}: in-place calls"] += calls
        if calls or "legalize" in name:
            for build, outcome in self.first_bad_build(mod).items():
                self.seen[f"FAULT: insitu's {name}: {outcome} in the {build} build"] += 1
        self.seen[f"FAULT: check objects to insitu's {name}"] += verdict_on(mod) != "safe"

    def judge_theirs(self):
        try:
            mod = relax.transform.DataflowUseInplaceCalls()(self.mod)
        except TVM_ERRORS:
            self.seen["TVM's pass: programs that it fails on"] += 1
            return
        if not (calls := count_calls(mod)):
            return
        bad, verdict = self.first_bad_build(mod), verdict_on(mod)
        self.seen["TVM's pass: in-place calls"] += calls
        self.seen["TVM's pass: in-place calls in programs that came out right"] += calls * (not bad)
        self.seen[f"TVM's pass: programs that check calls {verdict}"] += 1
        if bad.get("plain") == "wrong":
            self.seen["TVM's pass: programs wrong in the plain build"] += 1
            self.seen["FAULT: check accepts a program that is wrong"] += verdict != "refused"
        elif bad.get("fusing") == "wrong":
            self.seen["TVM's pass: programs wrong in the fusing build alone"] += 1
            self.seen["FAULT: check accepts what fusion breaks"] += is_accepted(mod)
        elif bad:
            self.seen["TVM's pass: programs that a build then fails on"] += 1


def compare(program, thorough=True):
    """Counts what happens to one program. A key that starts with FAULT is a fault of insitu's."""
    try:
        trial = Trial(program)
    except TVM_ERRORS:
        return collections.Counter({"programs that TVM cannot run as written, left out": 1})
    trial.judge_ours("inplace", insitu.tvm.SafeInplace()(trial.mod))
    if thorough:
        trial.judge_reading()
        trial.judge_ours("legalize,inplace", insitu.tvm.rewrite(trial.mod, ["legalize", "inplace"]))
    trial.judge_theirs()  # Last, since its writes may damage the module's constants.
    return trial.seen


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


def compare_seeds(seeds):
    return [compare(generate(seed), thorough=seed % 20 == 0) for seed in seeds]


def compare_apart(seeds):
    """In a process of their own, so that a crash is reported and loses no other result."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            return process.submit(compare_seeds, seeds).result()
    except (BrokenProcessPool, insitu.Error) as error:
        if len(seeds) > 1:
            return [compare_apart([seed])[0] for seed in seeds]
        return [collections.Counter({"programs": 1, f"FAULT: {error}": 1})]


def generated(first):
    for start in itertools.count(first, BATCH):
        seeds = range(start, start + BATCH)
        yield from zip((f"seed {seed}" for seed in seeds), compare_apart(seeds), strict=True)


def report(title, results, count=None):
    """Stops once `count` programs have been judged."""
    total = collections.Counter()
    for name, seen in results:
        print(name, file=sys.stderr, flush=True)
        total.update(seen)
        for line in faults(seen):
            print(f"{name}: {line}", flush=True)
        if total["programs"] == count:
            break
    print(f"{title}:", *(f"  {count:5} {key}" for key, count in sorted(total.items())), sep="\n")
    return bool(faults(total))


if __name__ == "__main__":
    wanted = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    first_seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    failed = report("generated programs", generated(first_seed), wanted)
    paths = sorted(CASES.glob("*.relax"))
    failed |= report("cases", ((path.stem, compare(case(path))) for path in paths))
    sys.exit(failed)
