"""Builds one decoding step of GPT-2 as an ONNX model, from a checkpoint in safetensors."""

import json
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper

HEAD_WIDTH = 64


def read_weights(path: str) -> dict[str, npt.NDArray[np.float32]]:
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    return {
        name.removeprefix("transformer."): data[start:][slice(*entry["data_offsets"])]
        .view(np.float32)
        .reshape(entry["shape"])
        for name, entry in json.loads(data[8:start].tobytes()).items()
        if name.endswith((".weight", ".bias")) and not name.endswith(".attn.bias")
    }


def build_step(weights: dict[str, npt.NDArray[np.float32]]) -> onnx.ModelProto:
    """Takes a token, its position and each `past_*`; gives the logits and each `present_*`."""
    width = weights["wte.weight"].shape[1]
    heads = width // HEAD_WIDTH
    nodes: list[onnx.NodeProto] = []
    inputs = [helper.make_tensor_value_info(n, TensorProto.INT64, [1, 1]) for n in ("token", "at")]
    outputs = ["logits"]

    def op(kind: str, *operands: str, results: list[str] | None = None, **attributes: Any) -> str:
        results = results or [f"{kind}_{len(nodes)}"]
        nodes.append(helper.make_node(kind, operands, results, **attributes))
        return results[0]

    def linear(x: str, name: str) -> str:
        return op("Add", op("MatMul", x, f"{name}.weight"), f"{name}.bias")

    def normalise(x: str, name: str) -> str:
        return op("LayerNormalization", x, f"{name}.weight", f"{name}.bias")

    x = op("Add", op("Gather", "wte.weight", "token"), op("Gather", "wpe.weight", "at"))
    for i in range(sum(name.endswith("ln_1.bias") for name in weights)):
        past, present = ([f"{when}_key_{i}", f"{when}_value_{i}"] for when in ("past", "present"))
        shape: list[int | str] = [1, heads, "past", HEAD_WIDTH]
        inputs += [helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in past]
        outputs += present
        parts = [f"query_{i}", f"key_{i}", f"value_{i}"]
        joined = linear(normalise(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")
        op("Split", joined, results=parts, axis=2, num_outputs=3)
        counts: dict[str, Any] = {"q_num_heads": heads, "kv_num_heads": heads}
        seen = op("Attention", *parts, "", *past, results=[f"seen_{i}", *present], **counts)
        x = op("Add", x, linear(seen, f"h.{i}.attn.c_proj"))
        wide = op(
            "Gelu", linear(normalise(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc"), approximate="tanh"
        )
        x = op("Add", x, linear(wide, f"h.{i}.mlp.c_proj"))
    op("MatMul", normalise(x, "ln_f"), op("Transpose", "wte.weight"), results=["logits"])

    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    model = helper.make_model(
        helper.make_graph(nodes, "gpt2_step", inputs, results),
        opset_imports=[helper.make_opsetid("", 23)],
        ir_version=11,
    )
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model
