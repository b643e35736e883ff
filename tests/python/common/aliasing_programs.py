"""Seeded Relax programs that are dense in views, tuples, branches and donation.

usage: aliasing_programs.py FOLDER COUNT      writes them as cases, for memory_test to follow
"""

import math
import random
import sys
from pathlib import Path
from typing import NamedTuple

MOST_ELEMENTS = 96


class Value(NamedTuple):
    text: str
    shape: tuple


class Generator:
    """Each `make_` method takes a value and gives an expression over it, and its shape."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        shape = self.random.choice([(4, 4), (2, 6), (3, 3), (12,), (2, 2, 4), (1, 5), (2, 17)])
        self.inputs = [Value("x", shape), Value("y", shape)]
        self.values = list(self.inputs)
        self.lines = []
        self.depth = 0
        self.count = 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def emit(self, line):
        self.lines.append(" " * (8 + 4 * self.depth) + line)

    def bind(self, text, shape=None):
        name = self.name()
        self.emit(f"{name} = {text}")
        if shape is not None and math.prod(shape) <= MOST_ELEMENTS and len(shape) <= 4:
            self.values.append(Value(name, tuple(shape)))
        return name

    def pick(self):
        return self.random.choice(self.values[-3:] if self.random.random() < 0.7 else self.values)

    def like(self, shape):
        fitting = [v for v in self.values if math.prod(v.shape) == math.prod(shape)]
        if not fitting:
            numbers = [self.random.randint(-8, 8) / 4 for _ in range(math.prod(shape))]
            fitting = [Value(f'R.const({numbers}, "float32")', (len(numbers),))]
        v = self.random.choice(fitting[-4:])
        if v.shape == tuple(shape):
            return v.text
        return self.bind(f"R.reshape({v.text}, R.shape({list(shape)}))", shape)

    def axis(self, v):
        return self.random.randrange(len(v.shape))

    def some_slice(self, v):
        axis = self.axis(v)
        begin = self.random.randrange(v.shape[axis])
        end = self.random.randint(begin + 1, v.shape[axis])
        step = self.random.choice([1, 1, 2])
        return axis, begin, end, step, resized(v.shape, axis, len(range(begin, end, step)))

    def make_unary(self, v):
        return f"R.{self.random.choice(['nn.relu', 'negative', 'tanh', 'abs'])}({v.text})", v.shape

    def make_binary(self, v):
        name = self.random.choice(["add", "subtract", "maximum"])
        return f"R.{name}({v.text}, {self.like(v.shape)})", v.shape

    def make_softmax(self, v):
        return f"R.nn.softmax({v.text}, axis={self.axis(v)})", v.shape

    def make_product(self, v):
        square = self.like((v.shape[-1], v.shape[-1])) if v.shape[-1] <= 6 else None
        if square is None:
            return f"R.multiply({v.text}, R.tanh({self.like(v.shape)}))", v.shape
        return f"R.matmul(R.tanh({v.text}), R.tanh({square}))", v.shape

    def make_reshape(self, v):
        count, axis = math.prod(v.shape), self.axis(v)
        rows = self.random.choice([d for d in range(1, count + 1) if count % d == 0])
        skipped = self.random.randrange(min(count, 3))
        as_bytes = f'R.shape([{count - skipped}]), R.dtype("float32"), R.prim_value({4 * skipped})'
        choices = [
            (f"R.flatten({v.text})", (count,)),
            (f"R.reshape({v.text}, R.shape([{rows}, {count // rows}]))", (rows, count // rows)),
            (f"R.expand_dims({v.text}, axis=[{axis}])", (*v.shape[:axis], 1, *v.shape[axis:])),
            (f"R.memory.view({v.text}, {as_bytes})", (count - skipped,)),
            (f"R.memory.ensure_zero_offset({v.text})", v.shape),
            (f'R.astype({v.text}, dtype="float32")', v.shape),
        ]
        return self.random.choice(choices)

    def make_reorder(self, v):
        order = self.random.sample(range(len(v.shape)), len(v.shape))
        choices = [
            (f"R.permute_dims({v.text}, axes={order})", [v.shape[d] for d in order]),
            (f"R.flip({v.text}, axis={order[0]})", v.shape),
            (f"R.broadcast_to({v.text}, R.shape({[2, *v.shape]}))", (2, *v.shape)),
        ]
        return self.random.choice(choices)

    def make_slice(self, v):
        axis, begin, end, step, shape = self.some_slice(v)
        return f"R.strided_slice({v.text}, [{axis}], [{begin}], [{end}], [{step}])", shape

    def make_update(self, v):
        axis, begin, end, step, shape = self.some_slice(v)
        part = self.like(shape)
        return f"R.slice_scatter({v.text}, {part}, {begin}, {end}, {step}, axis={axis})", v.shape

    def make_split(self, v):
        axis = self.axis(v)
        if v.shape[axis] % 2:
            return self.make_slice(v)
        halves = self.bind(f"R.split({v.text}, indices_or_sections=2, axis={axis})")
        shape = resized(v.shape, axis, v.shape[axis] // 2)
        self.values.append(Value(f"{halves}[1]", shape))
        return self.make_unary(Value(f"{halves}[0]", shape))

    def make_concat(self, v):
        axis = self.axis(v)
        parts = [v.text, *(self.like(v.shape) for _ in range(self.random.randint(1, 2)))]
        self.random.shuffle(parts)
        shape = resized(v.shape, axis, v.shape[axis] * len(parts))
        return f"R.concat({self.bind(spell_tuple(parts))}, axis={axis})", shape

    def make_tuple(self, v):
        other = self.pick()
        nested = self.bind(f"({other.text}, ({v.text}, {other.text}))")
        self.values.append(Value(f"{nested}[1][0]", v.shape))
        return self.make_unary(v)

    def make_branch(self, v):
        if self.depth == 2:
            return self.make_binary(v)
        other, result = self.pick(), self.name()
        for head in (f"if {self.random.choice('cd')}:", "else:"):
            self.emit(head)
            outer = list(self.values)
            self.depth += 1
            self.grow(self.random.randint(0, 3))
            self.emit(f"{result} = {spell_tuple([self.like(v.shape), self.like(other.shape)])}")
            self.depth -= 1
            self.values = outer
        self.values.append(Value(f"{result}[1]", other.shape))
        return f"{result}[0]", v.shape

    def grow(self, count):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += [self.make_unary, self.make_binary, self.make_binary, self.make_reshape]
        for _ in range(count):
            self.bind(*self.random.choice(makers)(self.pick()))

    def program(self):
        self.grow(self.random.randint(4, 12))
        results = [self.values[-1].text]
        results += [self.pick().text for _ in range(self.random.randint(0, 2))]
        # A result that is reduced leaves its operand to the arena.
        results = [f"R.sum({r}, axis=[0])" if self.random.random() < 0.3 else r for r in results]
        self.emit(f"return {spell_tuple(results)}")
        donated = [v.text for v in self.inputs if self.random.random() < 0.4]
        parameters = [f'{v.text}: R.Tensor({v.shape}, dtype="float32")' for v in self.inputs]
        parameters += [f'{name}: R.Tensor((), dtype="bool")' for name in "cd"]
        head = [
            f"# donate: {' '.join(donated)}",
            "@I.ir_module",
            "class Module:",
            "    @R.function",
        ]
        return "\n".join([*head, f"    def main({', '.join(parameters)}):", *self.lines, ""])


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def spell_tuple(items):
    return f"({', '.join(items)},)"


def generate(seed):
    return Generator(seed).program()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(int(sys.argv[2])):
        (folder / f"{seed}.relax").write_text(generate(seed))
