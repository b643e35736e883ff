"""The benchmark's quantised models, which ONNX Runtime's own tools make from the exported ones."""

import logging
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

MODELS = [
    "resnet50.qdq", "resnet50.qoperator", "mobilenet_v2.qdq", "unet.qdq", "minilm.dynamic",
    "minilm.qdq_matmul", "minilm.q4", "vit_b16.dynamic", "whisper_tiny_encoder.dynamic",
]  # fmt: skip


class OneCall:
    """Calibrates on the benchmark's own input."""

    def __init__(self, inputs: Path) -> None:
        self.calls = iter([dict(np.load(inputs))])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.calls, None)


def static(source: Path, target: Path, form: Any, only: list[str] | None = None) -> None:
    quantization.quantize_static(
        source, target, OneCall(source.with_name("inputs.npz")), quant_format=form,
        per_channel=True, activation_type=quantization.QuantType.QUInt8, op_types_to_quantize=only,
    )  # fmt: skip


def dynamic(source: Path, target: Path) -> None:
    operators = ["MatMul", "Gemm", "Gather"]
    quantization.quantize_dynamic(source, target, per_channel=True, op_types_to_quantize=operators)


def dynamic_products(source: Path, target: Path, seven_bits: bool) -> None:
    """Spares embeddings, which only add error, and convolutions, which it would make slower."""
    logging.disable(logging.WARNING)
    model = onnx.load(source)
    # The quantiser transposes the weights of a Gemm, and then trips over their recorded shapes.
    del model.graph.value_info[:]
    quantization.quantize_dynamic(
        model, target, per_channel=True, reduce_range=seven_bits,
        op_types_to_quantize=["MatMul", "Gemm"],
    )  # fmt: skip


def four_bits(source: Path, target: Path) -> None:
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


FORMATS: dict[str, Callable[[Path, Path], None]] = {
    "qdq": partial(static, form=quantization.QuantFormat.QDQ),
    "qdq_matmul": partial(static, form=quantization.QuantFormat.QDQ, only=["MatMul"]),
    "qoperator": partial(static, form=quantization.QuantFormat.QOperator),
    "dynamic": dynamic,
    "q4": four_bits,
}


def make(original: Path, form: str, folder: Path) -> None:
    """Fills a folder like the original's. Its expected results stay those of the float model."""
    logging.disable(logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    FORMATS[form](original / "model.onnx", folder / "model.onnx")
    for name in ("inputs.npz", "expected.npz"):
        shutil.copy(original / name, folder)
