"""From the arguments of an InferenceSession to its model."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from insitu import _core
from insitu._compile import compile
from insitu._errors import Error
from insitu._interface import Interface
from insitu._model import Model
from insitu._ort import errors
from insitu._ort.launch import launch_options
from insitu._ort.options import SessionOptions
from insitu._ort.process import PROVIDER, global_threads
from insitu._source import Extras, open_source

# Keywords that tune ONNX Runtime's own optimiser and providers.
_IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_DATA_NAME = "session.optimized_model_external_initializers_file_name"


def warn_of_what_is_ignored(
    providers: Sequence[Any], settings: Sequence[str] = (), depth: int = 3
) -> None:
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    if ignored := [name for name in names if name != PROVIDER] + list(settings):
        warnings.warn(f"insitu runs on the CPU and ignores {', '.join(ignored)}", stacklevel=depth)


def _with_known_sizes(keywords: dict[str, Any], source: _core.Source) -> dict[str, Any]:
    """Options may serve several models, so a size that this one lacks is passed over."""
    inputs = Interface.of(source).inputs
    names = {
        name
        for value in inputs
        for axis, size in enumerate(value.shape or ())
        for name in (size, f"{value.name}_dim{axis}" if size is None else size)
    }

    def known(sizes: Mapping[str, int]) -> dict[str, int]:
        return {name: size for name, size in sizes.items() if name in names or not inputs}

    sizes = {key: known(keywords.get(key, {})) for key in ("dims", "max_dims", "typical_dims")}
    return keywords | sizes | {"variants": [*map(known, keywords.get("variants", ()))]}


def _write_copy(source: _core.Source, options: SessionOptions) -> None:
    """Tools go on with the optimised file. The model as it is means the same, on any engine."""
    path = os.fsdecode(options.optimized_model_filepath)
    form = options._entries.get("session.save_model_format", "ORT" if path.endswith(".ort") else "")
    if form == "ORT":
        raise errors.Unsupported(
            f"insitu cannot write {path} in ONNX Runtime's own format; use Model.save"
        )
    source.write_onnx(path, options._entries.get(_DATA_NAME) or f"{os.path.basename(path)}.data")


def _stop_if_canceled(options: SessionOptions) -> None:
    if options._is_canceled:
        raise errors.ModelLoadCanceled("loading the model was canceled", code="terminated")


def load_model(
    given: Any, options: SessionOptions, providers: Sequence[Any], keywords: Mapping[str, Any]
) -> Model:
    """The keywords count before the flags of `insitu exec`, and those before the options."""
    own = {
        name: value for name, value in keywords.items() if name in (compile.__kwdefaults__ or ())
    }
    ignored = [
        f"the keyword {name!r}" for name in keywords if name not in (*own, *_IGNORED_KEYWORDS)
    ]
    ignored += ["enable_profiling"] if options.enable_profiling else []
    warn_of_what_is_ignored([*providers, *options._providers], ignored, depth=4)
    # No level of optimisation changes what a model means, and programs choose ORT_DISABLE_ALL for
    # one that is optimised already. So every level gets the usual code.
    implied: dict[str, Any] = {
        "threads": max(options.intra_op_num_threads, 0) or global_threads(),
        "flush_subnormals": options._entries.get("session.set_denormal_as_zero") == "1",
    }
    implied |= launch_options()
    implied["dims"] = options._dims | implied.get("dims", {})
    extras = Extras(
        bool((implied | own).get("mmap")),
        options._entries.get(_DATA_FOLDER, ""),
        options._data_files,
        options._initializers,
    )
    _stop_if_canceled(options)
    source = None
    try:
        source = open_source(given, extras)
        model = compile(source, **(_with_known_sizes(implied, source) | own))
        if options.optimized_model_filepath:
            _write_copy(source, options)
    except Error as error:
        # Any text is taken for Relax, but to ONNX Runtime's callers it is a damaged model.
        is_text = source is not None and source.format == "relax" and error.code == "failed"
        raise errors._translated(error, "invalid_file" if is_text else None) from None
    _stop_if_canceled(options)
    return model
