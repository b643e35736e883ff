"""InferenceSession beside ONNX Runtime's, and insitu in one process with other packages."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import parse
from small_models import TWO_VIEWS, dense_layer, pattern

import insitu


def script_for_onnx_runtime(ort, path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    session = ort.InferenceSession(path, sess_options=options, providers=["CPUExecutionProvider"])
    ports = [(p.name, p.type, p.shape) for p in session.get_inputs() + session.get_outputs()]
    from_lists = session.run(["y"], {"x": pattern(2, 4).tolist()}, ort.RunOptions())
    results = [array.tolist() for array in session.run(None, {"x": pattern(3, 4)}) + from_lists]
    return ports, results, session.get_providers(), session.get_modelmeta().custom_metadata_map


def test_a_script_needs_only_its_import_changed(tmp_path):
    model = dense_layer(pattern(4, 5))
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    onnx.save(model, tmp_path / "m.onnx")
    for given in (str(tmp_path / "m.onnx"), model.SerializeToString()):
        assert script_for_onnx_runtime(insitu, given) == script_for_onnx_runtime(onnxruntime, given)


def test_an_output_that_is_listed_twice_is_given_twice():
    model = parse(
        "g (float[2] x) => (float[2] y, float[2] y, float[2] z) { y = Abs(x)  z = Neg(x) }"
    )
    ours, theirs = (
        ort.InferenceSession(model.SerializeToString()) for ort in (insitu, onnxruntime)
    )
    assert [port.name for port in ours.get_outputs()] == [
        port.name for port in theirs.get_outputs()
    ]
    results = ours.run(None, {"x": pattern(2)})
    np.testing.assert_array_equal(results, theirs.run(None, {"x": pattern(2)}))
    assert not np.shares_memory(results[0], results[1])


def test_what_a_session_cannot_do_is_said():
    with pytest.warns(UserWarning, match="ignores CUDAExecutionProvider"):
        session = insitu.InferenceSession(TWO_VIEWS, providers=["CUDAExecutionProvider"])
    with pytest.raises(insitu.Error, match="no output named 'z'"):
        session.run(["z"], {"x": np.zeros(4, "f4")})


@pytest.mark.parametrize(
    "order", ["insitu, onnx, onnxruntime, tvm", "tvm, onnxruntime, onnx, insitu"]
)
def test_any_order_of_imports(order):
    # TVM brings an LLVM of its own, so both must generate code.
    script = f"""
import numpy, {order}
x = numpy.float32([1, 2, 3, 4])
assert insitu.compile({str(TWO_VIEWS)!r}).run({{"x": x}})["output0"].sum() == 40
a = tvm.te.placeholder((4,))
tvm.compile(tvm.te.create_prim_func([a, tvm.te.compute((4,), lambda i: a[i] + 1)]), target="llvm")
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
