"""Random ONNX networks at realistic sizes, with what ONNX Runtime computes for several calls."""

import math
import random

import numpy as np
from onnx import helper, numpy_helper
from onnx_models import floats, from_onnx_runtime

CALLS = 3
MOST_ELEMENTS = 1_500_000
MOST_PRODUCTS = 1e9
CHANNELS = (1, 3, 5, 8, 16, 24, 32, 40, 64, 64, 96, 128, 200, 256)
WIDTHS = (7, 32, 48, 64, 64, 96, 128, 256, 384, 768, 1000, 3072, 4099)
BATCHES = (1, 1, 1, 2, 3)
LENGTHS = (1, 2, 7, 33, 64, 77, 128, 197, 300, 515, 1100)
SIDES = (1, 4, 7, 13, 14, 20, 28, 33, 56, 75, 112)
# What the first input may be, as the choices for each dimension, and which of those may vary.
STARTS = [
    *[((BATCHES, CHANNELS, SIDES, SIDES), (0, 2, 3))] * 5,
    *[((BATCHES, LENGTHS, WIDTHS[:-3]), (0, 1))] * 4,
    ((BATCHES, CHANNELS, LENGTHS), (0, 2)),
    ((BATCHES, CHANNELS[:8], SIDES[:4], SIDES[:7], SIDES[:7]), (0, 2, 3, 4)),
    ((LENGTHS, WIDTHS), (0,)),
]


class UnfitError(Exception):
    """The layer does not suit its input, or would be too large."""


def require(condition):
    if not condition:
        raise UnfitError


class Network:
    """A chain of layers, some of which also read an earlier one.

    A size is an array with an entry for each call, and is symbolic in the model if those differ.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.pick = self.random.choice
        self.nodes, self.weights, self.inputs = [], {}, []
        self.values = {}  # Of each input and each layer's result, an array for each call.
        self.is_symbolic = self.chance(0.65)
        self.layers = [self.first_input()]
        for _ in range(self.random.randint(2, 9)):
            self.layers.append(self.next_layer())
        extra = self.random.sample(self.layers[1:-1], self.chance(0.3))
        self.outputs = [self.layers[-1], *extra]

    def model(self):
        return self.assemble(self.nodes, self.inputs, self.outputs)

    def call(self, number):
        """The inputs and the expected outputs."""
        return tuple(
            {name: self.values[name][number] for name in names}
            for names in (self.inputs, self.outputs)
        )

    def assemble(self, nodes, inputs, outputs):
        def port(name):
            shape = [
                int(n[0]) if is_fixed(n) else "n" + "_".join(map(str, n)) for n in self.shape(name)
            ]
            dtype = helper.np_dtype_to_tensor_dtype(self.values[name][0].dtype)
            return helper.make_tensor_value_info(name, dtype, shape)

        read = {name for node in nodes for name in node.input}
        weights = [
            numpy_helper.from_array(x, name) for name, x in self.weights.items() if name in read
        ]
        results = map(helper.make_empty_tensor_value_info, outputs)
        graph = helper.make_graph(nodes, "random", list(map(port, inputs)), list(results), weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)], ir_version=10)

    def first_input(self):
        choices, may_vary = self.pick(STARTS)
        while True:
            shape = [
                self.size(sizes) if d in may_vary and self.chance(0.8) else self.pick(sizes)
                for d, sizes in enumerate(choices)
            ]
            if np.max(math.prod(shape)) <= MOST_ELEMENTS // 2:
                return self.input(*shape)

    def next_layer(self):
        kinds = [convolution] * 4 + [pointwise, product, attention, residual] * 2
        kinds += [transposed_convolution, pooling, resizing, norm, reduction, join, movement, fold]
        while True:
            nodes, inputs = len(self.nodes), len(self.inputs)
            try:
                result = self.pick(kinds)(self, self.layers[-1], self.shape(self.layers[-1]))
                return self.evaluate(result, self.nodes[nodes:])
            except UnfitError:
                del self.nodes[nodes:], self.inputs[inputs:]

    def evaluate(self, result, nodes):
        """Runs a layer, and keeps its values near 1, so that one tolerance suits every network."""
        read = sorted({name for node in nodes for name in node.input} & self.values.keys())
        model = self.assemble(nodes, read, [result])
        arrays = [
            from_onnx_runtime(model, {name: self.values[name][call] for name in read})[0]
            for call in range(CALLS)
        ]
        require(all(0 < x.size <= MOST_ELEMENTS for x in arrays))
        levels = [np.sqrt(np.mean(np.square(x))) for x in arrays]
        require(min(levels) > max(*levels, 1e-2) / 30)
        if not 0.3 < max(levels) < 3:
            factor = floats(1 / max(levels))
            result, arrays = self.node("Mul", result, factor), [x * factor for x in arrays]
        self.values[result] = arrays
        return result

    def chance(self, share):
        return self.random.random() < share

    def size(self, choices):
        if not self.is_symbolic:
            return np.full(CALLS, self.pick(choices))
        return np.array([self.pick(choices) for _ in range(CALLS)])

    def shape(self, name):
        return list(np.transpose([x.shape for x in self.values[name]]))

    def input(self, *shape, convert=floats):
        require(np.max(math.prod(shape)) <= MOST_ELEMENTS)
        name = f"x{len(self.inputs)}"
        shapes = np.transpose([np.broadcast_to(n, CALLS) for n in shape])
        self.values[name] = [convert(self.numbers.normal(size=each)) for each in shapes]
        self.inputs.append(name)
        return name

    def weight(self, *shape, fan=1):
        require(math.prod(shape) <= 3 * MOST_ELEMENTS)
        return self.numbers.standard_normal(shape, np.float32) * floats(fan**-0.5)

    def node(self, operator, *operands, **attributes):
        """An operand is a value's name, a constant or None."""
        names = []
        for operand in operands:
            if operand is None or isinstance(operand, str):
                names.append(operand or "")
            else:
                names.append(f"w{len(self.weights)}")
                self.weights[names[-1]] = np.asarray(operand)
        result = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result


def is_fixed(size):
    return len(set(size)) == 1


def fixed(size):
    require(is_fixed(size))
    return int(size[0])


def require_affordable(shape, products_for_each):
    require(np.max(math.prod(shape) * products_for_each) <= MOST_PRODUCTS)


def window(net, sizes, kernels, dilations=(1,)):
    """The attributes of a window that fits these spatial sizes."""
    require(sizes)

    def each_axis(choices):
        if net.chance(0.8):
            return [net.pick(choices)] * len(sizes)
        return [net.pick(choices) for _ in sizes]

    kernel, gaps = each_axis(kernels), each_axis(dilations)
    attributes = {"kernel_shape": kernel, "strides": each_axis((1, 1, 1, 1, 2, 2, 3))}
    if set(gaps) == {1} and min(kernel) >= max(attributes["strides"]) and net.chance(0.15):
        return attributes | {"auto_pad": net.pick(("SAME_UPPER", "SAME_LOWER"))}
    centred = [k // 2 * gap for k, gap in zip(kernel, gaps, strict=True)] * 2
    pads = net.pick(
        [centred] * 4 + [[0] * len(centred), [net.random.randint(0, p) for p in centred]]
    )
    for d, size in enumerate(sizes):
        require(size.min() + pads[d] + pads[d + len(sizes)] > (kernel[d] - 1) * gaps[d])
    return attributes | {"dilations": gaps, "pads": pads}


def grouping(net, channels):
    """The counts of groups and of output channels."""
    groups = net.pick((1, 1, 1, channels, math.gcd(channels, net.pick((2, 4, 32)))))
    return groups, net.pick(CHANNELS) if groups == 1 else channels * net.pick((1, 1, 2))


def convolution(net, x, shape):
    channels = fixed(shape[1])
    groups, outputs = grouping(net, channels)
    attributes = window(net, shape[2:], (1, 1, 3, 3, 3, 2, 5, 7), (1,) * 8 + (2, 6))
    fan = channels // groups * math.prod(attributes["kernel_shape"])
    require_affordable([shape[0], outputs, *shape[2:]], fan)
    weight = net.weight(outputs, channels // groups, *attributes["kernel_shape"], fan=fan)
    bias = net.pick((None, net.weight(outputs)))
    y = net.node("Conv", x, weight, bias, group=groups, **attributes)
    return net.node("Relu", y) if net.chance(0.4) else y


def transposed_convolution(net, x, shape):
    channels, rank = fixed(shape[1]), len(shape) - 2
    groups, outputs = grouping(net, channels)
    size, stride, pad, extra, gap = net.pick(
        ((2, 2, 0, 0, 1), (4, 2, 1, 0, 1), (3, 2, 1, 1, 1), (3, 1, 1, 0, 1), (3, 3, 0, 0, 2))
    )
    require(rank > 0)
    require_affordable(shape, outputs // groups * size**rank)
    weight = net.weight(channels, outputs // groups, *[size] * rank, fan=channels // groups)
    return net.node(
        "ConvTranspose", x, weight, net.weight(outputs), group=groups, strides=[stride] * rank,
        pads=[pad] * 2 * rank, output_padding=[extra] * rank, dilations=[gap] * rank,
    )  # fmt: skip


def pooling(net, x, shape):
    attributes = window(net, shape[2:], (2, 3, 3, 5)) | {"ceil_mode": int(net.chance(0.3))}
    if net.chance(0.5):
        return net.node("MaxPool", x, **attributes)
    return net.node("AveragePool", x, count_include_pad=net.pick((0, 1)), **attributes)


def resizing(net, x, shape):
    require(len(shape) == 4)
    mode = net.pick(("nearest", "linear", "linear", "cubic"))
    if mode == "nearest":
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        coordinates = net.pick(("half_pixel", "align_corners", "pytorch_half_pixel"))
        attributes = {"coordinate_transformation_mode": coordinates}
        if net.chance(0.3):
            sizes = [net.pick(SIDES), net.pick(SIDES)]
            require_affordable([*shape[:2], *sizes], 100)
            return net.node("Resize", x, None, None, sizes, axes=[2, 3], mode=mode, **attributes)
    scale = net.pick((2, 2, 4, 0.5, 1.5))
    require(min(shape[2].min(), shape[3].min()) * scale >= 1)
    return net.node("Resize", x, None, floats([1, 1, scale, scale]), mode=mode, **attributes)


def dense(net, x, shape, outputs):
    depth = fixed(shape[-1])
    require_affordable(shape, outputs)
    if len(shape) == 2 and net.chance(0.5):
        weight = net.weight(outputs, depth, fan=depth)
        return net.node("Gemm", x, weight, net.weight(outputs), transB=1, alpha=0.5)
    y = net.node("MatMul", x, net.weight(depth, outputs, fan=depth))
    return net.node("Add", y, net.weight(outputs)) if net.chance(0.7) else y


def swap_last(net, x, rank):
    return net.node("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])


def product(net, x, shape):
    kind, width = net.random.randrange(5), net.pick(WIDTHS)
    require_affordable(shape, 2 * width)
    require(np.max(math.prod(shape[:-1])) * width <= 4 * MOST_ELEMENTS)
    if kind == 0:  # A deep product after a wide one, as in a transformer.
        hidden = net.node(net.pick(("Gelu", "Relu")), dense(net, x, shape, width))
        return dense(net, hidden, [*shape[:-1], np.full(CALLS, width)], fixed(shape[-1]))
    if kind == 1:
        return net.node("MatMul", x, net.input(shape[-1], net.size(LENGTHS)))
    if kind == 2:  # Its depth may be symbolic.
        require_affordable(shape, shape[-1])
        require(np.max(math.prod(shape[:-2]) * shape[-1] ** 2) <= MOST_ELEMENTS)
        return net.node("MatMul", swap_last(net, x, len(shape)), net.node("Tanh", x))
    if kind == 3 and len(shape) > 2:
        depth = fixed(shape[-2])
        return net.node("MatMul", net.weight(net.pick(CHANNELS), depth, fan=depth), x)
    return dense(net, x, shape, width)


def attention(net, x, shape):
    require(len(shape) == 3)
    batch, queries, width = shape
    heads, depth = net.pick((1, 2, 4, 6)), net.pick((8, 32, 40, 64, 64, 128))
    keys, memory = queries, x
    if net.chance(0.5):
        keys = net.size((*LENGTHS, 1500, 2500, 4100))
        memory = net.input(batch, keys, width)
    require(np.max(batch * heads * queries * keys) <= 10 * MOST_ELEMENTS)

    def project(source, length, count):
        y = dense(net, source, [batch, length, width], count * depth)
        return net.node(
            "Transpose", net.node("Reshape", y, [0, 0, count, depth]), perm=[0, 2, 1, 3]
        )

    is_whole = net.chance(0.5)
    shared = net.pick((heads, math.gcd(heads, 2))) if is_whole else heads
    q, k, v = project(x, queries, heads), *(project(memory, keys, shared) for _ in "kv")
    y = (whole_attention if is_whole else attention_in_pieces)(
        net, q, k, v, batch, queries, keys, depth
    )
    return net.node("Reshape", net.node("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, heads * depth])


def seen_keys(numbers):
    """A mask that hides the first half of the keys from some rows, and all of them from a few."""
    late = np.arange(numbers.shape[-1]) >= numbers.shape[-1] // 2
    return (numbers > -0.5) & (late | (numbers[..., :1] > 0)) & (numbers[..., -1:] < 1.5)


def as_bias(numbers):
    return floats(np.where(seen_keys(numbers), numbers, -np.inf))


def whole_attention(net, q, k, v, batch, queries, keys, _depth):
    mask = counts = None
    if net.chance(0.6):
        leading = net.pick(((), (batch, 1)))
        mask = net.input(*leading, queries, keys, convert=net.pick((seen_keys, as_bias)))
    if net.chance(0.3):
        lengths = iter(keys)
        counts = net.input(
            batch, convert=lambda x: net.numbers.integers(next(lengths) + 1, size=x.shape)
        )
    attributes = {"is_causal": net.pick((0, 1)), "softcap": net.pick((0.0, 0.0, 0.0, 5.0))}
    return net.node("Attention", q, k, v, mask, None, None, counts, **attributes)


def attention_in_pieces(net, q, k, v, batch, queries, keys, depth):
    scores = net.node("Mul", net.node("MatMul", q, swap_last(net, k, 4)), floats(depth**-0.5))
    kind = net.pick(("none", "padding", "choice", "infinite"))
    if kind == "padding":
        lowest = np.finfo(np.float32).min
        mask = net.input(batch, 1, 1, keys, convert=lambda x: floats(~seen_keys(x)) * lowest)
        scores = net.node("Add", scores, mask)
    elif kind == "choice":
        scores = net.node(
            "Where", net.input(queries, keys, convert=seen_keys), scores, floats(-1e9)
        )
    elif kind == "infinite":
        scores = net.node("Add", scores, net.input(queries, keys, convert=as_bias))
    shares = net.node("Softmax", scores)
    if kind == "infinite":  # As PyTorch exports it.
        shares = net.node("Where", net.node("IsNaN", shares), floats(0), shares)
    return net.node("MatMul", shares, v)


def along(net, shape, axis):
    """A weight with an entry for each position along the axis."""
    return net.weight(fixed(shape[axis]), *[1] * (len(shape) - 1 - axis))


def pointwise(net, x, shape):
    if net.chance(0.6):
        operand = along(net, shape, net.pick((1, len(shape) - 1)))
        x = net.node(net.pick(("Add", "Mul", "PRelu")), x, operand)
    function = net.pick(
        ("Relu", "Gelu", "Tanh", "HardSwish", "LeakyRelu", "Sigmoid", "Clip", "Elu")
    )
    if function == "Clip":
        return net.node("Clip", x, floats(0), floats(6))
    y = net.node(function, x)
    return net.node("Mul", x, y) if function == "Sigmoid" else y


def norm(net, x, shape):
    kind = net.pick(
        ("Batch", "Instance", "Group", "Layer", "RMS", "pieces", "Softmax", "LogSoftmax")
    )
    if kind.endswith("Softmax"):
        return net.node(kind, x, axis=net.random.randrange(1, len(shape)))
    if kind == "pieces":
        axes = [net.pick((1, -1))]
        centred = net.node("Sub", x, net.node("ReduceMean", x, axes))
        variance = net.node("ReduceMean", net.node("Pow", centred, floats(2)), axes)
        return net.node("Div", centred, net.node("Sqrt", net.node("Add", variance, floats(0.1))))
    count = fixed(shape[-1 if kind in ("Layer", "RMS") else 1])
    operands = [net.weight(count) for _ in range({"Batch": 3, "RMS": 1}.get(kind, 2))]
    if kind == "Batch":
        operands.append(np.exp(net.weight(count)))
    require(len(shape) > 2 or kind not in ("Instance", "Group"))
    groups = {"num_groups": math.gcd(count, net.pick((4, 32)))} if kind == "Group" else {}
    return net.node(f"{kind}Normalization", x, *operands, epsilon=0.1, **groups)


def reduction(net, x, shape):
    operator = "Reduce" + net.pick(("Mean", "Mean", "Sum", "Max", "Min", "L2", "LogSumExp"))
    axes = net.random.sample(range(len(shape)), net.random.randint(1, len(shape)))
    kind = net.random.randrange(4)
    if kind == 0 and len(shape) > 2:  # Squeeze and excitation.
        gate = net.node("GlobalAveragePool", x)
        channels = fixed(shape[1])
        weight = net.weight(channels, channels, *[1] * (len(shape) - 2), fan=channels)
        return net.node("Mul", x, net.node("Sigmoid", net.node("Conv", gate, weight)))
    if kind == 1 and len(shape) - len(axes) >= 2:
        return net.node(operator, x, axes, keepdims=0)
    if kind == 2 and net.chance(0.5):
        return net.node("CumSum", x, np.int64(axes[0]), reverse=net.pick((0, 1)))
    return net.node("Sub", x, net.node(operator, x, axes))


def earlier_alike(net, shape, free_axis=None):
    """An earlier layer of this shape, but perhaps for one axis."""

    def fits(other):
        same = [
            d == free_axis or (a == b).all()
            for d, (a, b) in enumerate(zip(shape, other, strict=False))
        ]
        return len(other) == len(shape) and all(same)

    alike = [name for name in net.layers[:-1] if fits(net.shape(name))]
    require(alike)
    return net.pick(alike)


def residual(net, x, shape):
    if net.chance(0.5):
        return net.node(net.pick(("Add", "Add", "Mul", "Max")), x, earlier_alike(net, shape))
    require(len(shape) == 4)
    channels, inner = fixed(shape[1]), net.pick(CHANNELS)
    require_affordable(shape, 18 * inner)
    y = x
    for inputs, outputs in ((channels, inner), (inner, channels)):
        size = net.pick((1, 3))
        weight = net.weight(outputs, inputs, size, size, fan=inputs * size**2)
        y = net.node("Relu", net.node("Conv", y, weight, net.weight(outputs), pads=[size // 2] * 4))
    return net.node("Add", x, y)


def join(net, x, shape):
    axis = net.pick((1, 1, len(shape) - 1))
    return net.node("Concat", earlier_alike(net, shape, axis), x, axis=axis)


def movement(net, x, shape):
    rank = len(shape)
    axis, kind = net.random.randrange(1, rank), net.random.randrange(7)
    shortest = int(shape[axis].min())
    if kind == 0:
        return net.node("Transpose", x, perm=[0, *net.random.sample(range(1, rank), rank - 1)])
    if kind == 1:
        first, end, step = net.pick(((shortest // 3, 2**62, 1), (0, 2**62, 2), (-1, -(2**62), -1)))
        return net.node("Slice", x, [first], [end], [axis], [step])
    if kind == 2:
        mode = net.pick(("constant", "edge", "reflect")[: 3 if shortest > 2 else 2])
        return net.node("Pad", x, [2, 1], None, [axis], mode=mode)
    if kind == 3:
        return net.node("Tile", x, [net.pick((1, 1, 2, 3)) for _ in shape])
    if kind == 4:
        positions = net.numbers.integers(-shortest, shortest, net.pick(CHANNELS))
        return net.node("Gather", x, positions, axis=axis)
    require(rank == 4 and fixed(shape[1]) % 4 == 0)
    if kind == 5:
        return net.node("DepthToSpace", x, blocksize=2, mode=net.pick(("DCR", "CRD")))
    groups = net.node("Reshape", net.node("Unsqueeze", x, [1]), [0, 4, -1, 0, 0])
    shuffled = net.node("Transpose", groups, perm=[0, 2, 1, 3, 4])
    return net.node("Reshape", shuffled, net.node("Shape", x))


def fold(net, x, shape):
    """From an image to its tokens, or from tokens to an image."""
    if len(shape) > 3:
        return net.node("Transpose", net.node("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
    require(len(shape) == 3)
    rows = math.gcd(fixed(shape[1]), 7 * 8 * 11)
    return net.node("Reshape", swap_last(net, x, 3), [0, 0, rows, -1])
