"""OrtValue and I/O binding, beside ONNX Runtime's."""

import gc

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx_models import floats, parse

import insitu

TWO_OUTPUTS = parse(
    """g (float[n,2] x) => (float[2,n] y, int64[2,k] z) { y = Transpose(x)  z = NonZero(x) }"""
).SerializeToString()
X = floats([[1, 0], [3, 4], [5, 6]])
either = pytest.mark.parametrize("ort", [insitu, onnxruntime])


@either
def test_outputs_go_to_the_callers_buffers(ort):
    session = ort.InferenceSession(TWO_OUTPUTS)
    binding = session.io_binding()
    x, y = X.copy(), np.zeros((2, 3), "f4")
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x *= 2
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(y, x.T)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], np.nonzero(x))
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data
    assert not np.shares_memory(binding.copy_outputs_to_cpu()[1], y)


def test_a_buffer_is_written_directly_only_if_that_is_safe():
    model = insitu.compile(TWO_OUTPUTS)
    x = X.copy()
    apart = np.zeros((2, 3), "f4")
    unfit = [x.reshape(2, 3), np.zeros((3, 2), "f4").T, np.zeros((2, 3), "f2"), np.zeros(6, "f4")]
    for buffer in [apart, *unfit]:
        result = model._run({"x": x}, None, None, {"y": buffer})["y"]
        np.testing.assert_array_equal(result, X.T)
        assert (result is buffer) == (buffer is apart)


def test_an_output_may_be_bound_over_an_input():
    session = insitu.InferenceSession(TWO_OUTPUTS)
    binding = session.io_binding()
    x = X.copy()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", insitu.OrtValue.ortvalue_from_numpy(x.reshape(2, 3)))
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(x.reshape(2, 3), X.T)


@either
@pytest.mark.parametrize("shape, dtype", [((3, 2), np.float32), ((2, 3), np.int32)])
def test_a_buffer_that_does_not_fit_is_an_error(ort, shape, dtype):
    session = ort.InferenceSession(TWO_OUTPUTS)
    binding = session.io_binding()
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("absent", X)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type(shape, dtype))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


@either
def test_a_value_is_its_arrays_bytes(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    described = (value.shape(), value.data_type(), value.element_type(), value.device_name())
    assert described == ([3, 2], "tensor(float)", 1, "cpu")
    value.update_inplace(-X)
    np.testing.assert_array_equal(x, -X)
    (y,) = ort.InferenceSession(TWO_OUTPUTS).run_with_ort_values(["y"], {"x": value})
    np.testing.assert_array_equal(y.numpy(), -X.T)


def test_another_device_is_refused():
    with pytest.raises(insitu.Error, match="'cuda'"):
        insitu.OrtValue.ortvalue_from_numpy(X, "cuda")


def test_bfloat16_passes_through_dlpack_with_no_copy():
    x = X.astype(ml_dtypes.bfloat16).T
    address = x.ctypes.data
    back = insitu.OrtValue.from_dlpack(insitu.OrtValue(x))
    del x
    gc.collect()
    assert (back.data_ptr(), back.data_type()) == (address, "tensor(bfloat16)")
    model = insitu.compile(parse("g (bfloat16[2,3] x) => (float[2,3] y) { y = Cast<to = 1>(x) }"))
    np.testing.assert_array_equal(model.run({"x": back})["y"], X.T)


@either
def test_an_output_that_a_call_allocated_is_written_again(ort):
    session = ort.InferenceSession(TWO_OUTPUTS)
    binding, x = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y")
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    y, z = binding.get_outputs()
    x.update_inplace(X[::-1].copy())
    session.run_with_iobinding(binding)
    np.testing.assert_equal([y.numpy(), z.numpy()], [X[::-1].T, np.array(np.nonzero(X[::-1]))])
    binding.bind_output("y")
    x.update_inplace(X)
    session.run_with_iobinding(binding)
    np.testing.assert_equal([y.numpy(), binding.get_outputs()[0].numpy()], [X[::-1].T, X.T])


def test_an_allocated_output_follows_a_new_shape():
    session = insitu.InferenceSession(TWO_OUTPUTS)
    binding = session.io_binding()
    binding.bind_output("y")
    for x in (X, X[:2], X):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.get_outputs()[0].numpy(), x.T)


@either
def test_vectors_of_values(ort):
    native = ort.capi._pybind_state
    feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
    feeds.push_back(ort.OrtValue.ortvalue_from_numpy(X)._get_c_value())
    cpu = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    ort.InferenceSession(TWO_OUTPUTS).run_with_ortvaluevector(
        ort.RunOptions(), ["x"], feeds, ["y"], fetches, [cpu]
    )
    np.testing.assert_array_equal(fetches[0].numpy(), X.T)
