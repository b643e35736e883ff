"""Reads the generators that release 2 pickled, which kept their parts in Python objects."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
import types
from typing import Any

from insitu import _core
from insitu._errors import Error
from insitu._generation.options import GeneratorOptions, settings_json


class _Record:
    """Takes the fields of any of those objects."""

    def __new__(cls, *items: Any) -> _Record:
        return super().__new__(cls)


def _stand_in_for(module_name: str, *class_names: str) -> None:
    module = types.ModuleType(f"insitu._generation.{module_name}")
    vars(module).update(dict.fromkeys(class_names, _Record))
    sys.modules[module.__name__] = module


_stand_in_for("export", "Export")
_stand_in_for("network", "Network", "Texts")
_stand_in_for("sampling", "Sampling")


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """The state as `Generator.__getstate__` would give it."""
    network, sampling = state["_network"], state["_sampling"]
    step, first, encoder = models = network._single, network._first, network._encoder
    switches: set[int] = set()
    # The file may be gone, and then the code that it was compiled to must do.
    with contextlib.suppress(Error):
        switches = _core.decoder_switches(step._source)
    config = {
        "eos_token_id": sorted(sampling.stop),
        "suppress_tokens": sampling.suppress,
        "begin_suppress_tokens": sampling.suppress_first,
        "decoder_start_token_id": state["_start"],
        "switches": sorted(switches),
    }
    sources = (
        step._source,
        first._source if first and not network._is_merged else None,
        encoder._source if encoder else None,
    )
    given = {name: getattr(sampling, name) for name in ("temperature", "top_k", "top_p", "seed")}
    # The step's own options stay out of the other two compiles.
    own = {name: network._options.get(name) for name in ("dims", "max_dims", "known_inputs")}
    options = dataclasses.replace(step._options, carry=None, last_position=None, **own)
    return {
        "export": (*sources, json.dumps(config)),
        "code": [m._core.to_bytes() if m and m._core.is_compiled else None for m in models],
        "options": GeneratorOptions(options, settings_json(given), state["max_length"]),
        "language": None,
    }
