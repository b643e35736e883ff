"""Very large sizes give right answers in bounded scratch, or a clear error."""

from pathlib import Path

import numpy as np
import pytest

import insitu

OUTER_PRODUCT = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 1, 1), dtype="float32")):
        plane = R.multiply(x, R.permute_dims(x, axes=[1, 0, 2]))
        cube = R.multiply(plane, R.permute_dims(x, axes=[1, 2, 0]))
        return R.sum(cube)
"""


def test_a_temporary_whose_bytes_overflow_is_refused():
    model = insitu.compile(OUTER_PRODUCT, opt_level=0)
    with pytest.raises(insitu.Error, match=r"out of memory: cannot allocate 2[0-9]{14} bytes"):
        model.run({"x": np.ones((1 << 21, 1, 1), np.float32)})
    assert model.run({"x": np.ones((3, 1, 1), np.float32)})["output0"] == 27


def test_a_symbolic_count_of_rows_is_cut_into_tiles():
    classifier = Path(__file__).parents[3] / "examples" / "classifier.relax"
    few, many, most = (insitu.explain(classifier, {"rows": n}) for n in (100, 10**6, 10**9))
    assert most.arena_bytes == many.arena_bytes
    # Few rows may be divided into smaller tiles.
    assert many.arena_bytes <= 1.5 * few.arena_bytes
