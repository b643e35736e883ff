"""A call of each Relax operator, with arguments that leave it as little to do as they can.

In a template, `{v}` is a float32 tensor with the shape `{shape}`, of rank `{rank}` and `{n}`
elements. PLACEHOLDERS gives the rest.
"""

import math


def each(names, arguments):
    return [f"R.{name}({arguments})" for name in names.split()]


def ones(rank):
    return f'R.ones({(1,) * rank}, "float32")'


def spatial(names, arguments=""):
    """The operators of each of 1 to 3 spatial dimensions. `#` is that number."""
    return [
        f"R.nn.{name.replace('#', str(d))}({{image{d}}}, {arguments.replace('#', ones(d + 2))})"
        for name in names.split()
        for d in (1, 2, 3)
    ]


PLACEHOLDERS = {
    "zero": 'R.const(0, "float32")',
    "one": 'R.const(1, "float32")',
    "unit": 'R.const([1], "float32")',
    "small": "R.sigmoid(R.tanh({v}))",
    "int": 'R.astype(R.tanh({v}) * R.const(3.3, "float32"), "int32")',
    "int0": 'R.const(0, "int32")',
    "int1": 'R.const(1, "int32")',
    "truth": 'R.greater({v}, R.const(0.1234, "float32"))',
    "flat": "R.reshape({v}, ({n},))",
    "row": "R.reshape({v}, (1, {n}))",
    "column": "R.reshape({v}, ({n}, 1))",
    "image1": "R.reshape({v}, (1, 1, {n}))",
    "image2": "R.reshape({v}, (1, 1, 1, {n}))",
    "image3": "R.reshape({v}, (1, 1, 1, 1, {n}))",
    "first": 'R.const([0], "int64")',
    "all": 'R.const({positions}, "int64")',
}

# These keep the shape and the dtype, and take symbolic sizes.
ALIKE = [
    *each("abs negative floor ceil round trunc sign sin cos atan asinh erf tanh sigmoid", "{v}"),
    *each("nn.relu nn.relu6 nn.silu nn.gelu nn.gelu_tanh nn.selu nn.softplus", "{v}"),
    *each("exp sinh cosh tan asin acos atanh sqrt rsqrt log square", "{small}"),
    *each("add subtract", "{v}, {zero}"),
    *each("multiply divide", "{v}, {one}"),
    *each("maximum minimum log_add_exp", "{v}, {v}"),
    "R.grad.no_grad({v})",
    *each("zeros_like ones_like memory.view memory.ensure_zero_offset", "{v}"),
    *each("sum prod min max mean", "{v}, axis=[], keepdims=True"),
    "R.concat(({v},), axis=0)",
    *each("reshape broadcast_to collapse_sum_to", "{v}, {shape}"),
    *each("zeros ones", '{shape}, "float32"'),
    "R.grad.end_checkpoint(R.grad.start_checkpoint({v}))",
    "R.acosh(R.exp({small}))",
    "R.power({small}, {one})",
    "R.atan2({v}, {one})",
    "R.add({zero}, {v})",
    'R.multiply({v}, R.ones((), "float32"))',
    "R.nn.leakyrelu({v}, alpha=1.0)",
    'R.clip({v}, T.float32("-inf"), T.float32("inf"))',
    'R.where(R.const(True, "bool"), {v}, {v})',
    'R.astype({v}, "float32")',
    'R.memory.view({v}, dtype=R.dtype("float32"))',
    "R.collapse_sum_like({v}, {v})",
    "R.full({shape}, {one})",
    "R.full_like({v}, {one})",
    "R.permute_dims({v}, {axes})",
    "R.tile({v}, [1])",
    "R.repeat({v}, 1, axis=0)",
    "R.squeeze({v}, axis=[])",
    "R.expand_dims({v}, axis=[])",
    "R.nn.dropout({v}, 0.0)[0]",
    "R.layout_transform({v}, lambda {names}: ({names},))",
    *(
        f'R.nn.pad({{v}}, {{no_padding}}, "{mode}")'
        for mode in ("constant", "reflect", "replicate", "circular")
    ),
]

# These give as many float32 elements, in another shape.
RESHAPED = [
    *each("flatten squeeze", "{v}"),
    *each("nn.batch_flatten permute_dims nn.softmax nn.log_softmax sort", "{column}"),
    *each("sum prod min max mean variance std cumsum cumprod flip", "{row}, axis=0"),
    "R.median({row}, axis=[0])[0]",
    "R.topk({column}, k=1)[0]",
    "R.stack(({v},), axis=0)",
    "R.stack(({v},), axis={rank})",
    "R.split({row}, 1, axis=0)",
    "R.split({flat}, [{n}], axis=0)[0]",
    "R.concat(({flat}, R.strided_slice({flat}, [0], [0], [0])), axis=0)",
    "R.strided_slice({flat}, [0], [0], [{n}], [1])",
    "R.strided_slice({row}, [0], [0], [1], [2])",
    "R.repeat({v}, 1)",
    "R.meshgrid(({flat}, {unit}))[0]",
    "R.tril({row}, k={n})",
    "R.triu({row}, k=0)",
    "R.take({flat}, {all}, axis=0)",
    "R.take({row}, {first}, axis=0)",
    'R.take({row}, {first}, axis=0, mode="clip")',
    "R.take({row}, R.prim_value(0), axis=0)",
    "R.gather_elements({flat}, {all})",
    'R.gather_nd({row}, R.const([[0]], "int64"))',
    "R.index_tensor({row}, ({first},))",
    "R.index_put({flat}, ({all},), {flat})",
    "R.scatter_elements({flat}, {all}, {flat})",
    'R.scatter_nd({row}, R.const([[0]], "int64"), {row})',
    "R.slice_scatter(R.negative({flat}), {flat}, 0, {n}, 1)",
    'R.reverse_sequence({row}, R.const([1], "int64"))',
    'R.einsum(({row},), "ij->ij")',
    'R.einsum(({row},), "ij->ji")',
    'R.einsum(({row},), "ij->j")',
    *each("matmul linear", f"{{column}}, {ones(2)}"),
    "R.outer({flat}, {unit})",
    "R.nn.prelu({column}, {unit})",
    *spatial("conv#d conv#d_transpose", "#"),
    *spatial("max_pool#d avg_pool#d", "1"),
    "R.nn.adaptive_avg_pool1d({image1}, {n})",
    "R.nn.adaptive_avg_pool2d({image2})",
    "R.nn.adaptive_avg_pool3d({image3})",
    *(
        f'R.image.resize2d({{image2}}, (1, {{n}}), method="{method}", '
        f'coordinate_transformation_mode="{mode}", rounding_method="{rounding}")'
        for method, mode, rounding in [
            ("nearest_neighbor", "asymmetric", "floor"),
            ("nearest_neighbor", "asymmetric", ""),
            ("nearest_neighbor", "half_pixel", "round"),
            ("linear", "half_pixel", "round"),
        ]
    ),
    'R.image.resize3d({image3}, (1, 1, {n}), method="nearest_neighbor", '
    'coordinate_transformation_mode="asymmetric", rounding_method="floor")',
    'R.image.grid_sample(R.reshape({v}, (1, {n}, 1, 1)), R.zeros((1, 2, 1, 1), "float32"))',
    "R.nn.batch_norm({column}, {unit}, {unit}, {unit}, {unit}, axis=1, training=False)[0]",
    "R.nn.batch_norm({row}, {flat}, {flat}, {flat}, R.abs({flat}), axis=1, training=False)[1]",
    "R.nn.layer_norm({column}, {unit}, {unit}, axes=[1], epsilon=1.0)",
    "R.nn.rms_norm({column}, {unit}, epsilon=1.0)",
    "R.nn.group_norm({image1}, {unit}, {unit}, 1, 1, [2], epsilon=1.0)",
    "R.nn.instance_norm({image1}, {unit}, {unit}, 1, [2], epsilon=1.0)",
    f"R.nn.attention({ones(4)}, {ones(4)}, {{image2}})",
    f"R.nn.attention_bias({ones(4)}, {ones(4)}, {{image2}}, {ones(4)})",
    'R.nn.nll_loss({column}, R.zeros(({n},), "int64"), reduction="none")',
    'R.dequantize(R.quantize({v}, {one}, R.const(0, "int8")), {one}, R.const(0, "int8"))',
    "R.eye(1, {n})",
    "R.eye_like({row})",
    'R.hamming_window({n}, True, 1.0, 0.0, "float32")',
    'R.one_hot(R.zeros(({n},), "int64"), R.prim_value(T.float32(1)), '
    "R.prim_value(T.float32(0)), 1)",
    "R.reshape({v}, R.ShapeExpr([{n}]))",
]

# These give as many elements, of another dtype.
CONVERTED = [
    *each("isnan isinf isfinite", "{v}"),
    *each("equal not_equal less less_equal greater greater_equal", "{v}, {v}"),
    *each("logical_and logical_or logical_xor", "{truth}, {truth}"),
    *each("bitwise_or bitwise_xor left_shift right_shift", "{int}, {int0}"),
    *each("floor_divide floor_mod mod", "{int}, {int1}"),
    *each("floor ceil round trunc bitwise_not", "{int}"),
    *each("argmin argmax argsort", "{row}, axis=0"),
    "R.logical_not({truth})",
    "R.bitwise_and({int}, {int})",
    "R.bucketize({v}, {unit})",
    'R.memory.view(R.memory.view({v}, dtype="int32"), dtype="float32")',
    "R.arange({n})",
]

# These give a few elements, which are added to `{v}`.
SUMMED = [
    "R.size({v})",
    "R.shape_to_tensor(R.shape([{n}]))",
    "R.shape_to_tensor(R.shape_of({v}))",
    "R.shape_to_tensor(R.tensor_to_shape({first}))",
    "R.nn.cross_entropy_with_logits({small}, {small})",
    'R.image.affine_grid(R.ones((1, 2, 3), "float32"), (2, 2))',
]

# These take several bindings, which `; ` separates. `{t}` is a name that is free.
STEPPED = [
    *(
        f"{{t}} = {{{source}}}; R.reshape(R.layout_transform({{t}}, lambda {map_}), {{shape}})"
        for source, map_ in [
            ("flat", "i: (i // {n}, i % {n})"),
            ("flat", "i: (i // {factor}, i % {factor})"),
            ("flat", "i: (i % {factor}, i // {factor})"),
            ("row", "i, j: (j, i)"),
            ("row", "i, j: (i * {n} + j,)"),
        ]
    ),
    *(
        f'{{t}} = R.match_cast({call}, R.Tensor(({{n}},), "float32")); R.reshape({{t}}, {{shape}})'
        for call in [
            'R.dynamic_strided_slice({flat}, {first}, R.const([{n}], "int64"), R.const([1], "int64"))',
            'R.unique(R.arange(0, {n}, 1, "float32"))',
        ]
    ),
    '{t} = R.match_cast(R.nonzero({unit}), R.Tensor((1, 1), "int64")); R.reshape(R.take({row}, {t}, axis=0), {shape})',
]

TEMPLATES = [
    *STEPPED,
    *ALIKE,
    *(f"R.reshape({call}, {{shape}})" for call in RESHAPED),
    *(f'R.reshape(R.astype({call}, "float32"), {{shape}})' for call in CONVERTED),
    *(f'R.add({{v}}, R.sum(R.astype({call}, "float32")))' for call in SUMMED),
]

# No call of these gives a tensor that TVM can build.
LEFT_OUT = {
    "R.ExternFunc",
    "R.builtin.stop_lift_params",
    "R.ewise_fma",
    "R.nn.pixel_shuffle",
    "R.null_value",
    "R.stop_lift_params",
    "R.str",
    "R.wrap_param",
}


def fill(template, name, shape, spelt_shape, free_name):
    """The call's bindings, of which the last is only an expression."""
    rank, count = len(shape), math.prod(shape)
    basics = {
        "v": name,
        "t": free_name,
        "shape": f"R.shape({spelt_shape})",
        "rank": rank,
        "n": count,
        "factor": shape[-1],
        "positions": list(range(count)),
        "axes": list(range(rank)),
        "names": ", ".join(f"i{d}" for d in range(rank)),
        "no_padding": [0] * 2 * rank,
    }
    others = {key: text.format(**basics) for key, text in PLACEHOLDERS.items()}
    return template.format(**basics, **others).split("; ")
