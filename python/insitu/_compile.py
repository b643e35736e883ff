"""The ways from a source to a model, a plan or a result."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from insitu import _core
from insitu._arrays import Array
from insitu._comparison import Comparison, Growth
from insitu._errors import Error
from insitu._explanation import Explanation
from insitu._interface import Interface
from insitu._model import Model, _as_dict
from insitu._options import Options
from insitu._source import Cache, Extras, cache_folder, open_source

Samples = Iterable[Mapping[str, Any]]


def _choose_formats(
    source: _core.Source,
    options: Options,
    max_error: float | None,
    samples: Samples | None,
    cache: Cache = None,
) -> None:
    """Leaves in the options what a search within `max_error` chooses, if that is given."""
    if max_error is None and samples is None:
        return
    if not isinstance(max_error, numbers.Real):
        message = f"samples go with a max_error, such as 0.01 for 1%, not {max_error!r}"
        raise Error(message, code="invalid_argument")
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable | None):
        message = (
            "samples is a list, with the inputs of one call in each entry, as `run` takes them"
        )
        raise Error(message, code="invalid_argument")
    interface = Interface.of(source)
    calls = [interface.flatten(_as_dict(each)) for each in (() if samples is None else samples)]
    folder = cache_folder(cache)
    options.formats = _core.choose_formats(source, options, float(max_error), calls, folder)


def compile(
    source: Any,
    *,
    dims: Mapping[str, int] | None = None,
    max_dims: Mapping[str, int] | None = None,
    donate: Iterable[str] | None = None,
    carry: Mapping[str, str] | Literal["auto"] | None = None,
    threads: int | None = None,
    opt_level: int = 2,
    reuse: bool = True,
    sanitize: bool = False,
    winograd: bool = True,
    poison: bool = False,
    entry: str = "main",
    cpu: str | Iterable[str] | None = None,
    passes: Iterable[str] | None = None,
    cache: Cache = None,
    flush_subnormals: bool = False,
    precision: str = "float32",
    weights: str | None = None,
    state_dtype: str | None = None,
    last_position: Iterable[str] | None = None,
    known_inputs: Mapping[str, Any] | None = None,
    typical_dims: Mapping[str, int] | None = None,
    variants: Iterable[Mapping[str, int]] | None = None,
    max_memory: int | None = None,
    ragged: bool = False,
    mmap: bool = False,
    max_error: float | None = None,
    samples: Samples | None = None,
) -> Model:
    """Compiles a model for this machine.

    Args:
        source: A path, Relax text, ONNX bytes, an `onnx.ModelProto`, a `tvm.IRModule` or a
            `torch.export.ExportedProgram`.
        dims: Symbolic sizes to fix. Otherwise one compile serves every size.
        max_dims: Symbolic sizes to bound, so that a larger one is an error.
        donate: Inputs whose contents the caller gives up at each call.
        carry: Each input that stays in a `State`, with the output that is its next value.
            "auto" finds a decoder's caches by their names.
        threads: How many a call may use. The default is the physical cores that the process has.
        opt_level: 0 turns off folding, merging, fusing and reordering.
        reuse: False gives every value a buffer of its own.
        sanitize: Test every load against shadow memory.
        winograd: False keeps every convolution direct, which rounds a little less.
        poison: Fill the arena and the outputs with NaN before each call.
        entry: The function of a Relax module to compile.
        cpu: A CPU as LLVM names it, or "native". With a list, `save` writes code for each, and
            the model runs that which suits this machine best. It must be able to run one.
        passes: The graph passes to run, in place of those that `opt_level` implies.
        cache: A folder for compiled models, or False for none. See docs/python.md.
        flush_subnormals: Calls take subnormal operands and results for zero.
        precision: "bfloat16" rounds the float32 weights of products to it, and their data too on a
            CPU that multiplies it faster. Sums stay float32. "int16" and "int8" multiply both as
            integers, with a scale for each row of the data and each column of the weights.
        weights: "int8" or "int4" rounds the weights of matrix products and embeddings, with a
            scale for each 32.
        state_dtype: "float16", "int16" or "int8" narrows the carried tensors of floats that grow.
        last_position: Outputs of shape [..., positions, n] to compute at the last position only.
        known_inputs: The values of inputs that decide the structure, to compile for those alone.
        typical_dims: Symbolic sizes to choose the tiles for. The code is right at any.
        variants: For each, sizes to fix in a further plan, which serves the calls that have them.
        max_memory: The most bytes that the arena may take, at some cost in speed if need be.
        ragged: Compile the joined kernels of `Model.run_many` now, and not at the first batch.
        mmap: Map the weights that the cache has, so that processes share them. See `load`.
        max_error: Choose for each product the format that makes the model fastest, while its
            outputs stay within this share of the float32 ones. See docs/narrow.md.
        samples: For `max_error`: the inputs of at least 4 calls, and better of 16, like those that
            the model will get.
    """
    options = Options(
        dims, max_dims, donate, carry, threads, opt_level, reuse, sanitize, winograd, poison,
        entry, cpu, passes, flush_subnormals, precision, weights, state_dtype, last_position,
        known_inputs, typical_dims, variants, max_memory, ragged,
    )  # fmt: skip
    opened = open_source(source, Extras(mmap=bool(mmap)))
    _choose_formats(opened, options, max_error, samples, cache)
    session = _core.Session(opened, options, cache_folder(cache), bool(mmap))
    return Model(session, opened, options, Interface.of(opened))


def load(
    artifact: str | os.PathLike[str] | bytes,
    threads: int | None = None,
    *,
    mmap: bool = False,
    verify: bool = True,
    flush_subnormals: bool = False,
) -> Model:
    """Loads a `.insitu` artifact. It is native code, so its source must be one that you trust.

    What this CPU needs of it is read at once, so nothing that happens to the file later matters.
    With `mmap` its weights are mapped instead, so that processes share them, and nothing may write
    into the file or cut it short while the model lives. The checksums are tested either way,
    whatever `verify` says.
    """
    opened = open_source(artifact, Extras(mmap=bool(mmap)))
    if opened.format != "artifact":
        name = "the model" if isinstance(artifact, bytes) else os.fsdecode(artifact)
        raise Error(
            f"{name} is not an insitu artifact; insitu.compile reads ONNX and Relax",
            code="invalid_file",
        )
    options = Options(threads=threads, flush_subnormals=flush_subnormals)
    # The ports are those of the code, as C and the command have them.
    interface = Interface(metadata=Interface.of(opened).metadata)
    return Model(_core.Session(opened, options, "", False), opened, options, interface)


def explain(
    source: Any,
    at: Mapping[str, int] | None = None,
    *,
    max_error: float | None = None,
    samples: Samples | None = None,
    **options: Any,
) -> Explanation:
    """What `compile(source, **options).explain(at)` gives, without generating its code."""
    opened, chosen = open_source(source), Options(**options)
    _choose_formats(opened, chosen, max_error, samples)
    description, threads = _core.describe(opened, chosen)
    return Explanation(description, threads, at)


def compare(source: Any, inputs: Mapping[str, Any], **options: Any) -> Comparison:
    """How `compile(source, **options)` differs from the plain float32 compile on these inputs.

    It gives each output's error, and the first of the model's nodes at which the error grows.
    """
    model = compile(source, **options)
    call = model._interface.flatten(_as_dict(inputs))
    folder = cache_folder(options.get("cache"))
    outputs, growth, report = _core.compare(model._core, model._options, call, folder)
    return Comparison(outputs, [Growth(*row) for row in growth], report)


def interpret(source: Any, inputs: Mapping[str, Any], **options: Any) -> dict[str, Array]:
    """Runs a model in the interpreter, slowly, with a fresh buffer for every value.

    It takes the options of `compile`, but `opt_level` is 0 unless given.
    """
    chosen = Options(**{"opt_level": 0, **options})
    if chosen.flush_subnormals:
        raise Error("the interpreter keeps subnormal numbers; insitu.compile can flush them")
    opened = open_source(source)
    interface = Interface.of(opened)
    feed, tensors = interface.flatten(inputs)
    return interface.gather(_core.interpret(opened, chosen, tensors, feed))
