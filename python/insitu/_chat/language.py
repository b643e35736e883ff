"""A model's vocabulary and templates together: from messages or text to a prompt."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from insitu import _core
from insitu._chat import needing_extra
from insitu._chat.description import Description, describe_folder
from insitu._chat.gguf import describe_gguf
from insitu._chat.messages import checked_messages, checked_tools
from insitu._chat.reply import Prompt, Reply
from insitu._chat.template import Template
from insitu._chat.vocabulary import Vocabulary
from insitu._errors import Error

if TYPE_CHECKING:
    from insitu._generation import Generator

_PROMPT_KEYWORDS = (
    "tools", "tool_choice", "parallel_tool_calls", "schema", "stop", "stop_strings",
    "chat_template", "template_variables",
)  # fmt: skip


def _as_list(given: Any) -> list[Any]:
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    return [] if given is None else [given] if is_one else list(given)


def _callable_tools(tools: list[dict[str, Any]], choice: Any) -> list[dict[str, Any]]:
    if choice == "none" or (choice == "auto" and not tools):
        return []
    if not tools:
        raise Error("tool_choice asks for a call, but there are no tools")
    if choice in ("auto", "required"):
        return tools
    function = choice.get("function") if isinstance(choice, Mapping) else None
    name = function.get("name") if isinstance(function, Mapping) else None
    if chosen := [tool for tool in tools if tool["function"]["name"] == name]:
        return chosen
    raise Error(
        f"tool_choice must be 'auto', 'none', 'required' or one of the tools, not {choice!r:.80}"
    )


class Language:
    def __init__(self, description: Description) -> None:
        self.vocabulary = Vocabulary(description.tokenizer, description.templates.values())
        self._sources = description.templates
        self._named = description.named_tokens
        self._opening = description.opening
        self._template = functools.lru_cache(4)(
            functools.partial(Template, vocabulary=self.vocabulary, named=self._named)
        )
        self._token_index = functools.lru_cache(4)(self._index_tokens)

    @classmethod
    def read(cls, path: Path) -> Language:
        described = None if path.is_file() else describe_folder(path)
        metadata = {} if described else _core.gguf_metadata(str(path))
        try:
            return cls(described or describe_gguf(metadata))
        except Error as error:
            raise Error(f"{path}: {error}", code=error.code) from error
        except (KeyError, TypeError, AttributeError) as error:
            raise Error(f"{path}: its tokenizer is malformed: {error!r}") from error

    def template(self, given: str | None = None, has_tools: bool = False) -> Template:
        source = (
            given or (has_tools and self._sources.get("tool_use")) or self._sources.get("default")
        )
        if not source:
            raise Error(
                "the model has no chat template, so it was probably not trained to chat. Use its "
                "instruct version, or give a template with chat_template= or --chat-template",
                code="unsupported",
            )
        return self._template(source)

    def chat(
        self, generator: Generator, messages: Any, max_new_tokens: int | None, **settings: Any
    ) -> Reply:
        asked = {name: settings.pop(name) for name in _PROMPT_KEYWORDS if name in settings}
        return Reply(self.chat_prompt(generator, messages, **asked), max_new_tokens, **settings)

    def chat_prompt(
        self,
        generator: Generator,
        messages: Any,
        *,
        tools: Any = None,
        tool_choice: Any = "auto",
        parallel_tool_calls: bool = True,
        schema: Mapping[str, Any] | None = None,
        stop: Any = None,
        stop_strings: Any = None,
        chat_template: str | None = None,
        template_variables: Mapping[str, Any] | None = None,
    ) -> Prompt:
        tools = checked_tools(tools)
        offered = _callable_tools(tools, tool_choice)
        template = self.template(chat_template, bool(tools))
        tokens = self._opened(
            template.prompt(checked_messages(messages), tools, template_variables or {})
        )
        ends = [self.vocabulary.ids.get(self._named.get("eos_token", "")), template.end_of_turn]
        stop_tokens, strings = self._stops(generator, _as_list(stop) + _as_list(stop_strings), ends)
        syntax = template.syntax if offered else None
        shown, constraint = frozenset[int](), None
        if syntax:
            spelled = syntax.start + syntax.head + syntax.middle + syntax.tail
            shown = frozenset(n for marker, n in self.vocabulary.ids.items() if marker in spelled)
        if syntax or schema is not None:
            with needing_extra("a schema or a tool"):
                from insitu._chat import grammar
            rules = grammar.grammar_of(
                schema, syntax, offered, tool_choice != "auto",
                parallel_tool_calls and isinstance(tool_choice, str),
            )  # fmt: skip
            index = self._token_index(generator.vocabulary_size, tuple(stop_tokens), shown)
            constraint = grammar.Constraint.compile(rules, index)
        return Prompt(
            generator, self.vocabulary, tokens, stop_tokens, strings,
            shown=shown, syntax=syntax, constraint=constraint,
            is_call_whole=schema is not None or not (syntax and syntax.tag),
        )  # fmt: skip

    def text_prompt(self, generator: Generator, text: str | list[int], stop: Any = None) -> Prompt:
        """There is no template here, so the caller writes the markers, and they count."""
        tokens = self.encode(text) if isinstance(text, str) else text
        stop_tokens, strings = self._stops(generator, _as_list(stop), [])
        return Prompt(generator, self.vocabulary, tokens, stop_tokens, strings, is_continued=True)

    def encode(self, text: str) -> list[int]:
        marked = self.vocabulary.with_markers(text)
        return self._opened(self.vocabulary.encode(marked, is_framed=True))

    def _opened(self, tokens: list[int]) -> list[int]:
        opening = self._opening or []
        return tokens if tokens[: len(opening)] == opening else opening + tokens

    @staticmethod
    def _stops(
        generator: Generator, given: Sequence[Any], ends: Sequence[int | None]
    ) -> tuple[list[int], list[str]]:
        """The tokens and the strings that end a reply. Those given add to the model's own."""
        strings = [each for each in given if isinstance(each, str)]
        if "" in strings:
            raise Error("a stop string cannot be empty")
        tokens = [*generator.stop_tokens, *(each for each in given if not isinstance(each, str))]
        tokens += [end for end in ends if end is not None and end < generator.vocabulary_size]
        return list(dict.fromkeys(tokens)), strings

    def _index_tokens(self, size: int, stop: tuple[int, ...], shown: frozenset[int]) -> Any:
        from insitu._chat.grammar import index_tokens

        return index_tokens(self.vocabulary, size, stop, set(shown))
