"""The bodies of requests, and what each field means to a generator."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

import pydantic
import pydantic_core
from pydantic import Field

from insitu._chat.language import Language
from insitu._chat.reply import Prompt
from insitu._generation import Generator
from insitu._serve.refusals import Refusal

_MOST_CHOICES = 16
# Far enough apart that the choices of neighbouring seeds are not the same texts.
_SEED_STEP = 0x9E3779B97F4A7C15
_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Share = Annotated[float, Field(ge=0, le=1)]
_TopCount = Annotated[int, Field(ge=0, le=20)]
_Stop = Annotated[str, Field(min_length=1, max_length=256)]
_Bias = Annotated[float, Field(ge=-100, le=100)]
_SETTINGS = (
    "temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty",
    "frequency_penalty",
)  # fmt: skip
# These are for OpenAI's accounts and records, and change no answer.
_IGNORED = (
    "user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key",
    "prompt_cache_retention",
)  # fmt: skip


class _Part(pydantic.BaseModel, strict=True, allow_inf_nan=False):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: x for name, x in given.items() if x is not None and name not in _IGNORED}


class _StreamOptions(_Part):
    include_usage: bool = False


class _Schema(_Part):
    described: dict[str, Any] = Field({}, alias="schema")


class _Format(_Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None

    def described(self) -> dict[str, Any] | None:
        if self.type != "json_schema":
            return {"type": "object"} if self.type == "json_object" else None
        if self.json_schema is None:
            raise Refusal(400, "invalid_value", "json_schema is missing", "response_format")
        return self.json_schema.described


class Body(_Part, extra="forbid"):
    model: str | None = None
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    n: Annotated[int, Field(ge=1, le=_MOST_CHOICES)] = 1
    max_tokens: _Count | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] = []
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: _Share | None = None
    top_k: _Count | None = None
    min_p: _Share | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    logit_bias: dict[Annotated[str, Field(pattern="^[0-9]{1,9}$")], _Bias] = {}

    def prompts(
        self, generator: Generator, language: Language, template: str | None
    ) -> list[Prompt]:
        raise NotImplementedError

    def settings(self, choice: int) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in _SETTINGS}
        settings["max_new_tokens"] = self.max_tokens
        if self.top_p == 0:  # It leaves only the likeliest token.
            settings |= {"top_p": None, "temperature": 0}
        if self.seed is not None:
            settings["seed"] = (self.seed + choice * _SEED_STEP) % 2**63
        if self.logit_bias:
            settings["logit_bias"] = {int(token): x for token, x in self.logit_bias.items()}
        return settings


class ChatBody(Body):
    messages: list[Any]
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _TopCount = 0
    response_format: _Format = _Format(type="text")
    tools: Annotated[list[Any], Field(max_length=128)] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}
    modalities: list[Literal["text"]] = []

    def prompts(
        self, generator: Generator, language: Language, template: str | None
    ) -> list[Prompt]:
        if self.top_logprobs and not self.logprobs:
            raise Refusal(400, "invalid_value", "top_logprobs needs logprobs", "top_logprobs")
        prompt = language.chat_prompt(
            generator,
            self.messages,
            tools=self.tools,
            tool_choice=self.tool_choice,
            parallel_tool_calls=self.parallel_tool_calls,
            schema=self.response_format.described(),
            stop=self.stop,
            chat_template=template,
            template_variables=self.chat_template_kwargs,
        )
        return [prompt]

    def settings(self, choice: int) -> dict[str, Any]:
        settings = super().settings(choice)
        if self.max_completion_tokens is not None:
            settings["max_new_tokens"] = self.max_completion_tokens
        return settings | ({"logprobs": self.top_logprobs} if self.logprobs else {})


class TextBody(Body):
    prompt: str | list[str] | list[_Count] | list[list[_Count]]
    max_tokens: _Count | None = 16
    logprobs: _TopCount | None = None
    echo: bool = False
    best_of: Literal[1] = 1

    def given_prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)

    def prompts(
        self, generator: Generator, language: Language, template: str | None
    ) -> list[Prompt]:
        given = self.given_prompts()
        if len(given) * self.n > _MOST_CHOICES:
            message = f"a request may ask for at most {_MOST_CHOICES} texts"
            raise Refusal(400, "invalid_value", message, "prompt")
        if self.echo and self.logprobs is not None:
            message = "the log-probabilities of a prompt are not supported; leave out echo"
            raise Refusal(400, "unsupported_parameter", message, "echo")
        return [language.text_prompt(generator, each, self.stop) for each in given]

    def settings(self, choice: int) -> dict[str, Any]:
        scored = {} if self.logprobs is None else {"logprobs": self.logprobs}
        return super().settings(choice) | scored


_Kind = TypeVar("_Kind", bound=Body)


def parse(kind: type[_Kind], text: bytes) -> _Kind:
    try:
        value = pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(400, "invalid_json", f"the body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise Refusal(400, "invalid_json", "the body must be a JSON object")
    try:
        return kind.model_validate(value)
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
    name = str(first["loc"][0])[:60]
    if first["type"] == "extra_forbidden":
        raise Refusal(400, "unsupported_parameter", f"{name} is not supported; leave it out", name)
    raise Refusal(400, "invalid_value", f"{name}: {first['msg']}", name)
