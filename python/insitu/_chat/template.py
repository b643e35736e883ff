"""A chat template: the Jinja program that writes messages as a prompt. It runs in a sandbox."""

from __future__ import annotations

import datetime
import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from insitu._chat.tools import HERMES, SYNTAXES, Syntax, spell_out
from insitu._chat.vocabulary import Vocabulary, any_of
from insitu._errors import Error

Message = dict[str, Any]

_OWN_VARIABLES = ("messages", "tools", "raise_exception", "strftime_now")
# Templates look for these in an earlier answer, to cut its reasoning out.
_THINKING = re.compile("(</?think>)")
# Rare letters, which print and have no case, so that a template's filters leave them alone.
_STAND_INS = range(0x20000, 0x2A6D7)
_MOST_DEPTH = 100


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter sorts the keys and escapes HTML, unlike what the models were taught."""

    def escaped(found: re.Match[str]) -> str:
        return found[0] if ord(found[0]) in _STAND_INS else json.dumps(found[0])[1:-1]

    text = json.dumps(value, ensure_ascii=False, **layout)
    return re.sub("[^\0-~]", escaped, text) if ensure_ascii else text


def _compile(source: str) -> jinja2.Template:
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    try:
        return sandbox.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise Error(f"line {error.lineno} of the chat template is wrong: {error}") from error


def _each_string(value: Any, change: Callable[[str], str], depth: int = 0) -> Any:
    if depth > _MOST_DEPTH:
        raise Error(f"a message or a tool is nested more than {_MOST_DEPTH} deep")
    inner = functools.partial(_each_string, change=change, depth=depth + 1)
    if isinstance(value, Mapping):
        return {inner(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    return change(value) if isinstance(value, str) else value


class Template:
    def __init__(self, source: str, vocabulary: Vocabulary, named: Mapping[str, str]) -> None:
        self._program = _compile(source)
        self._vocabulary = vocabulary
        self._named = named
        self._initials = {marker[0] for marker in vocabulary.markers}
        # A template may join or cut strings, so every bracket is hidden, whatever follows it.
        self._brackets = {initial for initial in self._initials if not initial.isalnum()}
        words = (marker for marker in vocabulary.markers if marker[0] not in self._brackets)
        self._word = re.compile(f"(?={any_of(words)}).")

    def prompt(
        self, messages: list[Message], tools: Sequence[Message], variables: Mapping[str, Any]
    ) -> list[int]:
        """The tokens of the prompt. Only the template's own text gives markers.

        In all that the template is given, a stand-in hides the first letter of each marker.
        """
        for name in variables.keys() & {*_OWN_VARIABLES, *self._named}:
            raise Error(f"the template's variable {name!r} cannot be set")
        used: set[str] = set()

        def note(text: str) -> str:
            used.update(text)
            return text

        _each_string([messages, tools, variables], note)
        if not self._own_syntax:
            messages, tools = spell_out(messages, tools, self._takes_system), []
        unused = (chr(code) for code in _STAND_INS if chr(code) not in used)
        stand_ins = dict(zip(self._initials, unused, strict=False))
        if len(stand_ins) < len(self._initials):
            raise Error("the messages use every letter of CJK Extension B, and one must stay free")

        def hide(text: str) -> str:
            for bracket in self._brackets:
                text = text.replace(bracket, stand_ins[bracket])
            return self._word.sub(lambda found: stand_ins[found[0]], text)

        def hide_in_answer(text: str) -> str:
            parts = _THINKING.split(text)
            return "".join(part if n % 2 else hide(part) for n, part in enumerate(parts))

        hidden = [
            _each_string(message, hide_in_answer if message["role"] == "assistant" else hide)
            for message in messages
        ]
        given = _each_string({"tools": tools or None, **variables}, hide)
        text = self._vocabulary.with_markers(self._render(hidden, **given))
        for initial, stand_in in stand_ins.items():
            text = text.replace(stand_in, initial)
        return self._vocabulary.encode(text)

    @property
    def syntax(self) -> Syntax:
        """How the model writes a call of a tool."""
        return self._own_syntax or HERMES

    @functools.cached_property
    def end_of_turn(self) -> int | None:
        """The special token after an answer, which a model's settings often fail to list."""
        text = self._probe([_said("user"), _said("assistant")], add_generation_prompt=False)
        _, _, after = text.partition(_said("assistant")["content"])
        special = any_of(self._vocabulary.special)
        # One that has a word after it only closes a part of the answer.
        found = re.match(rf"\s*({special})\s*({special}|\Z)", after)
        return self._vocabulary.ids[found[1]] if found else None

    @functools.cached_property
    def _takes_system(self) -> bool:
        return _said("system")["content"] in self._probe([_said("system"), _said("user")])

    @functools.cached_property
    def _own_syntax(self) -> Syntax | None:
        """None unless the template both lists tools and writes their calls in a known way."""
        parameters = {"type": "object", "properties": {"n": {"type": "integer", "description": ""}}}
        function = {"name": "probe", "description": "Is listed.", "parameters": parameters}
        call = {"id": "a" * 9, "function": {"name": "probe", "arguments": {"n": 1}}}
        answer = {"role": "assistant", "content": "", "tool_calls": [call | {"type": "function"}]}
        tools = [{"type": "function", "function": function}]
        text = self._probe([_said("user"), answer], tools=tools)
        written = (s for s in SYNTAXES if f'{s.start}{s.head}probe{s.middle}{{"n": 1}}' in text)
        return next(written, None) if "Is listed." in text else None

    def _probe(self, messages: list[Message], **variables: Any) -> str:
        try:
            return self._render(messages, **variables)
        except Error:
            return ""

    def _render(self, messages: list[Message], **variables: Any) -> str:
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None, **self._named}
        try:
            return self._program.render(defaults | variables, messages=messages)
        except Exception as error:  # A template is a program, and may fail in any way.
            raise Error(f"the chat template refuses these messages: {error}") from error


def _said(role: str) -> Message:
    return {"role": role, "content": f"The {role}'s words."}
