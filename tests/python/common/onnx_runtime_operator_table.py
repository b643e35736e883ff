"""Nodes that ONNX Runtime's optimisers and quantisers write: operator, inputs and attributes."""

import itertools

import ml_dtypes
import numpy as np
from onnx_models import floats, normal

CASES = {}


def case(operator, *arrays, **attributes):
    CASES[f"{operator}-{len(CASES)}"] = (operator, arrays, {"domain": "com.microsoft"} | attributes)


def codes(*shape, dtype=np.uint8):
    """Within 7 bits of the middle, since ONNX Runtime's sums of products saturate on AVX2."""
    signed = np.clip(normal(*shape) * 25, -63, 63)
    return (signed + 128 * (dtype == np.uint8)).astype(dtype)


def scale_and_zero(scale, offset=0, dtype=np.uint8):
    return np.float32(scale), dtype(offset + 128 * (dtype == np.uint8))


IMAGE, FILTERS = normal(2, 4, 5, 7), normal(6, 2, 3, 3)
for activation, parameters in [
    ("Relu", None), ("Tanh", None), ("Sigmoid", None), ("LeakyRelu", [0.3]), ("Clip", [-1.0, 2.0]),
    ("HardSigmoid", [0.3, 0.4]),
]:  # fmt: skip
    case("FusedConv", IMAGE, FILTERS, normal(6), group=2, strides=[1, 2], activation=activation,
         activation_params=parameters)  # fmt: skip
case("FusedConv", IMAGE, FILTERS, None, normal(2, 6, 5, 7), group=2, pads=[1] * 4)
case("FusedConv", IMAGE, FILTERS, normal(6), normal(2, 6, 3, 5), group=2, activation="Relu")

for activation, parameters in [
    ("Relu", {}), ("Tanh", {}), ("Sigmoid", {}), ("Softplus", {}), ("Softsign", {}),
    ("LeakyRelu", {"alpha": 0.3}), ("Elu", {"alpha": 0.7}), ("ThresholdedRelu", {"alpha": 0.5}),
    ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}), ("Selu", {"alpha": 1.5, "gamma": 1.1}),
]:  # fmt: skip
    case("FusedGemm", normal(3, 5), normal(4, 5), normal(4), transB=1, alpha=0.5, beta=2.0,
         activation=activation, **{f"activation_{k}": v for k, v in parameters.items()})  # fmt: skip

case("TransposeMatMul", normal(2, 5, 3), normal(5, 4), transA=1)
case("FusedMatMul", normal(5), normal(4, 5), transA=1, transB=1)
case("FusedMatMul", normal(4, 2, 3, 5), normal(2, 3, 5, 6), transBatchA=1)
case("FusedMatMul", normal(5, 2, 3, 4), normal(6, 2, 3, 5), transBatchA=1, transBatchB=1, transA=1,
     transB=1, alpha=0.3)  # fmt: skip

IDS, KINDS = np.int32([[3, 1, 4], [1, 5, 8]]), np.int32([[0, 0, 1], [0, 1, 1]])
WORDS, PLACES, NORM = normal(9, 8), normal(7, 8), [normal(8), normal(8) ** 2]
case("EmbedLayerNormalization", IDS, None, WORDS, PLACES, None, *NORM, outputs=2)
for positions in (np.int32([[2, 0, 6]]), IDS // 2, None):
    case("EmbedLayerNormalization", IDS, KINDS, WORDS, PLACES, normal(2, 8), *NORM, 1 - KINDS,
         positions, outputs=3, epsilon=1e-3, mask_index_type=1)  # fmt: skip

TOKENS, PROJECTION = normal(2, 3, 8), [normal(8, 24) / 3, normal(24)]
MASKS = [None, np.int32([3, 1]), np.int32([3, 2, 1, 0]), 1 - KINDS, np.int32([np.tri(3)] * 2)]
for mask, causal in itertools.product(MASKS, [0, 1]):
    case("Attention", TOKENS, *PROJECTION, mask, num_heads=2, unidirectional=causal)
case("Attention", TOKENS, *PROJECTION, np.int32([0, 2]), num_heads=2, mask_filter_value=-3.0)
case("Attention", TOKENS, *PROJECTION, KINDS, None, normal(1, 2, 3, 3), num_heads=2, scale=0.2,
     qkv_hidden_sizes=[6, 6, 12], do_rotary=0, past_present_share_buffer=0)  # fmt: skip
case("Attention", TOKENS, *PROJECTION, np.int32([[0, 1, 1, 1, 1], [1] * 5]), normal(2, 2, 2, 2, 4),
     outputs=2, num_heads=2, unidirectional=1)  # fmt: skip
case("MultiHeadAttention", TOKENS, normal(2, 2, 5, 4), normal(2, 2, 5, 4) ** 2, normal(24),
     num_heads=2)  # fmt: skip
for mask in (MASKS[1], *MASKS[3:]):
    case("MultiHeadAttention", TOKENS, -TOKENS, TOKENS**2, None, mask, normal(2, 1, 3, 3),
         num_heads=2)  # fmt: skip

GROUPED = [normal(1, 4, 16), -normal(1, 4, 16), normal(1, 4, 16) ** 2, None, None]
case("GroupQueryAttention", *GROUPED, np.int32([3]), np.int32(4), outputs=3, num_heads=1,
     kv_num_heads=1, causal=1, qk_output=0, sliding_window_cache=0, k_quant_type="NONE",
     v_quant_type="NONE", kv_cache_bit_width=0, qk_norm_epsilon=1e-6, smooth_softmax=-1)  # fmt: skip
for queries, keys, past in [(1, 7, 0), (4, 7, 0), (4, 2, 0), (1, 2, 3), (3, 5, 2)]:
    case("MultiHeadAttention", normal(1, queries, 16), normal(1, keys, 16), -normal(1, keys, 16),
         None, None, None, *[normal(1, 2, past, 8)] * (2 * bool(past)), outputs=3, num_heads=2,
         unidirectional=1)  # fmt: skip
case("GroupQueryAttention", *GROUPED, np.int32([3]), np.int32(4), normal(9, 8), normal(9, 8),
     np.int64([[2, 3, 4, 5]]), outputs=3, num_heads=1, kv_num_heads=1, softcap=-1.0)  # fmt: skip
case("Attention", *[normal(1, 2, 3, 8)] * 3, domain="", opset=23, softcap=-1.0)
for depth, zeros in [(64, None), (40, None), (64, normal(8, 2))]:
    case("MatMulNBits", normal(2, depth), codes(8, 2, 16), normal(8, 2) / 8, zeros,
         np.int32(np.arange(depth) % 2), K=depth, N=8, block_size=32)  # fmt: skip
case("MatMulNBits", normal(2, 32), codes(2, 1, 16), normal(2), K=32, N=2, block_size=32,
     weight_prepacked=0)  # fmt: skip

WEIGHT, STEPS = codes(8, 24, dtype=np.int8), abs(normal(24)) / 100 + np.float32(0.01)
for step, zero in [(np.float32(0.02), None), (STEPS, codes(24, dtype=np.int8) // 16)]:
    case("DynamicQuantizeMatMul", TOKENS, WEIGHT, step, zero, normal(24))
    case("MatMulIntegerToFloat", codes(2, 3, 8), WEIGHT, np.float32(0.03), step, np.uint8(120),
         zero, normal(24))  # fmt: skip
    case("QAttention", codes(2, 3, 8), WEIGHT, normal(24), np.float32(0.03), step, MASKS[1],
         np.uint8(120), zero, num_heads=2)  # fmt: skip
TABLES = [codes(9, 8), codes(7, 8), codes(2, 8), codes(8), codes(8)[::-1]]
case("QEmbedLayerNormalization", IDS, KINDS, *TABLES, 1 - KINDS, *STEPS[:5], *codes(5), outputs=2)
for bits in (2, 4, 8):
    for zeros in (None, codes(9, (3 * bits + 7) // 8)):
        case("GatherBlockQuantized", codes(9, 6 * bits), -IDS, normal(9, 3), zeros, bits=bits,
             block_size=16, constants=[0])  # fmt: skip
for dtype, axis in itertools.product([ml_dtypes.int4, ml_dtypes.uint4], [0, 1]):
    for zeros in (None, codes(9, 3).astype(dtype)):
        case("GatherBlockQuantized", codes(9, 37).astype(dtype), IDS, normal(9, 3), zeros,
             gather_axis=axis, block_size=16, constants=[0] if zeros is None else [0, 3])  # fmt: skip
LEFT = [codes(3, 8), *scale_and_zero(0.03, -5)]
case("QGemm", *LEFT, WEIGHT, *scale_and_zero(0.02, 1, np.int8), alpha=0.5)
case("QGemm", *LEFT, WEIGHT.T, STEPS, codes(24, dtype=np.int8) // 16, np.int32(normal(24) * 500),
     *scale_and_zero(0.05, 3), transB=1)  # fmt: skip

for dtype in (np.int8, np.uint8):
    X = [codes(2, 4, 5, 7, dtype=dtype), *scale_and_zero(0.043, -5, dtype)]
    ROW = [codes(7, dtype=dtype), *scale_and_zero(0.029, 9, dtype)]
    OUT = scale_and_zero(0.0171, 3, dtype)
    case("QuantizeLinear", IMAGE, *OUT)
    case("DequantizeLinear", X[0], STEPS[:4], codes(4, dtype=dtype), axis=1)
    case("QLinearAdd", *X, *ROW, *OUT)
    case("QLinearMul", *X, *ROW, *OUT)
    case("QLinearSigmoid", *X, *OUT)
    case("QLinearLeakyRelu", *X, *OUT, alpha=0.2)
    case("QLinearWhere", IMAGE > 0, *X, *ROW, *OUT)
    case("QLinearConcat", *OUT, *X, X[0], *ROW[1:], axis=2)
    case("NhwcMaxPool", X[0], kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 1])
    for opset in (11, 13):
        case("QLinearSoftmax", *X, *scale_and_zero(1 / 256, -128, dtype), axis=2, opset_=opset)
    for last in (0, 1):
        case("QLinearGlobalAveragePool", *X, *OUT, channels_last=last)
        case("QLinearAveragePool", *X, *OUT, channels_last=last, kernel_shape=[2, 3], pads=[1] * 4)
    for counts in (0, 1):
        case("QLinearAveragePool", *X, *OUT, kernel_shape=[2, 3], strides=[2, 3], ceil_mode=1,
             count_include_pad=counts)  # fmt: skip
    case("QLinearConv", *X, codes(6, 7, 2, 3, dtype=np.int8), STEPS[:6], np.zeros(6, np.int8),
         *scale_and_zero(0.2, 0, dtype), np.int32(normal(6) * 99), channels_last=1)  # fmt: skip
case("QLinearSigmoid", X[0], X[1], None, floats(0.004), None)

CACHED = [*GROUPED[:3], normal(1, 1, 5, 16), -normal(1, 1, 5, 16), np.int32([8]), np.int32(9)]
CACHED[0] = normal(1, 4, 32)
SINKS, HIDDEN = [None] * 4 + [floats([0.5, 200])], normal(1, 1, 4, 9)
HIDDEN[:, :, 1] = -np.inf
for more, attributes in [
    ([], {"causal": 0}), ([], {"smooth_softmax": 1}), (SINKS, {"smooth_softmax": 1}),
    ([None] * 4 + [floats([-np.inf, -200])], {}), ([None] * 3 + [HIDDEN, normal(2)], {}),
    ([], {"local_window_size": 1}), (SINKS, {"local_window_size": 3, "softcap": 2.0}),
]:  # fmt: skip
    case("GroupQueryAttention", *CACHED, *more, outputs=3, num_heads=2, kv_num_heads=1,
         **attributes)  # fmt: skip

PLACES = np.arange(24).reshape(3, 2, 4) * 5 % 9
for layout, interleaved in [(0, 0), (1, 0), (1, 1)]:
    case("MRotaryEmbedding", normal(2, 4, 48), PLACES, normal(9, 8), -normal(9, 8) / 2, num_heads=2,
         rotary_embedding_dim=16, mrope_section=[4, 3, 1], mrope_layout=layout,
         interleaved=interleaved)  # fmt: skip

for length, dilation in [(1, 1), (5, 1), (2, 3)]:
    case("CausalConvWithState", normal(2, 6, length), normal(6, 1, 3), normal(6),
         normal(2, 6, 2 * dilation), outputs=2, dilation=dilation, activation="silu")  # fmt: skip
case("CausalConvWithState", normal(2, 6, 2), normal(6, 1, 4), outputs=2, ndim=1, state_window=0)
case("CausalConvWithState", normal(2, 5, 2, 3), normal(6, 1, 3), None, normal(2, 2, 2, 3),
     outputs=2, channels_last=1)  # fmt: skip

for rule, length, (queries, keys, values), decays, rates in [
    ("linear", 3, (4, 2, 2), 2, 2), ("gated", 3, (2, 2, 2), 16, 2), ("delta", 3, (4, 1, 2), 2, 1),
    ("gated_delta", 1, (2, 2, 4), 4, 4), ("gated_delta", 5, (2, 1, 4), 32, 4),
]:  # fmt: skip
    case("LinearAttention", normal(2, length, 8 * queries), -normal(2, length, 8 * keys) / 3,
         normal(2, length, 5 * values), normal(2, values, 8, 5), -abs(normal(2, length, decays)),
         abs(normal(2, length, rates)) / 3, outputs=2, q_num_heads=queries, kv_num_heads=values,
         update_rule=rule, state_window=0)  # fmt: skip
case("LinearAttentionGate", normal(2, 3, 4) * 40, normal(4), -abs(normal(4)), normal(2, 3, 4),
     outputs=2)  # fmt: skip
case("LinearAttentionGate", normal(2, 3, 4), normal(4), -abs(normal(4)))
case("GatedRMSNorm", normal(2, 3, 32) / 300, normal(8), -normal(2, 3, 32))
case("GatedRMSNorm", normal(3, 8), normal(8), -normal(3, 8), activation="sigmoid", epsilon=0.5)
case("GatedAdd", normal(2, 3, 8), -normal(2, 3, 8) / 3, normal(2, 3, 1))

DELTA_STATE = normal(2, 4, 5, 8)
case("GatedDeltaNet", normal(6, 2, 8), -normal(6, 2, 8) / 3, normal(6, 4, 5), None,
     -abs(normal(6, 4)), abs(normal(6, 4)) / 3, DELTA_STATE, outputs=2)  # fmt: skip
case("GatedDeltaNet", normal(2, 3, 52), None, None, None, normal(2, 3, 4, 8), normal(2, 3, 4),
     DELTA_STATE, normal(4), normal(4, 8), outputs=2, gate_activation="kda", qk_l2_norm=1,
     beta_activation="sigmoid")  # fmt: skip
case("GatedDeltaNet", normal(2, 3, 2, 8) / 1e4, -normal(2, 3, 2, 8) / 1e6, normal(2, 3, 4, 5), None,
     normal(2, 3, 4), normal(2, 3, 4), DELTA_STATE, normal(4), -normal(4), outputs=2, scale=0.7,
     gate_activation="softplus", beta_activation="sigmoid", qk_l2_norm=1)  # fmt: skip
