"""`torch.cond`, and the other control flow, against eager mode."""

import pytest
import torch
from support import Wrapped, assert_close, strictly
from torch._higher_order_ops import while_loop

import insitu
from insitu.torch import EagerWarning


def writes_in_the_first(flag, x):
    return torch.cond(flag, lambda a: a.add_(1) * 2, lambda a: a * 3, (x,)) + x


def writes_in_the_second(flag, x):
    return torch.cond(flag, lambda a: a.sum(), lambda a: a[1:].mul_(2).sum(), (x,)) + x


def writes_a_view_of_a_temporary(flag, x):
    y = x + 1
    total = torch.cond(flag, lambda a: a.zero_().sum(), lambda a: a.T[0].neg_().sum(), (y[1:],))
    return y + total


def writes_within_another_branch(flag, x):
    def outer(a):
        return torch.cond(a.sum() > 0, lambda b: b.sub_(5) + 1, lambda b: b + 2, (a,)) * a

    return torch.cond(flag, outer, torch.neg, (x,))


def gives_what_it_wrote(flag, x):
    return torch.cond(flag, lambda a: a.sin_(), lambda a: a + 1, (x,)) * x


def differs_in_size(flag, x):
    y = torch.cond(flag, lambda a: a[:2] * 2, lambda a: a * 3, (x,))
    return y, y.sum(0), y.T + 1


def differs_by_data(flag, x):
    return torch.cond(flag, lambda a: a[a > 2], lambda a: a.flatten() * 3, (x,)) + 1


def gives_a_number(flag, x):
    y, count = torch.cond(flag, lambda a: (a + 1, 2), lambda a: (a - 1, 3), (x,))
    return y * count


PROGRAMS = [
    writes_in_the_first, writes_in_the_second, writes_a_view_of_a_temporary,
    writes_within_another_branch, gives_what_it_wrote, differs_in_size, differs_by_data, gives_a_number,
]  # fmt: skip


def assert_as_in_eager_mode(call, function):
    for flag in map(torch.tensor, (True, False)):
        ours, theirs = (torch.arange(6.0).view(3, 2).clone() for _ in range(2))
        want = torch.compile(function, backend="eager", fullgraph=True)(flag, theirs)
        assert_close((call(flag, ours), ours), (want, theirs))


@pytest.mark.parametrize("function", PROGRAMS)
def test_both_branches(function):
    assert_as_in_eager_mode(strictly(function), function)


@pytest.mark.parametrize("function", [writes_in_the_second, differs_in_size])
def test_both_branches_of_an_exported_program(function):
    def call(flag, x):
        outputs = model.run({"arguments_0": flag.numpy(), "arguments_1": x.numpy()})
        results = tuple(map(torch.from_numpy, outputs.values()))
        return results if len(results) > 1 else results[0]

    example = torch.tensor(True), torch.ones(3, 2)
    model = insitu.compile(torch.export.export(Wrapped(function), example))
    assert_as_in_eager_mode(call, function)


def test_a_buffer_that_a_branch_writes():
    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("last", torch.zeros(2))

        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda a: self.last.copy_(a) * 2, lambda a: self.last * a, (x,))  # fmt: skip

    cache = Cache()
    fast = strictly(cache)
    assert [fast(torch.full([2], k)).tolist() for k in (3.0, -1.0)] == [[6, 6], [-3, -3]]
    assert cache.last.tolist() == [3, 3]


def test_a_write_to_a_result_that_may_be_the_operand_is_left_to_eager_mode():
    def function(flag, x):
        return torch.cond(flag, lambda a: a.sin_(), lambda a: a + 1, (x,)).add_(1) * x

    with pytest.warns(EagerWarning, match="view in only some calls"):
        assert_as_in_eager_mode(torch.compile(function, backend="insitu"), function)


def test_a_rank_that_the_branch_decides_is_left_to_eager_mode():
    def function(flag, x):
        return torch.cond(flag, lambda a: a[:1] * 2, lambda a: a * 3, (x,)).squeeze(0) + 1

    with pytest.warns(EagerWarning, match="squeeze"):
        assert_as_in_eager_mode(torch.compile(function, backend="insitu"), function)


def test_a_branch_that_cannot_be_compiled_keeps_its_writes():
    def function(flag, x):
        y = x + 1
        return torch.cond(flag, lambda a: torch.special.airy_ai(a.mul_(2)), torch.neg, (y,)) + y

    with pytest.warns(EagerWarning, match="airy_ai"):
        assert_as_in_eager_mode(torch.compile(function, backend="insitu"), function)


def test_a_loop_runs_in_eager_mode():
    def function(flag, x):
        [y] = while_loop(lambda a: a.sum() < 100, lambda a: (a * 2,), (x + flag,))
        return y + 1

    with pytest.warns(EagerWarning, match="while_loop"):
        assert_as_in_eager_mode(torch.compile(function, backend="insitu"), function)
