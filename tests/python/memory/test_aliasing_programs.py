"""Generated code agrees with the interpreter, and that with NumPy, on seeded programs.

INSITU_PROGRAMS and INSITU_FIRST_SEED ask for a longer run. Each seed takes one mode in turn.
"""

import os

import numpy as np
import pytest
from aliasing_programs import generate
from memory_support import MODES, assert_close, header
from relax_oracle import Program

import insitu

FIRST = int(os.environ.get("INSITU_FIRST_SEED", "0"))
COUNT = int(os.environ.get("INSITU_PROGRAMS", "200"))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_program(seed):
    text = generate(seed)
    donate = header(text, "donate")
    options = list(MODES.values())[seed % len(MODES)]
    model = insitu.compile(text, donate=donate, threads=2, poison=True, **options)
    oracle = Program(text)
    for path in range(4):
        inputs = oracle.sample_inputs(path) | {"d": np.array(path < 2)}
        expected = list(insitu.interpret(text, inputs).values())
        assert_close(expected, oracle.run(inputs))
        given = {name: array.copy() for name, array in inputs.items()}
        assert_close(list(model.run(given).values()), expected)
        for name in inputs.keys() - donate:
            np.testing.assert_array_equal(given[name], inputs[name])
