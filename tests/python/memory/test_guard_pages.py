"""Generated code touches no byte beside its tensors and its workspace, at any size."""

import itertools

import numpy as np
import pytest
from guarded_calls import GuardedModel
from onnx_models import normal, parse

import insitu

# Each is over x[n, m] and z[m, n].
BODIES = [
    "t = Transpose(z)  y = Add(x, t)",
    "y = MatMul(x, z)",
    "t = Transpose(x)  y = MatMul(x, t)",
    "y = Softmax(x)",
    "y = Softmax<axis = 0>(z)",
    "y = ReduceSum(x)",
    "t = Transpose(z)  c = Concat<axis = 1>(x, t)  y = Exp(c)",
    "p = Pad(x, pads)  y = Neg(p)",
    "h = Cast<to = 10>(x)  y = Mul(h, h)",
    "t = Transpose(z)  y = Greater(x, t)",
    "a = Cast<to = 3>(z)  y = Transpose(a)",
    "a = Cast<to = 11>(x)  b = Cast<to = 11>(z)  y = MatMul(a, b)",
    "t = Transpose(z)  s = MatMul(x, z)  p = Softmax(s)  y = MatMul(p, t)",
    "y = CumSum(x, one)",
    "a = Unsqueeze(x, front)  y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)",
    "a = Unsqueeze(x, front)  y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(a, filter)",
]


@pytest.mark.parametrize("opt_level", [0, 2])
@pytest.mark.parametrize("body", BODIES)
def test_odd_and_empty_sizes(build_folder, tmp_path, body, opt_level):
    source = parse(f"""
        g (float[n,m] x, float[m,n] z) => (y)
        <int64[4] pads = {{1, 2, 0, 3}}, int64 one = {{1}}, int64[2] front = {{0, 1}},
         float[1,1,3,3] filter = {{1, -2, 3, -4, 5, -6, 7, -8, 9}}> {{ {body} }}""")
    model = GuardedModel(insitu.compile(source, opt_level=opt_level), build_folder, tmp_path)
    sizes = [1, 7, 17, 131] if "front" in body else [0, 1, 7, 17, 131]
    for n, m in itertools.product(sizes, repeat=2):
        inputs = {"x": normal(n, m), "z": normal(m, n) / 2}
        want = insitu.interpret(source, inputs)["y"]
        for at_end in (False, True):
            got = model.run(inputs, at_end)["y"]
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)
