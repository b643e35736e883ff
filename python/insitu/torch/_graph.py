"""Runs an FX graph on fake tensors, under a Reader."""

import contextlib
import functools
import operator
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._C import _functorch
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import _disable_current_modes, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves

from insitu.torch._branches import read_branches
from insitu.torch._errors import DoubtfulError, UnsupportedError
from insitu.torch._reader import NeedsAddresses, Reader

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_OWN_FOLDER = os.path.dirname(torch.__file__) + os.sep
# What computes gradients within a graph, as torch.func.grad does.
_DIFFERENTIATES = re.compile(r"_(grad|jvp)_increment_nesting|_?enter_dual_level|grad|backward")
# What changes a setting of the process or the thread, other than the mode of autograd.
_SETS_MODE = re.compile(r"_?set_(?!grad_enabled)\w+")
_ENTERS_OR_LEAVES = re.compile(r"_(enter|exit)_inference_mode|_sdpa_kernel|_backend_from_string")


class Refusals(UnsupportedError):
    """The nodes of a graph that cannot be compiled, with the reason for each."""

    def __init__(self, reasons: dict[Any, str], is_complete: bool) -> None:
        super().__init__("; ".join(dict.fromkeys(reasons.values())))
        self.nodes = set(reasons)
        self.is_complete = is_complete
        """Whether every other node can be compiled."""


def example_of(node: Any) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _name_of(node: Any) -> str:
    return getattr(node.target, "__name__", str(node.target))


def enters_or_leaves_mode(node: Any) -> bool:
    """Such nodes come in pairs. Compiled code may stand in for a pair, but not for one half."""
    return bool(_ENTERS_OR_LEAVES.fullmatch(_name_of(node)))


def is_float_argument(node: Any) -> bool:
    """Whether the node unwraps a Python float that Dynamo passes as a tensor."""
    example = example_of(node)
    is_known = isinstance(example, torch.SymFloat) and example.node.hint is not None
    return node.target == "item" and node.args[0].op == "placeholder" and is_known


def _place_of(node: Any) -> tuple[str, int]:
    """The innermost frame that is not PyTorch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "") or [("", 0)]
    file, line = ([frame for frame in frames if not frame[0].startswith(_OWN_FOLDER)] or frames)[-1]
    return file, int(line)


@contextlib.contextmanager
def faking(fake_mode: Any) -> Iterator[None]:
    """Below autograd, composite operators such as attention reach a Reader whole."""
    # A graph that is left halfway must not leave its modes on.
    depth = _functorch.get_dynamic_layer_stack_depth()
    with (
        contextlib.ExitStack() as at_exit,
        torch.set_grad_enabled(torch.is_grad_enabled()),
        torch.autocast("cpu", enabled=torch.is_autocast_enabled("cpu")),
        _disable_current_modes(),
        fake_mode,
        enable_python_dispatcher(),
        torch._C._AutoDispatchBelowAutograd(),
    ):
        at_exit.callback(_functorch.pop_dynamic_layer_stack_and_undo_to_depth, depth)
        yield


class GraphReader(torch.fx.Interpreter):
    def __init__(self, module: Any, reader: Reader, floats: dict[Any, float] | None = None) -> None:
        """`floats` fixes the float arguments, by their placeholders."""
        super().__init__(module)
        self.extra_traceback = False
        self._reader = reader
        self._floats = floats
        self._reasons: dict[Any, str] = {}

    def read(self, arguments: Sequence[Any]) -> Any:
        """Gives the graph's fake results, or raises Refusals."""
        with self._reader:
            results = self.run(*arguments, enable_io_processing=False)
        if self._reasons:
            raise Refusals(self._reasons, is_complete=True)
        return results

    def run_node(self, node: Any) -> Any:
        reader = self._reader
        if node.op in ("placeholder", "output"):
            return super().run_node(node)
        name = _name_of(node)
        reader.place = _place_of(node)
        if _DIFFERENTIATES.fullmatch(name):
            raise Refusals({node: "a call that needs gradients"}, is_complete=False)
        if node.op == "call_function" and not node.all_input_nodes and _SETS_MODE.fullmatch(name):
            raise Refusals({node: f"a graph that calls {name}"}, is_complete=False)
        reader.autocasts = torch.is_autocast_enabled("cpu")
        try:
            if "storage_offset" in name:
                reader.require_address(self.env[node.args[0]])
            result = self._read_node(node)
        except (NeedsAddresses, DoubtfulError):
            raise
        except UnsupportedError as error:
            reason = str(error) if name in str(error) else f"{error}, in {name}"
        except Exception as error:
            # PyTorch cannot work out every operator's result without data, nor decompose each.
            reason = f"{name} ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
        else:
            return result
        self._reasons[node] = reason
        result = self._pass_over(node)
        if reader.leave_unknown(node.target, result, reason):
            del self._reasons[node]
        return result

    def _read_node(self, node: Any) -> Any:
        reader = self._reader
        if node.op == "call_module":
            raise UnsupportedError(f"the module {node.target}, which Dynamo did not trace into")
        if is_float_argument(node):
            if self._floats is not None:
                return self._floats[node.args[0]]
            number = example_of(node)
            if number.node.expr.is_Symbol:
                reader.symbols.scalars[number.node.expr] = reader.read(self.env[node.args[0]])[()]
            return number
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return self._read_nested(node.target.name(), *self.fetch_args_kwargs_from_env(node))
        written = len(reader.tape.lines)
        result = super().run_node(node)
        if node.op == "get_attr" and isinstance(result, torch.Tensor):
            return torch.ops.aten.lift_fresh_copy(result)
        is_plain = isinstance(result, torch.Tensor) and not _functorch.is_batchedtensor(result)
        if is_plain and node.target is not operator.getitem:
            reader.storage_of(result).name_contents(node.name, after=written)
        return result

    def _read_nested(self, name: str, args: Any, kwargs: Any) -> Any:
        def inline(module: Any, *operands: Any) -> Any:
            with _pop_mode_temporarily():
                return GraphReader(module, self._reader).read(operands)

        if name in ("wrap", "tag_activation_checkpoint"):
            return inline(*args)
        if name == "wrap_with_set_grad_enabled":
            return inline(*args[1:])
        if name == "wrap_with_autocast":
            with torch.autocast(*args[:4]):
                return inline(*args[4:])
        if name != "cond":
            raise UnsupportedError(f"torch.ops.higher_order.{name}")
        condition, if_true, if_false, operands = args
        if isinstance(condition, bool):
            return inline(if_true if condition else if_false, *operands)
        branches = [
            functools.partial(GraphReader(module, self._reader).read, operands)
            for module in (if_true, if_false)
        ]
        with _pop_mode_temporarily():
            return read_branches(self._reader, condition, branches, operands)

    def _pass_over(self, node: Any) -> Any:
        """Stands zeros in for a node's results, so that the rest of the graph is judged too."""
        reader = self._reader
        try:
            with _pop_mode_temporarily():
                result = super().run_node(node)
                for tensor in tree_leaves(result):
                    if isinstance(tensor, torch.Tensor):
                        reader.stand_in(tensor)
        except Exception as error:
            raise Refusals(self._reasons, is_complete=False) from error
        return result
