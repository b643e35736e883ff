"""InferenceSession beside ONNX Runtime's, and insitu in one process with other packages."""

import queue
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


def serialised(text):
    return parse(text).SerializeToString()


ADD = serialised("g (float[n] a, float[m] b) => (float[k] y) { y = Add(a, b) }")
GATHER = serialised("g (float[2] a, int64 b) => (float y) { y = Gather(a, b) }")


@pytest.mark.parametrize("ort", [insitu, onnxruntime])
@pytest.mark.parametrize(
    "model, outputs, b, kind",
    [
        ("absent.onnx", None, None, "NoSuchFile"),
        (b"junk", None, None, "InvalidProtobuf"),
        (ADD[:-9], None, None, "InvalidProtobuf"),
        (serialised("g (float[2] a) => (float[2] y) { y = Foo(a) }"), None, None, "InvalidGraph"),
        (
            serialised("g (float[2] a, float[3] b) => (float[2] y) { y = Add(a, b) }"),
            None,
            None,
            "Fail",
        ),
        (ADD, None, pattern(3), "Fail"),
        (ADD, None, pattern(2, 1), "InvalidArgument"),
        (ADD, None, np.zeros(2), "InvalidArgument"),
        (ADD, ["z"], pattern(2), "InvalidArgument"),
        (GATHER, None, np.array(2), "InvalidArgument"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_have_the_types_that_callers_catch(ort, model, outputs, b, kind):
    with pytest.raises(getattr(ort.capi.onnxruntime_pybind11_state, kind)):
        ort.InferenceSession(model).run(outputs, {"a": pattern(2), "b": b})


@pytest.mark.parametrize("ort", [insitu, onnxruntime])
def test_what_libraries_ask_of_a_session(ort, tmp_path):
    model = parse("g (float[batch,?,n] x, float s) => (float[batch,?,length] y) { y = Mul(x, s) }")
    model.graph.doc_string = "scales"
    onnx.save(model, tmp_path / "m.onnx")
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("absent", 1)
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(
        tmp_path / "m.onnx", options, disabled_optimizers=["NchwcTransformer"]
    )
    session.disable_fallback()
    assert session._model_path == str(tmp_path / "m.onnx")
    assert session.get_modelmeta().graph_description == "scales"
    assert session.get_inputs()[0].shape == [2, None, "n"]
    assert session.get_outputs()[0].shape == [2, None, "length"]
    x = pattern(2, 1, 3)
    with pytest.raises(ValueError, match="'s'"):
        session.run(None, {"x": x})
    np.testing.assert_array_equal(session.run(None, {"x": x, "s": np.float32([2])})[0], 2 * x)


@pytest.mark.parametrize("ort", [insitu, onnxruntime])
@pytest.mark.parametrize("way", ["folder", "memory", "values", "shared"])
def test_weights_that_the_options_give(ort, way, tmp_path):
    weight, x, options = pattern(32, 16), pattern(3, 32), ort.SessionOptions()
    onnx.save(
        dense_layer(weight), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin"
    )
    (name,) = [tensor.name for tensor in dense_layer(weight).graph.initializer]
    data, other = (tmp_path / "m.onnx").read_bytes(), -weight
    value, contents = ort.OrtValue.ortvalue_from_numpy(other), other.tobytes()
    if way == "folder":
        (tmp_path / "w.bin").write_bytes(contents)
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(tmp_path)
        )
    elif way == "memory":
        options.add_external_initializers_from_files_in_memory(
            ["w.bin"], [contents], [len(contents)]
        )
    elif way == "values":
        options.add_external_initializers([name], [value])
    else:
        data = dense_layer(weight).SerializeToString()
        options.add_initializer(name, value)
    (y,) = ort.InferenceSession(data, options).run(None, {"x": x})
    np.testing.assert_array_equal(y, np.maximum(x @ other, 0))


def test_a_weight_of_another_shape_or_name_is_refused():
    model = dense_layer(pattern(4, 2))
    for name, message in (
        (model.graph.initializer[0].name, r"is float32\[4, 2\], but"),
        ("absent", "no init"),
    ):
        options = insitu.SessionOptions()
        options.add_external_initializers([name], [insitu.OrtValue(pattern(2, 4))])
        with pytest.raises(insitu.Error, match=message):
            insitu.InferenceSession(model.SerializeToString(), options)


def test_the_optimised_file_is_a_whole_model(tmp_path):
    weight, x, options = pattern(32, 16), pattern(3, 32), insitu.SessionOptions()
    onnx.save(dense_layer(weight), tmp_path / "m.onnx", save_as_external_data=True)
    (tmp_path / "out").mkdir()
    options.optimized_model_filepath = str(tmp_path / "out/m.onnx")
    insitu.InferenceSession(tmp_path / "m.onnx", options)
    (y,) = onnxruntime.InferenceSession(tmp_path / "out/m.onnx").run(None, {"x": x})
    np.testing.assert_array_equal(y, np.maximum(x @ weight, 0))


def test_options_that_onnx_runtime_takes_change_nothing_for_the_worse():
    data, options = dense_layer(pattern(32, 16)).SerializeToString(), insitu.SessionOptions()
    options.graph_optimization_level = insitu.GraphOptimizationLevel.ORT_DISABLE_ALL
    with pytest.warns(UserWarning, match="ignores the keyword 'session_options'"):
        session = insitu.InferenceSession(data, options, session_options=options)
    assert session.model.explain().json() == insitu.explain(data).json()
    assert (
        len({options, insitu.RunOptions(), session.get_inputs()[0], session.get_modelmeta()}) == 4
    )
    assert insitu.explain(data, threads=384).json() == insitu.explain(data, threads=256).json()


def test_a_call_in_the_background_reports_its_result_or_its_error():
    reports = queue.Queue()
    session = insitu.InferenceSession(ADD)
    session.run_async(None, {"a": [1], "b": [2]}, lambda *report: reports.put(report), "mine")
    assert reports.get(timeout=60) == ([3], "mine", "")
    session.run_async(None, {"a": [1]}, lambda *report: reports.put(report), None)
    assert "missing" in reports.get(timeout=60)[2]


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
