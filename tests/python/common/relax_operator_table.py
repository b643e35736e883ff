"""Calls of every graph-level Relax operator, in groups that each become one program."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

SIGNED = ("int8", "int16", "int32", "int64")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = (*FLOATS, *INTEGERS)
EVERY = (*NUMBERS, "bool")


@dataclass(frozen=True)
class Between:
    """Random numbers in [low, high). A plain shape stands for numbers of both signs."""

    low: float
    high: float
    shape: tuple


@dataclass(frozen=True)
class Group:
    """`calls` has a call a line. An input that is an array keeps its own dtype."""

    dtypes: tuple
    inputs: dict
    calls: str
    # TVM cannot build these calls, so each has a NumPy function of the inputs.
    by_numpy: dict = field(default_factory=dict)
    # The inputs whose sizes decide a rank, and so are never symbolic.
    fixed: tuple = ()


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def make_input(wanted, dtype, random):
    if isinstance(wanted, np.ndarray):
        return wanted
    if dtype == "bool":
        return random.random(wanted) < 0.5
    if not isinstance(wanted, Between):
        limit = 3 if "float" in dtype else 10
        wanted = Between(0 if dtype.startswith("u") else -limit, limit, wanted)
    return np.asarray(random.uniform(wanted.low, wanted.high, wanted.shape)).astype(
        numpy_dtype(dtype)
    )


def program(calls, inputs, symbolic=()):
    """Sizes of the inputs in `symbolic` are named after their values, but for 1."""

    def parameter(name, array):
        shape = tuple(f"n{d}" if name in symbolic and d != 1 else d for d in array.shape)
        return f'{name}: R.Tensor({shape}, "{array.dtype.name}")'

    body = [f"out{i} = {call}" for i, call in enumerate(calls)]
    body.append(f"return ({''.join(f'out{i}, ' for i in range(len(calls)))})")
    parameters = ", ".join(parameter(*item) for item in inputs.items())
    head = f"@I.ir_module\nclass Module:\n    @R.function\n    def main({parameters}):"
    return "\n        ".join([head, *body]) + "\n"


def each(names, arguments):
    return "".join(f"R.{name}({arguments})\n" for name in names.split())


def ints(values, dtype="int64"):
    return np.array(values, dtype)


def resizes():
    modes = [
        "half_pixel",
        "align_corners",
        "asymmetric",
        "pytorch_half_pixel",
        "tf_half_pixel_for_nn",
    ]
    options = [f'coordinate_transformation_mode="{mode}"' for mode in modes]
    options += [
        f'method="nearest_neighbor", rounding_method="{rounding}"'
        for rounding in ("round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "")
    ]
    options += [
        'method="cubic"',
        'method="cubic", cubic_alpha=-0.5, cubic_exclude=1',
        'roi=[0.1, 0.2, 1.3, 0.9], coordinate_transformation_mode="tf_crop_and_resize", '
        "extrapolation_value=7.0",
    ]
    return "".join(f"R.image.resize2d(x, (8, 3), {option})\n" for option in options)


def sliding_attention(q, k, v, **_):
    scores = np.einsum("bqhd,bkhd->bhqk", q, k[:, :3]) / 2
    seen = np.tri(3, dtype=bool) & ~np.tri(3, k=-2, dtype=bool)
    weights = np.exp(scores) * seen
    return np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v[:, :3])


def shuffled_pixels(x, **_):
    return np.einsum("hcijw->chiwj", x.reshape(2, 2, 2, 2, 3)).reshape(2, 4, 6)


def blocked_pointwise_convolution(blocked, packed, **_):
    return np.einsum("nchwi,ocxyij->nohwj", blocked, packed)


GROUPS = {
    "functions": Group(
        FLOATS,
        {"x": (3, 19), "y": (19,), "unit": Between(-0.9, 0.9, (19,)), "p": Between(1, 5, (19,))},
        each("floor ceil round trunc exp tanh erf sin cos atan sinh cosh asinh sigmoid", "x")
        + each("nn.silu nn.gelu nn.gelu_tanh nn.selu nn.softplus nn.leakyrelu", "x")
        + each("asin acos atanh tan", "unit")
        + each("sqrt rsqrt log acosh", "p")
        + each("atan2 log_add_exp", "x, y")
        + """
        R.power(p, x)
        R.nn.softplus(x, beta=2.0, threshold=1.0)
        R.nn.leakyrelu(x, alpha=0.25)
        R.nn.prelu(x, y)
        R.clip(x, -0.5, 1.25)
        """,
    ),
    "special values": Group(
        ("float32",),
        {"x": np.array([np.nan, np.inf, -np.inf, 0, -1.5, 2.5], "float32")},
        each("isnan isinf isfinite round abs", "x"),
        {
            "R.not_equal(x, x)": lambda x: np.isnan(x),
            "R.nn.relu(x)": lambda x: np.maximum(x, 0),
            "R.minimum(x, R.flip(x, 0))": lambda x: np.minimum(x, x[::-1]),
            "R.max(R.flip(x, 0))": lambda x: x.max(),
            "R.argmin(R.flip(x, 0))": lambda x: np.argmin(x[::-1]),
            "R.clip(x, 0, 1)": lambda x: np.clip(x, 0, 1),
            "R.sort(x)": lambda x: np.sort(x),
            'R.astype(x, "int8")': lambda x: ints([0, 127, -128, 0, -1, 2], "int8"),
        },
    ),
    "arithmetic": Group(
        NUMBERS,
        {"x": (3, 1, 19), "y": (2, 19), "p": Between(1, 5, (19,))},
        each("add subtract multiply maximum minimum", "x, y")
        + each("equal not_equal less less_equal greater greater_equal", "x, y")
        + each("divide floor_divide mod floor_mod", "x, p")
        + each("abs square nn.relu nn.relu6", "x")
        + """
        R.where(R.less(x, y), x, y)
        R.astype(p, "uint8")
        R.astype(x, "bool")
        R.astype(x, "float64")
        """,
        {"R.ewise_fma(y, y, y)": lambda y, **_: y * y + y},
    ),
    "signs": Group(
        ("float32", *SIGNED),
        {"x": (19,), "m": Between(-5, -1, (19,))},
        each("negative sign", "x") + each("divide floor_divide mod floor_mod", "x, m"),
    ),
    "bits": Group(
        INTEGERS,
        {"x": (3, 19), "y": (19,), "p": Between(0, 7, (19,))},
        each("bitwise_and bitwise_or bitwise_xor", "x, y")
        + each("left_shift right_shift", "x, p")
        + "R.bitwise_not(x)",
        {"R.power(x, p)": lambda x, p, **_: x**p},
    ),
    "logic": Group(
        ("bool",),
        {"x": (3, 19), "y": (19,)},
        each("logical_and logical_or logical_xor", "x, y") + "R.logical_not(x)",
        {
            "R.equal(x, y)": lambda x, y: x == y,
            "R.max(x, axis=0)": lambda x, y: x.any(0),
            "R.min(x, axis=0)": lambda x, y: x.all(0),
            'R.cumsum(x, 1, "int32")': lambda x, y: x.cumsum(1, "int32"),
        },
    ),
    "reductions": Group(
        NUMBERS,
        {"x": (3, 4, 5), "row": (4, 1)},
        each("sum min max argmin argmax", "x")
        + each("sum prod min max argmin argmax", "x, axis=-2, keepdims=True")
        + """
        R.sum(x, axis=[0, 2])
        R.argmax(x, keepdims=True)
        R.collapse_sum_like(x, row)
        R.collapse_sum_to(x, R.shape([3, 1, 5]))
        """,
        {
            "R.cumsum(x)": lambda x, row: x.cumsum(dtype=x.dtype),
            "R.cumsum(x, axis=1, exclusive=True)": lambda x, row: x.cumsum(1, x.dtype) - x,
            "R.cumprod(x, axis=0)": lambda x, row: x.cumprod(0, x.dtype),
        },
    ),
    "statistics": Group(
        FLOATS,
        {"x": (3, 4, 21)},
        each("mean variance std", "x")
        + each("mean variance std", "x, axis=[0, 2], keepdims=True")
        + each("nn.softmax nn.log_softmax", "x")
        + "R.nn.softmax(x, axis=0)",
    ),
    "searches": Group(
        ("float32", "int64", "int32", "bfloat16"),
        {"x": (4, 7), "edges": np.array([-2, 0, 1, 3], "float32")},
        """
        R.sort(x, axis=0)
        R.sort(x, descending=True)
        R.argsort(x)
        R.argsort(x, axis=0, descending=True, dtype="int64")
        R.topk(x, k=3)
        R.topk(x, k=1, axis=0, ret_type="indices")
        R.topk(x, k=2, largest=False, ret_type="values")
        R.median(x, axis=[1])
        R.bucketize(R.astype(x, "float32"), edges)
        R.bucketize(R.astype(x, "float32"), edges, out_int32=True, right=True)
        R.nonzero(R.nn.relu(x))
        R.unique(x)
        """,
        {"R.median(x)": lambda x, edges: np.sort(x, None)[13]},
    ),
    "products": Group(
        ("float32", "float64", "float16", "bfloat16", "int8", "int32", "uint64"),
        {"x": (2, 1, 3, 4), "y": (5, 4, 6), "v": (4,), "w": (6, 4), "b": (6,), "s": (4, 4)},
        """
        R.matmul(x, y)
        R.matmul(v, y)
        R.matmul(x, v)
        R.matmul(v, v)
        R.matmul(x, s, out_dtype="float32")
        R.linear(x, w, b)
        R.outer(v, b)
        R.einsum((s,), "ii")
        R.einsum((s,), "ii->i")
        R.einsum((y, w), "bij,ji->b")
        R.einsum((x, y), "...ij,...jk->...ik")
        R.einsum((w, s, v), "ij,jk,k")
        """,
    ),
    "creation": Group(
        ("float32", "bfloat16", "uint8", "int64"),
        {"x": (2, 3, 4), "m": (3, 4), "v": (2,), "u": (3,), "fill": (), "i": ints([2, -1, 0, 5])},
        each("zeros_like ones_like tril triu", "x")
        + """
        R.zeros((2, 3), "bool")
        R.ones(R.shape([2]), "int16")
        R.full((2, 3), fill)
        R.full(R.shape([2]), R.const(7, "int32"), "float64")
        R.full_like(x, fill)
        R.tril(x, k=-1)
        R.triu(x, 2)
        R.arange(5)
        R.arange(7, -3, -4, "int32")
        R.arange(0.5, 2, 0.4)
        R.eye(3)
        R.eye(2, 4, 1, "int8")
        R.eye_like(m, -1)
        R.one_hot(i, R.prim_value(T.float32(2)), R.prim_value(T.float32(-1)), 3)
        R.one_hot(i, R.prim_value(1), R.prim_value(0), 4, axis=0)
        R.meshgrid((v, u))
        R.meshgrid((v, v, u), "xy")
        R.hamming_window(5, True, 0.54, 0.46, "float32")
        R.hamming_window(1, False, 0.54, 0.46, "float32")
        """,
    ),
    "movement": Group(
        EVERY,
        {"x": (2, 8, 3), "one": (3, 1)},
        """
        R.reshape(x, (4, -1, 2))
        R.flatten(x)
        R.nn.batch_flatten(x)
        R.expand_dims(x, [0, -1])
        R.squeeze(one)
        R.permute_dims(x, [2, 0, 1])
        R.broadcast_to(one, (2, 3, 5))
        R.flip(x, 1)
        R.strided_slice(x, [1, 2], [6, -2], [0, 9], [-2, 1])
        R.split(x, 3, axis=1)
        R.split(x, [1, 5], axis=1)
        R.concat((x, x), axis=-1)
        R.stack((x, x), axis=1)
        R.tile(one, [2, 2, 3])
        R.repeat(x, 2, axis=1)
        R.repeat(one, 3)
        """
        + "".join(
            f'R.nn.pad(x, [0, 0, 3, 1, 0, 2], "{mode}", 1.0)\n'
            for mode in ("constant", "reflect", "replicate", "circular")
        ),
        {"R.nn.pixel_shuffle(R.permute_dims(x, [1, 0, 2]), 2)": shuffled_pixels},
    ),
    "indexing": Group(
        ("float32", "float16", "int8", "uint64"),
        {
            "x": (4, 5),
            "u": (2, 2),
            "rows": (2, 5),
            "i": ints([[3, 1], [3, 0]]),
            "j": ints([1, 3], "int32"),
            "far": ints([-7, 2, 9]),
            "lengths": ints([5, 1, 3, 2]),
            "ends": ints([9, -9]),
            "steps": ints([1, -2]),
        },
        """
        R.take(x, i, axis=1)
        R.take(lengths, j)
        R.take(x, far, axis=0, mode="wrap")
        R.take(x, far, axis=0, mode="clip")
        R.take(x, R.prim_value(2), axis=0)
        R.gather_elements(x, i, axis=1)
        R.gather_nd(x, i)
        R.gather_nd(rows, R.astype(R.reshape(j, (2, 1)), "int64"), batch_dims=1)
        R.index_tensor(x, (i, R.astype(j, "int64")))
        R.index_put(x, (j, j), R.sum(u, axis=0), accumulate=True)
        R.scatter_nd(x, R.reshape(j, (2, 1)), rows)
        R.scatter_nd(x, i, R.sum(u, axis=0), "max")
        R.slice_scatter(x, rows, 0, 4, 2)
        R.reverse_sequence(x, lengths)
        R.dynamic_strided_slice(x, R.astype(j, "int64"), ends, steps)
        """
        + "".join(
            f'R.scatter_elements(x, i, u, reduction="{reduction}")\n'
            for reduction in ("update", "add", "mul", "min", "max")
        ),
        {
            "R.gather_elements(x, R.negative(i))": lambda x, i, **_: x[-i, [0, 1]],
        },
        fixed=("i", "j", "ends", "steps"),
    ),
    "convolution": Group(
        ("float32", "float64", "float16", "int32"),
        {
            "x": (2, 4, 7, 6),
            "w": (6, 4, 3, 2),
            "half": (4, 2, 3, 3),
            "depth": (4, 1, 3, 3),
            "last": (2, 7, 6, 4),
            "hwio": (3, 2, 4, 5),
            "line": (2, 4, 9),
            "w1": (4, 4, 3),
            "cube": (1, 2, 3, 4, 5),
            "w3": (2, 2, 2, 3, 2),
            "blocked": (1, 2, 3, 3, 4),
            "packed": (3, 2, 1, 1, 4, 2),
        },
        """
        R.nn.conv2d(x, w)
        R.nn.conv2d(x, w, strides=(2, 1), padding=(1, 0, 2, 1), dilation=(1, 2))
        R.nn.conv2d(x, half, padding=1, groups=2)
        R.nn.conv2d(x, depth, strides=2, padding=(1, 2), groups=4, out_dtype="float32")
        R.nn.conv2d(last, hwio, padding=1, data_layout="NHWC", kernel_layout="HWIO")
        R.nn.conv1d(line, w1, strides=2, padding=(2, 1))
        R.nn.conv3d(cube, w3, padding=1)
        R.nn.conv2d_transpose(x, half)
        R.nn.conv2d_transpose(x, half, strides=2, padding=1, output_padding=1, groups=2)
        R.nn.conv2d_transpose(x, depth, strides=(3, 4), padding=(2, 0, 1, 1), dilation=(2, 1))
        R.nn.conv1d_transpose(line, w1, strides=2, output_padding=1)
        R.nn.conv3d_transpose(cube, w3, strides=2)
        """,
        {
            'R.nn.conv2d(blocked, packed, data_layout="NCHW4c", kernel_layout="OIHW4i2o", '
            'out_layout="NCHW2c")': blocked_pointwise_convolution
        },
        fixed=("w", "half", "depth", "hwio", "w1", "w3", "packed"),
    ),
    "pooling": Group(
        FLOATS,
        {"x": (2, 3, 7, 6), "line": (2, 3, 5), "cube": (1, 2, 3, 4, 5)},
        each("nn.max_pool2d nn.avg_pool2d", "x, (3, 2), strides=2, padding=1")
        + each("nn.max_pool2d nn.avg_pool2d", "x, 2, strides=(2, 3), dilation=2, ceil_mode=True")
        + each("nn.max_pool2d nn.avg_pool2d", 'x, 2, padding=(1, 0, 0, 1), layout="NHWC"')
        + each("nn.max_pool1d nn.avg_pool1d", "line, 2, strides=2, padding=1, ceil_mode=True")
        + each("nn.max_pool3d nn.avg_pool3d", "cube, 2, padding=1")
        + """
        R.nn.avg_pool2d(x, 3, strides=2, padding=1, ceil_mode=True, count_include_pad=True)
        R.nn.adaptive_avg_pool2d(x, 1)
        R.nn.adaptive_avg_pool2d(x, (3, 2))
        R.nn.adaptive_avg_pool2d(x, (5, 4), layout="NHWC")
        R.nn.adaptive_avg_pool1d(line, 3)
        R.nn.adaptive_avg_pool3d(cube, 2)
        """,
    ),
    "norms": Group(
        ("float32", "float16", "bfloat16"),
        {"x": (2, 6, 3, 5), "c": (6,), "p": Between(1, 2, (6,)), "g": (3, 5), "v": (5,)},
        """
        R.nn.batch_norm(x, c, p, c, p, axis=1, training=False)
        R.nn.batch_norm(x, c, p, c, p, axis=1, center=False, momentum=0.25)
        R.nn.layer_norm(x, g, g, axes=[-2, -1])
        R.nn.layer_norm(x, c, p, axes=1, epsilon=0.5)
        R.nn.rms_norm(x, v)
        R.nn.group_norm(x, c, p, num_groups=2, channel_axis=1, axes=[2, 3])
        R.nn.group_norm(x, v, v, num_groups=5, channel_axis=3, axes=[1, 2])
        R.nn.instance_norm(x, c, p, channel_axis=1, axes=[2, 3])
        R.nn.dropout(x)
        """,
    ),
    "attention and losses": Group(
        ("float32", "float16"),
        {
            "q": (2, 3, 2, 4),
            "k": (2, 5, 2, 4),
            "v": (2, 5, 2, 6),
            "bias": (2, 1, 3, 5),
            "x": (3, 4),
            "p": Between(1, 2, (4,)),
            "t": ints([3, 0, 2]),
        },
        """
        R.nn.attention(q, k, v)
        R.nn.attention(q, k, v, bias, scale=T.float32(0.25))
        R.nn.attention(q, k, v, causal_mask="TopLeft")
        R.nn.attention(q, k, v, causal_mask="BottomRight")
        R.nn.cross_entropy_with_logits(x, x)
        R.nn.nll_loss(x, t)
        R.nn.nll_loss(x, t, p, ignore_index=2)
        R.nn.nll_loss(x, t, p, reduction="none", ignore_index=0)
        R.nn.nll_loss(x, t, reduction="sum")
        """,
        {'R.nn.attention(q, k, v, causal_mask="TopLeft", window_size=2)': sliding_attention},
    ),
    "quantisation": Group(
        ("float32",),
        {"x": (3, 4), "s": Between(0.01, 0.1, (4,)), "z": ints([1, -3, 0, 90], "int8")},
        """
        R.quantize(x, s, z)
        R.quantize(x, R.const(0.5, "float32"), R.const(3, "int8"), out_dtype="uint8")
        R.dequantize(R.astype(x, "int8"), s, z, axis=1)
        """,
    ),
    "images": Group(
        ("float32",),
        {
            "x": (2, 3, 4, 5),
            "cube": (1, 2, 2, 3, 4),
            "grid": Between(-1.3, 1.3, (2, 2, 3, 6)),
            "theta": (2, 2, 3),
        },
        resizes()
        + """
        R.image.resize2d(x, 6, layout="NHWC")
        R.image.resize3d(cube, (3, 5, 2))
        R.image.grid_sample(x, grid)
        R.image.grid_sample(x, grid, "nearest", padding_mode="border", align_corners=True)
        R.image.affine_grid(theta, (3, 4))
        """,
        fixed=("grid", "theta"),
    ),
    "empty tensors": Group(
        ("float32",),
        {"x": (3, 0), "y": (0, 4), "full": (3, 2)},
        "",
        {
            "R.matmul(x, y)": lambda x, y, full: x @ y,
            "R.sum(x, axis=1)": lambda x, **_: x.sum(1),
            "R.prod(x)": lambda x, **_: x.prod(),
            "R.nn.softmax(x)": lambda x, **_: x,
            "R.cumsum(x, axis=1)": lambda x, **_: x,
            "R.sort(y)": lambda y, **_: y,
            "R.flatten(x)": lambda x, **_: x.ravel(),
            "R.tile(x, [2, 2])": lambda x, **_: np.tile(x, 2).repeat(2, 0),
            "R.concat((x, full, x), axis=1)": lambda full, **_: full,
            "R.nn.pad(x, [0, 0, 1, 1])": lambda x, **_: np.pad(x, [(0, 0), (1, 1)]),
            "R.nonzero(y)": lambda y, **_: np.stack(y.nonzero()),
        },
    ),
}
