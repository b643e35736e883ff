"""TopK keeps the order of a stable sort, in which NaN is greatest and the zeros are equal."""

import numpy as np
import pytest
from onnx_models import compiled, one_node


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
    for k in (0, 2, 33, 70):
        node = one_node("TopK", x, [k], constants=[1], outputs=2, largest=largest)
        values, positions = compiled(*node)
        np.testing.assert_array_equal(positions, order[:, :k])
        np.testing.assert_array_equal(values, np.take_along_axis(x, positions, 1))
