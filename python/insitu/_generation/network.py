"""An export's files, compiled, and fed by the names that exporters give their inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from insitu import _core
from insitu._arrays import Array, as_array
from insitu._compile import compile
from insitu._errors import Error
from insitu._generation.export import Export
from insitu._interface import Interface
from insitu._model import Model, Port, State
from insitu._source import cache_folder, open_source

Arrays = dict[str, Array]

# Bounds the working memory of a prompt, and how much attention is spent on masked keys.
CHUNK_TOKENS = 128
_TYPICAL_BATCH = 8
_BRANCH = "use_cache_branch"


def _as_inputs(outputs: Mapping[str, Array]) -> Arrays:
    """Each output under every name that a later file may take it by."""
    named = {}
    for name, array in outputs.items():
        if name.startswith("present"):
            rest = name.removeprefix("present")
            named[f"past{rest}"] = named[f"past_key_values{rest}"] = array
        elif name.endswith(("hidden_state", "hidden_states")):
            named["encoder_hidden_states"] = array
    return named


def _make_input(name: str, tokens: Array, past: int) -> Array | None:
    batch, count = tokens.shape
    if name in ("input_ids", "decoder_input_ids"):
        return tokens
    if name in ("attention_mask", "decoder_attention_mask"):
        return np.ones((batch, past + count), np.int64)
    if name == "position_ids":
        return np.arange(past, past + count)[None].repeat(batch, 0)
    if name == "cache_position":
        return np.arange(past, past + count)
    return np.zeros_like(tokens) if name == "token_type_ids" else None


def _feed(ports: list[Port], tokens: Array, past: int, context: Arrays) -> Arrays:
    inputs = {}
    for name, dtype, _, _ in ports:
        array = context[name] if name in context else _make_input(name, tokens, past)
        if array is None:
            raise Error(f"the decoder has the input {name!r}, which generation cannot supply")
        inputs[name] = array.astype(dtype, copy=False)
    return inputs


class Texts:
    """A batch of texts of one length, as far as the decoder has read them."""

    def __init__(self, model: Model, context: Arrays, caches: Mapping[str, Array]) -> None:
        self._model = model
        carried = {port.name for port in model.inputs if port.carried}
        self._ports = [port for port in model.inputs if not port.carried]
        self._context = {p.name: context[p.name] for p in self._ports if p.name in context}
        self._chunk = 1 if _token_port(model.inputs).shape[1] == 1 else CHUNK_TOKENS
        self.state: State = model.new_state({k: v for k, v in caches.items() if k in carried})

    def read(self, tokens: Array) -> Array:
        """Appends [batch, count] tokens, and gives the logits that follow them."""
        for start in range(0, tokens.shape[1], self._chunk):
            chunk = tokens[:, start : start + self._chunk]
            inputs = _feed(self._ports, chunk, self.state.length, self._context)
            logits = self._model.run(inputs, self.state)["logits"]
        return logits[:, -1]


def _token_port(ports: Any) -> Any:
    for port in ports:
        if port.name in ("input_ids", "decoder_input_ids") and len(port.shape or ()) == 2:
            return port
    raise Error("the decoder has no input 'input_ids' of shape [batch, sequence]")


class Network:
    """The compiles of one export. They share their weights, as all models of a process do."""

    def __init__(self, export: Export, max_length: int, options: dict[str, Any]) -> None:
        self._export = export
        self._max_length = max_length
        # A later compile must find the same bytes and the same cache, wherever the process is then.
        self._options: dict[str, Any] = options | {
            "cache": cache_folder(options.get("cache")) or False
        }
        self._step = open_source(export.step)
        self._batched: Model | None = None
        self._inputs = {value.name: value for value in Interface.of(self._step).inputs}
        self._batch, self._count = _token_port(self._inputs.values()).shape
        self._is_merged = _BRANCH in self._inputs
        self._context: Arrays = {_BRANCH: np.array([True])} if self._is_merged else {}
        self._single = self._compile_step(batched=False)
        self._first = self._compile_first()
        self._encoder = self._compile(open_source(export.encoder)) if export.encoder else None
        self.vocabulary = next(p.shape[-1] for p in self._single.outputs if p.name == "logits")
        self.takes_batches = self._batch != 1
        self.has_encoder = self._encoder is not None
        # A state that does not grow, as a recurrent layer's, cannot go back to an earlier token.
        self.can_rewind = not self.has_encoder and all(
            any(isinstance(size, str) for size in port.shape[1:])
            for port in self._single.inputs
            if port.carried
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 2 kept the decoder's path alone, and `_batched` only once it was compiled."""
        self.__dict__.update({"_batched": None, "_step": state["_single"]._source} | state)

    def _compile(self, source: _core.Source, **own: Any) -> Model:
        options = self._options | own
        for name in own.keys() & self._options.keys() & {"dims", "max_dims", "typical_dims"}:
            options[name] = {**own[name], **(self._options[name] or {})}
        return compile(source, **options)

    def _compile_step(self, batched: bool) -> Model:
        dims = {} if batched else {self._batch: 1}
        # A decoder that was traced with one token may have no causal mask.
        if batched or self._export.first or self._is_merged:
            dims[self._count] = 1
        lengths = {
            size
            for name, value in self._inputs.items()
            if name.startswith("past") and "encoder" not in name and "cross" not in name
            for size in (value.shape or ())[-2:-1]
        }
        return self._compile(
            self._step,
            carry="auto",
            dims={size: n for size, n in dims.items() if isinstance(size, str)},
            # A text's last token is never read, so each step has a row of a table of positions.
            max_dims={size: self._max_length - 1 for size in lengths if isinstance(size, str)},
            typical_dims={self._batch: _TYPICAL_BATCH} if batched else {},
            last_position=["logits"],
            known_inputs=self._context,
        )

    def _compile_first(self) -> Model | None:
        if self._is_merged:
            known = {_BRANCH: np.array([False])}
            return self._compile(self._step, last_position=["logits"], known_inputs=known)
        if self._export.first:
            return self._compile(open_source(self._export.first), last_position=["logits"])
        return None

    def _step_for(self, batch: int) -> Model:
        if batch == 1:
            return self._single
        # It takes no lock, which a child of `fork` could find held.
        self._batched = self._batched or self._compile_step(batched=True)
        return self._batched

    @property
    def reads_in_chunks(self) -> bool:
        return self._first is None

    def resume(self, batch: int, caches: Arrays, context: Arrays) -> Texts:
        return Texts(self._step_for(batch), context | self._context, caches)

    def start(self, tokens: Array, context: Arrays) -> tuple[Texts, Array]:
        """New texts of these [batch, count] tokens, and the logits that follow them."""
        if self._first is None:
            texts = self.resume(len(tokens), {}, context)
            return texts, texts.read(tokens)
        unused = {_BRANCH: np.array([False])}
        for name, dtype, shape, _ in self._first.inputs:
            if name.startswith("past"):
                sizes = [0 if isinstance(size, str) else size for size in shape[1:]]
                unused[name] = np.zeros((len(tokens), *sizes), dtype)
                # The keys of the encoder are as long as its states, by the name of their size.
                for other in self._first.inputs:
                    if other.name in context and shape[-2] in other.shape[1:2]:
                        sizes[-2] = context[other.name].shape[1]
                        unused[name] = np.zeros((len(tokens), *sizes), dtype)
        outputs = self._first.run(_feed(self._first.inputs, tokens, 0, unused | context))
        caches = _as_inputs(outputs)
        return self.resume(len(tokens), caches, context | caches), outputs["logits"][:, -1]

    def encode(self, given: Mapping[str, Any] | None, batch: int) -> Arrays:
        """What the decoder needs of the encoder, with a row for each text."""
        if self._encoder is None:
            if given is not None:
                raise Error("the model has no encoder, so it takes no encoder_inputs")
            return {}
        names = self._encoder.input_names
        if not isinstance(given, Mapping):
            raise Error(f"the model has an encoder, so it needs encoder_inputs: a dict of {names}")
        inputs = {name: as_array(name, value) for name, value in given.items()}
        if "attention_mask" in names and "input_ids" in inputs:
            inputs.setdefault("attention_mask", np.ones_like(inputs["input_ids"]))
        for name, dtype, _, _ in self._encoder.inputs:
            if name in inputs and np.can_cast(inputs[name].dtype, dtype, "same_kind"):
                inputs[name] = inputs[name].astype(dtype, copy=False)
        context = _as_inputs(self._encoder.run(inputs))
        if "attention_mask" in inputs:
            context["encoder_attention_mask"] = inputs["attention_mask"]
        rows = max(map(len, context.values()), default=1)
        if rows not in (1, batch):
            raise Error(f"encoder_inputs have {rows} rows, but there are {batch} prompts")
        return {name: np.broadcast_to(a, (batch, *a.shape[1:])) for name, a in context.items()}
