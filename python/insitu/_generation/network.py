"""An export's files, compiled, and fed by the names that exporters give their inputs."""

from __future__ import annotations

import contextlib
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
_TOKEN_ROLES = ("input_ids", "decoder_input_ids")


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


def _make_input(role: str, tokens: Array, past: int) -> Array | None:
    batch, count = tokens.shape
    if role in _TOKEN_ROLES:
        return tokens
    if role in ("attention_mask", "decoder_attention_mask"):
        return np.ones((batch, past + count), np.int64)
    if role == "position_ids":
        return np.arange(past, past + count)[None].repeat(batch, 0)
    if role == "cache_position":
        return np.arange(past, past + count)
    return np.zeros_like(tokens) if role == "token_type_ids" else None


def _named_caches(ports: Mapping[str, str], inputs: Mapping[str, Any]) -> dict[str, str]:
    """The output for each cache, where an export gives their names with "%d" for the layer."""
    pairs = {}
    for part in ("key_", "value_", ""):
        past, present = ports.get(f"past_{part}names", ""), ports.get(f"present_{part}names", "")
        for layer in map(str, range(len(inputs))):
            if past.replace("%d", layer) in inputs and present:
                pairs[past.replace("%d", layer)] = present.replace("%d", layer)
    return pairs


class Texts:
    """A batch of texts of one length, as far as the decoder has read them."""

    def __init__(self, network: Network, batch: int, context: Arrays, caches: Arrays) -> None:
        self._network = network
        self._batch = batch
        self._model = model = network.step_for(batch)
        carried = {port.name for port in model.inputs if port.carried}
        self._ports = [port for port in model.inputs if not port.carried]
        self._context = {p.name: context[p.name] for p in self._ports if p.name in context}
        self.chunk = 1 if network.token_port(model.inputs).shape[1] == 1 else CHUNK_TOKENS
        self.state: State = model.new_state({k: v for k, v in caches.items() if k in carried})

    def read(self, tokens: Array) -> Array:
        """Appends [batch, count] tokens, and gives the logits that follow them."""
        network, count = self._network, tokens.shape[1]
        # No call may take the text for shorter than its last switch.
        behind = network.last_switch(self.state.length + count) - self.state.length
        first = (max(behind, 0) // self.chunk + 1) * self.chunk
        if first > 1 and self.chunk == 1:
            raise Error(
                f"a text of over {first - 1} tokens must be read in one call, but the decoder "
                "takes one token at a time; give a max_length of no more than that"
            )
        for chunk in np.split(tokens, range(first, count, self.chunk), 1):
            inputs = network.feed(self._ports, chunk, self.state.length, self._context)
            outputs = self._model.run(inputs, self.state)
        return network.last_logits(outputs)

    def branched(self, parents: list[int]) -> Texts:
        """Texts that continue these rows, which have one context. It may be this batch, changed."""
        if parents == list(range(self._batch)):
            return self
        axes = self._network.batch_axes
        caches = {name: cache.take(parents, axes[name]) for name, cache in self.state.items()}
        if len(parents) == self._batch:
            self.state.update(caches)
            return self
        context = {name: array[:1].repeat(len(parents), 0) for name, array in self._context.items()}
        return self._network.resume(len(parents), caches, context)


class Network:
    """The compiles of one export. They share their weights, as all models of a process do."""

    def __init__(self, export: Export, max_length: int, options: dict[str, Any]) -> None:
        self._max_length = max_length
        # A later compile must find the same bytes and the same cache, wherever the process is then.
        self._options: dict[str, Any] = options | {
            "cache": cache_folder(options.get("cache")) or False
        }
        self._step = open_source(export.step)
        self._batched: Model | None = None
        self._inputs = {value.name: value for value in Interface.of(self._step).inputs}
        self._roles = {name: role for role, name in export.ports.items()}
        self._logits = export.ports.get("logits", "logits")
        self._caches = _named_caches(export.ports, self._inputs)
        self._batch, self._count = self.token_port(self._inputs.values()).shape
        self._context: Arrays = {_BRANCH: np.array([True])} if _BRANCH in self._inputs else {}
        switches, self.mixes_rows = _core.decoder_traits(self._step)
        self._switches = sorted({*switches, *export.switches})
        self._first = self._compile_first(export)
        self._single = self._compile_step(batched=False)
        self._encoder = None
        if export.encoder:
            encoder = open_source(export.encoder)
            self._encoder = self._compile(encoder)
            self.mixes_rows |= _core.decoder_traits(encoder)[1]
        self.vocabulary = next(p.shape[-1] for p in self._single.outputs if p.name == self._logits)
        self.takes_batches = self._batch != 1
        self.has_encoder = self._encoder is not None
        # A state that does not grow, as a recurrent layer's, cannot go back to an earlier token.
        self.can_rewind = not self.has_encoder and all(
            any(isinstance(size, str) for size in port.shape[1:])
            for port in self._single.inputs
            if port.carried
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 2 kept less, and `_batched` only once it was compiled."""
        if state.pop("_export", None) is not None:
            single, mixes_rows = state["_single"], True
            switches: list[int] = []
            # The file may be gone, and then the code that it was compiled to must do.
            with contextlib.suppress(Error):
                switches, mixes_rows = _core.decoder_traits(single._source)
            state["_options"] = state["_options"] | {"state_dtype": single._options.state_dtype}
            state = {
                "_batched": None, "_step": single._source, "_roles": {}, "_logits": "logits",
                "_caches": {}, "_switches": switches, "mixes_rows": mixes_rows,
            } | state  # fmt: skip
        self.__dict__.update(state)

    def _compile(self, source: _core.Source, **own: Any) -> Model:
        options = self._options | own
        for name in own.keys() & self._options.keys() & {"dims", "max_dims", "typical_dims"}:
            options[name] = {**own[name], **(self._options[name] or {})}
        return compile(source, **options)

    def _compile_step(self, batched: bool) -> Model:
        dims = {} if batched else {self._batch: 1}
        # A decoder that was traced with one token may have no causal mask.
        if batched or self._first is not None:
            dims[self._count] = 1
        lengths = {
            size
            for name, value in self._inputs.items()
            if name in self._caches
            or (name.startswith("past") and "encoder" not in name and "cross" not in name)
            for size in (value.shape or ())[-2:-1]
        }
        are_usual = all(
            past in _as_inputs({new: np.empty(0)}) for past, new in self._caches.items()
        )
        return self._compile(
            self._step,
            carry="auto" if are_usual else self._caches,
            dims={size: n for size, n in dims.items() if isinstance(size, str)},
            # A text's last token is never read, so each step has a row of a table of positions.
            max_dims={size: self._max_length - 1 for size in lengths if isinstance(size, str)},
            typical_dims={self._batch: _TYPICAL_BATCH} if batched else {},
            last_position=[self._logits],
            known_inputs=self._context,
        )

    def _compile_first(self, export: Export) -> Model | None:
        if _BRANCH in self._inputs:
            known = {_BRANCH: np.array([False])}
            return self._compile(self._step, last_position=[self._logits], known_inputs=known)
        if export.first:
            return self._compile(open_source(export.first), last_position=[self._logits])
        return None

    def token_port(self, ports: Any) -> Any:
        for port in ports:
            if self._roles.get(port.name, port.name) in _TOKEN_ROLES and len(port.shape or ()) == 2:
                return port
        raise Error("the decoder has no input 'input_ids' of shape [batch, sequence]")

    def feed(self, ports: list[Port], tokens: Array, past: int, context: Arrays) -> Arrays:
        inputs = {}
        for name, dtype, _, _ in ports:
            role = self._roles.get(name, name)
            array = context[name] if name in context else _make_input(role, tokens, past)
            if array is None:
                raise Error(f"the decoder has the input {name!r}, which generation cannot supply")
            inputs[name] = array.astype(dtype, copy=False)
        return inputs

    def last_logits(self, outputs: Mapping[str, Array]) -> Array:
        return outputs[self._logits][:, -1].astype(np.float32, copy=False)

    def last_switch(self, length: int) -> int:
        """Texts can share their caches only if this is equal. It is 0 before the first switch."""
        return max((switch for switch in self._switches if switch < length), default=0)

    @property
    def batch_axes(self) -> dict[str, int]:
        """Some exports stack a layer's keys and values, so that the batch comes second."""
        shapes = {name: value.shape or () for name, value in self._inputs.items()}
        is_named = isinstance(self._batch, str)
        return {
            name: shape.index(self._batch) if is_named and self._batch in shape else 0
            for name, shape in shapes.items()
        }

    def step_for(self, batch: int) -> Model:
        if batch == 1:
            return self._single
        # It takes no lock, which a child of `fork` could find held.
        self._batched = self._batched or self._compile_step(batched=True)
        return self._batched

    @property
    def reads_in_chunks(self) -> bool:
        return self._first is None

    def resume(self, batch: int, caches: Arrays, context: Arrays) -> Texts:
        return Texts(self, batch, context | self._context, caches)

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
        outputs = self._first.run(self.feed(self._first.inputs, tokens, 0, unused | context))
        caches = _as_inputs(outputs)
        return self.resume(len(tokens), caches, context | caches), self.last_logits(outputs)

    def _run_encoder(self, encoder: Model, inputs: Arrays) -> Arrays:
        counts = {array.shape[0] if array.ndim else 0 for array in inputs.values()}
        if not self.mixes_rows or len(counts) != 1 or max(counts) < 2:
            return encoder.run(inputs)
        rows = [
            encoder.run({name: array[row : row + 1] for name, array in inputs.items()})
            for row in range(max(counts))
        ]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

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
        context = _as_inputs(self._run_encoder(self._encoder, inputs))
        if "attention_mask" in inputs:
            context["encoder_attention_mask"] = inputs["attention_mask"]
        rows = max(map(len, context.values()), default=1)
        if rows not in (1, batch):
            raise Error(f"encoder_inputs have {rows} rows, but there are {batch} prompts")
        return {name: np.broadcast_to(a, (batch, *a.shape[1:])) for name, a in context.items()}
