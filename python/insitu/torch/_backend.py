"""The function that Dynamo gives each graph to."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.split_module import split_module
from torch.utils._pytree import tree_leaves

from insitu.torch._errors import UnsupportedError
from insitu.torch._graph import Refusals, enters_or_leaves_mode, example_of
from insitu.torch._program import Program
from insitu.torch._reader import NeedsAddresses
from insitu.torch._runner import Runner
from insitu.torch._settings import Settings
from insitu.torch._sizes import hint
from insitu.torch._tracing import placeholders, read_apart

_GRADIENTS = "a call that needs gradients (for inference, call it under torch.no_grad())"


def _tensors_of(nodes: Any) -> list[Any]:
    return list(filter(torch.is_tensor, tree_leaves([example_of(node) for node in nodes])))


def _is_recorded(tensor: Any) -> bool:
    """Whether autograd recorded the operator that made it."""
    try:
        return tensor.grad_fn is not None
    except RuntimeError:
        # PyTorch will not say this of a view that was made under no_grad, once its base is written.
        return False


def _needs_gradients(module: Any, inputs: Sequence[Any]) -> bool:
    """Whether autograd would record a result, or a write to an input."""
    nodes = list(module.graph.nodes)
    if not torch.is_grad_enabled() and not any(
        map(_is_recorded, _tensors_of(nodes[len(inputs) :]))
    ):
        return False
    if any(x.requires_grad for x in _tensors_of(nodes[-1].all_input_nodes)):
        return True
    # Autograd records a write to an input, or forbids it.
    pairs = zip(map(example_of, placeholders(module)), inputs, strict=True)
    return any(
        _is_recorded(fake) and (not _is_recorded(real) or fake._version != real._version)
        for fake, real in pairs
        if torch.is_tensor(real)
    )


def _is_as_given(module: Any, inputs: Sequence[Any]) -> bool:
    """A graph's examples show its inputs as it leaves them, which may be with other strides."""
    return all(
        [*map(hint, (*fake.shape, *fake.stride()))] == [*map(hint, (*real.shape, *real.stride()))]
        for fake, real in zip(map(example_of, placeholders(module)), inputs, strict=True)
        if torch.is_tensor(real) and real.layout == torch.strided and not real.is_nested
    )


def _read(module: Any) -> Program | None:
    """None if the graph can be read only once its arguments' addresses are known."""
    context = torch._guards.TracingContext.try_get()
    try:
        return read_apart(module, context.fake_mode.shape_env if context else ShapeEnv())
    except NeedsAddresses:
        return None


def _compile_around(module: Any, refused: set[Any], settings: Settings) -> Any:
    """Cuts the graph into stretches, and compiles those that hold no refused node."""
    stretches: dict[Any, int] = {}
    number = 0  # The odd ones run in eager mode.
    for node in module.graph.nodes:
        if node.target is operator.getitem and not torch.is_tensor(example_of(node.args[0])):
            # A tuple is taken apart where it is made.
            stretches[node] = stretches[node.args[0]]
            continue
        if node.op not in ("placeholder", "get_attr", "output"):
            number += (number % 2 == 1) != (node in refused or enters_or_leaves_mode(node))
        stretches[node] = number
    whole = split_module(module, None, stretches.__getitem__, keep_original_order=True)
    for name, part in list(whole.named_children()):
        if not name.startswith("submod_") or int(name.removeprefix("submod_")) % 2 == 1:
            continue
        try:
            runner = Runner(part, _read(part), settings, is_guarded=False)
        except UnsupportedError:
            continue  # It takes something from a refused node that is no plain tensor.
        delattr(whole, name)
        setattr(whole, name, runner)
    return whole


def _lift_attributes(module: Any) -> tuple[Any, list[Any]]:
    """Makes further inputs of the tensors that a graph holds, and gives those tensors.

    Dynamo leaves the parameters there if Inductor's freezing is on.
    """
    held = {
        node: operator.attrgetter(node.target)(module)
        for node in module.graph.find_nodes(op="get_attr")
    }
    held = {
        node: x for node, x in held.items() if torch.is_tensor(x) and "example_value" in node.meta
    }
    if not held:
        return module, []
    graph, inputs = torch.fx.Graph(), {}
    for node in [*placeholders(module), *held]:
        inputs[node] = graph.placeholder(node.name)
        inputs[node].meta = dict(node.meta)
    graph.output(graph.graph_copy(module.graph, inputs))
    return torch.fx.GraphModule(module, graph), list(held.values())


def _compile(module: Any, inputs: Sequence[Any], settings: Settings, is_guarded: bool) -> Any:
    try:
        if _needs_gradients(module, inputs):
            raise UnsupportedError(_GRADIENTS)
        apart = _read(module) if _is_as_given(module, inputs) else None
        return Runner(module, apart, settings, is_guarded)
    except UnsupportedError as error:
        settings.refuse(error)
        # With autograd on, what comes between two stretches might need gradients.
        # Nor can a stretch take the tensors of a `vmap`.
        is_indivisible = any(
            _is_recorded(x) or torch._C._functorch.is_batchedtensor(x)
            for x in _tensors_of(module.graph.nodes)
        )
        if isinstance(error, Refusals) and error.is_complete and not is_indivisible:
            module = _compile_around(module, error.nodes, settings)
    return module.forward


def backend(
    module: Any,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph for `torch.compile`. A `mode` is Inductor's, and changes nothing here."""
    module, held = _lift_attributes(module)
    compiled = _compile(module, [*inputs, *held], Settings(options or {}), is_guarded=not held)
    return lambda *arguments: compiled(*arguments, *held)
