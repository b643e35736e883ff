"""Views share storage at run time, and no write through one of them reaches another."""

import numpy as np
import pytest
from memory_support import check, module
from relax_oracle import Program

import insitu

SHAPE = (2, 1, 3)
NAMED = {
    "expand_dims": "R.expand_dims(base, axis=[1])",
    "squeeze": "R.squeeze(base, axis=[1])",
    "reshape": "R.reshape(base, R.shape([3, 2]))",
    "permute_dims": "R.permute_dims(base, axes=[2, 1, 0])",
    "flatten": "R.flatten(base)",
    "batch_flatten": "R.nn.batch_flatten(base)",
    "view": 'R.memory.view(base, R.shape([2, 2]), R.dtype("float32"), R.prim_value(4))',
    "ensure_zero_offset": "R.memory.ensure_zero_offset(base)",
}
OTHERS = {
    "slice": "R.strided_slice(base, axes=[2], begin=[0], end=[3], strides=[2])",
    "split": "R.split(base, indices_or_sections=2, axis=0)[1]",
    "flip": "R.flip(base, axis=2)",
    "broadcast_to": "R.broadcast_to(base, R.shape([2, 4, 3]))",
    "astype": 'R.astype(base, dtype="float32")',
    "concat_of_one": "R.concat((base,), axis=0)",
}
BASES = {
    "input": "x",
    "donated": "x",
    "constant": 'R.const([[[1.5, -2.0, 3.0]], [[-4.0, 5.0, -6.5]]], "float32")',
    "temporary": "R.negative(x)",
}


def two_views(view, base):
    body = f"""
        base = {BASES[base]}
        lv = {view}
        lv1 = {view}
        lv2 = R.multiply(lv, lv1)
        gv = R.concat((lv2, lv1), axis=0)
        return gv
    """
    return module(body, x=SHAPE), ["x"] if base == "donated" else []


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("operator", {**NAMED, **OTHERS})
def test_two_views_share_storage_and_survive(operator, base):
    text, donate = two_views({**NAMED, **OTHERS}[operator], base)
    model = check(text, "unfused", donate)
    inputs = Program(text).sample_inputs(0)
    seen = model.trace(inputs)
    assert insitu.shares_storage(seen["lv"], seen["lv1"])
    assert not insitu.shares_storage(seen["lv2"], seen["lv1"])
    if base != "constant":
        assert insitu.shares_storage(seen["lv"], seen["base" if base == "temporary" else "x"])


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("operator", NAMED)
def test_two_views_with_fusion(operator, base):
    text, donate = two_views(NAMED[operator], base)
    check(text, "fused", donate)


def test_without_reuse_nothing_is_shared():
    text, _ = two_views(NAMED["flatten"], "temporary")
    seen = insitu.compile(text, opt_level=0, reuse=False).trace({"x": np.ones(SHAPE, np.float32)})
    assert not insitu.shares_storage(seen["lv"], seen["lv1"])
    assert not insitu.shares_storage(seen["lv"], seen["base"])


IN_PLACE = {
    "elementwise": "R.nn.relu(a)",
    "cast": 'R.astype(a, dtype="int32")',
    "softmax": "R.nn.softmax(a, axis=-1)",
    "layer_norm": "R.nn.layer_norm(a, row, row, axes=[-1])",
    "cumsum": "R.cumsum(a, axis=1)",
    "slice_update": "R.slice_scatter(a, R.expand_dims(row, axis=[0]), 2, 3, 1, axis=0)",
    "scatter": 'R.scatter_elements(a, R.const([[1, 0]], "int64"), R.const([[7, 8]], "float32"))',
}


@pytest.mark.parametrize("operator", IN_PLACE)
def test_a_dying_operand_is_overwritten(operator):
    body = f"a = R.tanh(x)\nb = {IN_PLACE[operator]}\nreturn R.max(b, axis=[1])"
    text = module(body, x=(6, 8), row=(8,))
    inputs = {
        "x": np.linspace(-2, 2, 48, dtype="f4").reshape(6, 8),
        "row": np.arange(8, dtype="f4"),
    }
    seen = insitu.compile(text, opt_level=0, sanitize=True).trace(inputs)
    assert seen["b"].address == seen["a"].address
    expected = insitu.interpret(text.replace("R.max(b, axis=[1])", "b"), inputs)["output0"]
    np.testing.assert_allclose(seen["b"].numpy(), expected, rtol=1e-4, atol=1e-4)


def test_even_rows_are_overwritten_while_odd_rows_live():
    body = """
        a = R.tanh(x)
        even = R.strided_slice(a, axes=[0], begin=[0], end=[8], strides=[2])
        p = R.nn.relu(even)
        odd = R.strided_slice(a, axes=[0], begin=[1], end=[8], strides=[2])
        return R.max(R.subtract(p, odd), axis=[1])
    """
    text = module(body, x=(8, 32))
    seen = check(text, "unfused-sanitized").trace(Program(text).sample_inputs(0))
    assert seen["p"].address == seen["even"].address
    assert not insitu.shares_storage(seen["p"], seen["odd"])


def test_a_value_that_only_the_other_branch_reads_is_overwritten():
    body = """
        a = R.tanh(x)
        if c:
            p = R.nn.relu(a)
            r = R.max(p, axis=[0])
        else:
            r = R.sum(a, axis=[0])
        return r
    """
    text = module(body, c=((), "bool"), x=(8, 32))
    seen = check(text, "unfused-sanitized").trace(Program(text).sample_inputs(0))
    assert seen["p"].address == seen["a"].address


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("joined", ["a, b", "c1"], ids=["listed", "nested"])
def test_growing_concats_share_one_buffer(joined, axis):
    body = f"""
        a = R.tanh(x)
        b = R.exp(a)
        c1 = R.concat((a, b), axis={axis})
        c = R.multiply(x, R.max(c1))
        c2 = R.concat(({joined}, c), axis={axis})
        d = R.multiply(x, R.max(c2))
        c3 = R.concat((a, b, c, d), axis={axis})
        return R.sum(c3)
    """
    text = module(body, x=("n", 16))
    model = check(text, "unfused-sanitized", dims={"n": 5})
    seen = model.trace(Program(text, {"n": 5}).sample_inputs(0))
    assert seen["a"].address == seen["c1"].address == seen["c2"].address == seen["c3"].address
    assert model.explain(at={"n": 100}).arena_bytes <= 4 * 100 * 16 * 4 + 256


def test_a_pad_is_built_around_its_operand():
    text = module("a = R.tanh(x)\nb = R.nn.pad(a, [1, 1, 2, 2])\nreturn R.sum(b)", x=(4, 4))
    x = np.linspace(-2, 2, 16, dtype="f4").reshape(4, 4)
    seen = insitu.compile(text, opt_level=0, poison=True).trace({"x": x})
    assert insitu.shares_storage(seen["a"], seen["b"])
    np.testing.assert_allclose(seen["b"].numpy(), np.pad(np.tanh(x), [(1, 1), (2, 2)]), atol=1e-6)
