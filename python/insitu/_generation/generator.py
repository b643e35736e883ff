"""The loop from prompts to new tokens."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from insitu._arrays import Array
from insitu._errors import Error
from insitu._generation.export import read_export
from insitu._generation.network import Arrays, Network, Texts
from insitu._generation.sampling import Sampler, Sampling, token_ids
from insitu._options import whole_number

_DEFAULT_MAX_LENGTH = 2048
_MOST_ROWS = 32
# About how many tokens of a prompt cost what one step does.
_TOKENS_PER_STEP = 8
_SETTINGS = ("temperature", "top_k", "top_p", "seed", "stop", "suppress")


class Generator:
    """Generates tokens with a model that optimum or onnxruntime-genai has exported.

    Args:
        folder: The exporter's folder.
        max_length: The most tokens of a text, with its prompt. It is at most, and by default, what
            the model has positions for. Memory follows the text, not this bound.
        temperature: Samples at this temperature. Without one, the likeliest token is chosen.
        top_k: Samples among this many of the likeliest tokens.
        top_p: Samples among the fewest of the likeliest tokens that have this share together.
        seed: Makes each call repeat its samples.
        stop: The tokens that end a text, which are not returned. By default, the export's own.
        suppress: The tokens that are never chosen. By default, the export's own.
        options: Those of `insitu.compile`.

    `stream` and `generate` take the settings from `temperature` to `suppress` too, for one call.
    Any number of threads may generate at once.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        max_length: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[int] | None = None,
        suppress: Iterable[int] | None = None,
        **options: Any,
    ) -> None:
        export = read_export(folder)
        if max_length is None:
            max_length = export.positions or _DEFAULT_MAX_LENGTH
        self.max_length = min(whole_number("max_length", max_length), export.positions or 2**63)
        if self.max_length < 2:
            raise Error(f"a max_length of {self.max_length} has no room for a prompt and a token")
        self._network = Network(export, self.max_length, options)
        self._start = export.start
        size = self.vocabulary_size = int(self._network.vocabulary)
        own = Sampling(
            size,
            frozenset(export.stop),
            [token for token in export.suppress if 0 <= token < size],
            [token for token in export.suppress_first if 0 <= token < size],
        )
        self._sampling = own.changed(
            temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, stop=stop,
            suppress=suppress,
        )  # fmt: skip
        # The last text with its tokens, for the next prompt to reuse. A call takes it out.
        self._last: list[tuple[Texts, list[int]]] = []

    def stream(
        self,
        prompt: Sequence[int],
        max_new_tokens: int | None = None,
        encoder_inputs: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Iterator[int]:
        """Gives each new token as it is chosen, until a stop token or a limit."""
        return (token for _, token in self._run([prompt], max_new_tokens, encoder_inputs, settings))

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
        prompts = list(prompts)
        results: list[list[int]] = [[] for _ in prompts]
        for row, token in self._run(prompts, max_new_tokens, encoder_inputs, settings):
            results[row].append(token)
        return results

    def _run(
        self,
        given: list[Sequence[int]],
        max_new_tokens: int | None,
        encoder_inputs: Mapping[str, Any] | None,
        settings: dict[str, Any],
    ) -> Iterator[tuple[int, int]]:
        """Tests the arguments at once, and then gives each row's tokens lazily."""
        for name in settings.keys() - _SETTINGS:
            raise TypeError(f"there is no setting {name!r}; there are {', '.join(_SETTINGS)}")
        sampling = self._sampling.changed(**settings)
        most = self.max_length
        if max_new_tokens is not None:
            most = whole_number("max_new_tokens", max_new_tokens)
        prompts = [
            self._checked("the prompt" if len(given) == 1 else f"prompt {row}", prompt)
            for row, prompt in enumerate(given)
        ]
        if not prompts or most == 0:
            return iter(())
        context = self._network.encode(encoder_inputs, len(prompts))
        return (
            each
            for rows in self._batches(prompts, most)
            for each in self._decode(
                {row: prompts[row] for row in rows},
                {name: array[rows] for name, array in context.items()},
                most,
                sampling,
            )
        )

    def _checked(self, what: str, prompt: Sequence[int]) -> list[int]:
        tokens = token_ids(what, prompt, self.vocabulary_size)
        if not tokens:
            if self._start is None:
                raise Error(f"{what} is empty; it needs at least one token")
            tokens = [self._start]
        if len(tokens) >= self.max_length:
            raise Error(
                f"{what} has {len(tokens)} tokens, which leaves no room within "
                f"the max_length of {self.max_length}"
            )
        return tokens

    def _batches(self, prompts: list[list[int]], new_tokens: int) -> list[list[int]]:
        """A prompt joins shorter ones if the steps that it waits for cost no more than it saves."""
        most_rows = _MOST_ROWS if self._network.takes_batches else 1
        batches: list[list[int]] = []
        for row in sorted(range(len(prompts)), key=lambda row: len(prompts[row])):
            last = batches[-1] if batches else []
            if 0 < len(last) < most_rows and (
                len(prompts[row]) - len(prompts[last[0]]) <= min(new_tokens, 64)
            ):
                last.append(row)
            else:
                batches.append([row])
        return batches

    def _decode(
        self, prompts: dict[int, list[int]], context: Arrays, most: int, sampling: Sampling
    ) -> Iterator[tuple[int, int]]:
        """All texts are at one position, so none is padded, and no export's mask need be trusted.

        A text whose prompt goes on takes its next token from there, and one that has ended repeats
        its last.
        """
        tokens = {row: list(prompt) for row, prompt in prompts.items()}
        ends = {row: min(len(prompt) + most, self.max_length) for row, prompt in prompts.items()}
        samplers = {row: Sampler(sampling, row) for row in prompts}
        length = min(map(len, prompts.values()))
        texts, logits = self._begin([prompt[:length] for prompt in prompts.values()], context)
        try:
            while True:
                for (row, text), scores in zip(tokens.items(), logits, strict=True):
                    if len(text) != length or length >= ends[row]:
                        continue
                    token = samplers[row].choose(scores)
                    if token in sampling.stop:
                        ends[row] = length
                    else:
                        text.append(token)
                        yield row, token
                if length + 1 >= max(ends.values()):
                    return
                step = [text[min(length, len(text) - 1)] for text in tokens.values()]
                logits = texts.read(np.array(step)[:, None])
                length += 1
        finally:
            if len(tokens) == 1:
                self._keep(texts, *tokens.values())

    def _begin(self, prompts: list[list[int]], context: Arrays) -> tuple[Texts, Array]:
        """The prompts have one length."""
        if self._network.has_encoder:
            return self._network.start(np.array(prompts), context)
        if len(prompts) == 1:
            return self._prefill(prompts[0])
        # One at a time, so that each finds what it shares with the one before.
        caches: Arrays = {}
        logits = []
        for row, prompt in enumerate(prompts):
            texts, scores = self._prefill(prompt)
            for name, cache in texts.state.items():
                if row == 0:
                    caches[name] = np.empty((len(prompts), *cache.shape[1:]), cache.dtype)
                caches[name][row] = cache[0]
            logits.append(scores[0])
            self._keep(texts, prompt)
        return self._network.resume(len(prompts), caches, {}), np.stack(logits)

    def _prefill(self, prompt: list[int]) -> tuple[Texts, Array]:
        try:
            texts, earlier = self._last.pop()
        except IndexError:
            return self._network.start(np.array([prompt]), {})
        # The last token is read again in any case, for its logits.
        limit = min(len(prompt) - 1, len(earlier), texts.state.length)
        shared = next((i for i in range(limit) if prompt[i] != earlier[i]), limit)
        rest = len(prompt) - shared
        if not self._network.reads_in_chunks and rest * _TOKENS_PER_STEP > len(prompt):
            del texts
            return self._network.start(np.array([prompt]), {})
        texts.state.rewind(shared)
        return texts, texts.read(np.array([prompt[shared:]]))

    def _keep(self, texts: Texts, tokens: list[int]) -> None:
        if self._network.can_rewind:
            self._last[:] = [(texts, tokens)]
