"""Generates programs of views, in-place operations and branches, and compares them with eager mode.

Usage: view_programs.py FIRST_SEED COUNT

Each line is tried on real tensors as it is written, and kept if eager mode accepts it. A write whose
result would depend on the order of its elements is given a copy of its operand.
"""

import gc
import math
import random
import sys
import textwrap
from typing import NamedTuple

import torch

import insitu.torch

ELEMENTS = 48
PROGRAMS_IN_A_GRAPH = 10


class Program(NamedTuple):
    text: str
    dtype: torch.dtype
    inputs: list
    """Each is the number of a buffer, a shape, strides and an offset."""
    parameters: frozenset = frozenset()
    """The positions of the inputs that are a `Parameter`."""

    def arguments(self):
        buffers = [(torch.arange(ELEMENTS) * (k + 3) % 17 - 8).to(self.dtype) for k in range(3)]
        inputs = [buffers[k].as_strided(*layout) for k, *layout in self.inputs]
        for k in self.parameters:
            inputs[k] = torch.nn.Parameter(inputs[k], self.dtype.is_floating_point)
        return buffers, inputs

    def function(self, cond):
        names = {"torch": torch, "cond": cond}
        exec(self.text, names)
        return names["program"]


def python_cond(condition, if_true, if_false, operands):
    """What `torch.cond` means. In eager mode that one would itself call Dynamo."""
    return (if_true if condition else if_false)(*operands)


def random_input(rng, buffer):
    shape = [rng.choice([1, 2, 2, 3, 3, 4]) for _ in range(rng.randint(1, 3))]
    strides, reach = [0] * len(shape), rng.choice([1, 1, 1, 2])
    for d in rng.sample(range(len(shape)), len(shape)):
        strides[d], reach = reach, reach * shape[d] + rng.choice([0, 0, 0, 1])
    span = 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
    if span > ELEMENTS:
        return random_input(rng, buffer)
    return buffer, shape, strides, rng.randint(0, min(ELEMENTS - span, 6))


def bytes_of(x):
    """The address of each byte of each element."""
    width = x.element_size()
    every = torch.arange(x.untyped_storage().nbytes()) + x.untyped_storage().data_ptr()
    strides = [stride * width for stride in x.stride()]
    found = every.as_strided([*x.shape, width], [*strides, 1], x.storage_offset() * width)
    return found.flatten().tolist()


class Writer:
    def __init__(self, rng, inputs, depth=0):
        self.rng = rng
        self.depth = depth
        """How many branches the lines are within."""
        self.tensors = {f"x{k}": x for k, x in enumerate(inputs)}
        self.lines = []

    def pick(self):
        names = list(self.tensors)
        return self.rng.choice(names + names[-3:])

    def attempt(self, statement):
        names = {"torch": torch, "cond": python_cond, **self.tensors}
        try:
            exec(statement, names)
        except (RuntimeError, IndexError):
            return
        self.lines.append(statement)
        self.tensors = {name: x for name, x in names.items() if torch.is_tensor(x)}

    def define(self, expression):
        self.attempt(f"x{len(self.tensors)} = {expression}")

    def dimension(self, x):
        d = self.rng.randrange(max(x.dim(), 1))
        return d, [*x.shape, 1][d]

    def view(self, name, x):
        rng = self.rng
        (d, size), (e, _) = self.dimension(x), self.dimension(x)
        first, before = rng.randint(0, max(size - 1, 0)), ":, " * d
        shape = [rng.randint(1, 3) for _ in range(2)]
        strides = [rng.randint(0, 5) for _ in shape]
        part = rng.choice([n for n in (1, 2, 3, 4) if x.numel() % n == 0])
        other_type = rng.choice(["int16", "int32", "int64", "uint8"])
        return name + rng.choice([
            f"[{before}{first}:]", f"[{before}:{first + 1}]", f"[{before}{first % 2}::2]",
            f"[{before}{first}]", f"[{before}None]", f"[{before}{first}:{rng.randint(0, size)}]",
            f".transpose({d}, {e})", f".permute({rng.sample(range(x.dim()), x.dim())})",
            f".view({part}, -1)", f".reshape(-1, {part})", ".flatten()", ".contiguous()",
            ".squeeze()", ".detach()", f".expand({[2, *x.shape]})",
            f".diagonal({rng.randint(-1, 1)}, {d}, {e})", f".unfold({d}, 2, {rng.randint(1, 2)})",
            f".chunk(2, {d})[-1]", f".unbind({d})[{first}]", f".split(2, {d})[0]",
            f".as_strided({shape}, {strides})", f".as_strided({shape}, {strides}, {rng.randint(0, 4)})",
            *[f".view(torch.{other_type})"] * (0 if x.is_floating_point() else 3),
        ])  # fmt: skip

    def operand(self, target):
        """An expression that broadcasts to the target, and is often a view of the same bytes."""
        for _ in range(20):
            name = self.pick()
            x = self.tensors[name]
            expression = self.rng.choice([name, self.view(name, x), self.pure(name, x)])
            try:
                value = eval(expression, {"torch": torch, **self.tensors})
                spread = value.expand(target.shape)
            except (RuntimeError, IndexError):
                continue
            if value.dtype != target.dtype:
                return f"{expression}.to({target.dtype})"
            if value.numel() == 0 or target.numel() == 0:
                return expression
            written, read = bytes_of(target), bytes_of(spread)
            is_ordered = written != read and not set(written).isdisjoint(read)
            return f"{expression}.clone()" if is_ordered else expression
        return f"torch.ones({list(target.shape)}, dtype={target.dtype})"

    def pure(self, name, x):
        d, _ = self.dimension(x)
        return self.rng.choice([
            f"({name} + 1)", f"(-{name})", f"{name}.clone()", f"{name}.flip({d})",
            f"{name}.roll(1, {d})", f"{name}.sum({d}, keepdim=True, dtype={x.dtype})",
            f"torch.cat([{name}, {name}], {d})",
        ])  # fmt: skip

    def write(self, name, x):
        if x.numel() > 0 and len(set(bytes_of(x))) < x.nbytes:
            return
        rng, other = self.rng, self.operand(x)
        d, size = self.dimension(x)
        before, at = ":, " * d, rng.randrange(max(size, 1))
        self.attempt(rng.choice([
            f"{name}.add_({other})", f"{name}.sub_({other})", f"{name}.copy_({other})",
            f"{name} += {other}", f"{name}[...] = {other}",
            # Dynamo refuses an `out` that is not contiguous.
            *[f"torch.maximum({name}, {other}, out={name})"] * x.is_contiguous(),
            f"{name}.mul_(2)", f"{name}.neg_()", f"{name}.fill_({rng.randint(0, 9)})",
            f"{name}.clamp_(0, 5)", f"{name}.masked_fill_({other} > 0, 7)", f"{name}.tril_()",
            f"{name}.add_({name}.flip({d}))", f"{name}.cumsum_({d})", f"{name}[{before}{at}] = 3",
            f"{name}[{before}1:] = {name}[{before}:-1].clone()",
            f"{name}[{before}:-1] += {name}[{before}1:] * 2",
            f"{name}[{before}torch.tensor([{at}])] += 1",
            f"{name}[{name} > 2] = 1" if x.dim() > 0 else f"{name}.zero_()",  # Dynamo needs a rank.
            f"{name}.index_fill_({d}, torch.tensor([{at}]), 4)",
        ]))  # fmt: skip

    def branch(self, name, x):
        """Each side is written against a copy of the operand's storage, so both are known to run."""
        functions = []
        for side in ("first", "second"):
            copy = x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())  # fmt: skip
            inner = Writer(self.rng, [copy], self.depth + 1)
            for _ in range(self.rng.randint(0, 3)):
                inner.step(1)
            result = f"return x0.sum(dtype={x.dtype}) + {inner.pick()}.sum().to({x.dtype})"
            body = textwrap.indent("\n".join([*inner.lines, result]), "    ")
            functions.append(f"def {side}(x0):\n{body}\n")
        condition = f"{self.pick()}.sum() > {self.rng.randint(-4, 4)}"
        call = f"x{len(self.tensors)} = cond({condition}, first, second, ({name},))"
        self.attempt("".join(functions) + call)

    def restride(self, name, x):
        (d, _), (e, _) = self.dimension(x), self.dimension(x)
        self.attempt(name + self.rng.choice([f".transpose_({d}, {e})", f".unsqueeze_({d})"]))

    def step(self, input_count):
        name = self.pick()
        x, draw = self.tensors[name], self.rng.random()
        if draw < 0.4:
            self.define(self.view(name, x))
        elif draw < 0.53:
            self.define(self.pure(name, x))
        elif draw < 0.59 and self.depth < 2:
            self.branch(name, x)
        elif draw < 0.97:
            self.write(name, x)
        elif not any(x is self.tensors[f"x{k}"] for k in range(input_count)):
            self.restride(name, x)


@torch.no_grad()
def generate(seed, overlaps):
    rng = random.Random(seed)
    dtype = rng.choice([torch.float32, torch.int32])
    count = rng.randint(2 if overlaps else 1, 3)
    inputs = [random_input(rng, rng.choice([0, 0, 0, 1]) if overlaps else k) for k in range(count)]
    parameters = frozenset(k for k in range(count) if rng.random() < 0.25)
    writer = Writer(rng, Program("", dtype, inputs, parameters).arguments()[1])
    names = ", ".join(writer.tensors)
    length = rng.randint(3, 8)
    while len(writer.lines) < length:
        writer.step(count)
    results = ", ".join(writer.pick() for _ in range(rng.randint(1, 3)))
    body = textwrap.indent("\n".join([*writer.lines, f"return [{results}]\n"]), "    ")
    return Program(f"def program({names}):\n{body}", dtype, inputs, parameters)


def observe(buffers, inputs, results):
    """All that a caller can tell: values, strides, offsets, and which tensors share a storage."""
    tensors = [*buffers, *inputs, *results]
    storages = [x.untyped_storage()._cdata for x in tensors]
    return [
        {
            "values": x.tolist(),
            "type": (x.dtype, x.shape),
            "storage": storages.index(storage),
            "strides": [s for n, s in zip(x.shape, x.stride(), strict=True) if n > 1],
            "offset": x.storage_offset(),
        }
        if math.prod(x.shape) > 0
        else (x.dtype, x.shape)
        for x, storage in zip(tensors, storages, strict=True)
    ]


@torch.no_grad()
def differences(programs, dynamic=False, **options):
    """Compiles the programs as one graph, and describes each that differs from eager mode."""

    def all_of(cond):
        functions = [program.function(cond) for program in programs]
        return lambda arguments: [f(*xs) for f, xs in zip(functions, arguments, strict=True)]

    torch._dynamo.reset()
    options = {"strict": True, "cache": False, **options}
    compiled = torch.compile(
        all_of(torch.cond), backend="insitu", fullgraph=True, dynamic=dynamic, options=options
    )
    seen = []
    for call in (compiled, all_of(python_cond)):
        buffers, arguments = zip(*(program.arguments() for program in programs), strict=True)
        seen.append([*map(observe, buffers, arguments, call(arguments))])
    return [
        f"{program.text}{program[2:]}\n{a}\nis not\n{b}"
        for program, have, want in zip(programs, *seen, strict=True)
        for a, b in [pair for pair in zip(have, want, strict=True) if pair[0] != pair[1]][:1]
    ]


def graph_of(first):
    """Inputs may overlap in every second graph, since one overlap changes how a graph is read."""
    overlaps = first // PROGRAMS_IN_A_GRAPH % 2 == 1
    return [generate(seed, overlaps) for seed in range(first, first + PROGRAMS_IN_A_GRAPH)]


def failures(programs):
    try:
        return differences(programs)
    except (insitu.Error, torch._dynamo.exc.TorchDynamoException) as error:
        if len(programs) > 1:
            return [text for each in programs for text in failures([each])] or [repr(error)]
        return [f"{programs[0].text}{programs[0][2:]}\n{str(error)[:500]}"]


def main():
    first, count = map(int, sys.argv[1:])
    gc.freeze()  # Or each collection walks all of PyTorch.
    total = 0
    for start in range(first, first + count, PROGRAMS_IN_A_GRAPH):
        for text in failures(graph_of(start)):
            total += 1
            print(f"among the seeds from {start}:\n{text}\n", flush=True)
    print(f"{count - total} of {count} programs agree with eager mode")
    return int(total > 0)


if __name__ == "__main__":
    sys.exit(main())
