"""Reads a graph for its arguments: at any size where they lie apart, or else just as they lie."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from insitu.torch._errors import UnsupportedError
from insitu.torch._graph import example_of, faking, is_float_argument
from insitu.torch._program import Port, Program, View, fake_of, port_of
from insitu.torch._reader import NeedsAddresses, require_plain
from insitu.torch._sizes import count_fixed_sizes, plain
from insitu.torch._storage import Layout


def placeholders(module: Any) -> list[Any]:
    return [node for node in module.graph.nodes if node.op == "placeholder"]


def float_arguments(module: Any) -> list[int]:
    return [k for k, n in enumerate(placeholders(module)) if any(map(is_float_argument, n.users))]


def _names(module: Any) -> list[str]:
    """Dynamo calls the argument x `l_x_`."""
    given = [node.name for node in placeholders(module)]
    short = [re.sub(r"^l_|_$|(?<=_)(modules|parameters|buffers)_", "", name) for name in given]
    return short if len(set(short)) == len(short) else given


def read_apart(module: Any, shape_env: Any) -> Program:
    """For arguments that are like the graph's examples, and of which no mutated one overlaps."""
    names = _names(module)
    examples = [example_of(node) for node in placeholders(module)]
    while True:
        settled = count_fixed_sizes(shape_env)
        with faking(FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True)):
            ports, arguments = [], []
            for position, example in enumerate(examples):
                if isinstance(example, torch.Tensor):
                    require_plain(example)
                    layout = Layout.of(example)._replace(offset=0)
                    ports.append(port_of(names[position], position, layout))
                    arguments.append(fake_of(layout))
                elif isinstance(example, torch.SymInt):
                    arguments.append(plain(example))
                else:
                    raise UnsupportedError(f"an argument of the class {type(example).__name__}")
            program = Program(ports, arguments, names)
            program.read(module, range(len(arguments)), None)
        # A guard that fixed a symbol has changed how sizes are spelt.
        if count_fixed_sizes(shape_env) == settled:
            return program


def bytes_of(tensor: Any, whole_storage: bool = False) -> tuple[int, int]:
    """The addresses of its first byte and just past its last."""
    if whole_storage:
        begin = torch._C._data_address(tensor)
        return begin, begin + tensor.untyped_storage().nbytes()
    begin = tensor.const_data_ptr()
    if tensor.is_contiguous():
        return begin, begin + tensor.nbytes
    return begin, begin + Layout.of(tensor).span() * tensor.element_size()


def overlapping(arguments: Sequence[Any], exposed: Collection[int] = ()) -> list[list[Any]]:
    """The tensors in groups whose bytes meet, each as its first byte, its end and the positions.

    Those at the `exposed` positions count with all of their storage.
    """
    spans = [(*bytes_of(x, k in exposed), k) for k, x in enumerate(arguments) if torch.is_tensor(x)]
    groups: list[list[Any]] = []
    for begin, end, position in sorted(span for span in spans if span[0] < span[1]):
        if groups and begin < groups[-1][1]:
            groups[-1][1] = max(groups[-1][1], end)
            groups[-1][2].append(position)
        else:
            groups.append([begin, end, [position]])
    groups += [[begin, end, [position]] for begin, end, position in spans if begin == end]
    return sorted(groups, key=lambda group: min(group[2]))


def _start_of(tensor: Any, begin: int) -> int:
    """Bytes from `begin`. An empty tensor has no address of its own."""
    own = torch._C._data_address(tensor) + tensor.storage_offset() * tensor.element_size()
    return int(own - begin) if begin else 0


def placement(arguments: Sequence[Any], exposed: Collection[int], floats: Sequence[int]) -> Any:
    """Equal for the calls that one result of `read_placed` serves."""
    groups = tuple(
        (end - begin, *((k, _start_of(arguments[k], begin)) for k in members))
        for begin, end, members in overlapping(arguments, exposed)
    )
    layouts = tuple((x.shape, x.stride()) if torch.is_tensor(x) else x for x in arguments)
    first_positions: dict[int, int] = {}
    storages = tuple(
        first_positions.setdefault(x.untyped_storage()._cdata, k)
        for k, x in enumerate(arguments)
        if torch.is_tensor(x)
    )
    return groups, layouts, storages, tuple(arguments[k].item().hex() for k in floats)


def _place(name: str, group: Sequence[Any], real: Sequence[Any], fakes: list[Any]) -> Port:
    """One vector for a group of arguments, in the narrowest of their types."""
    begin, end, members = group
    dtype = min((real[k].dtype for k in members), key=lambda dtype: dtype.itemsize)
    starts = {k: _start_of(real[k], begin) for k in sorted(members)}
    if any(start % real[k].element_size() for k, start in starts.items()):
        raise UnsupportedError("inputs of different widths that overlap out of step")
    layout = Layout.row_major(dtype, [(end - begin) // dtype.itemsize])
    storage = fake_of(layout).untyped_storage()
    for k, start in starts.items():
        fakes[k] = torch.empty(0, dtype=real[k].dtype, device="cpu")
        offset = start // real[k].element_size()
        fakes[k].set_(storage, offset, real[k].shape, real[k].stride())
    return Port(name, layout, starts)


def read_placed(module: Any, arguments: Sequence[Any], exposed: set[int]) -> Program:
    """For these sizes, and this way of overlapping. Adds to `exposed` where `as_strided` looks."""
    names, nodes = _names(module), placeholders(module)
    floats = {nodes[k]: arguments[k].item() for k in float_arguments(module)}
    for tensor in filter(torch.is_tensor, arguments):
        require_plain(tensor)
    while True:
        groups = overlapping(arguments, exposed)
        with faking(FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)):
            ports, fakes = [], list(arguments)
            for group in groups:
                first = min(group[2])
                if len(group[2]) > 1 or first in exposed:
                    ports.append(_place(names[first], group, arguments, fakes))
                else:
                    layout = Layout.of(arguments[first])._replace(offset=0)
                    ports.append(port_of(names[first], first, layout))
                    fakes[first] = fake_of(layout)
            program = Program(ports, fakes, names)
            floating = [port.position for port in ports if exposed.isdisjoint(port.members)]
            try:
                program.read(module, floating, floats)
            except NeedsAddresses as needs:
                exposed.update(*(port.members for port in ports if port.storage is needs.storage))
                continue
        viewed = {result.base for result in program.results if isinstance(result, View)}
        for port in ports:
            storages = {arguments[k].untyped_storage()._cdata for k in port.members}
            if len(storages) > 1 and (port.position in viewed or port.position in exposed):
                raise UnsupportedError("views of inputs that overlap but have different storages")
        return program
