"""The programs of tests/cases, each of which tempts a wrong in-place write or needs a right one.

Comments at the top of a case:
  # dims: n=5 m=3      sizes for its symbolic dimensions
  # donate: x          an input that the caller gives up
  # arena: 4096        at -O0, the most bytes that its arena may take
"""

from pathlib import Path

import pytest
from memory_support import MODES, check, header, sizes_in

import insitu

CASES = sorted((Path(__file__).parents[2] / "cases").glob("*.relax"))
LIMITED = [case for case in CASES if header(case.read_text(), "arena")]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_values(case, mode):
    text = case.read_text()
    check(text, mode, header(text, "donate"), sizes_in(text))


@pytest.mark.parametrize("case", LIMITED, ids=lambda case: case.stem)
def test_arena(case):
    text = case.read_text()
    options = {"at": sizes_in(text), "donate": header(text, "donate"), "opt_level": 0, "threads": 2}
    limit = int(header(text, "arena")[0])
    assert insitu.explain(text, **options).arena_bytes <= limit
    assert insitu.explain(text, reuse=False, **options).arena_bytes > limit
