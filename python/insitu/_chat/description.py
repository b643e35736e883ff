"""What a model's files say about its text, and reading that from a folder."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from insitu._errors import Error


@dataclasses.dataclass
class Description:
    tokenizer: dict[str, Any]
    """As in a tokenizer.json."""
    templates: dict[str, str]
    """The chat templates, named "default" and "tool_use"."""
    named_tokens: dict[str, str]
    """The spellings that a template knows as `bos_token`, `eos_token` and so on."""
    opening: list[int] | None = None
    """The tokens that start every prompt, even a template's. None leaves that to the tokenizer for
    plain text, and to the template for a chat."""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise Error(f"{path} cannot be read: {error}") from error


def _read_object(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        value = json.loads(read_text(path))
    except ValueError as error:
        raise Error(f"{path} cannot be read: {error}") from error
    if not isinstance(value, dict):
        raise Error(f"{path} must hold a JSON object")
    return value


def describe_folder(folder: Path) -> Description:
    if not (folder / "tokenizer.json").is_file():
        raise Error(
            f"{folder} lacks tokenizer.json, so the model takes only token ids. "
            "The `save_pretrained` of its tokenizer in transformers writes that file",
            code="unsupported",
        )
    config = _read_object(folder / "chat_template.json")
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        config |= {key: value for key, value in _read_object(folder / name).items() if value}
    given = config.get("chat_template", [])
    if isinstance(given, str):
        templates = {"default": given}
    else:
        templates = {each["name"]: each["template"] for each in given}
    files = {"default": "chat_template", "tool_use": "additional_chat_templates/tool_use"}
    for name, stem in files.items():
        if (path := folder / f"{stem}.jinja").is_file():
            templates[name] = read_text(path)
    named = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    return Description(_read_object(folder / "tokenizer.json"), templates, named)
