"""`insitu.compile(torch.export.export(...))`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import Wrapped, assert_close, small_network
from torch.export import Dim, export

import insitu

WITHOUT_PYTORCH = """
import sys, numpy, insitu
model = insitu.load("model.insitu")
numpy.save("y.npy", model.run({"input": numpy.load("x.npy")})["output"])
assert "torch" not in sys.modules
"""


def test_an_artifact_runs_at_any_batch_size_without_pytorch(tmp_path):
    network, x = small_network(), torch.randn(5, 3, 8, 8)
    model = insitu.compile(export(network, (x[:2],), dynamic_shapes=({0: Dim("batch", max=8)},)))
    assert model.inputs[0].shape == ("batch", 3, 8, 8)
    assert_close(torch.from_numpy(model.run({"input": x[:1]})["output"]), network(x[:1]))
    with pytest.raises(insitu.Error, match="batch <= 8"):
        model.run({"input": torch.cat([x, x])})
    model.save(tmp_path / "model.insitu")
    np.save(tmp_path / "x.npy", x)
    subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH], cwd=tmp_path, check=True)
    assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), network(x))


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x, scale):
        self.total += x * scale
        x[0] = -1
        return {"twice": self.total * 2, "rest": x[1:]}


@pytest.mark.parametrize("decomposed", [False, True])
def test_mutated_inputs_and_buffers(decomposed):
    program = export(Accumulator(), (torch.ones(3), 10))
    model = insitu.compile(program.run_decompositions() if decomposed else program)
    x, total = np.float32([1, 2, 3]), np.float32([1, 1, 1])
    outputs = pickle.loads(pickle.dumps(model)).run({"x": x, "total": total})
    assert {name: y.tolist() for name, y in outputs.items()} == {
        "twice": [22, 42, 62],
        "rest": [2, 3],
    }
    assert (x.tolist(), total.tolist()) == ([-1, 2, 3], [11, 21, 31])


def test_other_ways_to_pass_what_is_mutated():
    model = insitu.compile(export(Accumulator(), (torch.ones(3), 10)))
    both = np.ones((3, 2), np.float32)
    model.run({"x": np.float32([1, 2, 3]), "total": both[:, 0]})
    assert both.tolist() == [[11, 1], [21, 1], [31, 1]]
    with pytest.raises(insitu.Error, match="mutates input .* overlaps"):
        model.run({"x": both.ravel()[:3], "total": both.ravel()[2:5]})
    state = model.new_state({"x": np.float32([1, 2, 3]), "total": np.zeros(3, np.float32)})
    for _ in range(2):
        model.run({}, state)
    assert state["total"].tolist() == [0, 40, 60]


def test_core_aten_of_attention_and_norms():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x = torch.randn(2, 5, 16)
    program = export(layer, (x,), dynamic_shapes=({1: Dim("length")},)).run_decompositions()
    x = torch.randn(2, 9, 16)
    assert_close(torch.from_numpy(insitu.compile(program).run({"src": x})["output"]), layer(x))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_an_lstm():
    lstm, x = torch.nn.LSTM(4, 5, batch_first=True, bidirectional=True), torch.randn(2, 3, 4)
    outputs = insitu.compile(export(lstm, (x,))).run({"input": x})
    y, state = lstm(x)
    assert_close([*map(torch.from_numpy, outputs.values())], [y, *state])


def test_refusals():
    class Spectrum(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x)

    with pytest.raises(insitu.Error, match="cannot compile.*eigh"):
        insitu.compile(export(Spectrum(), (torch.eye(3),)))
    with pytest.raises(insitu.Error, match="torch.export.export"):
        insitu.compile(Spectrum())


class Namesakes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.tensor([1.0, 2.0]))
        self.register_buffer("total", torch.zeros(2))

    def forward(self, mask, total):
        self.total += total
        total *= 2
        return self.mask * mask


@pytest.mark.parametrize("decomposed", [False, True])
def test_arguments_with_the_names_of_buffers(decomposed):
    program = export(Namesakes(), (torch.ones(2), torch.ones(2)))
    model = insitu.compile(program.run_decompositions() if decomposed else program)
    inputs = {name: np.float32([10, 100]) for name in ("mask", "total", "self.total")}
    inputs["self.total"] += 1
    assert model.run(inputs)["output"].tolist() == [10, 200]
    assert (inputs["total"].tolist(), inputs["self.total"].tolist()) == ([20, 200], [21, 201])


def test_a_dim_with_the_name_that_another_size_would_get():
    shapes = (({0: Dim("arguments_1_dim0")}, {0: Dim.DYNAMIC}),)
    program = export(Wrapped(lambda a, b: a.sum() * b), (torch.ones(2), torch.ones(3)), dynamic_shapes=shapes)  # fmt: skip
    inputs = {"arguments_0": np.ones(4, np.float32), "arguments_1": np.ones(2, np.float32)}
    assert insitu.compile(program).run(inputs)["output"].tolist() == [4, 4]


def test_what_nothing_reads_need_not_be_compiled():
    def function(x, uses):
        draws = torch.rand([]) < 0.1, torch.empty(2).uniform_(), torch.linalg.eigvalsh(x)
        return x + 1 if uses is None else x + draws[uses]

    model = insitu.compile(export(Wrapped(function), (torch.eye(2), None)))
    assert model.run({"arguments_0": np.zeros((2, 2), np.float32)})["output"].sum() == 4
    for uses, name in enumerate(["rand", "uniform", "eigh"]):
        with pytest.raises(insitu.Error, match=f"cannot compile.*{name}"):
            insitu.compile(export(Wrapped(function), (torch.eye(2), uses)))
