"""Ordinary ONNX files give the clean file's result, and broken ones a message with the cause."""

import random
import struct

import ml_dtypes
import numpy as np
import onnx
import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from onnx import helper, numpy_helper
from onnx_models import floats, interpreted, normal, one_node, parse

import insitu

X = {"x": floats([1, 2, 3])}


def adder():
    model = parse("g (float[3] x) => (float[3] y) { t = Add(x, w)  y = Neg(t) }")
    model.graph.initializer.append(numpy_helper.from_array(floats([10, 20, 30]), "w"))
    return model


def assert_adds(source):
    assert interpreted(source, X)[0].tolist() == [-11, -22, -33]


def assert_refused(source, message):
    with pytest.raises(insitu.Error, match=message) as raised:
        insitu.compile(source)
    assert not isinstance(raised.value, insitu.InternalError)
    return str(raised.value)


def save_with_external_data(folder, location="weights.bin"):
    model = adder()
    weight = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, location, offset=3)
    contents = b"pad" + weight.raw_data
    weight.ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    (folder / "weights.bin").write_bytes(contents)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "dtype",
    ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16],
)
def test_tensors_in_raw_or_typed_fields(dtype, raw):
    values = np.array([0, -3, 77]).astype(dtype)
    model, _ = one_node("Identity", values, constants=[0])
    if not raw:
        stored = model.graph.initializer[0]
        stored.CopyFrom(helper.make_tensor("x0", stored.data_type, [3], values))
        assert not stored.raw_data
    [result] = interpreted(model, {})
    assert (result.dtype, result.tobytes()) == (values.dtype, values.tobytes())


def test_repeated_fields_packed_or_not():
    def field(number, contents):
        return bytes([number << 3 | 2, len(contents)]) + contents

    model = adder()
    del model.graph.initializer[:]
    packed_dims = field(1, b"\x03")
    loose_floats = b"".join(b"\x25" + struct.pack("<f", value) for value in (10, 20, 30))
    tensor = packed_dims + b"\x10\x01" + loose_floats + field(8, b"w")
    graph = model.graph.SerializeToString() + field(5, tensor)
    model.ClearField("graph")
    assert_adds(model.SerializeToString() + field(7, graph))


def test_a_graph_that_is_written_in_two_records():
    model, rest = adder(), onnx.ModelProto()
    rest.graph.initializer.append(model.graph.initializer.pop())
    assert_adds(model.SerializeToString() + rest.SerializeToString())


def test_external_data_with_a_length_of_zero(tmp_path):
    path = save_with_external_data(tmp_path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data.add(key="length", value="0")
    path.write_bytes(model.SerializeToString())
    assert_adds(path)


def test_a_sparse_initializer():
    model = adder()
    del model.graph.initializer[:]
    values = numpy_helper.from_array(floats([5, 7]), "w")
    positions = numpy_helper.from_array(np.array([0, 2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, [3]))
    assert interpreted(model, X)[0].tolist() == [-6, -2, -10]


def test_an_initializer_that_is_listed_as_an_input():
    model = adder()
    model.graph.input.insert(0, helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3]))
    assert_adds(model)


def test_nodes_out_of_order():
    model = adder()
    model.graph.node.reverse()
    assert_adds(model)


def test_the_default_domain_by_its_long_name():
    model = adder()
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert_adds(model)


def test_names_are_any_text():
    model = adder()
    model.graph.input[0].name = model.graph.node[0].input[0] = "a/b:0=é"
    model.graph.output[0].name = model.graph.node[1].output[0] = '"</y>'
    outputs = insitu.compile(model).run({"a/b:0=é": X["x"]})
    assert outputs['"</y>'].tolist() == [-11, -22, -33]


@pytest.mark.parametrize("name", ["MODEL.ONNX", "model", "un modèle.onnx"])
def test_any_file_name(tmp_path, name):
    (tmp_path / name).write_bytes(adder().SerializeToString())
    assert_adds(tmp_path / name)


def test_external_data(tmp_path):
    assert_adds(save_with_external_data(tmp_path))


def test_external_data_in_a_cache_of_links(tmp_path):
    save_with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name, blob in [("model.onnx", "1a"), ("weights.bin", "2b")]:
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    assert_adds(tmp_path / "snapshot/model.onnx")


def save_in_hub_cache(cache, shared):
    """As huggingface_hub lays a model out. The files named in `shared` go to the shared store."""
    repository = cache / "models--a--b"
    snapshot = repository / "snapshots/0123/onnx"
    snapshot.mkdir(parents=True)
    save_with_external_data(repository / "blobs")
    for name, digest in [("model.onnx", "1a" * 32), ("weights.bin", "2b" * 32)]:
        blob = (repository / "blobs" / name).rename(repository / "blobs" / digest)
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
        if name in shared:
            assert publish_blob_to_shared_store(
                blob_path=str(blob),
                xet_hash=digest,
                cache_dir=cache,
                expected_size=blob.stat().st_size,
            )
    return snapshot / "model.onnx"


@pytest.mark.parametrize("shared", [["model.onnx"], ["weights.bin"], ["model.onnx", "weights.bin"]])
def test_external_data_in_the_shared_store_of_a_hub_cache(tmp_path, shared):
    assert_adds(save_in_hub_cache(tmp_path, shared))


@pytest.mark.parametrize("fault", ["link beside the store", "linked store", "unmarked store"])
def test_a_hub_cache_leads_nowhere_else(tmp_path, fault):
    path = save_in_hub_cache(tmp_path / "hub", ["weights.bin"])
    store, blob = tmp_path / "hub/blobs", path.with_name("weights.bin").resolve()
    if fault == "link beside the store":
        blob.symlink_to(blob.rename(tmp_path / "hub/token"))
    elif fault == "linked store":
        store.symlink_to(store.rename(tmp_path / "elsewhere"))
    else:
        (store / ".huggingface-shared-blobs").unlink()
    assert_refused(path, "not beneath the model's folder")


def test_external_data_beyond_four_gigabytes(tmp_path):
    path = save_with_external_data(tmp_path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[1].value = str(2**32 + 64)
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "weights.bin").open("wb") as sparse:
        sparse.seek(2**32 + 64)
        sparse.write(floats([10, 20, 30]).tobytes())
    assert_adds(path)


@pytest.mark.parametrize("way_out", ["parent", "absolute", "link"])
def test_external_data_must_be_beneath_the_folder(tmp_path, way_out):
    save_with_external_data(tmp_path)
    outside = tmp_path / "weights.bin"
    location = {"parent": "a/../../weights.bin", "absolute": str(outside), "link": "link"}[way_out]
    path = save_with_external_data(tmp_path / "model", location)
    (tmp_path / "model/link").symlink_to(outside)
    assert_refused(path, "not beneath the model's folder")


def test_external_data_that_is_missing_or_short(tmp_path):
    path = save_with_external_data(tmp_path)
    assert_refused(path.read_bytes(), "give the model as a path")
    (tmp_path / "weights.bin").write_bytes(b"short")
    assert_refused(path, "'weights.bin' is cut short")
    (tmp_path / "weights.bin").unlink()
    assert_refused(path, "model.onnx.*'weights.bin' is missing")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (adder().SerializeToString()[:40], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>Not found</html>", "web page"),
        (bytes(range(255, 0, -1)), "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, contents, cause):
    (tmp_path / "broken.onnx").write_bytes(contents)
    assert_refused(tmp_path / "broken.onnx", f"broken.onnx.*{cause}")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("t = Add(x, y)  y = Neg(t)", "cycle"),
        ("total = Neg(x)  y = Neg(totl)", "node 'y'.*nothing defines 'totl'; did you mean 'total'"),
        ("t = Neg(x)", "nothing defines 'y'"),
        ("y = Neg(x)  y = Abs(x)", "'y' is defined twice"),
        ("y = Rellu(x)", "Rellu, at node 'y'; did you mean 'Relu'"),
        ("y = Elu<alfa = 1.0>(x)", "attribute 'alfa' has no meaning"),
        ("y = Elu<alpha = 1>(x)", "'alpha' must be a float"),
        ("y = Add(x)", "input 1 is missing"),
        ("y, z = Neg(x)", "Neg has no output 1"),
        ("y = Cast<to = 7>(x)", "declared as float32, but is int64"),
        ("t = Cast<to = 14>(x)  y = Cast<to = 1>(t)", "complex64 is not supported"),
        ("t = Concat<axis = 0>(x, x)  y = Add(x, t)", r"node 'y'.*\[3\] and \[6\]"),
    ],
)
def test_a_wrong_graph(nodes, message):
    assert_refused(parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}"), message)


def test_one_error_lists_every_unsupported_operator():
    model = parse("""
        g (bool c, float[3] x) => (y) {
          a = local.Mystery(x)  b = StringSplit(a)
          y = If(c) <then_branch = t () => (r) { r = ImageDecoder(b) },
                     else_branch = e () => (r) { r = Neg(x) }>
        }""")
    message = assert_refused(model, "operators that are not supported")
    for operator, node in [("local.Mystery", "a"), ("StringSplit", "b"), ("ImageDecoder", "r")]:
        assert f"{operator}, at node '{node}'" in message


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ([4], "'w' holds 12 bytes, but its shape and type need 16"),
        ([-3], "negative dimension"),
        ([2**40, 2**40], "does not fit in 64 bits"),
        ([1] * 32 + [3], "rank 33, over the limit"),
    ],
)
def test_a_weight_of_the_wrong_shape(dims, message):
    model = adder()
    model.graph.initializer[0].dims[:] = dims
    assert_refused(model, message)


def test_an_opset_from_the_future():
    assert_refused(one_node("Neg", normal(2), opset=99)[0], "opset 99 is not supported")


def test_functions_that_would_expand_without_end():
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    doubling = [
        f"{header} F{i} (x) => (y) {{ t = local.F{i + 1}(x)  y = local.F{i + 1}(t) }}"
        for i in range(40)
    ]
    last = f"{header} F40 (x) => (y) {{ y = Neg(x) }}"
    model = parse("g (float[3] x) => (y) { y = local.F0(x) }" + "".join(doubling) + last)
    assert_refused(model, "more than the limit of 1000000 nodes")


def test_damage_anywhere_gives_a_result_or_an_error():
    model, inputs = one_node("Conv", normal(1, 2, 4), normal(2, 1, 2), constants=[1], group=2,
                             pads=[1, 0], strides=[2])  # fmt: skip
    whole = model.SerializeToString()
    generator = random.Random(0)
    refused = 0
    for position in range(len(whole)):
        changed = whole[:position] + bytes([generator.randrange(256)]) + whole[position + 1 :]
        for damaged in (whole[:position], changed):
            try:
                insitu.interpret(damaged, inputs)
            except insitu.Error as error:
                assert not isinstance(error, insitu.InternalError), position
                refused += 1
    assert len(whole) < refused < 2 * len(whole)
