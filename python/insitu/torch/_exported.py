"""Reads what `torch.export.export` gives."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export._trace import _ignore_backend_decomps
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_flatten_with_path

from insitu import _core
from insitu.torch._errors import UnsupportedError
from insitu.torch._export_reader import ExportReader
from insitu.torch._graph import GraphReader, example_of, faking
from insitu.torch._program import array_of, declare_sizes, fake_of, source_of
from insitu.torch._ranges import TRACED_MINIMUM, Ranges
from insitu.torch._reader import Reader, require_plain
from insitu.torch._sizes import count_fixed_sizes, hint
from insitu.torch._storage import Layout
from insitu.torch._tape import SYMBOLIC, Value
from insitu.torch._tracing import placeholders


class _Input(NamedTuple):
    """A tensor that the graph takes."""

    name: str
    """On the tape, where no other input has it."""
    value: Value
    fake: Any
    target: str | None
    """The name of the parameter, buffer or constant, unless it is an argument."""


def _output_names(program: Any, taken: Sequence[str]) -> list[str]:
    """A result's key where the module returns a dict, and otherwise "output" with its position."""
    structure = program.call_spec.out_spec
    numbered = structure.unflatten([torch.empty(0, device="meta")] * structure.num_leaves)
    names = []
    for position, (path, _) in enumerate(tree_flatten_with_path(numbered)[0]):
        keys = [getattr(key, "key", getattr(key, "name", getattr(key, "idx", ""))) for key in path]
        is_named = keys and isinstance(keys[0], str)
        name = ".".join(map(str, keys)) if is_named else f"output{position if keys else ''}"
        names.append(f"output.{name}" if name in taken else name)
    if len(set(names)) != structure.num_leaves:
        return [f"output{position}" for position in range(structure.num_leaves)]
    return names


def _layout_of(example: Any, ranges: Ranges) -> Layout:
    dtype, shape, strides, _ = Layout.of(example)
    layout = Layout(dtype, [*map(ranges.renewed, shape)], [*map(ranges.renewed, strides)])
    if layout.is_dense(lambda a, b: hint(a) == hint(b)):
        return layout
    return Layout.row_major(dtype, layout.shape)


def _declare_inputs(program: Any, reader: Reader, ranges: Ranges) -> tuple[list[Any], list[_Input]]:
    """The graph's fake arguments, and those of them that are tensors."""
    tape, symbols, signature = reader.tape, reader.symbols, program.graph_signature
    examples = [example_of(node) for node in placeholders(program.graph_module)]
    state = program.state_dict | program.constants
    layouts = {k: _layout_of(x, ranges) for k, x in enumerate(examples) if torch.is_tensor(x)}
    for size in (size for layout in layouts.values() for size in layout.shape):
        if symbols.is_unbound(size) and size.node.expr in ranges.names:
            symbols.bind(size, ranges.names[size.node.expr])
    arguments, inputs = [], []
    for k, (spec, example) in enumerate(zip(signature.input_specs, examples, strict=True)):
        target = None if spec.kind == InputKind.USER_INPUT else spec.target
        name = spec.arg.name if target is None else target
        if target is not None and target in signature.user_inputs:
            name = f"self.{target}"
        if torch.is_tensor(example):
            require_plain(example if target is None else state[target])
            dtype, shape = example.dtype, declare_sizes(reader, name, layouts[k].shape)
            value = tape.value(dtype, shape, "input", name, dtype, shape)
            arguments.append(fake_of(layouts[k]))
            inputs.append(_Input(name, value, arguments[-1], target))
        elif spec.kind != InputKind.USER_INPUT:
            raise UnsupportedError(f"the input {name} of the kind {spec.kind.name}")
        else:
            is_symbolic = isinstance(example, SYMBOLIC)
            arguments.append(ranges.renewed(example) if is_symbolic else spec.arg.value)
            if isinstance(arguments[-1], torch.SymInt):
                number = tape.value(torch.int64, [], "input", name, torch.int64, [])
                symbols.scalars[arguments[-1].node.expr] = number[()]
    for each in inputs:
        reader.define(each.fake, each.value.restated(Layout.of(each.fake).shape))
    return arguments, inputs


def _read(program: Any, reader: Reader, ranges: Ranges) -> list[tuple[Value, Any]]:
    """Gives the inputs of the tape that are constants, with their tensors."""
    tape, signature = reader.tape, program.graph_signature
    state = program.state_dict | program.constants
    arguments, inputs = _declare_inputs(program, reader, ranges)
    ranges.ask_saved_guards(arguments)
    results = GraphReader(program.graph_module, reader).read(arguments)
    names = iter(_output_names(program, [each.name for each in inputs]))
    updates = []
    for spec, result in zip(signature.output_specs, results, strict=True):
        if spec.kind != OutputKind.USER_OUTPUT:
            updates.append((_find_mutated(spec, inputs).fake, reader.read(result)))
            continue
        name = next(names)
        if torch.is_tensor(result):
            tape.call("output", name, reader.read(result))
        elif result is not None:
            dtype = torch.float64 if isinstance(result, float | torch.SymFloat) else torch.int64
            dtype = torch.bool if isinstance(result, bool | torch.SymBool) else dtype
            tape.call("output", name, tape.full([], tape.scalar(result, dtype)))
    for fake, value in updates:
        reader.write(fake, value)

    fixed = []
    for name, value, fake, target in inputs:
        storage = reader.storage_of(fake)
        storage.require_certain()
        if storage.is_written:
            tape.set_origin(storage.origin)
            tape.call("mutate", f"{name}'", reader.read(fake).restated(value.shape), value)
            _refuse_aliases(target, state)
        elif target is not None:
            fixed.append((value, state[target]))
    tape.set_origin(("", "", 0))
    ranges.require(reader.symbols)
    return fixed


def _find_mutated(spec: Any, inputs: Sequence[_Input]) -> _Input:
    if spec.kind == OutputKind.USER_INPUT_MUTATION:
        return next(each for each in inputs if each.target is None and each.name == spec.target)
    return next(each for each in inputs if each.target == spec.target)


def _refuse_aliases(target: str | None, state: dict[str, Any]) -> None:
    for other, tensor in state.items():
        if target and other != target and torch._C._is_alias_of(state[target], tensor):
            raise UnsupportedError(f"a write to {target}, which shares its storage with {other}")


def _read_from(program: Any, least: int) -> _core.Source:
    """For sizes of `least` and more."""
    ranges = Ranges(program, least)
    while True:
        settled = count_fixed_sizes(ranges.env)
        reader = ExportReader(ranges.env, least < TRACED_MINIMUM and not ranges.is_static)
        fake_mode = FakeTensorMode(shape_env=ranges.env, allow_non_fake_inputs=True)
        # The keys of its cache ask about strides, which would leave guards.
        fake_mode.cache_enabled = ranges.is_static
        # As in the trace, for the choice between libraries would leave guards on the batch.
        with faking(fake_mode), _ignore_backend_decomps():
            fixed = _read(program, reader, ranges)
        # A guard that fixed a symbol has changed how sizes are spelt.
        if count_fixed_sizes(ranges.env) == settled:
            break
    reader.refuse_used_unknowns()
    copies = [(v, x.detach().clone(memory_format=torch.contiguous_format)) for v, x in fixed]
    return source_of(reader, "the exported program", [(v, array_of(x)) for v, x in copies])


def read_exported(program: Any) -> _core.Source:
    """The weights are copied, so the module may change afterwards."""
    with contextlib.suppress(UnsupportedError):
        return _read_from(program, 0)
    try:
        return _read_from(program, TRACED_MINIMUM)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"insitu cannot compile {error}. torch.compile(backend='insitu') runs that in eager "
            "PyTorch, and compiles the rest"
        ) from None
