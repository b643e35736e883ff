"""TopK and NonMaxSuppression. Both keep the order of a stable sort, in which NaN is greatest and the zeros are equal."""

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from onnx_models import compiled, from_onnx_runtime, one_node, parse

import insitu


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("largest", [0, 1])
def test_the_first_of_a_stable_order(dtype, largest):
    if dtype[0] == "f":
        edges = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, -1.5, np.finfo(dtype).tiny]
    else:
        edges = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0]
    x = np.random.default_rng(0).choice(np.array([*edges, *range(20)], dtype), (3, 70))
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, kind="stable")
    for k in (0, 2, 6, 33, 70):
        node = one_node("TopK", x, [k], constants=[1], outputs=2, largest=largest)
        values, positions = compiled(*node)
        np.testing.assert_array_equal(positions, order[:, :k])
        np.testing.assert_array_equal(values, np.take_along_axis(x, positions, 1))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_long_rows_in_any_order(dtype):
    columns = 9001
    rising = np.linspace(0, 255, columns)
    shuffled = np.random.default_rng(0).permutation(rising)
    hill = np.minimum(rising, rising[::-1])
    x = np.array([rising, rising[::-1], shuffled, hill, np.ones(columns)], dtype)
    order = np.argsort(-x.astype("f8"), kind="stable")
    model = parse("g (float[m, n] x, int64[1] k) => (y, positions) { y, positions = TopK(x, k) }")
    model.graph.input[0].type.tensor_type.elem_type = np_dtype_to_tensor_dtype(x.dtype)
    program = insitu.compile(model, threads=3, poison=True)
    for k in (2, 5, 8, 2040, 2041, columns):
        positions = program.run({"x": x, "k": np.array([k])})["positions"]
        np.testing.assert_array_equal(positions, order[:, :k])


@pytest.mark.parametrize(
    ("most", "overlap", "constants"), [(7, 0.1, [2]), (300, 0.02, []), (2**62, 0.6, [2])]
)
def test_many_boxes_are_suppressed_as_in_onnx_runtime(most, overlap, constants):
    random = np.random.default_rng(most)
    corners = random.uniform(-50, 50, (2, 3000, 2))
    boxes = np.concatenate(
        [corners, corners + random.integers(-9, 9, corners.shape)], 2, dtype="f4"
    )
    scores = random.uniform(-1, 1, (2, 3, 3000)).round(3).astype("f4")
    settings = [np.array([most]), np.float32([overlap]), np.float32([-0.9])]
    model, inputs = one_node("NonMaxSuppression", boxes, scores, *settings, constants=constants)
    np.testing.assert_array_equal(compiled(model, inputs), from_onnx_runtime(model, inputs))
