"""Python's face on the generation engine."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from insitu import _core
from insitu._arrays import as_array
from insitu._chat import LazyLanguage, locate
from insitu._errors import Error
from insitu._generation.options import SETTINGS, GeneratorOptions, settings_json, token_ids
from insitu._generation.release_2 import migrated
from insitu._generation.stream import Allowed, TokenStream
from insitu._options import Options, whole_number
from insitu._source import Cache, cache_folder

if TYPE_CHECKING:
    from insitu._chat.reply import Reply


def _optional_number(what: str, value: int | None) -> int | None:
    return None if value is None else whole_number(what, value)


class Generator:
    """Generates text with a language model, for any number of threads at once.

    Args:
        folder: An exporter's folder, a checkpoint's folder, a GGUF file or a name on Hugging Face.
        max_length: The most tokens of a text, with its prompt. It is at most, and by default, what
            the model has positions for. Memory follows the text, not this bound.
        prefix_bytes: The most that the caches of earlier prompts may hold. The default is 512 MiB.
        speculate: False never tries several tokens in one step. The text is the same either way.
        options: Those of `insitu.compile`, and settings in place of the export's own, such as
            `temperature`, `top_p`, `seed`, `stop` and `num_beams`. docs/generation.md lists them.

    `stream`, `generate` and `chat` take the settings too, for one call.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        max_length: int | None = None,
        *,
        prefix_bytes: int | None = None,
        speculate: bool = True,
        cache: Cache = None,
        mmap: bool = False,
        **options: Any,
    ) -> None:
        settings = {name: options.pop(name) for name in SETTINGS if name in options}
        self._options = GeneratorOptions(
            Options(**options),
            settings_json(settings),
            _optional_number("max_length", max_length),
            _optional_number("prefix_bytes", prefix_bytes),
            bool(speculate),
        )
        folder = locate(folder)
        self._language = LazyLanguage(folder)
        export = _core.read_export(os.fsdecode(folder))
        self._core = _core.Engine(export, [], self._options, cache_folder(cache), bool(mmap))

    def __getstate__(self) -> dict[str, Any]:
        """The code travels. The kept prefixes are their users' own, so they do not."""
        return {
            "export": self._core.export,
            "code": self._core.code,
            "options": self._options,
            "language": self._language,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrated(state) if "_network" in state else state
        self._options, self._language = state["options"], state["language"]
        code = [
            each and _core.Source.from_bytes(each, "the pickled generator", [])
            for each in state["code"]
        ]
        self._core = _core.Engine(state["export"], code, self._options, "", False)

    @property
    def max_length(self) -> int:
        return self._core.max_length

    @property
    def vocabulary_size(self) -> int:
        return self._core.vocabulary

    @property
    def stop_tokens(self) -> list[int]:
        """Those that end a text, unless a call gives its own."""
        return self._core.stop_tokens

    @property
    def statistics(self) -> dict[str, int]:
        """Counts of what it has done so far, and of what it holds now."""
        return self._core.statistics

    def stream(
        self,
        prompt: Sequence[int],
        max_new_tokens: int | None = None,
        encoder_inputs: Mapping[str, Any] | None = None,
        *,
        logprobs: int | None = None,
        allowed: Allowed | None = None,
        **settings: Any,
    ) -> TokenStream:
        """Gives each new token as it is chosen, until a stop token or a limit.

        With `logprobs`, the stream keeps each token's log-probability and those of so many of the
        likeliest. `allowed` takes the new tokens so far, and gives a flag for each token of the
        vocabulary that says whether it may come next, or None for all.
        """
        (core,) = self._start(
            [prompt], max_new_tokens, encoder_inputs, settings, logprobs, allowed is not None
        )
        return TokenStream(core, self.vocabulary_size, logprobs is not None, allowed)

    def generate(
        self,
        prompts: Iterable[Sequence[int]],
        max_new_tokens: int | None = None,
        encoder_inputs: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> list[list[int]]:
        """The new tokens for each prompt. The prompts may differ in length.

        For an encoder-decoder, `encoder_inputs` has the encoder's arrays, with a row for each
        prompt or one for all, and a prompt is the decoder's first tokens.
        """
        cores = self._start(list(prompts), max_new_tokens, encoder_inputs, settings, None, False)
        try:
            for core in cores:
                core.read_whole()
            return [list(TokenStream(core, self.vocabulary_size, False, None)) for core in cores]
        finally:
            # A traceback would keep them alive, and so at work in the steps of other calls.
            for core in cores:
                core.close()

    def chat(
        self,
        messages: Iterable[Mapping[str, Any]],
        max_new_tokens: int | None = None,
        **settings: Any,
    ) -> Reply:
        """Gives the text of the answer to these messages, piece by piece. See docs/chat.md."""
        if not self._language:
            raise Error("this generator was pickled by a release with no chat; make a new one")
        return self._language.loaded.chat(self, messages, max_new_tokens, **settings)

    def _start(
        self,
        prompts: list[Sequence[int]],
        max_new_tokens: int | None,
        encoder_inputs: Mapping[str, Any] | None,
        settings: Mapping[str, Any],
        logprobs: int | None,
        is_masked: bool,
    ) -> list[_core.Stream]:
        arrays = None
        if encoder_inputs is not None:
            if not isinstance(encoder_inputs, Mapping):
                raise Error("encoder_inputs is a dict of the encoder's arrays, by their names")
            arrays = {name: as_array(name, value) for name, value in encoder_inputs.items()}
        return self._core.start(
            [
                token_ids("the prompt" if len(prompts) == 1 else f"prompt {row}", prompt)
                for row, prompt in enumerate(prompts)
            ],
            settings_json(settings),
            _optional_number("max_new_tokens", max_new_tokens),
            arrays,
            _optional_number("logprobs", logprobs),
            is_masked,
        )
