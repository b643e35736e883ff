"""Operators against eager mode. `op_samples.py` runs all of PyTorch's samples, which takes minutes."""

import math

import op_samples
import pytest
import torch
from support import assert_close, strictly
from torch.nn import functional
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

from insitu.torch import UnsupportedError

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


EXTREMES = {
    torch.float32: [0.0, -0.0, 1, -1, 0.5, 2.5, -3, 100, -100, 1e-30, 1e30, -1e30, math.inf, -math.inf, math.nan],
    torch.int32: [1, -1, 2, -3, 7, 31, 32, 100, -100, 2**31 - 1],
}  # fmt: skip


# C++ leaves undefined what a float out of their range becomes.
TO_INTEGERS = {"byte", "char", "short", "int", "long"}


@pytest.mark.parametrize("dtype", EXTREMES)
def test_every_elementwise_operator_on_extreme_numbers(dtype):
    def run(operator, operands, keywords):
        return operator(*operands, **keywords)

    x = torch.tensor(EXTREMES[dtype], dtype=dtype)
    by_kind = {UnaryUfuncInfo: (x,), BinaryUfuncInfo: tuple(torch.cartesian_prod(x, x).T.clone())}
    have, want = {}, {}
    for name, entry in op_samples.ENTRIES.items():
        operands = by_kind.get(type(entry))
        if operands is None or name in TO_INTEGERS or not entry.supports_dtype(dtype, "cpu"):
            continue
        [(sample, keywords), *_] = op_samples.samples_of(entry, 2, dtype)
        if len(sample) != len(operands):
            continue
        torch._dynamo.reset()
        try:
            have[name] = strictly(run)(entry.op, operands, keywords)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            assert isinstance(error.inner_exception, UnsupportedError)
        else:
            want[name] = run(entry.op, operands, keywords)
    assert_close(have, want)
    assert len(have) > 100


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
