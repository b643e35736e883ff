"""The reader of exported programs, which have no eager mode to fall back on and no second trace."""

import re
from typing import Any

import torch

from insitu.torch._errors import DoubtfulError, UnsupportedError
from insitu.torch._ranges import Heed, SmallSizesEnv
from insitu.torch._reader import Reader, tensors_in
from insitu.torch._sizes import Size, is_from_data, plain_stride

# The shapes of these views depend on how sizes compare, with 1 or with the arguments.
_COMPARES_SIZES = re.compile(
    r"(unsafe_|tensor_)?(chunk|diagonal|narrow|select|slice|split|squeeze|unbind|unfold)"
    r"(_with_sizes)?(_copy|_)?"
)


def _heed_for(function: Any, otherwise: Heed) -> Heed:
    return Heed.ALL if _COMPARES_SIZES.fullmatch(function._opname) else otherwise


class ExportReader(Reader):
    def __init__(self, env: SmallSizesEnv, allows_small_sizes: bool) -> None:
        super().__init__()
        self._env = env
        self._allows_small_sizes = allows_small_sizes
        self._unknown: dict[int, str] = {}
        """Why each of these lines holds zeros in place of an operator's result."""

    def leave_unknown(self, function: Any, result: Any, reason: str) -> bool:
        """A program draws nothing from PyTorch's generator, so even a random number can go."""
        if not isinstance(function, torch._ops.OpOverload) or function.namespace != "aten":
            return False
        schema, tensors = function._schema, tensors_in(result)
        written = [each for each in schema.arguments if each.alias_info is not None]
        is_view = bool(written) and not schema.is_mutable
        if is_view or len(written) > len(tensors) or not tensors:
            return False
        if not all(self.knows(x) and not any(map(is_from_data, x.shape)) for x in tensors):
            return False
        for tensor in tensors:
            zeros = self.tape.full(tensor.shape, self.tape.scalar(0, tensor.dtype))
            self._unknown[zeros.number] = reason
            self.write(tensor, zeros)
        return True

    def refuse_used_unknowns(self) -> None:
        """For when the tape is complete."""
        if self._unknown and (used := self.tape.find_used(self._unknown)):
            reasons = dict.fromkeys(self._unknown[number] for number in sorted(used))
            raise UnsupportedError("; ".join(reasons))

    def require_address(self, tensor: Any) -> None:
        if self._allows_small_sizes:
            raise DoubtfulError("strides, which eager mode chooses otherwise at a size of 1")

    def _assume_not_one(self, size: Size) -> None:
        message = "the program was exported for a size other than 1 where it squeezes"
        self.symbols.require((size != 1).node.expr, message)

    def _foresee(self, function: Any, args: Any, kwargs: Any) -> tuple[Any, list[Any]]:
        with self._env.heeding(_heed_for(function, Heed.NONE)):
            result, tensors = super()._foresee(function, args, kwargs)
        # With max(1, n) in its strides, PyTorch would not see that a tensor can be viewed.
        with self._env.suppress_guards():
            for tensor in tensors if self._allows_small_sizes else ():
                strides = [*map(plain_stride, tensor.stride())]
                if str(strides) != str([*tensor.stride()]):
                    tensor.as_strided_(tensor.shape, strides, plain_stride(tensor.storage_offset()))
        return result, tensors

    def _dispatch(self, function: Any, args: Any, kwargs: Any) -> Any:
        returns = function._schema.returns
        may_view = len(returns) == 1 and returns[0].alias_info is not None
        with self._env.heeding(_heed_for(function, Heed.NONE if may_view else Heed.PLAIN)):
            result = super()._dispatch(function, args, kwargs)
        if self._allows_small_sizes and may_view and torch.is_tensor(result):
            self._note_copy(args[0], result, function)
        return result

    def _note_copy(self, source: Any, result: Any, function: Any) -> None:
        """`reshape` and `contiguous` copy in general what they would view at a small size."""
        if function._schema.is_mutable or source.dtype != result.dtype or not self.knows(source):
            return
        if self.storage_of(source) is not self.storage_of(result):
            self.storage_of(result).may_be(self.storage_of(source))
