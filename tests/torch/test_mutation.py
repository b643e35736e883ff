"""Mutation and views, against eager mode."""

import inspect

import pytest
import torch
import view_programs
from support import assert_close, strictly

import insitu.torch


def shifted_assignment(x):
    x[1:] = x[:-1].clone()


def added_to_its_flip(x):
    return x.add_(x.flip(0))


def shifted_rows(x):
    x[:, :-1] = x[:, 1:]


def added_to_its_transpose(x):
    x += x.T.clone()


def old_value_survives(x):
    old = x.clone()
    x.mul_(2)
    return old, x[1], x.T


def bits_are_written(x):
    x.view(torch.int32).bitwise_and_(0x7FFF0000)
    return x.view(torch.uint8)[1:]


def strided_by_hand(x):
    x[1].as_strided((2, 2), (1, 4), 1).zero_()
    return x[2].as_strided((3,), (2,))


def strides_change(x):
    y = x[:].t_().add_(torch.arange(4))
    return y.unsqueeze_(0)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [shifted_assignment, added_to_its_flip, shifted_rows, added_to_its_transpose, old_value_survives,
     bits_are_written, strided_by_hand, strides_change],
)  # fmt: skip
def test_a_known_trap(function, dynamic):
    def observe(call):
        buffer = torch.arange(24.0) / 3
        x = buffer[4:20].view(4, 4)
        results = torch.utils._pytree.tree_leaves(call(x))
        return view_programs.observe([buffer], [x], [*filter(torch.is_tensor, results)])

    assert observe(strictly(function, dynamic)) == observe(function)


def test_inputs_may_begin_to_overlap_after_the_compile():
    def update(a, b):
        a += 1
        return a * b

    fast = strictly(update)
    for start in (4, 0, 2, 4, 1):
        ours, theirs = torch.arange(8.0), torch.arange(8.0)
        assert_close(fast(ours[:4], ours[start:][:4]), update(theirs[:4], theirs[start:][:4]))
        assert_close(ours, theirs)


def test_the_offset_of_an_input_is_its_own():
    fast = strictly(lambda x: x + x.storage_offset(), dynamic=True)
    assert [fast(torch.zeros(8)[k:][:2]).tolist() for k in (3, 5)] == [[3, 3], [5, 5]]


def test_a_wider_view_of_an_input_at_an_odd_offset():
    def widen(x):
        return x[1:].view(torch.int64).add_(1)

    buffer = torch.zeros(6, dtype=torch.int32)
    assert strictly(widen)(buffer[1:]).data_ptr() == buffer[2:].data_ptr()
    assert buffer.tolist() == [0, 0, 1, 0, 1, 0]


def test_a_write_that_eager_mode_forbids_still_raises():
    def shift(x):
        x[1:] += x[:-1]

    with pytest.raises(RuntimeError, match="single memory location"), pytest.warns(UserWarning):
        torch.compile(shift, backend="insitu")(torch.arange(4.0))


def test_buffers_are_updated():
    ours, theirs = torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)
    fast = strictly(ours)
    for x in torch.randn(3, 5, 3):
        assert_close(fast(x), theirs(x))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_autograd_sees_that_an_input_was_written():
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    with torch.enable_grad():
        y = (x * weight).sum()
    strictly(lambda a: a.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_explain_tells_a_write_in_place_from_a_copy():
    def update(cache, x, position, row):
        cache[position] = row
        x.add_(x.flip(0))

    line = inspect.getsourcelines(update)[1]
    arguments = torch.zeros(64, 8), torch.ones(64), torch.tensor([3]), torch.ones(1, 8)
    [plan] = insitu.torch.explain(strictly(update), *arguments)
    whys = [value["why"] for value in plan.values.values()]
    assert any("in place" in why and f"test_mutation.py:{line + 1}" in why for why in whys)
    assert any("may not overwrite" in why and f"test_mutation.py:{line + 2}" in why for why in whys)


@pytest.mark.parametrize("first", range(0, 100, view_programs.PROGRAMS_IN_A_GRAPH))
def test_generated_programs(first):
    assert view_programs.differences(view_programs.graph_of(first)) == []


@pytest.mark.parametrize("options", [{"reuse": False}, {"opt_level": 0}, {"sanitize": True}])
def test_generated_programs_in_other_modes(options):
    assert view_programs.differences(view_programs.graph_of(110), **options) == []


def written_row(weight):
    weight[1] += 1
    return weight * 1


def clamped_under_a_view(weight):
    view = weight.t()
    weight.clamp_(min=1)
    return view * 2, view


@pytest.mark.parametrize("function", [written_row, clamped_under_a_view])
def test_a_parameter_is_written_while_it_has_a_view(function):
    ours, theirs = (torch.nn.Parameter(torch.zeros(2, 2)) for _ in range(2))
    assert_close((strictly(function)(ours), ours), (function(theirs), theirs))
