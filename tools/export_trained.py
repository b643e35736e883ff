"""Exports trained models from huggingface.co to ONNX, as a user would, for check_models.py.

Writes OUT_DIR/NAME/{model.onnx, inputs.npz}. Needs torch, transformers, timm and onnxscript.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

Axes = dict[str, dict[int, str]]


class Selected(nn.Module):
    """A model behind positional inputs and some of its outputs."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs
        self.eval()

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        named = dict(zip(self.inputs, arguments, strict=True))
        # With no mask, transformers takes a path that the TorchScript exporter cannot export.
        masks = {
            name.replace("input_ids", "attention_mask"): torch.ones_like(tokens)
            for name, tokens in named.items()
            if name.endswith("input_ids")
        }
        result = self.model(**named, **masks)
        return tuple(result[name] for name in self.outputs)


@dataclass
class Destination:
    folder: Path
    legacy: bool

    def export(
        self, model: nn.Module, inputs: dict[str, Tensor], outputs: list[str], dynamic: Axes
    ) -> None:
        np.savez(self.folder / "inputs.npz", **inputs)
        options: dict[str, object] = {"dynamic_shapes": (tuple(map(dynamic.get, inputs)),)}
        if self.legacy:
            options = {"dynamo": False, "opset_version": 17, "dynamic_axes": dynamic}
        torch.onnx.export(
            Selected(model, list(inputs), outputs),
            tuple(inputs.values()),
            self.folder / "model.onnx",
            input_names=list(inputs),
            output_names=outputs,
            verbose=False,
            **options,
        )


def resnet(to: Destination) -> None:
    model = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs = {"pixel_values": torch.randn(2, 3, 224, 224)}
    to.export(model, inputs, ["logits"], {"pixel_values": {0: "batch"}})


def distilgpt2(to: Destination) -> None:
    name = "distilbert/distilgpt2"
    model = hf.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    tokens = hf.AutoTokenizer.from_pretrained(name)("A compiler is a program", return_tensors="pt")
    inputs = {"input_ids": tokens["input_ids"]}
    to.export(model, inputs, ["logits"], {"input_ids": {1: "sequence"}})


def whisper(to: Destination) -> None:
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    model.config.use_cache = False
    inputs = {
        "input_features": torch.randn(1, 80, 3000) * 0.4,
        "decoder_input_ids": torch.tensor([[50258, 50259, 50359, 50363]]),
    }
    to.export(model, inputs, ["logits"], {"decoder_input_ids": {1: "sequence"}})


def detr(to: Destination) -> None:
    model = hf.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs = {"pixel_values": torch.randn(1, 3, 320, 416)}
    dynamic = {"pixel_values": {2: "height", 3: "width"}}
    to.export(model, inputs, ["logits", "pred_boxes"], dynamic)


def piper(to: Destination) -> None:
    """This one is published as ONNX. Its first and last scales are those of its noise."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    (to.folder / "model.onnx").unlink(missing_ok=True)
    (to.folder / "model.onnx").symlink_to(hf_hub_download("rhasspy/piper-voices", voice))
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    np.savez(
        to.folder / "inputs.npz",
        input=phonemes,
        input_lengths=np.array([phonemes.size]),
        scales=np.array([0, 1, 0], np.float32),
    )


MODELS: dict[str, Callable[[Destination], None]] = {
    "resnet-50": resnet,
    "distilgpt2": distilgpt2,
    "whisper-tiny": whisper,
    "detr-resnet-50": detr,
    "piper": piper,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--legacy", action="store_true", help="use the TorchScript exporter")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    for name in arguments.names or MODELS:
        folder = arguments.out_dir / name
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        MODELS[name](Destination(folder, arguments.legacy))
        print(f"{name}: exported", flush=True)


if __name__ == "__main__":
    main()
