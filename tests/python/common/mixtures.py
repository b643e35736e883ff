"""Mixtures of experts with seeded weights, in ONNX Runtime's operators."""

import numpy as np
from onnx_models import one_node

SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def mixture(experts=6, width=64, hidden=32, bits=0, block=0, zeros=False, dtype=np.float32, **more):
    """A MoE, or with `bits` a QMoE, of any count of tokens. It takes "x0" and the scores "x1"."""
    random = np.random.default_rng(0)
    fused = 2 if more.get("activation_type") == "swiglu" else 1
    arrays, zero_points = [np.zeros((1, width), dtype), np.zeros((1, experts), dtype)], []
    for columns, depth in (fused * hidden, width), (width, hidden):
        groups = (experts, columns, depth // block) if block else (experts, columns)
        if bits:
            arrays.append(random.integers(0, 256, (experts, columns, depth * bits // 8), np.uint8))
            arrays.append(dtype(random.uniform(0.2, 0.5, groups) / 2**bits))
            packed = (*groups[:-1], -(-groups[-1] * bits // 8))
            zero_points.append(random.integers(0, 256, packed, np.uint8) if zeros else None)
        else:
            arrays.append(dtype(random.standard_normal((experts, columns, depth)) / 8))
        arrays.append(dtype(random.standard_normal((experts, columns))))
    if bits:
        arrays += [None] * 3 + zero_points
        more |= {"expert_weight_bits": bits, "block_size": block or None}
    stored = [i for i, array in enumerate(arrays) if i > 1 and array is not None]
    if more.pop("has_shares", False):
        arrays += [None, arrays[1]]
    name = "QMoE" if bits else "MoE"
    model, _ = one_node(name, *arrays, domain="com.microsoft", constants=stored, **{"k": 2} | more)
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = "tokens"
    return model


def tokens_for(model, count):
    random, inputs = np.random.default_rng(count), {}
    for port in model.graph.input:
        kind = port.type.tensor_type
        values = random.standard_normal((count, kind.shape.dim[1].dim_value))
        dtype = np.float32 if kind.elem_type == 1 else np.float16
        inputs[port.name] = dtype(abs(values) if port.name == "x14" else values)
    return inputs
