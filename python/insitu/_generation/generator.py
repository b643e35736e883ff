"""The loop from prompts to new tokens."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from insitu import _core
from insitu._arrays import Array
from insitu._chat import LazyLanguage, locate
from insitu._errors import Error
from insitu._generation.export import read_export
from insitu._generation.network import Arrays, Network, Texts
from insitu._generation.sampling import SETTINGS, Sampling, token_ids
from insitu._options import whole_number

if TYPE_CHECKING:
    from insitu._chat.reply import Reply

_DEFAULT_MAX_LENGTH = 2048
_MOST_ROWS = 32
# The most steps that a prompt waits for in a batch, while longer ones are read.
_MOST_WAITED_STEPS = 64


def _rows_of(context: Arrays, rows: list[int]) -> Arrays:
    return {name: array[rows] for name, array in context.items()}


class Generator:
    """Generates tokens with a model that optimum or onnxruntime-genai has exported.

    Args:
        folder: The exporter's folder.
        max_length: The most tokens of a text, with its prompt. It is at most, and by default, what
            the model has positions for. Memory follows the text, not this bound.
        options: Those of `insitu.compile`, and settings in place of the export's own, such as
            `temperature`, `top_p`, `seed`, `stop` and `num_beams`. docs/generation.md lists them.

    `stream` and `generate` take the settings too, for one call. Any number of threads may generate
    at once.
    """

    def __init__(
        self, folder: str | os.PathLike[str], max_length: int | None = None, **options: Any
    ) -> None:
        settings = {name: options.pop(name) for name in SETTINGS if name in options}
        folder = locate(folder)
        self._language = LazyLanguage(folder)
        export = read_export(folder)
        if max_length is None:
            max_length = export.positions or _DEFAULT_MAX_LENGTH
        self.max_length = min(whole_number("max_length", max_length), export.positions or 2**63)
        if self.max_length < 2:
            raise Error(f"a max_length of {self.max_length} has no room for a prompt and a token")
        self._network = Network(export, self.max_length, options)
        self._start = export.start
        self.vocabulary_size = int(self._network.vocabulary)
        self._sampling = Sampling(self.vocabulary_size, export.settings).changed(settings)
        self._sampling.settings()  # A wrong setting is named now, and not at the first call.
        # The last text with its prompt, for the next prompt to reuse. A call takes it out.
        self._last: list[tuple[Texts, list[int]]] = []

    def __getstate__(self) -> dict[str, Any]:
        """The last text is its user's own, so it does not travel."""
        return self.__dict__ | {"_last": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _last=[])

    def stream(
        self,
        prompt: Sequence[int],
        max_new_tokens: int | None = None,
        encoder_inputs: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Iterator[int]:
        """Gives each new token as it is chosen, until a stop token or a limit."""
        return (token for _, token in self._run([prompt], max_new_tokens, encoder_inputs, settings))

    def chat(
        self,
        messages: Iterable[Mapping[str, Any]],
        max_new_tokens: int | None = None,
        **settings: Any,
    ) -> Reply:
        """Gives the text of the answer to these messages, piece by piece. See docs/chat.md."""
        if "_language" not in vars(self):
            raise Error("this generator was pickled by a release with no chat; make a new one")
        return self._language.loaded.chat(self, messages, max_new_tokens, **settings)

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
        changes: dict[str, Any],
    ) -> Iterator[tuple[int, int]]:
        """Tests the arguments at once, and then gives each row's tokens lazily."""
        sampling = self._sampling.changed(changes)
        settings = sampling.settings()
        most = settings.max_new_tokens
        if max_new_tokens is not None:
            most = whole_number("max_new_tokens", max_new_tokens)
        if settings.beams > 1 and not self._network.takes_batches:
            raise Error("a beam search needs a decoder that takes a batch; give num_beams=1")
        prompts = [
            self._checked("the prompt" if len(given) == 1 else f"prompt {row}", prompt)
            for row, prompt in enumerate(given)
        ]
        if not prompts or most == 0:
            return iter(())
        context = self._network.encode(encoder_inputs, len(prompts))
        for row, prompt in enumerate(prompts):
            if not prompt:
                prompts[row] = self._opening(sampling.opening(), _rows_of(context, [row]))
        limits = [self._limit(len(prompt), most, settings) for prompt in prompts]
        if settings.beams > 1:
            return (
                (row, token)
                for row, prompt in enumerate(prompts)
                for token in self._search(prompt, limits[row], _rows_of(context, [row]), settings)
            )
        return (
            each
            for rows in self._batches(prompts, most or self.max_length)
            for each in self._decode(
                {row: prompts[row] for row in rows}, limits, _rows_of(context, rows), settings
            )
        )

    def _checked(self, what: str, prompt: Sequence[int]) -> list[int]:
        tokens = token_ids(what, prompt, self.vocabulary_size)
        if not tokens and self._start is None:
            raise Error(f"{what} is empty; it needs at least one token")
        if len(tokens) >= self.max_length:
            raise Error(
                f"{what} has {len(tokens)} tokens, which leaves no room within "
                f"the max_length of {self.max_length}"
            )
        return tokens

    def _opening(self, places: list[list[int]], context: Arrays) -> list[int]:
        """The start token, and one for each place. Where there are several, the model chooses."""
        prompt = [] if self._start is None else [self._start]
        for tokens in places:
            likeliest = 0
            if len(tokens) > 1:
                likeliest = int(self._begin([prompt], context)[1][0, tokens].argmax())
            prompt = self._checked("the export's prompt", [*prompt, tokens[likeliest]])
        return prompt

    def _limit(self, length: int, most: int | None, settings: _core.Settings) -> int:
        """The most tokens that the text after a prompt of this length may come to."""
        if most is not None:
            return min(length + most, self.max_length)
        own = settings.max_length or 0
        return own if length < own < self.max_length else self.max_length

    def _batches(self, prompts: list[list[int]], new_tokens: int) -> list[list[int]]:
        """A prompt joins shorter ones if the steps that it waits for cost no more than it saves."""
        network = self._network
        most_rows = _MOST_ROWS if network.takes_batches and not network.mixes_rows else 1
        most_steps = min(new_tokens, _MOST_WAITED_STEPS)
        batches: list[list[int]] = []
        for row in sorted(range(len(prompts)), key=lambda row: len(prompts[row])):
            last = batches[-1] if batches else []
            if 0 < len(last) < most_rows and (
                len(prompts[row]) - len(prompts[last[0]]) <= most_steps
            ):
                last.append(row)
            else:
                batches.append([row])
        return batches

    def _decode(
        self,
        prompts: dict[int, list[int]],
        limits: list[int],
        context: Arrays,
        settings: _core.Settings,
    ) -> Iterator[tuple[int, int]]:
        """All texts are at one position, so none is padded, and no export's mask need be trusted.

        A text whose prompt goes on takes its next token from there, and one that has ended repeats
        its last.
        """
        tokens = {row: list(prompt) for row, prompt in prompts.items()}
        ends = {row: limits[row] for row in prompts}
        samplers = {row: _core.Sampler(settings, prompts[row], limits[row], row) for row in prompts}
        length = min(map(len, prompts.values()))
        begun = [prompt[:length] for prompt in prompts.values()]
        texts, logits = self._begin(begun, context)
        try:
            while True:
                for (row, text), scores in zip(tokens.items(), logits, strict=True):
                    if len(text) != length or length >= ends[row]:
                        continue
                    if (token := samplers[row].choose(scores)) is None:
                        ends[row] = length
                    else:
                        text.append(token)
                        yield row, token
                if length + 1 >= max(ends.values()):
                    return
                if self._network.last_switch(length + 1) == length:
                    whole = [(text + text[-1:] * length)[: length + 1] for text in tokens.values()]
                    (texts, logits), begun = self._begin(whole, context), whole
                else:
                    step = [text[min(length, len(text) - 1)] for text in tokens.values()]
                    logits = texts.read(np.array(step)[:, None])
                length += 1
        finally:
            if len(begun) == 1:
                self._keep(texts, begun[0])

    def _search(
        self, prompt: list[int], limit: int, context: Arrays, settings: _core.Settings
    ) -> list[int]:
        search, beams = _core.BeamSearch(settings, prompt, limit), [prompt]
        texts, logits = self._begin(beams, context)
        while moves := search.advance(logits):
            length = len(beams[0])
            beams = [[*beams[parent], token] for parent, token in moves]
            if self._network.last_switch(length + 1) == length:
                texts, logits = self._begin(beams, _rows_of(context, [0] * len(beams)))
            else:
                texts = texts.branched([parent for parent, _ in moves])
                logits = texts.read(np.array([[token] for _, token in moves]))
        return search.best()

    def _begin(self, prompts: list[list[int]], context: Arrays) -> tuple[Texts, Array]:
        """The prompts have one length."""
        if self._network.has_encoder:
            return self._network.start(np.array(prompts), context)
        if len(prompts) == 1:
            return self._prefill(prompts[0])
        # One at a time, so that each finds what it shares with the one before.
        axes = self._network.batch_axes
        caches: Arrays = {}
        logits = []
        for row, prompt in enumerate(prompts):
            texts, scores = self._prefill(prompt)
            for name, cache in texts.state.items():
                if row == 0:
                    caches[name] = cache.repeat(len(prompts), axes[name])
                caches[name].swapaxes(0, axes[name])[row] = cache.swapaxes(0, axes[name])[0]
            logits.append(scores[0])
            self._keep(texts, prompt)
        return self._network.resume(len(prompts), caches, {}), np.stack(logits)

    def _prefill(self, prompt: list[int]) -> tuple[Texts, Array]:
        """It reuses only whole chunks of the last prompt, since it would compute the same bits.

        A quantised decoder rounds a chunk's tokens together, and a step adds in another order.
        """
        network = self._network
        try:
            texts, earlier = self._last.pop()
        except IndexError:
            return network.start(np.array([prompt]), {})
        # The last token is read again in any case, for its logits.
        limit = min(len(prompt) - 1, len(earlier))
        shared = next((i for i in range(limit) if prompt[i] != earlier[i]), limit)
        shared -= shared % texts.chunk
        switch = network.last_switch(len(prompt))
        is_alike = switch == network.last_switch(len(earlier)) and switch < shared
        shared = shared if is_alike else 0
        texts.state.rewind(shared)
        return texts, texts.read(np.array([prompt[shared:]]))

    def _keep(self, texts: Texts, prompt: list[int]) -> None:
        if self._network.can_rewind and self._network.reads_in_chunks:
            self._last[:] = [(texts, prompt)]
