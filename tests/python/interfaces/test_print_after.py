"""The flag --print-after."""

import re
from pathlib import Path

import pytest

MODEL = Path(__file__).resolve().parents[3] / "examples" / "classifier.relax"


def dumps(done):
    """Each pass that was printed, with its IR."""
    parts = re.split(r"^# after (\S+)\n", done.stderr, flags=re.MULTILINE)
    return list(zip(parts[1::2], parts[2::2], strict=True))


def test_it_prints_the_graph_that_the_pass_leaves(command):
    done = command("opt", MODEL, "--emit=kernels", "--print-after=merge")
    so_far = command("opt", MODEL, "--emit=kernels", "--passes=simplify,merge").stdout
    assert dumps(done) == [("merge", so_far)]
    assert done.stdout == command("opt", MODEL, "--emit=kernels").stdout


def test_all_leaves_out_the_passes_that_change_nothing(command):
    done = command("opt", MODEL, "--emit=kernels", "--print-after=all")
    names, texts = zip(*dumps(done), strict=True)
    assert "fuse" in names and "winograd" not in names
    assert len(set(texts)) == len(texts)
    assert texts[-1] == done.stdout


@pytest.mark.parametrize("words", [["explain"], ["run", "--random-inputs"]])
def test_other_commands_take_it_and_it_may_repeat(command, words):
    done = command(*words, MODEL, "--print-after=winograd", "--print-after=fuse")
    assert [name for name, _ in dumps(done)] == ["fuse", "winograd", "fuse"]


def test_it_prints_relax_after_the_passes_over_relax(command):
    done = command("opt", MODEL, "--passes=legalize,inplace", "--print-after=all")
    legalized = command("opt", MODEL, "--passes=legalize").stdout
    assert dumps(done) == [("legalize", legalized), ("inplace", done.stdout)]


def test_an_unknown_pass_is_refused(command):
    message = command("opt", MODEL, "--print-after=fuze", status=2).stderr
    assert "there is no pass named 'fuze'" in message
