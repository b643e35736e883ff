"""Reads what `torch.export.export` gives."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_flatten_with_path

from insitu import _core
from insitu.torch._errors import UnsupportedError
from insitu.torch._graph import GraphReader, example_of, faking
from insitu.torch._program import array_of, declare_sizes, fake_of, source_of
from insitu.torch._reader import Reader, require_plain
from insitu.torch._sizes import count_fixed_sizes, hint, plain
from insitu.torch._storage import Layout
from insitu.torch._tape import SYMBOLIC, Value
from insitu.torch._tracing import placeholders

# PyTorch traces a size as 2 or more, but lets a call give less unless a higher minimum was stated.
_TRACED_MINIMUM = 2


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


def _name_sizes(reader: Reader, examples: Sequence[Any]) -> None:
    """Gives each dimension that is a `torch.export.Dim` that one's name."""
    for size in (size for x in filter(torch.is_tensor, examples) for size in x.shape):
        if reader.symbols.is_unbound(size) and size.node.expr.is_Symbol:
            env = size.node.shape_env
            for source in env.var_to_sources.get(size.node.expr, ()):
                name = env.source_name_to_debug_name.get(source.name, "")
                if name.isidentifier() and not name.startswith("L_"):
                    reader.symbols.indices[size.node.expr] = reader.symbols.new_size(name, size)


def _require_traced_sizes(reader: Reader, program: Any, env: Any) -> None:
    symbols = reader.symbols
    conditions = [env.simplify(guard.expr) for guard in env.guards]
    for size, bounds in program.range_constraints.items():
        if isinstance(size, sympy.Symbol) and size in env.backed_var_to_val:
            if bounds.lower > _TRACED_MINIMUM:
                conditions.append(sympy.Ge(size, bounds.lower))
            if bounds.upper.is_Integer:
                conditions.append(sympy.Le(size, bounds.upper))
    names = {symbol: sympy.Symbol(name) for symbol, name in symbols.names.items()}
    for condition in dict.fromkeys(conditions):
        if symbols.knows(condition):
            message = f"the program was exported for {condition.xreplace(names)}"
            symbols.require(condition, message)


def _read(program: Any, env: Any) -> tuple[Reader, list[tuple[Value, Any]]]:
    """The reader, and the inputs of its tape that are constants, with their tensors."""
    reader = Reader()
    tape, signature = reader.tape, program.graph_signature
    examples = [example_of(node) for node in placeholders(program.graph_module)]
    state = program.state_dict | program.constants
    _name_sizes(reader, examples)
    arguments: list[Any] = []
    inputs: dict[str, tuple[Value, Any]] = {}
    for spec, example in zip(signature.input_specs, examples, strict=True):
        name = spec.arg.name if spec.kind == InputKind.USER_INPUT else spec.target
        if torch.is_tensor(example):
            require_plain(state[name] if spec.kind != InputKind.USER_INPUT else example)
            layout = Layout.of(example)._replace(offset=0)
            if not layout.is_dense(lambda a, b: hint(a) == hint(b)):
                layout = Layout.row_major(layout.dtype, layout.shape)
            shape = declare_sizes(reader, name, layout.shape)
            arguments.append(fake_of(layout))
            inputs[name] = (
                tape.value(layout.dtype, shape, "input", name, layout.dtype, shape),
                arguments[-1],
            )
        elif spec.kind != InputKind.USER_INPUT:
            raise UnsupportedError(f"the input {name} of the kind {spec.kind.name}")
        else:
            arguments.append(plain(example) if isinstance(example, SYMBOLIC) else spec.arg.value)
            if isinstance(arguments[-1], torch.SymInt):
                number = tape.value(torch.int64, [], "input", name, torch.int64, [])
                reader.symbols.scalars[example.node.expr] = number[()]
    for value, fake in inputs.values():
        reader.define(fake, value.restated(Layout.of(fake).shape))

    results = GraphReader(program.graph_module, reader).read(arguments)
    names = iter(_output_names(program, list(inputs)))
    updates = []
    for spec, result in zip(signature.output_specs, results, strict=True):
        if spec.kind != OutputKind.USER_OUTPUT:
            updates.append((inputs[spec.target][1], reader.read(result)))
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
    user_inputs = set(signature.user_inputs)
    for name, (value, fake) in inputs.items():
        storage = reader.storage_of(fake)
        if storage.is_written:
            tape.set_origin(storage.origin)
            tape.call("mutate", f"{name}'", reader.read(fake).restated(value.shape), value)
            _refuse_aliases(name, state)
        elif name not in user_inputs:
            fixed.append((value, state[name]))
    tape.set_origin(("", "", 0))
    _require_traced_sizes(reader, program, env)
    return reader, fixed


def _refuse_aliases(name: str, state: dict[str, Any]) -> None:
    for other, tensor in state.items():
        if name in state and other != name and torch._C._is_alias_of(state[name], tensor):
            raise UnsupportedError(f"a write to {name}, which shares its storage with {other}")


def read_exported(program: Any) -> _core.Source:
    """The weights are copied, so the module may change afterwards."""
    examples = [example_of(node) for node in placeholders(program.graph_module)]
    sizes = [size for x in examples for size in (x.shape if torch.is_tensor(x) else [x])]
    env = next((n.node.shape_env for n in sizes if isinstance(n, SYMBOLIC)), None) or ShapeEnv()
    try:
        while True:
            settled = count_fixed_sizes(env)
            with faking(FakeTensorMode(shape_env=env, allow_non_fake_inputs=True)):
                reader, fixed = _read(program, env)
            if count_fixed_sizes(env) == settled:
                break
    except UnsupportedError as error:
        raise UnsupportedError(
            f"insitu cannot compile {error}. torch.compile(backend='insitu') runs that in eager "
            "PyTorch, and compiles the rest"
        ) from None
    copies = [(v, x.detach().clone(memory_format=torch.contiguous_format)) for v, x in fixed]
    return source_of(reader, "the exported program", [(v, array_of(x)) for v, x in copies])
