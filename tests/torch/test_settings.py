"""PyTorch's version, and the settings of its process that change what a call gives."""

import subprocess
import sys

import pytest
import torch
from support import assert_close, small_network, strictly
from torch.nn import functional

from insitu.torch import EagerWarning


@pytest.mark.parametrize("version", ["2.12.1", "2.17.0a0+git", "3.0"])
def test_another_version_is_refused_by_name(version):
    script = f"""
import sys, types
sys.modules["torch"] = types.SimpleNamespace(__version__="{version}")
import insitu.torch
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert f"insitu supports PyTorch 2.13 to 2.16, but this is {version}" in said


def test_subnormals_are_flushed_while_pytorch_flushes_them():
    x, fast = torch.full((4,), 1e-20), strictly(lambda a: a * 1e-20 > 0)
    try:
        for flushes in (False, True, False):
            torch.set_flush_denormal(flushes)
            assert fast(x).tolist() == [not flushes] * 4
    finally:
        torch.set_flush_denormal(False)


@pytest.fixture
def restored():
    threads = torch.get_num_threads()
    yield
    torch.use_deterministic_algorithms(False)
    torch.set_default_dtype(torch.float32)
    torch.set_num_threads(threads)


def test_deterministic_mode_fills_empty_tensors(restored):
    def empties(x):
        types = (torch.float16, torch.int32, torch.uint8, torch.bool)
        return [torch.empty_like(x), *(x.new_empty(3, dtype=dtype) for dtype in types)]

    torch.use_deterministic_algorithms(True)
    assert_close(strictly(empties)(torch.ones(4)), empties(torch.ones(4)))


def test_the_default_type(restored):
    fast = strictly(lambda x: x / 2 + torch.ones(2))
    for dtype in (torch.float32, torch.float64):
        torch.set_default_dtype(dtype)
        assert_close(fast(torch.arange(2)), torch.tensor([1, 1.5]))


def test_more_threads_than_insitu_uses(restored):
    torch.set_num_threads(257)
    assert strictly(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("change", "holds"),
    [
        (lambda on: torch.use_deterministic_algorithms(on), torch.are_deterministic_algorithms_enabled),
        (lambda on: torch.set_default_dtype(torch.float64 if on else torch.float32), lambda: torch.ones(1).itemsize == 8),
    ],
)  # fmt: skip
def test_a_setting_that_a_graph_changes_is_changed_at_each_call(change, holds, restored):
    def function(x):
        change(True)
        return x @ x

    fast = torch.compile(function, backend="insitu")
    with pytest.warns(EagerWarning, match="set_"):
        for _ in range(2):
            change(False)
            fast(torch.eye(2))
            assert holds()


def test_modes_hold_around_an_operator_that_runs_in_eager_mode():
    def function(x):
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            y = torch.special.airy_ai(x + 1) @ x
        return y, x @ x

    x = torch.randn(2, 2)
    with pytest.warns(EagerWarning, match="airy_ai"):
        assert_close(torch.compile(function, backend="insitu")(x), function(x), 2e-2)
    assert not torch.is_inference_mode_enabled()
    assert not torch.is_autocast_enabled("cpu")


def test_autocast_within_a_graph_that_is_read_twice():
    def product(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = x.as_strided((2, 2), (1, 2)) @ x
        return y, x @ x

    x = torch.randn(2, 2)
    assert_close(strictly(product)(x), product(x), 2e-2)
    assert not torch.is_autocast_enabled("cpu")


def test_autocast():
    network, x = small_network(), torch.randn(2, 3, 8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(strictly(network)(x), network(x), 3e-2)


def test_autocast_sees_the_parts_of_composite_operators():
    def composites(x):
        return [
            torch.einsum("bij,bkj->bik", x, x),
            torch.tensordot(x, x, ([1], [2])),
            torch.linalg.matmul(x, x),
            torch.linalg.matrix_power(x, 2),
            functional.pad(x.bfloat16(), (1, 1), "reflect"),
            functional.adaptive_avg_pool3d(x[None].bfloat16(), 2),
            functional.bilinear(x[0], x[1], x),
        ]

    x = torch.randn(2, 4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(strictly(composites)(x), composites(x), 5e-2)
