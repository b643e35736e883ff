"""Packed weights: every write to one is seen, and those that cannot be watched are not packed."""

import copy
import mmap
import os

import numpy as np
import pytest
import torch
import torch._inductor.config
from support import assert_close, small_network, strictly

import insitu.torch


def load_others(network):
    network.load_state_dict(small_network().state_dict())


def assign_others(network):
    network.load_state_dict(small_network().state_dict(), assign=True)


def write_one_element_of_data(network):
    network[5].weight.data[3, 77] += 50


def replace_data(network):
    network[0].weight.data = torch.randn(8, 3, 3, 3)


def change_a_buffer(network):
    network[1].running_mean += 1


def write_through_numpy(network):
    network[5].weight.detach().numpy()[3, 77] += 50


@pytest.mark.parametrize(
    "change",
    [load_others, assign_others, write_one_element_of_data, replace_data, change_a_buffer, write_through_numpy],
)  # fmt: skip
def test_a_changed_weight_is_noticed(change, compiles):
    network, x = small_network(), torch.randn(2, 3, 8, 8)
    fast = strictly(network)
    before = fast(x)
    assert_close(before, network(x))
    network[5].weight.data_ptr()  # It looks like a write, but changes nothing.
    assert_close(fast(x), before)
    assert len(compiles) == 1
    change(network)
    assert_close(fast(x), network(x))
    assert not torch.allclose(fast(x), before)


@torch._inductor.config.patch(freezing=True)
def test_weights_and_buffers_stay_live_when_inductor_would_freeze_them():
    ours, x = small_network().train(), torch.randn(2, 3, 8, 8)
    theirs, fast = copy.deepcopy(ours), strictly(ours)
    for _ in range(2):
        assert_close(fast(x), theirs(x))
        assert_close(ours.state_dict(), theirs.state_dict())
        for network in (ours, theirs):
            write_one_element_of_data(network)


def test_each_graph_over_a_weight_notices_its_change():
    linear, x = torch.nn.Linear(128, 128), torch.randn(2, 128)
    graphs = [strictly(lambda x: linear(x)), strictly(lambda x: linear(-x))]
    for _ in range(2):
        assert_close([graph(x) for graph in graphs], [linear(x), linear(-x)])
        linear.weight.data[3, 77] += 50


def test_a_weight_that_keeps_changing_stops_being_packed(compiles):
    linear, x = torch.nn.Linear(8, 8), torch.randn(2, 8)
    fast = strictly(linear)
    for _ in range(8):
        linear.weight += 1
        assert_close(fast(x), linear(x))
    assert len(compiles) == 3


def test_modules_of_one_class_keep_their_own_weights():
    x = torch.randn(2, 3, 8, 8)
    networks = [small_network(), small_network()]
    compiled = [strictly(network) for network in networks]
    for k in (0, 1, 0):
        assert_close(compiled[k](x), networks[k](x))


def layer_over(weight):
    linear = torch.nn.Linear(128, 128, bias=False)
    linear.weight = torch.nn.Parameter(weight, requires_grad=False)
    return linear


def is_packed(fast, x):
    return insitu.torch.explain(fast, x)[0].weight_bytes >= 128 * 128


def assert_follows(linear, write, packed):
    x, fast = torch.randn(2, 128), strictly(linear)
    assert is_packed(fast, x) == packed
    before = fast(x)
    write()
    assert_close(fast(x), linear(x))
    assert not torch.allclose(fast(x), before)


LENDERS = {
    "numpy": lambda weight: weight.numpy(),
    "dlpack": np.from_dlpack,
    "dlpack of a view": lambda weight: torch.from_dlpack(weight.detach()),
}


@pytest.mark.parametrize("lend", LENDERS.values(), ids=LENDERS)
@pytest.mark.parametrize("calls_before", [0, 1])
def test_a_weight_that_is_lent_out_is_read_at_each_call(lend, calls_before):
    linear, x = layer_over(torch.randn(128, 128)), torch.randn(2, 128)
    fast = strictly(linear)
    for _ in range(calls_before):
        assert is_packed(fast, x)
    borrowed = lend(linear.weight)
    for _ in range(2):
        assert_close(fast(x), linear(x))
        borrowed[3, 77] += 50


def test_a_weight_over_the_memory_of_numpy():
    array = np.ones((128, 128), np.float32)
    assert_follows(layer_over(torch.from_numpy(array)), lambda: array[3, 77:78].fill(9), False)


@pytest.mark.filterwarnings("ignore:This process")
def test_a_weight_that_another_process_writes():
    def write_in_child():
        if (child := os.fork()) == 0:
            linear.weight[3, 77] = 50
            os._exit(0)
        os.waitpid(child, 0)

    linear = layer_over(torch.randn(128, 128)).share_memory()
    assert_follows(linear, write_in_child, False)


@pytest.fixture
def checkpoint(disk_path):
    torch.save(torch.randn(128, 128), disk_path / "weight.pt")
    return disk_path / "weight.pt"


def test_a_loaded_checkpoint_is_packed(checkpoint):
    linear = layer_over(torch.load(checkpoint))
    assert_follows(linear, lambda: linear.weight.data[3, 77].add_(50), True)


def test_a_mapped_checkpoint_is_packed_until_its_memory_is_written(checkpoint):
    linear = layer_over(torch.load(checkpoint, mmap=True))
    array = linear.weight.numpy()
    assert_follows(linear, lambda: array[3, 77:78].fill(50), True)


def test_a_mapped_checkpoint_is_packed_until_its_file_is_written(checkpoint):
    def write():
        mapped[middle : middle + 4] = np.float32(50).tobytes()

    with checkpoint.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        middle = len(mapped) // 128 * 64
        # Linux dates only the first write to a page, so this one is dirty from the start.
        mapped[middle : middle + 4] = np.float32(1).tobytes()
        assert_follows(layer_over(torch.load(checkpoint, mmap=True)), write, True)


def test_freeze_packs_what_cannot_be_watched_and_false_packs_nothing():
    shared, x = layer_over(torch.randn(128, 128)).share_memory(), torch.randn(2, 128)
    assert is_packed(strictly(shared, freeze=True), x)
    assert not is_packed(strictly(layer_over(torch.randn(128, 128)), freeze=False), x)
    with pytest.warns(UserWarning, match="does not round.*'freeze': True"):
        strictly(shared, weights="int8")(x)
