"""A compiled model, and the state that it carries from call to call."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from insitu import _core
from insitu._arrays import NARROW_TYPES, Array
from insitu._errors import Error
from insitu._explanation import Explanation
from insitu._interface import Declared, Interface
from insitu._options import Options, whole_number
from insitu._source import restore_source
from insitu._trace import Tensor


class Port(NamedTuple):
    """An input or an output. A dimension is a number, or an expression over symbolic sizes.

    A sequence's dtype reads "sequence(float32)", and an optional's "optional(float32)".
    """

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    carried: bool


def _ports(rows: Sequence[tuple[Any, ...]], declared: Sequence[Declared]) -> list[Port]:
    """The code's own ports, but with one for the tensors of each sequence or optional."""
    tensors = {row[0]: Port(*row) for row in rows}
    ports = {}
    for name, kind, dtype, _ in declared:
        if kind in ("tensor", "") and name in tensors:
            port = tensors[name]
            ports[name] = port._replace(dtype=dtype) if dtype in NARROW_TYPES else port
            continue
        dtype = dtype or getattr(tensors.get(f"{name}[0]"), "dtype", "")
        for wrapper in reversed((kind if kind not in ("tensor", "") else "sequence").split()):
            dtype = f"{wrapper}({dtype})"
        ports[name] = Port(name, dtype, (), False)
    # The scales of a narrow cache are carried ports that the file does not declare.
    ports |= {
        name: port for name, port in tensors.items() if ports and port.carried and name not in ports
    }
    return list((ports or tensors).values())


class State(Mapping[str, Array]):
    """The carried tensors of one sequence of calls, by input name. Reading one gives a copy.

    `dict(state)` saves it, and `model.new_state(saved)` or `state.update(saved)` restores it.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._core = _core.State(model._core)
        self._names = [port.name for port in model.inputs if port.carried]

    def __getitem__(self, name: str) -> Array:
        if name not in self._names:
            raise KeyError(name)
        return self._core.read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._model.new_state, (dict(self),)

    @property
    def length(self) -> int:
        """The extent of the dimension that grows, with the positions that a window has dropped."""
        return self._core.length

    @property
    def nbytes(self) -> int:
        """The size of its storage at the largest length. Only what it has filled takes memory."""
        return self._core.storage_bytes

    @property
    def used_bytes(self) -> int:
        """The size of what it holds now."""
        return self._core.used_bytes

    def update(self, tensors: Mapping[str, Any]) -> None:
        """Copies in all of these tensors, or after an error none. A narrow cache takes floats."""
        self._core.restore(dict(tensors))

    def can_rewind_to(self, length: int) -> bool:
        """A tensor of fixed shape cannot go back, and one that slides only a short way."""
        return self._core.can_rewind_to(whole_number("length", length))

    def rewind(self, length: int) -> None:
        """Keeps the first `length` positions of the dimension that grows. Nothing is copied."""
        self._core.rewind(whole_number("length", length))

    def copy(self) -> State:
        twin = State(self._model)
        twin._core = self._core.clone()
        return twin


def set_seed(seed: int) -> None:
    """Makes the random operators of every model repeat their numbers from here on."""
    _core.set_seed(whole_number("the seed", seed, bits=64))


def _as_dict(inputs: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        raise Error(f"inputs are a mapping from names to arrays, not {type(inputs).__name__}")
    return dict(inputs)


class Model:
    """What `insitu.compile` and `insitu.load` give. Any number of threads may call it at once."""

    def __init__(
        self, core: _core.Session, source: _core.Source, options: Options, interface: Interface
    ) -> None:
        self._core = core
        self._source = source
        self._options = options
        self._interface = interface
        self.inputs = _ports(core.inputs, interface.inputs)
        self.outputs = _ports(core.outputs, interface.outputs)
        self._has_only_plain_tensors = all(
            port.dtype.isalnum() and port.dtype not in NARROW_TYPES
            for port in self.inputs + self.outputs
        )
        self._overridable = frozenset(value.name for value in interface.overridable)

    @property
    def input_names(self) -> list[str]:
        return [port.name for port in self.inputs]

    @property
    def output_names(self) -> list[str]:
        return [port.name for port in self.outputs]

    @property
    def metadata(self) -> dict[str, str]:
        """An ONNX model's `metadata_props`, which its artifact keeps."""
        return dict(self._interface.metadata[5])

    def run(self, inputs: Mapping[str, Any], state: State | None = None) -> dict[str, Array]:
        """Calls the model on NumPy or DLPack arrays, and gives fresh arrays in output order.

        A sequence is a list of arrays, and an empty optional is None. With a state, the carried
        tensors come from it and are updated in it. Without one they are ordinary inputs and
        outputs.
        """
        return self._run(inputs if type(inputs) is dict else _as_dict(inputs), state, None, {})

    def _run(
        self,
        inputs: dict[str, Any],
        state: State | None,
        terminate: _core.Flag | None,
        buffers: dict[str, Array],
    ) -> dict[str, Any]:
        """An output goes straight into its array in `buffers` if it can, and is then that array."""
        is_plain = self._is_plain(inputs)
        feed, tensors = ((), inputs) if is_plain else self._interface.flatten(inputs)
        results = self._core.run(
            tensors,
            feed,
            None if state is None else state._core,
            self._options.poison,
            self._options.flush_subnormals,
            terminate,
            buffers,
        )
        return results if is_plain else self._interface.gather(results)

    def _is_plain(self, inputs: dict[str, Any]) -> bool:
        """Whether the code takes and gives a call's values just as the caller has them."""
        return self._has_only_plain_tensors and self._overridable.isdisjoint(inputs)

    def run_many(
        self, inputs: Iterable[Mapping[str, Any]], states: Iterable[State | None] | None = None
    ) -> list[dict[str, Array]]:
        """Makes independent calls as one, and gives for each just what `run` gives.

        Each call has its own sizes, and its own state if `states` lists one for it. A bad call is
        an error that names its position, and leaves every state as it was.
        """
        if isinstance(inputs, Mapping):
            raise Error("run_many takes a list with the inputs of each call, not one call's")
        calls = list(inputs)
        if isinstance(states, State):
            raise Error("states is a list with a state for each call, not one state")
        own_states = [None] * len(calls) if states is None else list(states)
        if len(own_states) != len(calls):
            raise Error(f"there are {len(calls)} calls, but {len(own_states)} states")
        rows, are_plain = [], []
        for position, (given, state) in enumerate(zip(calls, own_states, strict=True)):
            try:
                if not isinstance(state, State | None):
                    raise Error(f"a state comes from new_state, and is no {type(state).__name__}")
                named = _as_dict(given)
                are_plain.append(self._is_plain(named))
                feed, tensors = ((), named) if are_plain[-1] else self._interface.flatten(named)
            except Error as error:
                error.args = (f"call {position}: {error}",)
                raise
            rows.append((tensors, feed, None if state is None else state._core))
        results = self._core.run_many(rows, self._options.poison, self._options.flush_subnormals)
        return [
            result if is_plain else self._interface.gather(result)
            for result, is_plain in zip(results, are_plain, strict=True)
        ]

    def new_state(self, tensors: Mapping[str, Any] | None = None) -> State:
        """A state that holds copies of these tensors. The others start empty, or as zeros."""
        state = State(self)
        state.update(tensors or {})
        return state

    def trace(self, inputs: Mapping[str, Any], state: State | None = None) -> dict[str, Tensor]:
        """Runs the same plan with code that shows each value, by name, as its step left it."""
        feed, given = self._interface.flatten(_as_dict(inputs))
        rows, outputs = self._core.trace(
            given,
            feed,
            state._core if state else None,
            self._options.poison,
            self._options.flush_subnormals,
        )
        return {row[0]: Tensor(*row, (self, given, outputs)) for row in rows}

    def explain(
        self, at: Mapping[str, int] | None = None, *, inputs: Mapping[str, Any] | None = None
    ) -> Explanation:
        """The memory of a call, and where each value lives.

        A size not in `at` takes its typical value. With `inputs` the model is called once, and it
        takes the value that it had in that call, even if data decided it.
        """
        if inputs is None:
            return Explanation(self._core.description, self._core.threads, at)
        feed, given = self._interface.flatten(_as_dict(inputs))
        description, threads, sizes = self._core.describe_call(given, feed)
        return Explanation(description, threads, sizes | dict(at or {}))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.insitu` artifact, whole or not at all.

        It has every variant so far, and those that ordinary calls need, such as a batch of 1.
        """
        self._core.save(os.fsdecode(path))

    def __reduce__(self) -> tuple[Any, ...]:
        """The code travels, and so does the source, for tracing and for variants."""
        needs_code = self._core.is_compiled and self._source.format != "artifact"
        code = self._core.to_bytes() if needs_code else None
        # A model that has no code yet is nothing without its source, however large that is.
        source = self._source.fields(not self._core.is_compiled)
        return _restore_model, (source, self._options, code, self._interface)

    def __repr__(self) -> str:
        return f"<insitu.Model: {self.input_names} -> {self.output_names}>"


def _with_code(
    source: _core.Source, options: Options, code: bytes | None, interface: Interface
) -> Model:
    if code is None:
        session = _core.Session(source, options, "", False)
    else:
        session = _core.Session(
            source, options, _core.Source.from_bytes(code, "the pickled model", [])
        )
    return Model(session, source, options, interface)


def _restore_model(
    source: tuple[Any, ...], options: Options, code: bytes | None, interface: Interface
) -> Model:
    """Pickles name this function."""
    return _with_code(restore_source(*source), options, code, interface)


def _unpickle_model(
    fields: tuple[Any, ...],
    options: Options,
    code: bytes | None,
    interface: Interface | None = None,
) -> Model:
    """Reads the pickles of releases 1 and 2, which know an ONNX file only by its path and stamp."""
    form, name, data, constants, path, stamp = fields
    interface = interface or Interface()
    declared = (interface.inputs, interface.overridable, interface.outputs, interface.metadata)
    is_onnx = form == 0
    if code is not None and options.carry == "auto" and not options.state_dtype:
        # They chose 16-bit caches by themselves, and a later variant must have the same.
        ports = _with_code(_core.Source.from_bytes(code, name, []), options, None, interface).inputs
        if any(port.carried and port.dtype == "float16" for port in ports):
            options.state_dtype = "float16"
    if is_onnx and not path:
        return _with_code(_core.Source.from_bytes(data, name, []), options, code, interface)
    for place in (name, path) if path else ():
        if _core.stamp_of(place) == stamp:
            with contextlib.suppress(Error):  # Its external data may be gone.
                return _with_code(_core.Source.open(place), options, code, interface)
    file = (path, 0, b"", b"") if path else data
    source = restore_source(form, name, file, {}, constants, declared)
    return _with_code(source, options, code, interface)
