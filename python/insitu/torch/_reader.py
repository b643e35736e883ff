"""Reads ATen operators onto a tape, as PyTorch dispatches them on fake tensors.

PyTorch gives each result's dtype, sizes and strides, and says which results are views. So type
promotion and aliasing are its own. An operator's values come from `_operators`, or else from one of
PyTorch's decompositions, which is read in turn.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from insitu.torch._errors import DoubtfulError, UnsupportedError
from insitu.torch._operators import Result, find_decomposition, find_operator, find_precondition
from insitu.torch._sizes import Size, all_same, hint, is_empty, is_from_data, plain
from insitu.torch._storage import Layout, Storage
from insitu.torch._symbols import Symbols
from insitu.torch._tape import Value, name_of
from insitu.torch._writes import find_objection, pure_form

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_MOST_DEPTH = 40
# These tell something about a tensor that is not in its elements, or do nothing on a CPU.
_QUERIES = {
    "sym_size", "sym_stride", "sym_numel", "sym_storage_offset", "sym_is_contiguous", "size",
    "stride", "numel", "dim", "storage_offset", "is_contiguous", "is_strides_like_format",
    "is_non_overlapping_and_dense", "is_same_size", "device", "layout", "result_type",
    "_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size",
    "_has_compatible_shallow_copy_type", "_fused_sdp_choice",
}  # fmt: skip


class NeedsAddresses(Exception):
    """The program looks at an input's storage, beyond the input's own elements."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage


def require_plain(tensor: Any) -> None:
    """Refuses all but a strided tensor in the CPU's memory."""
    name_of(tensor.dtype)
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter, FakeTensor):
        raise UnsupportedError(f"tensors of the class {type(tensor).__name__}")
    device = tensor.fake_device if isinstance(tensor, FakeTensor) else tensor.device
    if device.type != "cpu":
        raise UnsupportedError(f"tensors on {device}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise UnsupportedError("sparse, nested or lazily negated tensors")


def tensors_in(tree: Any) -> list[Any]:
    if isinstance(tree, torch.Tensor):
        return [tree]
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _is_written(argument: Any) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


def _by_name(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument, in the order of the schema."""
    return {
        each.name: args[k] if k < len(args) else kwargs.get(each.name, each.default_value)
        for k, each in enumerate(function._schema.arguments)
    }


@functools.cache
def _is_composite(function: Any) -> bool:
    return bool(function._can_decompose())


def _has_autocast_rule(function: Any) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(has_kernel(function.name(), torch._C.DispatchKey.AutocastCPU))


class Reader(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.autocasts = False
        """Whether autocast is on, which PyTorch hides while it dispatches to a mode."""
        self.symbols = Symbols()
        self.tape = self.symbols.tape
        self.constants: list[Any] = []
        self.place = ("", 0)
        """The file and the line of the user's code."""
        self.floating: set[Storage] = set()
        """The storages of inputs whose neighbours in memory are not known."""
        self._storages: dict[int, tuple[Storage, Any]] = {}
        self._depth = 0

    # Tensors.

    def storage_of(self, tensor: Any) -> Storage:
        return self._storages[tensor.untyped_storage()._cdata][0]

    def knows(self, tensor: Any) -> bool:
        return tensor.untyped_storage()._cdata in self._storages

    def require_address(self, tensor: Any) -> None:
        """What follows depends on where in its storage the tensor lies."""
        if self.storage_of(tensor) in self.floating:
            raise NeedsAddresses(self.storage_of(tensor))

    def adopt(self, tensor: Any, storage: Storage) -> None:
        # While the fake storage is held, no other can take its address.
        self._storages[tensor.untyped_storage()._cdata] = storage, tensor.untyped_storage()

    def read(self, tensor: Any) -> Value:
        require_plain(tensor)
        if isinstance(tensor, FakeTensor):
            return self.storage_of(tensor).read(Layout.of(tensor))
        with _disable_current_modes():
            self.constants.append(tensor.detach().clone(memory_format=torch.contiguous_format))
        return self.tape.value(tensor.dtype, tensor.shape, "constant", len(self.constants) - 1)

    def write(self, tensor: Any, value: Value) -> None:
        self.storage_of(tensor).write(Layout.of(tensor), value.to(tensor.dtype))

    def define(self, tensor: Any, contents: Value | Callable[[], Value]) -> None:
        """Gives a new tensor its storage."""
        require_plain(tensor)
        layout = Layout.of(tensor)

        def conformed() -> Value:
            if is_empty(layout.shape):
                return self.tape.full(layout.shape, self.tape.scalar(0, layout.dtype))
            value = contents if isinstance(contents, Value) else contents()
            if not all_same(value.shape, layout.shape):
                value = self.tape.value(value.dtype, layout.shape, "reshape", value, layout.shape)
            return value.to(layout.dtype)

        if hint(layout.offset) == 0 and layout.is_dense(lambda a, b: hint(a) == hint(b)):
            made = conformed() if isinstance(contents, Value) else conformed
            return self.adopt(tensor, Storage(self.tape, layout, made))
        count = plain(tensor.untyped_storage().nbytes() // tensor.element_size())
        zeros = self.tape.full([count], self.tape.scalar(0, layout.dtype))
        self.adopt(tensor, Storage(self.tape, Layout.row_major(layout.dtype, [count]), zeros))
        self.write(tensor, conformed())

    def stand_in(self, tensor: Any) -> None:
        """Makes a result of a refused operator readable, as zeros."""
        for size in tensor.shape:
            if self.symbols.is_unbound(size):
                self.symbols.solve(size, self.tape.bind_size(self.tape.scalar(0)))
        with contextlib.suppress(UnsupportedError):
            require_plain(tensor)
            if not self.knows(tensor):
                self.define(tensor, self.tape.full(tensor.shape, self.tape.scalar(0)))

    def leave_unknown(self, function: Any, result: Any, reason: str) -> bool:
        """Whether a refused operator may be left out, so long as nothing uses its result."""
        return False

    # Operators.

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function._opname in _QUERIES or function.namespace == "profiler":
            return function(*args, **kwargs)
        if self._depth == 0:
            self.tape.set_origin((function._opname, *self.place))
        if self._depth > _MOST_DEPTH:
            raise UnsupportedError(str(function))
        self._depth += 1
        try:
            return self._dispatch(function, args, kwargs)
        finally:
            self._depth -= 1

    @contextlib.contextmanager
    def _reading_parts(self, autocasts: bool = False) -> Iterator[None]:
        """The operators that are called within this are read in turn."""
        before, self.autocasts = self.autocasts, autocasts
        hidden = torch.is_autocast_enabled("cpu")
        torch.set_autocast_enabled("cpu", autocasts)
        try:
            with self:
                yield
        finally:
            torch.set_autocast_enabled("cpu", hidden)
            self.autocasts = before

    def _dispatch(self, function: Any, args: Any, kwargs: Any) -> Any:
        widens = function is aten.view.dtype and args[1].itemsize > args[0].element_size()
        if (widens or function._opname.startswith("as_strided")) and self._depth == 1:
            self.require_address(args[0])
        if function._opname in ("squeeze", "squeeze_", "squeeze_copy"):
            self._settle_squeeze(*_by_name(function, args, kwargs).values())
        if precondition := find_precondition(function):
            with self._reading_parts():
                precondition(*_by_name(function, args, kwargs).values())
        # Autocast sees the parts of an operator only if it has no rule for the whole.
        autocasts = self.autocasts and not _has_autocast_rule(function)
        if own := find_decomposition(function):
            with self._reading_parts():
                result = own(*_by_name(function, args, kwargs).values())
            if result is not NotImplemented:
                return result
        if operator := find_operator(function):
            result = self._apply(operator, function, args, kwargs)
            if result is not NotImplemented:
                return result
        writes = function._schema.is_mutable and torch.Tag.inplace_view not in function.tags
        if writes and (pure := pure_form(function)):
            return self._mutate(pure, function, args, kwargs)
        if _is_composite(function):
            with self._reading_parts(autocasts):
                return function.decompose(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in function.tags:
            raise UnsupportedError(f"{function}, which draws from PyTorch's generator")
        return self._view_or_decompose(function, args, kwargs)

    def _settle_squeeze(self, x: Any, dims: Any = None, *_: Any) -> None:
        """PyTorch takes a size that data decides not to be 1, though the rank depends on it."""
        dims = range(x.dim()) if dims is None else [dims] if isinstance(dims, int) else dims
        for size in (plain(x.shape[d]) for d in dims if x.dim() > 0):
            if is_from_data(size) and not statically_known_true(size != 1):
                self._assume_not_one(size)

    def _assume_not_one(self, size: Size) -> None:
        raise DoubtfulError("squeeze of a size that data decides")

    def _foresee(self, function: Any, args: Any, kwargs: Any) -> tuple[Any, list[Any]]:
        """The operator's fake result, and the tensors in it."""
        result = function(*args, **kwargs)
        tensors = tensors_in(result)
        for tensor in tensors:
            require_plain(tensor)
        return result, tensors

    def _apply(self, operator: Any, function: Any, args: Any, kwargs: Any) -> Any:
        def read_all(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return [read_all(each) for each in argument]
            return self.read(argument) if isinstance(argument, torch.Tensor) else argument

        arguments = list(_by_name(function, args, kwargs).values())
        result, tensors = self._foresee(function, args, kwargs)
        if tensors and all(map(self.knows, tensors)):
            return result
        shapes = [Layout.of(tensor).shape for tensor in tensors]
        binds = any(self.symbols.is_unbound(size) for shape in shapes for size in shape)
        if tensors and all(map(is_empty, shapes)) and not binds:
            values = [self.tape.full([], self.tape.scalar(0))] * len(tensors)
        else:
            values = operator(Result(self.symbols, result, arguments), *read_all(arguments))
        if values is NotImplemented:
            return NotImplemented
        if tensors:
            listed = values if isinstance(values, list | tuple) else [values]
            for tensor, value in zip(tensors, listed, strict=True):
                self.define(tensor, value)
        return result

    def _mutate(self, pure: Any, function: Any, args: Any, kwargs: Any) -> Any:
        """Everything is read before anything is written."""
        given = _by_name(function, args, kwargs)
        schema = function._schema.arguments
        targets = tensors_in([given[each.name] for each in schema if _is_written(each)])
        kept = [each for each in schema if not each.is_out]
        operands = [given[each.name] for each in kept]
        named = {each.name: given[each.name] for each in kept if each.kwarg_only}
        with self._reading_parts():
            results = tensors_in(pure(*operands[: len(operands) - len(named)], **named))
        if len(results) != len(targets):
            raise UnsupportedError(str(function))
        for target, result in zip(targets, results, strict=True):
            if objection := find_objection(function, target, result, tensors_in(operands)):
                raise UnsupportedError(f"{function} {objection}")
        values = [self.read(result) for result in results]
        result = function(*args, **kwargs)
        for target, value in zip(targets, values, strict=True):
            storage = self.storage_of(target)
            if storage.is_empty() and not is_empty(value.shape):
                self.define(target, value)  # An empty `out` has grown.
            else:
                self.write(target, value.reshape(Layout.of(target).shape))
        return result

    def _view_or_decompose(self, function: Any, args: Any, kwargs: Any) -> Any:
        decomposition = decomposition_table.get(function)
        changes_only_strides = torch.Tag.inplace_view in function.tags
        if function._schema.is_mutable and not changes_only_strides:
            if decomposition is None:
                raise UnsupportedError(str(function))
            with self._reading_parts():
                return decomposition(*args, **kwargs)
        returns_views = any(each.alias_info is not None for each in function._schema.returns)
        if not (decomposition or returns_views or function._opname.lstrip("_")[:7] == "unsafe_"):
            raise UnsupportedError(str(function))
        result, tensors = self._foresee(function, args, kwargs)
        if tensors and all(map(self.knows, tensors)):
            return result
        if decomposition is None:
            raise UnsupportedError(str(function))
        with self._reading_parts():
            parts = decomposition(*args, **kwargs)
        if parts is NotImplemented:
            raise UnsupportedError(str(function))
        if not tensors or any(is_from_data(n) for tensor in tensors for n in tensor.shape):
            return parts
        # The operator's own results have eager mode's strides, and alias nothing.
        pairs = zip(tree_leaves(result), tree_leaves(parts), strict=True)
        for tensor, part in pairs:
            if isinstance(tensor, torch.Tensor):
                self.define(tensor, self.read(part))
        return result
