"""Fetching from Hugging Face just the files that a model needs."""

from __future__ import annotations

import glob
import re
import shutil
import tempfile
from pathlib import Path

import huggingface_hub

from insitu import _core
from insitu._errors import Error

_SETTINGS = {
    "config.json", "generation_config.json", "genai_config.json", "tokenizer.json",
    "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
}  # fmt: skip
# The first of these that a repository has is its weights.
_WEIGHTS = (
    r"model\.safetensors",
    r"model\.safetensors\.index\.json|model(\.safetensors)?-\d+-of-\d+\.safetensors",
    r"(model|encoder_model|decoder_model_merged)\.onnx([._]data(_\d+)?)?",
    r"onnx/(model|encoder_model|decoder_model_merged)\.onnx([._]data(_\d+)?)?",
)
_DEFAULT_TAGS = ("Q4_K_M", "Q4_0", "Q8_0")


def _gguf_parts(repository: str, files: list[str], tag: str | None) -> list[str]:
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        # A file named mmproj holds the image encoder of a model, and not the model.
        if file.endswith(".gguf") and "mmproj" not in file:
            models.setdefault(re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", file), []).append(file)
    if not models:
        kinds = "no GGUF file" if tag else "no safetensors, GGUF or ONNX model"
        raise Error(f"{repository} has {kinds}", code="unsupported")
    if len(models) == 1 and not tag:
        return models.popitem()[1]
    for wanted in [tag.removesuffix(".gguf")] if tag else _DEFAULT_TAGS:
        ending = re.compile(rf"(^|[-_./]){re.escape(wanted)}$", re.IGNORECASE)
        if found := [name for name in models if ending.search(name)]:
            return models[min(found, key=len)]
    raise Error(
        f"name one of the files of {repository} by its ending, as in {repository}:Q8_0. "
        f"It has {', '.join(models)}"
    )


def needed_files(repository: str, files: list[str], tag: str | None) -> list[str]:
    """Either the parts of one GGUF file, or the weights and the settings of a folder."""
    for pattern in () if tag else _WEIGHTS:
        if weights := [file for file in files if re.fullmatch(pattern, file)]:
            return sorted(_SETTINGS.intersection(files)) + weights
    return _gguf_parts(repository, files, tag)


def _snapshot(repository: str, revision: str | None, files: list[str], is_offline: bool) -> Path:
    patterns = [glob.escape(file) for file in files]
    return Path(
        huggingface_hub.snapshot_download(
            repository, revision=revision, allow_patterns=patterns, local_files_only=is_offline
        )
    )


def _listing(repository: str, revision: str | None) -> tuple[list[str], bool]:
    """The repository's files, and whether they are only those of an earlier fetch."""
    try:
        return huggingface_hub.list_repo_files(repository, revision=revision), False
    except Exception as error:
        try:
            folder = _snapshot(repository, revision, [], is_offline=True)
        except OSError:
            raise error from None
        return [str(path.relative_to(folder)) for path in folder.rglob("*")], True


def _refuse_unsupported(repository: str, revision: str | None) -> None:
    """Has the reader of checkpoints judge the settings alone, before gigabytes are fetched."""
    config = huggingface_hub.hf_hub_download(repository, "config.json", revision=revision)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(config, folder)
        try:
            _core.Source.open(folder)
        except Error as error:
            if error.code == "unsupported":
                raise Error(str(error).replace(folder, repository), code=error.code) from None


def fetch(repository: str, revision: str | None, tag: str | None) -> Path:
    try:
        listed, is_offline = _listing(repository, revision)
        files = needed_files(repository, listed, tag)
        if not is_offline and "config.json" in files and any(".safetensors" in f for f in files):
            _refuse_unsupported(repository, revision)
        folder = _snapshot(repository, revision, files, is_offline)
    except Error:
        raise
    # The errors of the hub's HTTP library share no base with its own.
    except Exception as error:
        raise Error(
            f"{repository} does not exist on this machine, and cannot be fetched from "
            f"Hugging Face: {error}"
        ) from error
    return folder / files[0] if files[0].endswith(".gguf") else folder
