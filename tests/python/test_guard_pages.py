"""Generated code touches no byte beside its inputs, at odd sizes and with empty tensors."""

import ctypes
import itertools
import mmap

import numpy as np
import pytest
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
    "y = CumSum(x, one)",
    "a = Unsqueeze(x, front)  y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)",
    "a = Unsqueeze(x, front)  y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(a, filter)",
]


def guarded(array, at_end):
    """A copy whose first or last byte is beside a page that cannot be read."""
    page = mmap.PAGESIZE
    inner = -(-array.nbytes // page) * page
    memory = mmap.mmap(-1, inner + 2 * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), page, 0) == 0
    offset = page + (inner - array.nbytes if at_end else 0)
    copy = np.frombuffer(memory, array.dtype, array.size, offset).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("opt_level", [0, 2])
@pytest.mark.parametrize("body", BODIES)
def test_inputs_between_guard_pages(body, opt_level):
    source = parse(f"""
        g (float[n,m] x, float[m,n] z) => (y)
        <int64[4] pads = {{1, 2, 0, 3}}, int64 one = {{1}}, int64[2] front = {{0, 1}},
         float[1,1,3,3] filter = {{1, -2, 3, -4, 5, -6, 7, -8, 9}}> {{ {body} }}""")
    model = insitu.compile(source, opt_level=opt_level, poison=True)
    sizes = [1, 7, 17, 131] if "front" in body else [0, 1, 7, 17, 131]
    for n, m in itertools.product(sizes, repeat=2):
        inputs = {"x": normal(n, m), "z": normal(m, n) / 2}
        want = insitu.interpret(source, inputs)["y"]
        for at_end in (False, True):
            got = model.run({name: guarded(x, at_end) for name, x in inputs.items()})["y"]
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-3)
