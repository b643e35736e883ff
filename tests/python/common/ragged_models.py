"""Small random sequence models, with and without state, and calls of unequal sizes for them."""

import random

import numpy as np
from onnx import numpy_helper
from onnx_models import parse

WIDTHS = (8, 24, 33, 64, 96, 200)
LENGTHS = (1, 1, 2, 3, 7, 20, 45, 130)
WORDS = 40


class RaggedModel:
    """Embeds `ids`, and passes [batch, count, width] through a few layers, some of which carry."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.pick = self.random.choice
        self.weights, self.ports, self.carry = {}, [], {}
        self.batch, self.count = self.pick(["b", 1, 2]), self.pick(["n", "n", "n", 1, 3])
        self.width = self.pick(WIDTHS)
        self.x = "x0"
        table = self.weight(WORDS, self.width)
        self.text = [f"words = Gather({table}, ids)  x0 = Add(words, noise)"]
        self.noise_width = self.width
        kinds = [self.dense] * 4 + [self.gated, self.quantized, self.norm, self.attention]
        kinds += [self.convolution, self.centred, self.branch, self.positions]
        if seed % 2:
            kinds += [self.cache, self.total] * 2
        layers = [self.pick(kinds) for _ in range(self.random.randint(1, 4))] + [self.dense]
        if seed % 2:
            layers.insert(self.random.randrange(len(layers)), self.pick([self.cache, self.total]))
        for number, layer in enumerate(layers, 1):
            self.text.append(layer().replace("$x", self.x).replace("$", f"l{number}_"))
            self.x = f"l{number}_y"

    def model(self):
        shape = f"{self.batch}, {self.count}"
        inputs = [f"int64[{shape}] ids", f"float[{shape}, {self.noise_width}] noise", *self.ports]
        outputs = ", ".join([self.x, *self.carry.values()])
        model = parse(f"g ({', '.join(inputs)}) => ({outputs}) {{ {'  '.join(self.text)} }}")
        arrays = [numpy_helper.from_array(x, name) for name, x in self.weights.items()]
        model.graph.initializer.extend(arrays)
        return model

    def options(self):
        bounds = {"past": 512} if any("past" in port for port in self.ports) else {}
        return {"carry": self.carry, "max_dims": bounds}

    def call(self, batch):
        """`batch` counts where the model leaves it open, since a state keeps its own."""
        count = self.pick(LENGTHS) if self.count == "n" else self.count
        shape = (batch if self.batch == "b" else self.batch, count)
        noise = self.numbers.standard_normal((*shape, self.noise_width), np.float32)
        return {"ids": self.numbers.integers(0, WORDS, shape), "noise": noise}

    def constant(self, array):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(array)
        return name

    def weight(self, *shape):
        scale = np.float32(shape[0] ** -0.5)
        return self.constant(self.numbers.standard_normal(shape, np.float32) * scale)

    def widen(self):
        before, self.width = self.width, self.pick(WIDTHS)
        return before, self.width

    def dense(self):
        product = f"$p = MatMul($x, {self.weight(*self.widen())})"
        return f"{product}  $s = Add($p, {self.weight(self.width)})  $y = {self.function()}($s)"

    def function(self):
        return self.pick(["Tanh", "Relu", "Gelu", "Sigmoid", "Identity", "Softmax", "Sin"])

    def gated(self):
        hidden = self.pick([48, 384, 1100])
        gate, up = self.weight(self.width, hidden), self.weight(self.width, hidden)
        return f"""$g = MatMul($x, {gate})  $f = {self.function()}($g)  $u = MatMul($x, {up})
          $h = Mul($f, $u)  $d = MatMul($h, {self.weight(hidden, self.width)})  $y = Add($x, $d)"""

    def quantized(self):
        """Its scale is taken over a whole call, and must stay that call's own."""
        codes = self.constant(self.numbers.integers(-64, 64, self.widen(), np.int8))
        return f"""$q, $s, $z = DynamicQuantizeLinear($x)  $i = MatMulInteger($q, {codes}, $z)
          $f = Cast<to = 1>($i)  $t = Mul($s, {self.constant(np.float32(0.004))})  $y = Mul($f, $t)"""

    def norm(self):
        return f"$y = LayerNormalization($x, {self.weight(self.width)}, {self.weight(self.width)})"

    def attention(self, keys="$x"):
        return f"""$q = MatMul($x, {self.weight(self.width, self.width)})
          $k = Transpose<perm = [0, 2, 1]>({keys})  $s = MatMul($q, $k)  $p = Softmax($s)
          $y = MatMul($p, {keys})"""

    def convolution(self):
        before, after = self.widen()
        taps = self.pick([1, 3])
        return f"""$t = Transpose<perm = [0, 2, 1]>($x)
          $c = Conv<pads = [{taps // 2}, {taps // 2}]>($t, {self.weight(after, before, taps)})
          $y = Transpose<perm = [0, 2, 1]>($c)"""

    def centred(self):
        mean = f"$m = ReduceMean($x, {self.constant([1])})"
        return f"{mean}  $c = Sub($x, $m)  $y = MatMul($c, {self.weight(*self.widen())})"

    def positions(self):
        table = self.weight(max(LENGTHS), self.width)
        return f"""$n = Shape<start = 1, end = 2>($x)  $t = Slice({table}, {self.constant([0])}, $n)
          $p = MatMul($x, {self.weight(self.width, self.width)})  $y = Add($p, $t)"""

    def branch(self):
        first, second = (self.weight(self.width, self.width) for _ in range(2))
        return f"""$s = ReduceSum<keepdims = 0>(noise)  $c = Less($s, {self.constant(np.float32(0))})
          $y = If($c) <then_branch = a () => ($a) {{ $a = MatMul($x, {first}) }},
                       else_branch = b () => ($b) {{ $t = Tanh($x)  $b = MatMul($t, {second}) }}>"""

    def carried(self, length):
        name = f"state{len(self.ports)}"
        self.ports.append(f"float[{self.batch}, {length}, {self.width}] {name}")
        self.carry[name] = f"next_{name}"
        return name

    def cache(self):
        past = self.carried("past")
        return f"next_{past} = Concat<axis = 1>({past}, $x)  {self.attention(f'next_{past}')}"

    def total(self):
        """A state of a fixed shape, which is overwritten and so cannot be taken back."""
        before = self.carried(1)
        return f"""$m = ReduceMean($x, {self.constant([1])})  next_{before} = Add({before}, $m)
          $y = Add($x, next_{before})"""
