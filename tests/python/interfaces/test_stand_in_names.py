"""The stand-in's names and tools, held against those of the installed ONNX Runtime."""

import enum
import inspect
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import normal
from onnxruntime.capi import _pybind_state as native
from small_models import dense_layer

import insitu
from insitu._ort import absent

# Each pattern is of names that are left out, with the reason.
LEFT_OUT = {
    "contextlib|import_capi_exception|onnxruntime_validation|os|platform|warnings": "its own imports",
    ".*(EpContext|ep_context|EpAssigned|ModelPackage|[cC]ompatibility|Compatibility).*": "other providers",
    ".*(cuda_moe|captured_graph|sync_stream|push_back_batch|SessionObjectInit|session_init).*": "GPUs, training",
    "Sparse.*View": "sparse tensors",
    "opkernel|schemadef|get_all_op.*|get_registered_ep_kernel_defs": "its own tables of kernels",
}


def missing(theirs, ours):
    inherited = dir(int) if isinstance(theirs, enum.EnumMeta) else []
    names = [name for name in dir(theirs) if name[0] != "_" and name not in inherited]
    return [
        name
        for name in names
        if not hasattr(ours, name) and not any(re.fullmatch(pattern, name) for pattern in LEFT_OUT)
    ]


def test_every_name_that_makes_sense_on_a_cpu_exists():
    # Other tests import its tools, which the stand-in takes from the package itself.
    tools = ("quantization", "transformers", "tools", "datasets")
    assert [name for name in missing(onnxruntime, insitu) if name not in tools] == []
    assert missing(native, insitu.capi._pybind_state) == []


def test_every_member_exists_and_every_enumerator_has_its_number():
    data = dense_layer(normal(2, 2)).SerializeToString()
    session = insitu.InferenceSession(data)
    instances = [
        session,
        session.get_inputs()[0],
        session.get_modelmeta(),
        insitu.get_ep_devices()[0],
    ]
    instances += [session.get_input_memory_infos()[0]]
    by_name = {type(each).__name__: each for each in instances}
    for name, theirs in inspect.getmembers(onnxruntime, inspect.isclass):
        ours = by_name.get(name, getattr(insitu, name, None))
        if ours is None or hasattr(absent, name):
            continue
        if hasattr(theirs, "__members__"):
            assert {k: int(v) for k, v in theirs.__members__.items()} == ours.__members__
        else:
            assert missing(theirs, ours) == [], name


def test_what_is_absent_says_so_when_it_is_used():
    for use in (
        insitu.LoraAdapter,
        insitu.SparseTensor.sparse_coo_from_numpy,
        insitu.RunOptions().add_active_adapter,
    ):
        with pytest.raises(insitu.Error, match="does not support ONNX Runtime's"):
            use()


def quantized(module, function, weights, bits, block, symmetric):
    rows, columns = weights.shape
    blocks, per_byte = -(-rows // block), 8 // bits
    if "bnb4" in function:
        arrays = [
            np.zeros((weights.size + 1) // 2, "u1"),
            np.zeros(-(-weights.size // block), weights.dtype),
        ]
        getattr(module, function)(
            arrays[0], weights, arrays[1], block, int(symmetric), columns, rows
        )
        return arrays
    if "qdq" in function:
        sizes = [-(-weights.size // per_byte), (blocks, columns), -(-blocks * columns // per_byte)]
    else:
        sizes = [
            (columns, blocks, block // per_byte),
            (columns, blocks),
            (columns, -(-blocks // per_byte)),
        ]
    arrays = [
        np.zeros(size, dtype)
        for size, dtype in zip(sizes, ("u1", weights.dtype, "u1"), strict=True)
    ]
    answer = getattr(module, function)(
        arrays[0], weights, *arrays[1:], block, columns, rows, symmetric
    )
    return [*arrays, answer]


@pytest.mark.parametrize(
    "function", [name for name in dir(native) if re.match("quantize_(?!qdq_matmul_2)", name)]
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_quantisers_give_onnx_runtimes_bytes(function, dtype, symmetric):
    bits = int(re.search(r"\d", function)[0])
    for rows, columns, block in ((128, 64, 32), (72, 12, 16), (44, 7, 16), (256, 8, 128)):
        weights = np.random.default_rng(rows).standard_normal((rows, columns)).astype(dtype)
        weights[:, 1], weights[:, 2] = 0, abs(weights[:, 2])
        ours, theirs = (
            quantized(module, function, weights, bits, block, symmetric)
            for module in (insitu.capi._pybind_state, native)
        )
        # A weight that is exactly between two values of FP4 may take either.
        assert np.mean(ours[0] != theirs[0]) <= (0.001 if "bnb4" in function else 0)
        np.testing.assert_equal(ours[1:], theirs[1:])


def test_codes_of_two_bits_for_a_dequantiser_are_the_nearest():
    """ONNX Runtime's own function writes four bits, so it is no oracle."""
    weights = normal(16, 4)
    packed, scales, points, _ = quantized(
        insitu.capi._pybind_state, "quantize_qdq_matmul_2bits", weights, 2, 16, False
    )
    codes, zeros = (each[:, None] >> np.arange(0, 8, 2) & 3 for each in (packed, points))
    assert (abs((codes - zeros) * scales - weights) <= 0.501 * scales).all()


TOOLS = """
import logging, sys, numpy, onnx
from onnxruntime import quantization as q
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.quantization.shape_inference import quant_pre_process
logging.disable(logging.WARNING)
class Samples(q.CalibrationDataReader):
    left = [{"x": numpy.load("x.npy")}]
    def get_next(self): return self.left.pop() if self.left else None
quant_pre_process("m.onnx", "symbolic.onnx")
quant_pre_process(onnx.load("m.onnx"), "proto.onnx", skip_symbolic_shape=True)
quant_pre_process("m.onnx", "outside.onnx", skip_symbolic_shape=True, save_as_external_data=True)
q.quantize_dynamic("proto.onnx", "dynamic.onnx", reduce_range=True)
q.quantize_static("symbolic.onnx", "static.onnx", Samples(), reduce_range=True)
quantizer = MatMulNBitsQuantizer(onnx.load("outside.onnx"), block_size=32)
quantizer.process()
quantizer.model.save_model_to_file("nibbles.onnx")
"""


@pytest.mark.uninstrumented
def test_the_quantisation_tools_make_the_same_models_under_the_stand_in(tmp_path):
    weight, x, results = normal(64, 32), normal(5, 64), []
    for folder, launcher in ((tmp_path / "theirs", []), (tmp_path / "ours", ["-m", "insitu"])):
        folder.mkdir()
        model = onnx.shape_inference.infer_shapes(dense_layer(weight))
        onnx.save(model, folder / "m.onnx", save_as_external_data=True)
        np.save(folder / "x.npy", x)
        done = subprocess.run(
            [sys.executable, *launcher, "-c", TOOLS], cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0 and "Failed" not in done.stderr, done.stderr
        sessions = [
            onnxruntime.InferenceSession(folder / f"{name}.onnx")
            for name in ("dynamic", "static", "nibbles")
        ]
        results.append([session.run(None, {"x": x})[0] for session in sessions])
    np.testing.assert_allclose(results[1], results[0], atol=1e-4)
