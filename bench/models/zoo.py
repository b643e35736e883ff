"""Export real architectures with seeded random weights to ONNX.

Usage: zoo.py [--legacy] OUT_DIR [NAME...]

Writes OUT_DIR/NAME/{model.onnx, inputs.npz, expected.npz}; expected.npz holds PyTorch's
outputs. The default exporter needs an onnx-ir newer than 0.1.12.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ.setdefault("HF_HUB_OFFLINE", "1")

import numpy as np
import torch
import torchvision
import transformers as hf
from torch import Tensor, nn

Tensors = dict[str, Tensor]
Axes = dict[int, str]
TOKEN_AXES: Axes = {0: "batch", 1: "sequence"}


class Case(nn.Module):
    """A model behind a flat, named tensor interface."""

    def __init__(
        self,
        model: nn.Module,
        inputs: Tensors,
        call: Callable[[nn.Module, Tensors], Tensors],
        dynamic: dict[str, Axes] | None = None,
    ) -> None:
        super().__init__()
        self.model, self.inputs, self.call, self.dynamic = model, inputs, call, dynamic or {}
        self.eval()

    def forward(self, *args: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.call(self.model, dict(zip(self.inputs, args, strict=True))).values())

    @torch.no_grad()
    def run(self) -> Tensors:
        return self.call(self.model, self.inputs)


class UNet(nn.Module):
    def __init__(self, base: int = 32, levels: int = 4, classes: int = 2) -> None:
        super().__init__()
        widths = [base << level for level in range(levels)]
        self.down = nn.ModuleList(map(self.block, [3, *widths], widths))
        self.bottom = self.block(widths[-1], 2 * widths[-1])
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in reversed(widths))
        self.merge = nn.ModuleList(self.block(2 * w, w) for w in reversed(widths))
        self.head = nn.Conv2d(base, classes, 1)

    @staticmethod
    def block(source: int, width: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (source, width):
            conv = nn.Conv2d(channels, width, 3, padding=1, bias=False)
            layers += [conv, nn.BatchNorm2d(width), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


@torch.no_grad()
def randomise(model: nn.Module) -> nn.Module:
    """Replace constant initial values, which exporters drop or merge and which hide bugs."""
    for name, parameter in model.named_parameters():
        if name.endswith("layer_scale"):
            parameter.uniform_(0.1, 0.4)
        elif parameter.ndim == 1 and name.endswith("weight"):
            parameter.uniform_(0.6, 1.2)
        elif parameter.ndim == 1 or not parameter.any():
            parameter.normal_(0.0, 0.2)
    return model.eval()


@torch.no_grad()
def calibrate(model: nn.Module, image: Tensor) -> None:
    """In one pass, scale each layer to unit output and fit BatchNorm statistics, with jitter."""

    def fit(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
        x = args[0]
        if isinstance(layer, nn.BatchNorm2d):
            variance, mean = torch.var_mean(x, (0, 2, 3))
            layer.running_mean.copy_(mean + 0.1 * torch.randn_like(mean))
            layer.running_var.copy_((variance + 0.1) * torch.empty_like(mean).uniform_(0.8, 1.25))
        else:
            layer.weight /= (layer.forward(x) - layer.forward(torch.zeros_like(x))).std()

    kinds = (nn.BatchNorm2d, nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
    hooks = [m.register_forward_pre_hook(fit) for m in model.modules() if isinstance(m, kinds)]
    model(image)
    for hook in hooks:
        hook.remove()


def vision(make: Callable[[], nn.Module], size: int = 224) -> Case:
    def call(model: nn.Module, inputs: Tensors) -> Tensors:
        result = model(inputs["image"])
        return {"output": result["out"] if isinstance(result, dict) else result}

    model = randomise(make())
    calibrate(model, torch.randn(2, 3, size, size))
    return Case(model, {"image": torch.randn(1, 3, size, size)}, call)


def tokens(vocabulary: int, padding: int = 0) -> Tensors:
    mask = (torch.arange(128) < 128 - padding).long()[None]
    return {"input_ids": torch.randint(vocabulary, (1, 128)), "attention_mask": mask}


def encode(model: nn.Module, inputs: Tensors) -> Tensors:
    return {"last_hidden_state": model(**inputs).last_hidden_state}


def decode(model: nn.Module, inputs: Tensors) -> Tensors:
    cache = hf.DynamicCache()
    for layer in range(sum(name.startswith("past_key") for name in inputs)):
        past = inputs[f"past_key_{layer}"], inputs[f"past_value_{layer}"]
        cache.update(*past, layer)
        cache.layers[layer].keys, cache.layers[layer].values = past  # undo update()'s own concat
    result = model(
        inputs["input_ids"], attention_mask=inputs["attention_mask"], past_key_values=cache
    )
    outputs = {"logits": result.logits}
    for index, layer in enumerate(result.past_key_values.layers):
        outputs |= {f"present_key_{index}": layer.keys, f"present_value_{index}": layer.values}
    return outputs


def text(model: nn.Module, inputs: Tensors, call: Callable[[nn.Module, Tensors], Tensors]) -> Case:
    return Case(randomise(model), inputs, call, dict.fromkeys(inputs, TOKEN_AXES))


def minilm() -> Case:
    config = hf.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12,
        intermediate_size=1536, initializer_range=384**-0.5,
    )  # fmt: skip
    inputs = tokens(config.vocab_size, padding=16) | {"token_type_ids": torch.randint(2, (1, 128))}
    return text(hf.BertModel(config, add_pooling_layer=False), inputs, encode)


def gpt2() -> nn.Module:
    return hf.GPT2LMHeadModel(hf.GPT2Config(initializer_range=768**-0.5))


def gpt2_decode(length: int = 512) -> Case:
    past = {
        f"past_{kind}_{layer}": torch.randn(1, 12, length, 64)
        for layer in range(12)
        for kind in ("key", "value")
    }
    inputs = {
        "input_ids": torch.randint(50257, (1, 1)),
        "attention_mask": torch.ones(1, length + 1, dtype=torch.int64),
    }
    dynamic = {"attention_mask": {1: "total"}} | {name: {2: "past"} for name in past}
    return Case(randomise(gpt2()), inputs | past, decode, dynamic)


def whisper_tiny_encoder() -> Case:
    encoder = hf.WhisperModel(hf.WhisperConfig(init_std=384**-0.5)).encoder  # defaults are "tiny"
    return Case(randomise(encoder), {"input_features": torch.randn(1, 80, 3000)}, encode)


def llama() -> Case:
    config = hf.LlamaConfig(
        vocab_size=8192, hidden_size=576, intermediate_size=1536, num_hidden_layers=8,
        num_attention_heads=9, num_key_value_heads=3, initializer_range=576**-0.5, use_cache=False,
    )  # fmt: skip
    return text(hf.LlamaModel(config), tokens(config.vocab_size), encode)


def classifiers(*names: str) -> dict[str, Callable[[], Case]]:
    return {name: partial(vision, getattr(torchvision.models, name)) for name in names}


MODELS = classifiers("resnet18", "resnet50", "mobilenet_v2", "densenet121") | {
    "unet": lambda: vision(UNet, 256),
    "vit_b16": lambda: vision(torchvision.models.vit_b_16),
    "minilm": minilm,
    "gpt2_prefill": lambda: text(gpt2(), tokens(50257), decode),
    "gpt2_decode": gpt2_decode,
    "whisper_tiny_encoder": whisper_tiny_encoder,
}
# No schedule was tuned on these, so they show how speed carries over to other architectures.
UNTUNED = classifiers("efficientnet_b0", "convnext_tiny", "googlenet") | {"llama_prefill": llama}


def build(name: str) -> Case:
    torch.manual_seed(0)
    return (MODELS | UNTUNED)[name]()


def export(case: Case, folder: Path, legacy: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    expected = case.run()
    np.savez(folder / "inputs.npz", **case.inputs)
    np.savez(folder / "expected.npz", **expected)
    # torch.export fixes any dimension whose example size is 1, so trace a dynamic batch at 2.
    example = tuple(
        torch.cat([x, x]) if 0 in case.dynamic.get(name, {}) else x
        for name, x in case.inputs.items()
    )
    options: dict[str, object] = {}
    if legacy:
        options = {"dynamo": False, "opset_version": 17, "dynamic_axes": case.dynamic}
    elif case.dynamic:
        options = {"dynamic_shapes": (tuple(case.dynamic.get(name) for name in case.inputs),)}
    torch.onnx.export(
        case, example, folder / "model.onnx",
        input_names=list(case.inputs), output_names=list(expected), verbose=False, **options,
    )  # fmt: skip


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--legacy", action="store_true", help="TorchScript exporter, opset 17")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS | UNTUNED))
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS | UNTUNED):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    failures = 0
    for name in args.names or MODELS:
        start = time.monotonic()
        try:
            export(build(name), args.out_dir / name, args.legacy)
            print(f"{name}: exported in {time.monotonic() - start:.0f} s", flush=True)
        except Exception as error:  # one stubborn model must not cost the rest
            failures += 1
            print(f"{name}: FAILED: {error}\ncause: {error.__cause__}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
