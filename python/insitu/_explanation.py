"""Where each value of a model lives, and why."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from insitu import _core
from insitu._options import sizes


class Record(dict[str, Any]):
    """A dict whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Explanation:
    """The fields of `insitu explain --json`, as attributes or by key. `str` gives the report."""

    arena_bytes: int
    lower_bound_bytes: int
    no_reuse_bytes: int
    weight_bytes: int
    late_bytes: int
    state_bytes: int
    output_bytes: int
    code_bytes: int
    call_bytes: int
    total_bytes: int
    values: dict[str, Record]
    products: list[Record]

    def __init__(self, description: bytes, threads: int, at: Mapping[str, int] | None) -> None:
        self._plan = (description, threads, sizes(at))
        self._fields: dict[str, Any] = json.loads(self.json(), object_hook=Record)
        self._fields["values"] = dict(self._fields["values"])

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["_fields"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __str__(self) -> str:
        return self._render("text")

    def __repr__(self) -> str:
        return f"<insitu.Explanation: arena of {self.arena_bytes} bytes, {len(self.values)} values>"

    def json(self) -> str:
        return self._render("json")

    def html(self, title: str = "model") -> str:
        """One self-contained page that plots the arena."""
        return self._render("html", title)

    def _render(self, form: str, title: str = "") -> str:
        description, threads, at = self._plan
        return _core.explain(description, threads, form, at, title)
