"""Nodes with the options that ONNX's node tests leave out: operator, inputs and attributes."""

import itertools

import numpy as np
from onnx_models import floats, normal

CASES = {}


def case(operator, *arrays, **attributes):
    CASES[f"{operator}-{len(CASES)}"] = (operator, arrays, attributes)


def bytes_like(*shape, dtype=np.uint8):
    return (normal(*shape) * 40).astype(np.int8).view(dtype)


IMAGE = normal(2, 4, 5, 7)

for operator, gates, states in [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)]:
    for direction, count in [("reverse", 1), ("bidirectional", 2)]:
        weights = [
            normal(count, gates * 3, 5),
            normal(count, gates * 3, 3),
            normal(count, gates * 6),
        ]
        first = [normal(count, 2, 3)] * states
        case(operator, normal(4, 2, 5), *weights, np.int32([4, 2]), *first, outputs=1 + states,
             hidden_size=3, direction=direction)  # fmt: skip
GRU = [normal(4, 2, 5), normal(1, 9, 5), normal(1, 9, 3), normal(1, 18)]
case("GRU", *GRU, outputs=2, hidden_size=3, linear_before_reset=1, clip=0.8)
case("GRU", *GRU, outputs=2, hidden_size=3, activations=["HardSigmoid", "LeakyRelu"],
     activation_alpha=[0.3, 0.1], activation_beta=[0.4])  # fmt: skip
LSTM = [normal(4, 2, 5), normal(1, 12, 5), normal(1, 12, 3), None, None, None, None, normal(1, 9)]
case("LSTM", *LSTM, outputs=3, hidden_size=3, input_forget=1)
case("LSTM", *LSTM, outputs=3, hidden_size=3, clip=0.7)
case("LSTM", *LSTM[:4], np.int32([0, 3]), normal(1, 2, 3), -normal(1, 2, 3), outputs=3,
     hidden_size=3)  # fmt: skip

for mode, coordinates, sizes in itertools.product(
    ["nearest", "linear", "cubic"],
    ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"],
    [[2, 4, 10, 21], [2, 4, 1, 3]],
):
    case("Resize", IMAGE, None, None, sizes, mode=mode, coordinate_transformation_mode=coordinates)
for mode, scales in itertools.product(["nearest", "linear", "cubic"], [[0.7, 0.5], [1.5, 2.3]]):
    case("Resize", IMAGE, None, floats([1, 1, *scales]), mode=mode,
         coordinate_transformation_mode="align_corners")  # fmt: skip
for scales, antialias in itertools.product([[1.1, 1.1], [1.1, 1.5], [0.5, 1.1]], [0, 1]):
    case("Resize", IMAGE, None, floats([1, 1, *scales]), mode="linear", antialias=antialias)
case("Resize", IMAGE, floats([0, 0, 0.25, 0, 1, 1, 1, 1.5]), floats([1, 1, 0.7, 1.5]),
     mode="linear", coordinate_transformation_mode="tf_crop_and_resize")  # fmt: skip
for rounding in ["floor", "ceil", "round_prefer_ceil"]:
    case("Resize", IMAGE, None, floats([1, 1, 2, 1.5]), nearest_mode=rounding)
case("Resize", IMAGE, floats([]), floats([1, 1, 2, 2]), opset=11,
     coordinate_transformation_mode="tf_half_pixel_for_nn")  # fmt: skip
case("Resize", IMAGE, None, None, [2, 4, 2, 9], mode="cubic", antialias=1, exclude_outside=1)
for mode in ["nearest", "linear"]:
    case("Resize", IMAGE, floats([1, 1, 0.6, 1.7]), opset=10, mode=mode)
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 2.5], mode=mode)

for mode, outside, corners in itertools.product(
    ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]
):
    # With cubic and border, ONNX Runtime clamps the position too; PyTorch only each pixel.
    spread = 0.3 if (mode, outside) == ("cubic", "border") else 1.5
    case("GridSample", IMAGE, normal(2, 3, 4, 2) * np.float32(spread), mode=mode,
         padding_mode=outside, align_corners=corners)  # fmt: skip

BOXES = floats([[0, 0, 6, 4], [-2, 1, 3, 9], [2, 2, 2.5, 2.2]])
case("RoiAlign", IMAGE, BOXES, [1, 0, 1], output_height=2, output_width=3)
case("RoiAlign", IMAGE, BOXES, [1, 0, 1], opset=10, spatial_scale=0.5, sampling_ratio=2, mode="max")
case("MaxRoiPool", IMAGE, np.hstack([floats([[1], [0], [1]]), BOXES]), pooled_shape=[2, 3])
case("MaxRoiPool", IMAGE, floats([[1, 1, 3, 19, 7]]), pooled_shape=[3, 2], spatial_scale=0.5)
for mode in ["TF", "IDF", "TFIDF"]:
    case("TfIdfVectorizer", np.int64([[1, 2, 1, 2, 3], [3, 1, 3, 3, 2]]), mode=mode,
         min_gram_length=1, max_gram_length=2, max_skip_count=1, ngram_counts=[0, 2],
         ngram_indexes=[0, 1, 2, 3], pool_int64s=[1, 3, 1, 2, 3, 3],
         weights=[0.5, 2.0, 3.0, 4.0])  # fmt: skip
case("NonMaxSuppression", normal(2, 30, 4), normal(2, 3, 30), [5], floats([0.2]), floats([-0.3]))
case("NonMaxSuppression", abs(normal(1, 30, 4)), normal(1, 2, 30), [99], floats([0.1]),
     center_point_box=1)  # fmt: skip

for auto_pad in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
    case("Conv", IMAGE, normal(6, 2, 2, 3), normal(6), group=2, strides=[2, 2], auto_pad=auto_pad)
    case("ConvTranspose", IMAGE, normal(4, 3, 3, 4), group=2, strides=[2, 3], auto_pad=auto_pad)
    case("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad=auto_pad)
case("ConvTranspose", IMAGE, normal(4, 1, 3, 3), strides=[2, 2], output_shape=[10, 14])
case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], auto_pad="VALID", ceil_mode=1)
case("MaxUnpool", normal(1, 2, 2), [[[1, 2], [5, 8]]], [1, 2, 5], kernel_shape=[2], strides=[2])
case("Clip", floats([-np.inf, 1, np.inf]), floats(0))
case("Clip", np.array([-np.inf, 1, np.inf]), None, np.array(0.5))
case("GlobalLpPool", IMAGE, p=3)
case("LRN", IMAGE, size=3, alpha=0.5)
case("Hardmax", IMAGE, opset=11, axis=2)
case("LogSoftmax", IMAGE, opset=11)
case("Clip", IMAGE, opset=10, min=-0.5)
case("Pad", IMAGE, opset=10, pads=[0, 0, 1, -1, 0, 0, -2, 3], value=2.5)
case("Slice", IMAGE, opset=9, starts=[1, -3], ends=[99, -1], axes=[1, 3])
case("Split", IMAGE, opset=11, outputs=2, axis=-1, split=[3, 4])
case("TopK", IMAGE, opset=9, outputs=2, k=2, axis=1)
case("Squeeze", normal(1, 3, 1))
case("Gemm", normal(3, 2), normal(4, 3), normal(2, 1), transA=1, transB=1, alpha=0.5, beta=-2.0)
case("GroupNormalization", IMAGE, normal(4), normal(4), num_groups=2)
case("Det", normal(3, 5, 5))
case("Det", floats([[0, 1, 2], [0, 3, 4], [0, 5, 7]]))
case("Unique", np.int64([[2, 1], [1, 3], [2, 1], [1, 2], [1, 3]]), outputs=4, axis=0, sorted=0)
case("Range", floats(1), floats(-0.9), floats(-0.3))
case("Range", np.int64(3), np.int64(1), np.int64(2))
case("DFT", normal(2, 6, 2), np.int64(9), inverse=1)
case("DFT", normal(2, 9, 1), np.int64(7), onesided=1)
case("STFT", normal(2, 30, 1), np.int64(4), normal(8), np.int64(8))

case("MatMulInteger", bytes_like(2, 3, 5), bytes_like(5, 4), np.uint8(120), bytes_like(4))
case("ConvInteger", bytes_like(1, 2, 5, 5), bytes_like(3, 2, 3, 3), np.uint8(9), np.uint8(130),
     pads=[1, 1, 1, 1])  # fmt: skip
case("QLinearConv", bytes_like(1, 2, 5, 5), floats(0.02), np.uint8(128), bytes_like(3, 2, 3, 3),
     floats([0.01, 0.02, 0.03]), np.uint8([128] * 3), floats(0.3), np.uint8(100),
     np.int32([500, -900, 7]), pads=[1, 1, 1, 1])  # fmt: skip
case("DynamicQuantizeLinear", np.zeros(4, np.float32), outputs=3)

HEADS = [normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 8) ** 2]
# The first query sees no key, and if it is causal neither does the second.
SEEN = np.array([[0, 0, 0, 0, 0], [0, 0, 1, 1, 0], [1, 0, 1, 1, 1]], bool)
for mask, causal in itertools.product([SEEN, floats(np.where(SEEN, 0.5, -np.inf))], [0, 1]):
    case("Attention", *HEADS, mask, opset=23, is_causal=causal, outputs=4, qk_matmul_output_mode=3)
for mask, counts, causal in itertools.product([None, SEEN], [[5, 4], [0, 2]], [0, 1]):
    case("Attention", *HEADS, mask, None, None, counts, opset=24, is_causal=causal)
for pads in ([-5, 3], [3, -5], [7, -6], [-6, 2]):
    case("Pad", normal(2, 4), [0, pads[0], 1, pads[1]], np.float32(9))
for size in ([2, 1, 1, 3], [2, 1, 2, 1]):
    case("AffineGrid", normal(2, 2, 3), size, align_corners=1)
STATISTICS = [normal(4, 5, 7), -normal(4, 5, 7), normal(4, 5, 7) ** 3, normal(4, 5, 7) ** 2]
case("BatchNormalization", IMAGE, *STATISTICS, opset=8, spatial=0)


def contributed(operator, *arrays, **attributes):
    case(operator, *arrays, domain="com.microsoft", **attributes)


TOKENS = normal(2, 3, 32)
ANGLES = [np.cos(normal(9, 8)), np.sin(normal(9, 8))]
contributed("Gelu", TOKENS)
contributed("BiasGelu", TOKENS, normal(32))
contributed("FastGelu", TOKENS, normal(32))
contributed("QuickGelu", TOKENS)
contributed("FusedMatMul", TOKENS, normal(5, 32), transB=1, alpha=0.5)
case("SimplifiedLayerNormalization", TOKENS, normal(32), epsilon=1e-6)
contributed("SkipLayerNormalization", TOKENS, TOKENS**2, normal(32), -normal(32), normal(32) ** 2)
contributed("SkipSimplifiedLayerNormalization", TOKENS, TOKENS**2, normal(32), normal(32) ** 2)
contributed("RotaryEmbedding", TOKENS, [[0, 1, 2], [6, 7, 8]], *ANGLES)
contributed("RotaryEmbedding", TOKENS, [4], *ANGLES, interleaved=1, num_heads=1,
            rotary_embedding_dim=16)  # fmt: skip
PAST = [normal(2, 2, 4, 16), normal(2, 2, 4, 16) ** 2]
contributed("MultiHeadAttention", TOKENS, -TOKENS, TOKENS**2, normal(96), None, normal(2, 1, 3, 7),
            *PAST, outputs=3, num_heads=2, unidirectional=1)  # fmt: skip
PAST = [x[:1] for x in PAST]
LENGTHS = [np.int32([6]), np.int32(7)]
contributed("GroupQueryAttention", normal(1, 3, 64), TOKENS[:1], TOKENS[1:], *PAST, *LENGTHS,
            outputs=3, num_heads=4, kv_num_heads=2, local_window_size=3, softcap=2.0)  # fmt: skip
contributed("GroupQueryAttention", normal(1, 3, 128), None, None, *PAST, *LENGTHS, *ANGLES,
            outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1)  # fmt: skip
GROUPED = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2}
SHARED = [normal(1, 0, 32), normal(1, 0, 32), *PAST, np.int32([3]), np.int32(4)]
for queries, window in itertools.product([1, 3, 4], [-1, 0, 2]):
    contributed("GroupQueryAttention", normal(1, queries, 64), *SHARED, *ANGLES, **GROUPED,
                do_rotary=1, local_window_size=window)  # fmt: skip
for past, total in [(PAST, 7), ([None, None], 3)]:
    contributed("GroupQueryAttention", normal(1, 3, 128), None, None, *past, np.int32([total - 1]),
                np.int32(total), *ANGLES, [[5, 2, 7]], **GROUPED, do_rotary=1)  # fmt: skip
contributed("GroupQueryAttention", normal(1, 3, 64), *SHARED, None, None, None,
            floats(np.where(SEEN[None, None, :, :4], 0, -np.inf)), **GROUPED)  # fmt: skip
for zero_points in (None, bytes_like(5)):
    contributed("MatMulNBits", TOKENS, bytes_like(5, 2, 8), normal(10) / 8, zero_points, K=32, N=5,
                bits=4, block_size=16)  # fmt: skip
