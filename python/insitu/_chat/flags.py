"""The flags that `insitu chat` and `insitu serve` share."""

from __future__ import annotations

import argparse
from pathlib import Path

from insitu._chat.description import read_text
from insitu._generation import Generator

_SAMPLING = {
    "temperature": float, "top_p": float, "top_k": int, "min_p": float, "repetition_penalty": float,
    "seed": int,
}  # fmt: skip
_LOADING = (
    "max_length", "prefix_bytes", "threads", "weights", "precision", "state_dtype", "cache", "mmap",
)  # fmt: skip


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def new_parser(command: str, summary: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"insitu {command}", description=summary, allow_abbrev=False)
    parser.add_argument(
        "model", metavar="MODEL", help="a name on Hugging Face, a .gguf file, or a model's folder"
    )
    add = parser.add_argument_group("the model").add_argument
    add(
        "--max-length",
        type=positive,
        metavar="N",
        help="the most tokens of a prompt and its answer",
    )
    add("--prefix-bytes", type=int, metavar="N", help="the most that earlier prompts' caches hold")
    add("--chat-template", type=Path, metavar="FILE", help="a Jinja template in place of its own")
    add("--threads", type=positive, metavar="N", help="default: the cores that the process may use")
    add("--weights", metavar="int8|int4", help="round the weights, for speed and memory")
    add("--precision", metavar="NAME", help="what products multiply in, as for `insitu compile`")
    add("--state-dtype", metavar="DTYPE", help="keep the caches in float32 or float16")
    add("--cache", metavar="DIR", help="keep compiled models here")
    add("--no-cache", dest="cache", action="store_const", const=False, help="use no such cache")
    add("--mmap", action="store_const", const=True, help="share the weights between processes")
    add = parser.add_argument_group("sampling, in place of the model's own settings").add_argument
    for name, kind in _SAMPLING.items():
        add(f"--{name.replace('_', '-')}", type=kind, metavar="N" if kind is int else "X")
    return parser


def template_of(flags: argparse.Namespace) -> str | None:
    return read_text(flags.chat_template) if flags.chat_template else None


def generator_of(flags: argparse.Namespace) -> Generator:
    given = {name: getattr(flags, name) for name in (*_LOADING, *_SAMPLING)}
    return Generator(flags.model, **{name: x for name, x in given.items() if x is not None})
