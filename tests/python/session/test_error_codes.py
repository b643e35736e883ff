"""Errors tell their kind by a code, and another engine's file by its name."""

import gzip
import io
import pickle
import struct
import tarfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import parse
from small_models import pattern

import insitu

GATHER = parse(
    "g (float[n] a, int64 i, float[m] b) => (float[k] y) { t = Gather(a, i)  u = Add(a, b)  y = Mul(t, u) }"
)
CALL = {"a": pattern(2), "i": np.array(1), "b": pattern(2)}


def code_of(work, *arguments):
    with pytest.raises(insitu.Error) as refusal:
        work(*arguments)
    assert pickle.loads(pickle.dumps(refusal.value)).code == refusal.value.code
    return refusal.value.code


@pytest.mark.parametrize(
    ("inputs", "code"),
    [
        (CALL | {"i": np.array(2)}, "invalid_argument"),
        (CALL | {"a": np.zeros(2)}, "invalid_argument"),
        (CALL | {"a": pattern(2, 1)}, "invalid_argument"),
        (CALL | {"a": np.array(["text"])}, "invalid_argument"),
        (CALL | {"c": pattern(2)}, "invalid_argument"),
        ({"a": pattern(2), "b": pattern(2)}, "missing_input"),
        (CALL | {"b": pattern(3)}, "failed"),
    ],
)
def test_the_codes_of_a_call(inputs, code):
    assert code_of(insitu.compile(GATHER).run, inputs) == code


def test_the_codes_of_a_compile(tmp_path):
    whole = GATHER.SerializeToString()
    unknown = parse("g (float[2] a) => (float[2] y) { y = Foo(a) }")
    strings = parse("g (float[2] a) => (float[2] y) { t = Cast<to = 8>(a)  y = Cast<to = 1>(t) }")
    sources = (tmp_path / "absent.onnx", tmp_path, whole[:-9], unknown, strings)
    codes = ["no_such_file", "file_access", "invalid_file", "unsupported", "unsupported"]
    assert [code_of(insitu.compile, source) for source in sources] == codes


@pytest.mark.parametrize("name", ["it is not supported", "input 'x' an index is out of range"])
def test_a_models_names_do_not_decide_the_type(name):
    model = parse("g (float[n] a, float[m] b) => (float[k] y) { y = Add(a, b) }")
    model.graph.node[0].name = name
    session = insitu.InferenceSession(model.SerializeToString())
    with pytest.raises(insitu.Error) as refusal:
        session.run(None, {"a": pattern(2), "b": pattern(3)})
    assert refusal.type is insitu.capi.onnxruntime_pybind11_state.Fail


def in_onnx_runtimes_format(folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "saved.ort")
    onnxruntime.InferenceSession(GATHER.SerializeToString(), options)
    return (folder / "saved.ort").read_bytes()


def in_a_tar(_):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return buffer.getvalue()


def saved_as(form):
    return lambda _: onnx.serialization.registry.get(form).serialize_proto(GATHER)


FOREIGN = [
    ("m.ort", in_onnx_runtimes_format, "ONNX Runtime's own format"),
    ("m.onnx", in_onnx_runtimes_format, "ONNX Runtime's own format"),
    ("m.xml", b'<?xml version="1.0"?>\n<net name="g" version="11">\n<layers>', "OpenVINO's IR"),
    ("m.bin", b"\x01\x02\x7f" * 99, "by its name the weights of a model"),
    ("m.tflite", b"\x1c\0\0\0TFL3\x14\0", "TensorFlow Lite"),
    ("m.pte", b"\x24\0\0\0ET12eh00", "ExecuTorch"),
    ("m.bin", b"lmgg\3\0\0\0", "GGML"),
    ("m.safetensors", struct.pack("<Q", 64) + b'{"w":{"dtype":"F32"', "safetensors"),
    ("m.h5", b"\x89HDF\r\n\x1a\n", "HDF5"),
    ("m.pt", pickle.dumps({"w": 1}, 2), "pickle"),
    ("saved_model.pb", b"\x08\x01\x12\x02\x0a\x00", "by its name a TensorFlow graph"),
    ("m.onnx.gz", gzip.compress(b"model"), "gzip"),
    ("m.tar", in_a_tar, "tar archive"),
    ("config.json", b'{\n  "architectures": []\n}', "JSON file"),
    ("m.json", saved_as("json"), "ONNX model written as text"),
    ("m.textproto", saved_as("textproto"), "ONNX model written as text"),
    ("m.onnxtxt", saved_as("onnxtxt"), "ONNX model written as text"),
]


@pytest.mark.parametrize(("name", "contents", "what"), FOREIGN, ids=[row[0] for row in FOREIGN])
def test_another_format_is_named(command, tmp_path, name, contents, what):
    path = tmp_path / name
    path.write_bytes(contents(tmp_path) if callable(contents) else contents)
    for load in (insitu.load, insitu.InferenceSession):
        with pytest.raises(insitu.Error, match=what) as refusal:
            load(path)
        assert refusal.value.code == "invalid_file"
    assert what in command("explain", path, status=1).stderr


@pytest.mark.parametrize("producer", ["ORTM", "TFL3", "ET12"])
def test_a_name_in_a_model_is_no_mark_of_a_format(producer):
    model = onnx.ModelProto.FromString(GATHER.SerializeToString())
    model.producer_name = producer
    assert insitu.compile(model.SerializeToString()).run(CALL)["y"].shape == (2,)
