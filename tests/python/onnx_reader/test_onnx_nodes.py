"""ONNX's own node tests, from the installed package.

All of them run in the interpreter, and a fixed sample as generated code. INSITU_ALL_NODE_TESTS=1
compiles them all.
"""

import os
import re
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import assert_close, floats, from_onnx_runtime, interpreted, parse

import insitu

FOLDER = Path(onnx.__file__).parent / "backend/test/data/node"
NAMES = sorted(path.name for path in FOLDER.iterdir())
SAMPLE_ONE_IN = 1 if os.environ.get("INSITU_ALL_NODE_TESTS") else 16
# These expect the draws of NumPy's generator.
RANDOM = {
    name
    for name in NAMES
    if re.fullmatch("test_bernoulli.*|test_training_dropout(?!_zero).*", name)
}
# These expect a float32 FFT's rounding error, of 2e-7, where the true value is 0.
LOOSER = {"test_dft_inverse": 1e-6, "test_dft_inverse_opset19": 1e-6}
# These expect what the exporters and ONNX Runtime do not give, so ONNX Runtime judges them.
OVERRULED = {
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}
REFUSAL = re.compile(
    r"the type \w+(, which)? is not supported|operators? that (is|are) not supported"
)


def read_value(path, declared):
    """An array, a list of them or None."""
    proto, convert = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }[declared.type.WhichOneof("value")]
    return convert(proto.FromString(path.read_bytes()))


def arrays(name, role):
    graph = onnx.load(FOLDER / name / "model.onnx").graph
    return [
        read_value(FOLDER / name / f"test_data_set_0/{role}_{i}.pb", declared)
        for i, declared in enumerate(getattr(graph, role))
    ]


def tensor_type(declared):
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return tensor_type(getattr(declared, kind).elem_type)
    return declared.tensor_type


def check(name, model, inputs, results):
    expected = from_onnx_runtime(model, inputs) if name in OVERRULED else arrays(name, "output")
    if name in RANDOM:
        assert results[0].shape == expected[0].shape
        assert "dropout" in name or set(results[0].flat) <= {0, 1}
        return
    if any(isinstance(x, list) for x in expected):
        for result, wanted in zip(results, expected, strict=True):
            assert type(result) is type(wanted)
            assert_close(*((result, wanted) if isinstance(wanted, list) else ([result], [wanted])))
        return
    is_coarse = any(x.dtype.name == "bfloat16" for x in expected)
    assert_close(results, expected, 2**-6 if is_coarse else 1e-3, LOOSER.get(name, 1e-7))


def is_in_scope(model):
    """Whether every input and output holds tensors of a type that insitu has."""
    kinds = re.compile(r"BOOL|U?INT\d+|B?FLOAT\w*|DOUBLE")
    types = [tensor_type(x.type).elem_type for x in [*model.graph.input, *model.graph.output]]
    return all(kinds.fullmatch(onnx.TensorProto.DataType.Name(kind)) for kind in types)


def runs_right(name, run):
    """False if the test is refused by name. Anything else but the right result fails."""
    model = onnx.load(FOLDER / name / "model.onnx")
    if not is_in_scope(model):
        with pytest.raises(insitu.Error, match=REFUSAL):
            insitu.backend.prepare(model)
        return False
    names = [x.name for x in model.graph.input]
    inputs = dict(zip(names, arrays(name, "input"), strict=True))
    try:
        results = run(model, inputs)
    except insitu.Error as error:
        if not REFUSAL.search(str(error)):
            raise
        return False
    check(name, model, inputs, results)
    return True


def test_every_node_test_is_right_or_refused_in_the_interpreter():
    right = 0
    for name in NAMES:
        try:
            right += runs_right(name, interpreted)
        except Exception as error:
            raise AssertionError(name) from error
    assert right >= 1708


@pytest.mark.parametrize("name", [n for n in NAMES if zlib.crc32(n.encode()) % SAMPLE_ONE_IN == 0])
def test_generated_code(name):
    def through_backend(model, inputs):
        return insitu.backend.prepare(model, poison=True).run(list(inputs.values()))

    assert runs_right(name, through_backend) == runs_right(name, interpreted)


def test_the_backend_runs_a_node():
    node = helper.make_node("Split", ["x"], ["low", "high"], num_outputs=2)
    outputs = insitu.backend.run_node(node, [floats([1, 2, 3, 4])])
    assert outputs[0].tolist() == [1, 2]
    assert outputs["high"].tolist() == [3, 4]


def test_the_backend_takes_inputs_in_each_form():
    model = parse("g (float[2] x) => (float[2] y, float[2] y) { y = Neg(x) }")
    prepared = insitu.backend.prepare(model)
    x = floats([1, -2])
    for inputs in (x, [x], {"x": x}, [numpy_helper.from_array(x)]):
        np.testing.assert_array_equal(prepared.run(inputs), [-x, -x])
    with pytest.raises(insitu.Error, match="takes 1 inputs, not 2"):
        prepared.run([x, x])
    with pytest.raises(insitu.Error, match="CUDA"):
        insitu.backend.prepare(model, "CUDA")
