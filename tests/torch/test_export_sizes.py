"""An exported program at sizes that its trace did not cover: each call is right, or is refused."""

import io

import pytest
import torch
from support import Wrapped, assert_close, small_network
from torch.export import Dim, export
from torch.nn import functional

import insitu


def exported(function, example, dims):
    return export(Wrapped(function), (example,), dynamic_shapes=((dims,),))


def served_sizes(program, function, shape, axis, sizes=(0, 1, 2, 3)):
    """Those that the compiled program takes. At each of them it must give what the function does."""
    model, served = insitu.compile(program), []
    for size in sizes:
        x = torch.randn(*shape[:axis], size, *shape[axis + 1 :])
        ours = x.clone()
        try:
            have = model.run({model.inputs[0].name: ours.numpy()})["output"]
        except insitu.InternalError:
            raise
        except insitu.Error:
            continue
        assert_close((torch.from_numpy(have), ours), (function(x), x))
        served.append(size)
    return served


def written_through_a_reshape(x):
    x.T.reshape(-1).add_(1)
    return x * 2


# Each takes [3, n], with the least n that it must serve.
FUNCTIONS = {
    "reflection": (lambda x: functional.pad(x, (1, 1), "reflect"), 2),
    "replication": (lambda x: functional.pad(x, (1, 1), "replicate"), 1),
    "circle": (lambda x: functional.pad(x[None], (2, 2), "circular"), 2),
    "last two": (lambda x: x[1, -2:].sum(), 2),
    "second": (lambda x: x[:, 1] * 2, 2),
    "last": (lambda x: x[:, -1] * 2, 1),
    "squeeze": (lambda x: x.squeeze(1).sum(-1), 2),
    "squeeze all": (lambda x: x.squeeze() + 1, 2),
    "windows": (lambda x: x.unfold(1, 2, 1).sum(-1), 3),
    "diagonal": (lambda x: x[:2].diagonal() + 1, 2),
    "maximum": (lambda x: x.amax(1), 1),
    "position": (lambda x: x.argmax(1), 1),
    "top two": (lambda x: x.topk(2)[0], 2),
    "variance": (lambda x: x.var(1, correction=0), 1),
    "softmax": (lambda x: x.softmax(1), 0),
    "products": (lambda x: (x.T @ x).T.reshape(-1) + 1, 0),
    "join": (lambda x: torch.cat([x, torch.ones(3, 2)], 1).cumsum(1), 0),
    "roll": (lambda x: x.roll(1, 1), 2),
    "resize": (lambda x: functional.interpolate(x[None], 5, mode="linear", align_corners=True), 1),
    "write": (written_through_a_reshape, 2),
}


@pytest.mark.filterwarnings("ignore:var")
@pytest.mark.parametrize(("function", "least"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_small_sizes(function, least):
    program = exported(function, torch.ones(3, 5), {1: Dim.DYNAMIC})
    assert set(served_sizes(program, function, (3, 5), 1)) >= set(range(least, 4))


@pytest.mark.parametrize("decomposed", [False, True])
def test_networks_serve_a_batch_and_a_length_of_one(decomposed):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    for network, shape, dims in [(small_network(), (2, 3, 8, 8), [0]), (layer, (2, 5, 16), [0, 1])]:
        program = export(network, (torch.ones(shape),), dynamic_shapes=({d: Dim(f"n{d}") for d in dims},))  # fmt: skip
        program = program.run_decompositions() if decomposed else program
        shape = [1 if d in dims else n for d, n in enumerate(shape)]
        assert set(served_sizes(program, network, shape, dims[-1], (0, 1, 2))) >= {1, 2}


def test_a_refusal_gives_the_condition_and_the_remedy():
    model = insitu.compile(exported(lambda x: x.squeeze(), torch.ones(3, 5), {1: Dim("n")}))
    with pytest.raises(insitu.Error, match=r"exported for Ne\(n, 1\).*export it again"):
        model.run({"arguments_0": torch.ones(3, 1).numpy()})


@pytest.mark.parametrize("least", [1, 2, 3])
def test_a_stated_minimum(least):
    program = exported(torch.neg, torch.ones(5), {0: Dim("n", min=least)})
    assert served_sizes(program, torch.neg, (5,), 0) == [*range(least, 4)]


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_guard_of_the_python_code(is_saved):
    def function(x):
        return x + 1 if len_of(x) % 3 != 0 else x - 1

    def len_of(x):
        return x.shape[0]

    program = exported(function, torch.ones(5), {0: Dim.DYNAMIC})
    if is_saved:
        torch.export.save(program, file := io.BytesIO())
        program = torch.export.load(file)
    assert served_sizes(program, function, (5,), 0, range(7)) == [1, 2, 4, 5]


def test_a_size_that_an_earlier_input_is_derived_from_is_tested():
    shapes = (({0: Dim.DYNAMIC}, {0: Dim.DYNAMIC}),)
    function = Wrapped(lambda a, b: a + b.repeat(2))
    model = insitu.compile(export(function, (torch.ones(6), torch.ones(3)), dynamic_shapes=shapes))
    assert (
        len(model.run({"arguments_0": torch.ones(4), "arguments_1": torch.ones(2)})["output"]) == 4
    )
    with pytest.raises(insitu.Error):
        model.run({"arguments_0": torch.ones(8), "arguments_1": torch.ones(2)})
