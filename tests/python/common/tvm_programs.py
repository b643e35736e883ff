"""Seeded Relax programs that TVM builds, dense in views, tuples, constants and degenerate calls."""

import collections
import math
import random
import re
import textwrap
from dataclasses import dataclass

import numpy as np
from tvm_copy_kernels import copy_kernel
from tvm_degenerate_calls import ALIKE, TEMPLATES, fill

SYMBOLIC_SIZE = 5  # The value of `n`. No fixed dimension has it, so it marks the symbolic ones.


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple


@dataclass(frozen=True)
class Program:
    text: str
    inputs: dict


def spell(shape, symbol="n"):
    def size(d):
        return str(d) if d % SYMBOLIC_SIZE else f"{spell_multiple(d, symbol)}"

    return "[" + ", ".join(map(size, shape)) + "]"


def spell_multiple(d, symbol):
    return (
        symbol if d == SYMBOLIC_SIZE else f"{symbol} * {spell([d // SYMBOLIC_SIZE], symbol)[1:-1]}"
    )


def is_fixed(*sizes):
    return all(d % SYMBOLIC_SIZE for d in sizes)


def tensor_type(shape, symbol="n"):
    return f'R.Tensor({spell(shape, symbol)}, dtype="float32")'


class Generator:
    """Each `make_` method gives an expression and its shape, or None if it does not apply."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        shape = self.random.choice([(4, 4), (2, 6), (3, 4), (1, 8), (2, 2, 3), (5, 4), (8,)])
        self.inputs = [Value("x", shape), Value("y", shape)]
        self.values = list(self.inputs)
        self.lines = []
        self.pairs = []
        self.count = 0
        self.kernels = []
        # Seeds in a row take the templates in turn, so that each is soon met.
        self.next_template = TEMPLATES[seed % len(TEMPLATES)]

    def pick(self, shape=None):
        fitting = [v for v in self.values if shape in (None, v.shape)]
        return self.random.choice(fitting[-3:] if self.random.random() < 0.6 else fitting)

    def axis(self, v):
        return self.random.randrange(len(v.shape))

    def make_unary(self, v):
        op = self.random.choice(["tanh", "nn.relu", "negative", "sigmoid", "nn.silu", "abs"])
        return f"R.{op}({v.name})", v.shape

    def make_binary(self, v):
        op = self.random.choice(["add", "subtract", "multiply", "add", "multiply", "maximum"])
        operands = self.random.sample([v.name, self.pick(v.shape).name], 2)
        return f"R.{op}({operands[0]}, {operands[1]})", v.shape

    def make_nested(self, v):
        return f"R.tanh({v.name} + {self.pick(v.shape).name}) * {v.name}", v.shape

    def make_scalar(self, v):
        op, number = self.random.choice(
            [("multiply", 1), ("add", 0), ("multiply", -0.5), ("add", 1)]
        )
        return f'R.{op}({v.name}, R.const({number}, "float32"))', v.shape

    def make_constant(self, v):
        if not is_fixed(*v.shape):
            return f'R.ones(R.shape({spell(v.shape)}), "float32")', v.shape
        numbers = [self.random.randint(-8, 8) / 4 for _ in range(math.prod(v.shape))]
        return f'R.reshape(R.const({numbers}, "float32"), R.shape({spell(v.shape)}))', v.shape

    def make_disguised_view(self, v):
        forms = [
            f'R.astype({v.name}, "float32")',
            f"R.broadcast_to({v.name}, R.shape({spell(v.shape)}))",
            f"R.concat(({v.name},), axis=0)",
            f"R.squeeze(R.expand_dims({v.name}, axis=[0]), axis=[0])",
            f"R.reshape(R.flatten({v.name}), R.shape({spell(v.shape)}))",
            f"R.memory.ensure_zero_offset(R.memory.view({v.name}, R.shape({spell(v.shape)})))",
            f"R.match_cast({v.name}, {tensor_type(v.shape)})",
            f"({v.name}, x)[0]",
            f"cls.first({v.name}, y)",
            v.name,
        ]
        form = self.random.choice(forms)
        return None if "cls." in form and v.shape != self.inputs[0].shape else (form, v.shape)

    def make_reshape(self, v):
        shape = self.random.choice([(math.prod(v.shape),), v.shape[::-1], (1, *v.shape)[-3:]])
        if math.prod(shape) != math.prod(v.shape):
            return None
        return f"R.reshape({v.name}, R.shape({spell(shape)}))", shape

    def make_transpose(self, v):
        return f"R.permute_dims({v.name})", v.shape[::-1]

    def make_flip(self, v):
        return f"R.flip({v.name}, axis={self.axis(v)})", v.shape

    def resized(self, v, axis, size):
        return (*v.shape[:axis], size, *v.shape[axis + 1 :])

    def make_slice(self, v):
        axis = self.axis(v)
        begin, step = self.random.choice([(0, 1), (1, 1), (0, 2), (1, 2)])
        size = len(range(begin, v.shape[axis], step))
        if not is_fixed(v.shape[axis], size):
            return None
        sliced = f"R.strided_slice({v.name}, [{axis}], [{begin}], [{v.shape[axis]}], [{step}])"
        return sliced, self.resized(v, axis, size)

    def make_split(self, v):
        axis = self.axis(v)
        if v.shape[axis] % 2 or not is_fixed(v.shape[axis]):
            return None
        halves = self.bind(f"R.split({v.name}, 2, axis={axis})")
        shape = self.resized(v, axis, v.shape[axis] // 2)
        self.pairs.append((halves, shape))
        return f"{halves}[{self.random.randrange(2)}]", shape

    def make_tuple(self, v):
        self.pairs.append((self.bind(f"({v.name}, {self.pick(v.shape).name})"), v.shape))
        return f"R.nn.relu({v.name})", v.shape

    def make_use_of_tuple(self, _):
        if not self.pairs:
            return None
        name, shape = self.random.choice(self.pairs)
        if self.random.random() < 0.5 or math.prod(shape) > 48:
            return f"{name}[{self.random.randrange(2)}]", shape
        return f"R.concat({name}, axis=0)", (2 * shape[0], *shape[1:])

    def make_update(self, v):
        axis = self.axis(v)
        size = v.shape[axis]
        if size < 2 or not is_fixed(*v.shape):
            return None
        head = f"R.strided_slice({self.pick(v.shape).name}, [{axis}], [0], [{size - 1}])"
        return f"R.slice_scatter({v.name}, {head}, 1, {size}, 1, axis={axis})", v.shape

    def make_reduction(self, v):
        op, axis = self.random.choice(["sum", "max"]), self.axis(v)
        return f"R.subtract({v.name}, R.{op}({v.name}, axis=[{axis}], keepdims=True))", v.shape

    def make_softmax(self, v):
        return f"R.nn.softmax({v.name}, axis={self.axis(v)})", v.shape

    def make_matmul(self, v):
        if len(v.shape) != 2 or v.shape[0] > 8:
            return None
        product = f"R.matmul({v.name}, R.permute_dims({self.pick(v.shape).name}))"
        return f"R.tanh({product})", (v.shape[0], v.shape[0])

    def make_take(self, v):
        axis = self.axis(v)
        indices = [self.random.randrange(v.shape[axis]) for _ in range(3)]
        taken = f'R.take({v.name}, R.const({indices}, "int64"), axis={axis})'
        return taken, self.resized(v, axis, 3)

    def make_where(self, v):
        condition = f'R.greater({v.name}, R.const(0.1234, "float32"))'
        return f"R.where({condition}, {v.name}, {self.pick(v.shape).name})", v.shape

    def make_degenerate_call(self, v):
        template = self.random.choice(ALIKE)
        if is_fixed(*v.shape):
            template, self.next_template = self.next_template, self.random.choice(TEMPLATES)
        *steps, call = fill(template, v.name, v.shape, spell(v.shape), f"t{self.count}")
        self.lines += steps
        return self.tempt(call, v.shape)

    def make_copy_kernel(self, v):
        if not is_fixed(*v.shape):
            return None
        name = f"copy{len(self.kernels)}"
        text, shape = copy_kernel(self.random, name, v.shape)
        self.kernels.append(text)
        return self.tempt(f"R.call_tir(cls.{name}, ({v.name},), {tensor_type(shape)})", shape)

    def make_late_reader(self, v):
        """Fusion may move `early` to after a write over `v`."""
        early = self.bind(f"R.negative({v.name})")
        written = self.bind(f"R.nn.relu({v.name})")
        return f"R.maximum({early}, R.nn.softmax({written}))", v.shape

    def tempt(self, expression, shape):
        """Mostly, a call that could overwrite the value follows it."""
        if self.random.random() < 0.25:
            return expression, shape
        name = self.bind(expression)
        call = self.random.choice(["R.nn.relu({0})", "R.nn.silu({0})", "R.add({0}, {0})"])
        return call.format(name), shape

    def bind(self, expression):
        self.count += 1
        self.lines.append(f"v{self.count} = {expression}")
        return f"v{self.count}"

    def add_binding(self, maker=None):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += [self.make_binary] * 8 + [self.make_unary, self.make_disguised_view] * 4
        makers += [self.make_degenerate_call, self.make_copy_kernel] * 4
        while (made := (maker or self.random.choice(makers))(self.pick())) is None:
            pass
        self.values.append(Value(self.bind(made[0]), made[1]))

    def dataflow_block(self):
        before = list(self.values)
        count = self.random.randint(3, 6)
        degenerate = self.random.randrange(count)
        for step in range(count):
            self.add_binding(self.make_degenerate_call if step == degenerate else None)
        *earlier, last = self.values[len(before) :]
        mentions = collections.Counter(re.findall(r"\w+", " ".join(self.lines)))
        # A damaged value shows only in a result, so few are left unused.
        kept = [v for v in earlier if self.random.random() < (0.8, 0.15)[mentions[v.name] > 1]]
        outputs = [*kept, last]
        lines = ["with R.dataflow():", *(f"    {line}" for line in self.lines)]
        lines.append(f"    R.output({', '.join(v.name for v in outputs)})")
        self.lines, self.pairs, self.values = [], [], before + outputs
        return lines

    def branch(self):
        v = self.pick()
        taken = self.random.choice([v.name, f'R.astype({v.name}, "float32")', f"R.tanh({v.name})"])
        other = self.make_binary(v)[0]
        self.values.append(Value("chosen", v.shape))
        return ["if c:", f"    chosen = {taken}", "else:", f"    chosen = {other}"]

    def program(self):
        shape = self.inputs[0].shape
        body = ["cls = Module"] + ([] if is_fixed(*shape) else ["n = T.int64()"])
        body += self.dataflow_block()
        if self.random.random() < 0.15:
            body += self.branch()
            body += self.dataflow_block()
        returned = [
            v.name for v in self.values[2:] if v is self.values[-1] or self.random.random() < 0.9
        ]
        body.append(f"return ({', '.join(returned)},)")
        given = tensor_type(shape, '"n"')
        text = "\n".join(
            [
                "@I.ir_module",
                "class Module:",
                *(textwrap.indent(kernel, "    ") for kernel in self.kernels),
                "    @R.function(private=True)",
                f"    def first(p: {given}, q: {given}):",
                "        return p",
                "",
                "    @R.function",
                f'    def main(c: R.Tensor((), dtype="bool"), x: {given}, y: {given}):',
                *(f"        {line}" for line in body),
                "",
            ]
        )
        numbers = np.random.default_rng(self.random.getrandbits(32))
        inputs = {"c": np.array(self.random.random() < 0.5)}
        inputs |= {name: numbers.uniform(-2, 2, shape).astype(np.float32) for name in "xy"}
        return Program(text, inputs)


def generate(seed):
    return Generator(seed).program()
