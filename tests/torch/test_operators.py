"""Operators against eager mode. `op_samples.py` runs all of PyTorch's samples, which takes minutes."""

import itertools
import math
import random

import op_samples
import pytest
import torch
from support import assert_close, strictly
from torch.nn import functional

from insitu.torch import CallError

# One or two for each way that an operator is read.
ENTRIES = """
    addmm argmax as_strided_scatter bucketize cat cdist cummax div.floor_rounding gather index_put
    index_reduce.mean kthvalue linalg.det logcumsumexp masked_scatter nonzero nonzero_static pow
    scatter_reduce.amax sort take topk var _upsample_bilinear2d_aa nn.functional.adaptive_max_pool2d
    nn.functional.avg_pool2d nn.functional.batch_norm nn.functional.conv_transpose2d
    nn.functional.embedding_bag nn.functional.grid_sample nn.functional.group_norm
    nn.functional.interpolate.nearest nn.functional.max_pool2d nn.functional.pad.reflect
    nn.functional.max_unpool2d
"""


@pytest.mark.parametrize("name", ENTRIES.split())
def test_samples(name):
    verdict, reason = op_samples.judge(name, most=4)
    assert verdict == "passed", reason


@pytest.mark.parametrize("name", ["fft.fft", "linalg.svd", "bernoulli"])
def test_a_refusal_names_its_operator(name):
    verdict, reason = op_samples.judge(name, most=2)
    assert verdict == "refused"
    assert name.rpartition(".")[2] in reason


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("sweep", op_samples.SWEEPS)
def test_a_slice_of_each_sweep(sweep):
    names = random.Random(sweep).sample(sorted(op_samples.ENTRIES), len(op_samples.ENTRIES))
    verdicts = ((name, *op_samples.judge(name, sweep, most=4)) for name in names)
    judged = [*itertools.islice((each for each in verdicts if each[1] != "absent"), 10)]
    assert [each for each in judged if each[1] in op_samples.FAULTS] == []
    assert any(verdict == "passed" for _, verdict, _ in judged)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_number_is_rounded_to_a_half_where_eager_mode_rounds_it(dtype):
    def with_numbers(x, wide, whole):
        return [x - 1.7, 1.7 - x, x + wide, x % 0.1, x.fmod(0.1), x * 1.7, wide * x, x / 1.7, x // 0.1,
                x + whole, x * whole, x**1.7, x.atan2(wide), x.add(x, alpha=-0.999), x > 1.7,
                x.xlogy(1.003), functional.softshrink(x, 1.7)]  # fmt: skip

    x = torch.tensor([1.7, 3, 30, -2049] * 16, dtype=dtype)
    arguments = x, torch.tensor(-1.7, dtype=torch.float64), torch.full([64], 2049)
    assert_close(strictly(with_numbers)(*arguments), with_numbers(*arguments), 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sums_at_an_index_do_not_stall_in_a_half(dtype):
    def sums(x, index):
        zeros, spread = x.new_zeros(1, 16), index[:, None].expand(-1, 16)
        mean = zeros.scatter_reduce(0, spread, x, "mean", include_self=False)
        return [zeros.scatter_add(0, spread, x), zeros.index_add(0, index, x),
                zeros.index_put([index], x, accumulate=True), mean * len(x)]  # fmt: skip

    results = strictly(sums)(torch.ones(4096, 16, dtype=dtype), torch.zeros(4096, dtype=int))
    assert_close(results, [torch.full([1, 16], 4096, dtype=dtype)] * 4, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_whole_results_are_exact(dtype):
    def exact(twos, tens, legs):
        return twos.log2(), tens.log10(), twos.log2().exp2(), torch.hypot(*legs)

    twos = torch.tensor([2.0**k for k in range(-149, 128)], dtype=dtype)
    tens = torch.tensor([10.0**k for k in range(-30, 39)], dtype=dtype)
    legs = torch.tensor([[3, 5, 8, 7, 20, 9], [4, 12, 15, 24, 21, 40]], dtype=dtype)
    want = (
        torch.arange(-149, 128),
        torch.arange(-30, 39),
        twos,
        torch.tensor([5, 13, 17, 25, 29, 41]),
    )
    assert_close(strictly(exact)(twos, tens, legs), [x.to(dtype) for x in want], 0)


def test_logarithms_over_all_of_float32():
    x = torch.arange(-(2**31), 2**31, 9973).int().view(torch.float32)
    have = strictly(lambda a: (a.log2(), a.log10()))(x)
    want = x.double().log2().float(), x.double().log10().float()
    torch.testing.assert_close(have, want, rtol=2e-7, atol=0, equal_nan=True)


WITH_AN_INDEX = {
    "index_add": lambda x, i: x.index_add(0, i, torch.ones(2, 2)),
    "index_add_": lambda x, i: x.index_add_(0, i, torch.ones(2, 2), alpha=2),
    "index_copy": lambda x, i: x.index_copy(0, i, torch.ones(2, 2)),
    "index_copy_": lambda x, i: x.index_copy_(0, i, torch.ones(2, 2)),
    "max_unpool1d": lambda x, i: functional.max_unpool1d(x[None, :1], i[None, None], 2),
    "max_unpool3d": lambda x, i: functional.max_unpool3d(x[:1, None, None], i[None, None, None], 2),
}


@pytest.mark.parametrize("function", WITH_AN_INDEX.values(), ids=WITH_AN_INDEX)
def test_a_negative_index_is_an_error_where_it_is_in_eager_mode(function):
    x, index, fast = torch.randn(3, 2), torch.tensor([0, 2]), strictly(function)
    assert_close(fast(x.clone(), index), function(x.clone(), index))
    for call in (function, fast):
        with pytest.raises((IndexError, RuntimeError)):
            call(x, torch.tensor([0, -1]))


def test_index_fill_counts_from_the_end():
    def fill(x, index):
        return x.index_fill(1, index, 2.5), x.index_fill(0, index[0], x[0, 0])

    arguments = torch.randn(3, 4), torch.tensor([-1, 1])
    assert_close(strictly(fill)(*arguments), fill(*arguments))


def test_the_padding_after_labels_is_no_label():
    arguments = torch.randn(2, 4), torch.tensor([[3, -1, 2, 0], [1, 0, -1, -1]])
    loss = functional.multilabel_margin_loss
    assert_close(strictly(loss)(*arguments), loss(*arguments))


BAD_DATA = {
    "too few values for a mask": lambda x, i: x.index_put([x < 9], x[0]),
    "a sorter": lambda x, i: torch.searchsorted(x[0], x[1, :1], sorter=i),
    "repeats": lambda x, i: x[0].repeat_interleave(i.abs(), output_size=6),
    "a probability": lambda x, i: functional.binary_cross_entropy(i.float(), x[0]),
    "the largest of nothing": lambda x, i: x[x > 9].max(),
    "a mask with no source": lambda x, i: x.masked_scatter(x >= 0, x[:0]),
}


@pytest.mark.parametrize("function", BAD_DATA.values(), ids=BAD_DATA)
def test_data_that_eager_mode_refuses(function):
    for call in (function, strictly(function)):
        with pytest.raises((IndexError, RuntimeError)) as raised:
            call(torch.zeros(3, 2), torch.tensor([-1, 7]))
    assert raised.type is CallError


BAD_SIZES = {
    "an index into empty slices": lambda x: x[:, :0].index_select(0, torch.tensor([7])),
    "too many values": lambda x: x.index_put([torch.tensor([0])], x),
    "a source of another width": lambda x: x.index_add(0, torch.tensor([0]), x[:1, :1]),
    "the largest of nothing": lambda x: x[:0].max(),
}


@pytest.mark.filterwarnings("ignore::insitu.torch.EagerWarning")
@pytest.mark.parametrize("function", BAD_SIZES.values(), ids=BAD_SIZES)
def test_sizes_that_eager_mode_refuses(function):
    for call in (function, torch.compile(function, backend="insitu")):
        with pytest.raises((IndexError, RuntimeError)):
            call(torch.zeros(3, 2))


def test_an_infinity_or_a_huge_number_gives_what_eager_mode_gives():
    def spread(x):
        image = x[None, None]
        return (
            functional.interpolate(image, (4, 7), mode="bilinear"),
            x[1].std(),
            torch.cdist(x, x, 0),
        )

    x = torch.tensor([[1, math.inf, 2], [3, 4, 1e30]])
    assert_close(strictly(spread)(x), spread(x))


def test_resizing_by_a_factor_that_keeps_or_doubles_a_size():
    def resize(line, small, large, volume):
        ways = [(line, "linear"), (line, "nearest"), (volume, "trilinear"), (volume, "nearest")]
        modes = ("nearest", "nearest-exact", "bilinear", "bicubic")
        ways += [(x, mode) for x in (small, large, large.contiguous()) for mode in modes]
        return [functional.interpolate(x, scale_factor=s, mode=mode) for x, mode in ways for s in (1.3, 2.3)]  # fmt: skip

    large = torch.randn(1, 4, 130, 3).contiguous(memory_format=torch.channels_last)
    arguments = torch.randn(1, 1, 3), torch.randn(1, 1, 2, 3), large, torch.randn(1, 1, 2, 2, 3)
    assert_close(strictly(resize)(*arguments), resize(*arguments))


def test_special_functions_over_their_whole_range():
    def special(x, p):
        of_any = (torch.erfc, torch.special.erfcx, torch.lgamma, torch.digamma)
        return [
            *(f(x) for f in of_any),
            torch.erfinv(x),
            torch.erfinv(1 - p),
            torch.special.ndtri(p),
        ]

    sizes = torch.cat([torch.logspace(-30, 30, 61), torch.arange(0, 11, 0.125), torch.tensor([math.inf, math.nan])])  # fmt: skip
    x, p = torch.cat([sizes, -sizes]), torch.cat([torch.logspace(-37, 0, 75), torch.tensor([0, 0.7, 2])])  # fmt: skip
    want = [y.float() for y in special(x.double(), p.double())]
    want[5] = torch.erfinv((1 - p).double()).float()
    for have, expected in zip(strictly(special)(x, p), want, strict=True):
        torch.testing.assert_close(have, expected, rtol=1e-6, atol=1e-12, equal_nan=True)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiased_resizing(mode):
    def resize(x):
        ways = [{"size": (5, 23)}, {"size": (4, 3), "align_corners": True}, {"scale_factor": 0.6}]
        return [functional.interpolate(x, mode=mode, antialias=True, **way) for way in ways]

    x = torch.randn(2, 3, 17, 11)
    assert_close(strictly(resize)(x), resize(x))


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_torch_nn(norm_first):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True, norm_first=norm_first).eval()  # fmt: skip
    padding, future = torch.arange(5) >= torch.tensor([[5], [3]]), torch.ones(5, 5).triu(1).bool()

    def run(x):
        attended = layer.self_attn(x, x, x, key_padding_mask=padding)
        return attended, layer(x, src_key_padding_mask=padding), layer(x, future)

    x = torch.randn(2, 5, 16)
    assert_close(strictly(run)(x), run(x))


def test_attention():
    def attend(query, key, mask):
        ways = [{"is_causal": True}, {"attn_mask": mask}, {"attn_mask": mask.float(), "scale": 2.0}]
        attention = functional.scaled_dot_product_attention
        return [attention(query, key, -key, enable_gqa=True, **way) for way in ways]

    arguments = torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8), torch.ones(3, 5).tril(-1).bool()
    assert_close(strictly(attend)(*arguments), attend(*arguments))
