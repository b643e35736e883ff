"""`torch.compile(backend="insitu")`: sizes, options, and what is left to eager mode."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
import tomllib
import torch
from support import assert_close, small_network, strictly

import insitu
from insitu.torch import EagerWarning


def test_a_new_batch_size_compiles_nothing(compiles):
    network = small_network()
    fast = strictly(network)
    for batch in (2, 5, 3):
        x = torch.randn(batch, 3, 8, 8)
        torch._dynamo.mark_dynamic(x, 0)
        assert_close(fast(x), network(x))
    assert len(compiles) == 1


def test_dynamo_makes_a_size_symbolic_once_it_has_changed(compiles):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    fast = strictly(layer)
    for shape in [(2, 5), (3, 7), (4, 9), (6, 3)]:
        x = torch.randn(*shape, 16)
        assert_close(fast(x), layer(x))
    assert len(compiles) == 2


def test_a_channels_last_input_is_used_as_it_is(monkeypatch):
    network = small_network()[:4]
    x = torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    calls, run = [], insitu.Model.run

    def record(model, inputs):
        calls.append((inputs, run(model, inputs)))
        return dict(calls[-1][1])

    monkeypatch.setattr(insitu.Model, "run", record)
    have, want = strictly(network)(x), network(x)
    assert_close(have, want)
    assert have.stride() == want.stride()
    [[[given], [result]]] = [[side.values() for side in call] for call in calls]
    assert given.flags.c_contiguous
    assert (given.ctypes.data, result.ctypes.data) == (x.data_ptr(), have.data_ptr())


def test_inference_mode():
    with torch.inference_mode():
        network, x = small_network(), torch.randn(2, 3, 8, 8)
        fast = strictly(network)
        assert_close(fast(x), network(x))
        network[5].weight.data[3, 77] += 50
        assert_close(fast(x), network(x))
        assert_close(strictly(lambda a: a[1:].mul_(2))(x.clone()), x[1:] * 2)


def test_threads_follow_pytorch_and_none_of_ours_is_busy(compiles):
    def ticks_of_our_threads():
        rows = [stat.read_text().split() for stat in Path("/proc/self/task").glob("*/stat")]
        return sum(int(row[13]) + int(row[14]) for row in rows if row[1] == "(insitu)")

    before, x = torch.get_num_threads(), torch.randn(512, 512)
    fast = strictly(lambda a: a @ a)
    ticks = ticks_of_our_threads()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            assert_close([fast(x) for _ in range(40)][-1], x @ x, 1e-3)
    finally:
        torch.set_num_threads(before)
    assert [options["threads"] for options in compiles] == [1, 2]
    assert ticks_of_our_threads() == ticks


def test_many_threads_may_call_at_once():
    network = small_network()
    fast, xs, results = strictly(network), torch.randn(4, 2, 3, 8, 8), {}
    fast(xs[0])

    @torch.no_grad()
    def work(k):
        results[k] = [fast(xs[k]) for _ in range(20)][-1]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close([results[k] for k in range(4)], [*map(network, xs)])


IN_ANOTHER_PROCESS = """
import torch
torch.manual_seed(0)
linear, x = torch.nn.Linear(8, 8).requires_grad_(False), torch.randn(2, 8)
fast = torch.compile(linear, backend="insitu", dynamic=True, options={"cache": "cache"})
torch.testing.assert_close(fast(x), linear(x))
"""


def test_the_entry_point_serves_a_process_and_the_disk_cache_a_second(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["insitu"]
    installed = tmp_path / "insitu-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: insitu\n")
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ninsitu = {target}\n")

    def run():
        subprocess.run([sys.executable, "-c", IN_ANOTHER_PROCESS], check=True, cwd=tmp_path)
        return [entry.stat().st_ino for entry in (tmp_path / "cache").iterdir()]

    first = run()
    assert len(first) == 1
    assert run() == first


def with_two_strangers(x):
    y = torch.linalg.eigvalsh(x @ x.T).relu() + 1
    x[0] += y
    return torch.special.airy_ai(y) * 2, x


def test_what_cannot_be_compiled_runs_in_eager_mode_with_one_warning(compiles):
    x = torch.randn(4, 4)
    fast = torch.compile(with_two_strangers, backend="insitu")
    with pytest.warns(EagerWarning, match="eigh.*airy_ai") as caught:
        for _ in range(2):
            assert_close(fast(x.clone()), with_two_strangers(x.clone()), 1e-3)
    assert sum(each.category is EagerWarning for each in caught) == 1
    assert len(compiles) == 3


def test_strict_mode_names_every_operator_that_it_refuses():
    with pytest.raises(Exception, match="cannot compile.*eigh.*airy_ai.*'strict'"):
        strictly(with_two_strangers)(torch.randn(4, 4))


def test_random_numbers_are_those_of_eager_mode():
    def noisy(x):
        return (x * 2 + torch.rand_like(x)).relu()

    x, results = torch.randn(8), []
    with pytest.warns(EagerWarning, match="rand_like"):
        for function in (noisy, torch.compile(noisy, backend="insitu")):
            torch.manual_seed(1)
            results.append(function(x))
    assert_close(*results)


@torch.enable_grad()
def test_a_call_that_needs_gradients_gets_them():
    linear, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
    fast = torch.compile(linear, backend="insitu")
    with torch.no_grad():
        assert not fast(x).requires_grad
    with pytest.warns(EagerWarning, match="gradients"):
        fast(x).sum().backward()
    assert_close(linear.weight.grad, x.sum(0).expand(4, 4))
    with pytest.raises(Exception, match="cannot compile.*gradients"):
        strictly(linear)(x)


@torch.enable_grad()
def test_gradients_flow_through_a_mutated_input():
    def add_into(total, x):
        total += x * 2

    total, x = torch.zeros(3), torch.ones(3, requires_grad=True)
    with pytest.warns(EagerWarning, match="gradients"):
        torch.compile(add_into, backend="insitu")(total, x)
    total.sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


@torch.enable_grad()
def test_frozen_parameters_need_no_no_grad():
    linear, x = torch.nn.Linear(4, 4).requires_grad_(False), torch.randn(2, 4)
    assert_close(strictly(linear)(x), linear(x))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="no option 'stirct'"):
        torch.compile(torch.relu, backend="insitu", options={"stirct": True})(torch.ones(2))


def test_an_index_out_of_range_raises_as_in_eager_mode():
    x = torch.arange(4.0)
    take = strictly(lambda a, i: a[i])
    assert take(x, torch.tensor([-1, 0])).tolist() == [3, 0]
    with pytest.raises(IndexError):
        take(x, torch.tensor([4, 0]))
    with pytest.raises(IndexError):
        strictly(torch.nn.functional.embedding)(torch.tensor([-1]), x[:, None])


def test_types_promote_as_in_eager_mode():
    def mixed(small, half, flags, wide):
        return [small + 1.5, small * 100, small / 2, small // -3, half * wide[0], half + wide,
                flags + flags, flags.sum(), small + flags, half.bfloat16() * 3, small > 1.5]  # fmt: skip

    arguments = torch.tensor([1, 2, 7], dtype=torch.int8), torch.randn(3).half()
    arguments += torch.tensor([True, False, True]), torch.randn(3).double()
    assert_close(strictly(mixed)(*arguments), mixed(*arguments), 1e-3)


def test_nan_and_empty_tensors():
    def edges(x, empty):
        return [x.max(), x.argmax(), x.relu(), x.clamp(0, 1), x.sort()[0], x.cummax(0)[0], x.sign(),
                torch.fmax(x, -x.flip(0)), x.softmax(0), empty.sum(0), empty.mean(), empty.T @ empty,
                empty.prod(0), torch.cat([empty[:, 0], x]), empty.softmax(1), empty.all()]  # fmt: skip

    arguments = torch.tensor([1, float("nan"), -float("inf"), 3]), torch.ones(0, 3)
    assert_close(strictly(edges)(*arguments), edges(*arguments))


def test_numbers_that_change_compile_nothing_more(compiles):
    def shift(x, count, scale):
        return x[count:] * scale + count

    x, fast = torch.randn(9), strictly(shift)
    for count, scale in [(2, 0.5), (3, 1.5), (4, 2.5), (5, -1.0)]:
        assert_close(fast(x, count, scale), shift(x, count, scale))
    assert len(compiles) == 2


def test_sizes_and_branches_that_data_decides():
    def choose(x):
        kept = x[x > 0]
        return kept * 2, torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    fast = strictly(choose)
    for x in (torch.tensor([1.0, -2, 3]), torch.tensor([-1.0, -2, -3])):
        assert_close(fast(x), (x[x > 0] * 2, x.sin() if x.sum() > 0 else x.cos()))


@pytest.mark.parametrize(
    ("option", "share", "error"),
    [({"precision": "bfloat16"}, 0.55, 0.01), ({"weights": "int8"}, 0.35, 0.02), ({"weights": "int4"}, 0.22, 0.2)],
)  # fmt: skip
def test_narrow_weights(option, share, error):
    linear, x = torch.nn.Linear(256, 256), torch.randn(4, 256)
    fast = strictly(linear, **option)
    assert (fast(x) - linear(x)).norm() < error * linear(x).norm()
    assert insitu.torch.explain(fast, x)[0].weight_bytes < share * linear.weight.nbytes


def test_vmap():
    def whole(row):
        return row.sin() @ row

    def with_a_stranger(row):
        return torch.special.airy_ai(row + 1) * 2

    x = torch.randn(3, 4)
    assert_close(strictly(torch.vmap(whole))(x), torch.vmap(whole)(x))
    with pytest.warns(EagerWarning, match="airy_ai"):
        have = torch.compile(torch.vmap(with_a_stranger), backend="insitu")(x)
    assert_close(have, with_a_stranger(x))


def test_an_empty_result_can_grow():
    def into_empty(x):
        return torch.add(x, 1, out=torch.empty(0))

    assert torch.compile(into_empty, backend="insitu")(torch.ones(2)).tolist() == [2, 2]
