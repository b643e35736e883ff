"""Messages and tools in OpenAI's form, checked and brought to the form that templates expect."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from insitu._errors import Error

_ROLES = ("system", "developer", "user", "assistant", "tool")


def _objects(what: str, given: Any) -> list[tuple[str, Mapping[str, Any]]]:
    """Each object of a list, after the words that name it."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    items: list[Any] = list(given) if is_list else [None]
    if not all(isinstance(item, Mapping) for item in items):
        raise Error(f"{what} must be a list of objects, not {given!r:.60}")
    return [(f"{what}[{place}]", item) for place, item in enumerate(items)]


def _text(what: str, content: Any) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise Error(f"{what} must be text, not {content!r:.60}")
    texts = []
    for name, part in _objects(what, content):
        if part.get("type") != "text" or not isinstance(part.get("text"), str):
            raise Error(
                f"{name} must be text; it has the type {part.get('type')!r:.60}", code="unsupported"
            )
        texts.append(part["text"])
    return "\n".join(texts)


def _function(what: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
    function = given.get("function")
    if given.get("type", "function") != "function" or not isinstance(function, Mapping):
        raise Error(f'{what} must be of the form {{"type": "function", "function": {{...}}}}')
    name = function.get("name")
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,128}", name, re.ASCII):
        raise Error(f"{what} needs a name of letters, digits, '_', '.' and '-', not {name!r:.60}")
    return function


def _call(what: str, given: Mapping[str, Any]) -> dict[str, Any]:
    function = _function(what, given)
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError) as error:
        raise Error(f"the arguments of {what} are not JSON: {error}") from None
    called = {"name": function["name"], "arguments": arguments}
    return {**given, "type": "function", "function": called}


def checked_messages(given: Any) -> list[dict[str, Any]]:
    messages = []
    for what, each in _objects("messages", given):
        # Templates ask whether a key is there, and clients send back every key of an answer.
        message = {key: value for key, value in each.items() if value not in (None, [])}
        role = message.get("role")
        if role not in _ROLES:
            raise Error(f"{what}.role must be one of {', '.join(_ROLES)}, not {role!r:.60}")
        message["role"] = "system" if role == "developer" else role
        content = message.get("content", "" if role == "assistant" else None)
        message["content"] = _text(f"{what}.content", content)
        if "tool_calls" in message:
            calls = _objects(f"{what}.tool_calls", message["tool_calls"])
            message["tool_calls"] = [_call(*call) for call in calls]
        messages.append(message)
    if not messages:
        raise Error("messages is empty; a chat needs at least one")
    return messages


def checked_tools(given: Any) -> list[dict[str, Any]]:
    tools = []
    for what, each in _objects("tools", given or ()):
        function = {key: value for key, value in _function(what, each).items() if value is not None}
        function.pop("strict", None)  # Arguments always follow their schema.
        if not isinstance(function.get("parameters", {}), Mapping):
            raise Error(f"the parameters of {what} must be a JSON schema")
        tools.append({"type": "function", "function": function})
    return tools
