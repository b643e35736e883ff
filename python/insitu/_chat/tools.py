"""How models write calls of tools. A grammar holds them to it, so reading a call takes no guess."""

from __future__ import annotations

import dataclasses
import itertools
import json
import secrets
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Syntax:
    """The calls of an answer are `start`, each call with `separator` between, and `end`.

    A call is `head`, the name, `middle`, the arguments as JSON, and `tail`.
    """

    head: str
    middle: str
    tail: str = ""
    separator: str | None = None
    """None if the template takes only one call in an answer."""
    start: str = ""
    end: str = ""
    tag: str | None = None
    """What the calls begin with, after any text. Without one, they are the whole answer."""

    @property
    def trigger(self) -> str:
        return self.tag or self.head

    def write(self, call: dict[str, Any]) -> str:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return f"{self.head}{call['function']['name']}{self.middle}{arguments}{self.tail}"

    def read(self, text: str) -> list[dict[str, Any]]:
        """The calls in OpenAI's form. If the text was cut short, so are the last arguments."""
        calls, rest = [], text.removeprefix(self.start)
        while rest.startswith(self.head) and self.middle in rest:
            name, _, rest = rest.removeprefix(self.head).partition(self.middle)
            try:
                length = json.JSONDecoder().raw_decode(rest)[1]
            except (ValueError, RecursionError):
                length = len(rest)
            function = {"name": name, "arguments": rest[:length]}
            # Mistral's templates take only ids of nine letters and digits.
            calls.append({"id": secrets.token_hex(5)[:9], "type": "function", "function": function})
            rest = rest[length:].removeprefix(self.tail).removeprefix(self.separator or "")
        return calls


_NAME, _ARGUMENTS = '{"name": "', '", "arguments": '
HERMES = Syntax(f"<tool_call>\n{_NAME}", _ARGUMENTS, "}\n</tool_call>", "\n", tag="<tool_call>")
SYNTAXES = (
    HERMES,  # Qwen, and many others
    Syntax(_NAME, '", "parameters": ', "}"),  # Llama 3
    # The generations of Mistral:
    Syntax(_NAME, _ARGUMENTS, "}", ", ", "[TOOL_CALLS] [", "]", tag="[TOOL_CALLS]"),
    Syntax(_NAME, _ARGUMENTS, "}", ", ", "[TOOL_CALLS][", "]", tag="[TOOL_CALLS]"),
    Syntax("[TOOL_CALLS]", "[ARGS]", "", "", tag="[TOOL_CALLS]"),
)


def _instructions(tools: Sequence[dict[str, Any]]) -> str:
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = HERMES.write({"function": {"name": "NAME", "arguments": {"PARAMETER": "VALUE"}}})
    return f"You can call these functions:\n{listed}\n\nTo call one, write:\n{example}"


def spell_out(
    messages: list[dict[str, Any]], tools: Sequence[dict[str, Any]], takes_system: bool
) -> list[dict[str, Any]]:
    """The tools, calls and results as plain messages, for a template that has no way for them."""
    plain = []
    for is_result, run in itertools.groupby(messages, lambda message: message["role"] == "tool"):
        if is_result:
            results = (f"<tool_response>\n{each['content']}\n</tool_response>" for each in run)
            plain.append({"role": "user", "content": "\n".join(results)})
            continue
        for message in map(dict, run):
            parts = [message["content"], *map(HERMES.write, message.pop("tool_calls", ()))]
            plain.append(message | {"content": "\n".join(filter(None, parts))})
    if tools and takes_system and plain[0]["role"] != "system":
        plain.insert(0, {"role": "system", "content": _instructions(tools)})
    elif tools:
        plain[0]["content"] += f"\n\n{_instructions(tools)}"
    return plain
