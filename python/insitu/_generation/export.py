"""What an exporter's folder holds: which file plays which part, and what its settings are."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from insitu import _core
from insitu._errors import Error

_CONFIGS = ("genai_config.json", "config.json")
# A model has no embedding, or no rotary angle, for a position past the first of these that it has.
_LENGTH_KEYS = (
    "context_length", "max_target_positions", "max_position_embeddings", "n_positions",
    "max_seq_len",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Export:
    step: Path | _core.Source
    """The decoder that takes caches."""
    first: Path | None
    """The decoder that takes none, if `step` cannot start a text. A merged file is both."""
    encoder: Path | None
    settings: str
    """How it asks for tokens to be chosen, as JSON."""
    ports: dict[str, str]
    """The names that it gives the decoder's inputs and outputs, by their roles."""
    switches: list[int]
    """The lengths past which it says that every position has other rotary angles."""
    start: int | None
    """The token that an encoder-decoder's text starts with."""
    positions: int | None


def _read_config(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        config = json.loads(path.read_bytes(), parse_constant=lambda _: None)
    except (OSError, ValueError) as error:
        raise Error(f"{path} cannot be read: {error}") from error
    if not isinstance(config, dict):
        raise Error(f"{path} must hold a JSON object")
    return config


def _as_tokens(config: dict[str, Any], key: str) -> list[int]:
    value = config.get(key)
    tokens = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(token, int) for token in tokens):
        raise Error(f"the export's {key} must be token ids, not {value!r}")
    return tokens


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    section = config.get(key)
    return section if isinstance(section, dict) else {}


def _switches(config: dict[str, Any]) -> list[int]:
    rope = _section(config, "rope_scaling") | _section(config, "rope_parameters")
    length = (config | rope).get("original_max_position_embeddings")
    is_long = rope.get("rope_type", rope.get("type")) in ("longrope", "su")
    return [length] if is_long and isinstance(length, int) else []


def _find(folder: Path, stem: str) -> Path | None:
    """optimum's optimiser and quantiser add to a name, and the Hugging Face hub adds a folder."""
    names = [f"{stem}{suffix}.onnx" for suffix in ("", "_optimized", "_quantized")]
    paths = (place / name for place in (folder, folder / "onnx") for name in names)
    return next((path for path in paths if path.is_file()), None)


def _lacks(folder: Path, what: str) -> Error:
    return Error(f"{folder} lacks {what}")


def _optimum_files(folder: Path, has_encoder: bool) -> tuple[Path, Path | None, Path | None]:
    encoder = _find(folder, "encoder_model")
    if has_encoder and not encoder:
        raise _lacks(folder, "encoder_model.onnx")
    if not encoder and (whole := _find(folder, "model")):
        return whole, None, None
    if merged := _find(folder, "decoder_model_merged"):
        return merged, merged, encoder
    first, step = _find(folder, "decoder_model"), _find(folder, "decoder_with_past_model")
    if first and step:
        return step, first, encoder
    if first:
        raise _lacks(folder, "decoder_with_past_model.onnx; export with a task '...-with-past'")
    if step:
        raise _lacks(folder, "decoder_model.onnx")
    raise _lacks(folder, "decoder_model_merged.onnx" if encoder else "model.onnx")


def _genai_file(folder: Path, config: dict[str, Any], part: str) -> Path:
    name = _section(config, part).get("filename")
    if not isinstance(name, str):
        raise Error(f"{folder / _CONFIGS[0]} names no file for the model's {part}")
    if not (folder / name).is_file():
        raise _lacks(folder, f"{name}, which {_CONFIGS[0]} names")
    return folder / name


def _is_weights_alone(path: Path) -> bool:
    """Whether it is a GGUF file or a checkpoint, which hold settings and weights but no graph."""
    if path.is_file():
        with path.open("rb") as file:
            return path.suffix == ".gguf" or file.read(4) == b"GGUF"
    has_graph = any(path.glob("*.onnx")) or (path / _CONFIGS[0]).is_file()
    has_weights = any(path.glob("*.safetensors*")) or any(path.glob("pytorch_model*.bin"))
    return has_weights and not has_graph and (path / "config.json").is_file()


def _read_weights_alone(path: Path) -> Export:
    source = _core.Source.open(os.fsdecode(path))
    settings = source.generation_settings()
    config = json.loads(settings)
    positions = config["max_position_embeddings"]
    return Export(source, None, None, settings, {}, _switches(config), None, positions)


def read_export(given: str | os.PathLike[str]) -> Export:
    folder = Path(given)
    if _is_weights_alone(folder):
        return _read_weights_alone(folder)
    if not folder.is_dir():
        problem = (
            "is a file; give the folder that holds it" if folder.exists() else "does not exist"
        )
        raise Error(f"{folder} {problem}")
    if not any((folder / name).is_file() for name in _CONFIGS):
        raise _lacks(folder, " or ".join(_CONFIGS))
    config = _read_config(folder / "config.json") | _read_config(folder / "generation_config.json")
    first, ports = None, {}
    if genai := _read_config(folder / "genai_config.json"):
        model, search = _section(genai, "model"), _section(genai, "search")
        config |= model | search
        decoder = _section(model, "decoder")
        ports = _section(decoder, "inputs") | _section(decoder, "outputs")
        step = _genai_file(folder, model, "decoder")
        encoder = _genai_file(folder, model, "encoder") if "encoder" in model else None
    else:
        step, first, encoder = _optimum_files(folder, bool(config.get("is_encoder_decoder")))
    # T5 states `n_positions`, but its positions are relative.
    keys = [key for key in _LENGTH_KEYS if not (encoder and key == "n_positions")]
    lengths = [config[key] for key in keys if isinstance(config.get(key), int)]
    starts = _as_tokens(config, "decoder_start_token_id") + _as_tokens(config, "bos_token_id")
    return Export(
        step,
        first,
        encoder,
        settings=json.dumps(config | {"is_encoder_decoder": encoder is not None}),
        ports={role: name for role, name in ports.items() if isinstance(name, str)},
        switches=_switches(config),
        start=starts[0] if encoder and starts else None,
        positions=lengths[0] if lengths and lengths[0] > 0 else None,
    )
