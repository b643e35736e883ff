"""SafeInplace and check, with TVM's plain and fusing builds as the judges."""

import collections
import random
import re
import textwrap

import numpy as np
import pytest
import tvm
from compare_with_tvm import Trial, compare, count_calls, faults, verdict_on
from tvm import relax
from tvm_copy_kernels import copy_kernel
from tvm_degenerate_calls import LEFT_OUT, TEMPLATES, fill
from tvm_programs import Program, generate

import insitu

SQUARE = 'R.Tensor((4, 4), "float32")'
X = np.random.default_rng(0).standard_normal((4, 4)).astype(np.float32)
BACKWARDS = """
@T.prim_func(private=True, s_tir=True)
def copy(a: T.Buffer((4, 4), "float32"), b: T.Buffer((4, 4), "float32")):
    for i, j in T.grid(4, 4):
        with T.sblock("copy"):
            vi, vj = T.axis.remap("SS", [i, j])
            b[3 - vi, vj] = a[3 - vi, vj]
"""
RELU = """
@T.prim_func(private=True, s_tir=True)
def relu(a: T.Buffer((4, 4), "float32")):
    for i, j in T.grid(4, 4):
        with T.sblock("relu"):
            vi, vj = T.axis.remap("SS", [i, j])
            a[vi, vj] = T.max(a[vi, vj], T.float32(0))
"""


def text_of(*lines, kernel=BACKWARDS + RELU):
    """A dataflow block of these lines, which gives `out`."""
    body = textwrap.indent("\n".join([*lines, "R.output(out)"]), " " * 12)
    return (
        f"@I.ir_module\nclass Module:\n{textwrap.indent(kernel, '    ')}\n    @R.function\n"
        f"    def main(x: {SQUARE}):\n        cls = Module\n        with R.dataflow():\n{body}\n"
        "        return out\n"
    )


def trial_of(*lines):
    return Trial(Program(text_of(*lines), {"x": X}))


def relu_over(value):
    return f"R.call_tir_inplace(cls.relu, ({value},), [0], {SQUARE})"


VIEWS = [
    "R.stack(({},), axis=0)",
    "R.layout_transform({}, lambda i, j: (i, j // 2, j % 2))",
    f"R.call_tir(cls.copy, ({{}},), {SQUARE})",
    "R.grad.end_checkpoint(R.grad.start_checkpoint({}))",
]


@pytest.mark.parametrize("view", VIEWS)
def test_a_write_through_a_view_of_the_input_is_refused(view):
    trial = trial_of(f"v = {view.format('x')}", "w = R.nn.relu(v)", "out = R.negative(w)")
    theirs = relax.transform.DataflowUseInplaceCalls()(trial.mod)
    assert trial.outcome(theirs, "plain") == "wrong"
    with pytest.raises(insitu.UnsafeError, match="may be a view of x"):
        insitu.tvm.check(theirs)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("last", "calls"), [("R.add(w, R.sum(a))", 1), ("R.negative(w)", 2)])
def test_a_view_is_overwritten_only_once_its_source_is_dead(view, last, calls):
    trial = trial_of("a = R.sin(x)", f"v = {view.format('a')}", "w = R.nn.relu(v)", f"out = {last}")
    ours = insitu.tvm.SafeInplace()(trial.mod)
    assert [trial.outcome(ours, build) for build in ("plain", "fusing")] == ["right", "right"]
    assert count_calls(ours) == calls


@pytest.mark.parametrize(
    "call",
    [
        "R.concat((R.strided_slice(x, [0], [0], [2]), R.strided_slice(x, [0], [1], [3])))",
        'R.take(x, R.const([0, 2, 1, 3], "int64"), axis=0)',
        "R.take(x, R.argmax(x, axis=0), axis=0)",
        "R.tril(x)",
        "R.cumsum(x, axis=1)",
        "R.sort(x)",
        "R.reshape(R.nn.max_pool2d(R.reshape(x, (1, 1, 4, 4)), 3, padding=1), (4, 4))",
        "R.nn.pad(R.strided_slice(x, [0], [0], [3]), [1, 0, 0, 0])",
        'R.scatter_elements(x, R.const([[1]], "int64"), R.ones((1, 1), "float32"))',
    ],
)
def test_what_only_looks_like_a_view_may_be_overwritten(call):
    assert insitu.tvm.check(text_of(f"v = {call}", f"out = {relu_over('v')}"), strict=True) == 1


def test_no_call_that_tvm_makes_a_view_of_is_taken_for_fresh():
    """TVM's passes say which calls become views, with no need to build them."""
    programs = []
    for template in TEMPLATES:
        *steps, call = fill(template, "x", (4, 4), [4, 4], "t")
        programs.append(([*steps, f"v = {call}"], RELU))
    for seed in range(40):
        kernel, shape = copy_kernel(random.Random(seed), "copy", (4, 4))
        call = f'R.call_tir(cls.copy, (x,), R.Tensor({shape}, "float32"))'
        programs.append(([f"v = R.reshape({call}, (4, 4))"], kernel + RELU))
    steps = [relax.transform.LegalizeOps(), relax.transform.RewriteDataflowReshape()]
    views = 0
    for lines, kernel in programs:
        mod = tvm.script.from_source(text_of(*lines, f"out = {relu_over('v')}", kernel=kernel))
        lowered = tvm.transform.Sequential(steps)(mod)["main"].script()
        if not re.search(r"R\.call_tir\(|R\.(?!reshape|call_tir_in|Te|Tu|sh|da|ou|fu)", lowered):
            views += 1
            assert verdict_on(mod) == "refused", lines
    assert views > 50


def test_the_templates_call_every_operator():
    called = set(re.findall(r"R\.[\w.]+", " ".join(TEMPLATES)))
    assert set(insitu._core.relax_operators()) - called == LEFT_OUT


LATE_READER = ["m = R.matmul(b, x)", "out = R.maximum(r, m)"]


def test_no_write_is_added_that_fusion_could_move_a_read_past():
    trial = trial_of("a = R.sin(x)", "r = R.negative(a)", "b = R.nn.relu(a)", *LATE_READER)
    ours = insitu.tvm.SafeInplace()(trial.mod)
    assert trial.outcome(ours, "fusing") == "right"
    assert insitu.tvm.check(ours, strict=True) == 1


def test_a_write_that_depends_on_the_earlier_reader_is_added():
    trial = trial_of("a = R.sin(x)", "r = R.sum(a)", "out = R.subtract(a, r)")
    ours = insitu.tvm.SafeInplace()(trial.mod)
    assert trial.outcome(ours, "fusing") == "right"
    assert count_calls(ours) == 1


def test_an_added_call_is_never_fused():
    ours = insitu.tvm.SafeInplace()(trial_of("out = R.add(R.nn.relu(R.sin(x)), x)").mod)
    fused = tvm.transform.Sequential(relax.backend.cpu_generic.legalize_passes(None))(ours)
    assert count_calls(fused) == 2
    assert "fused" not in fused.script()


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (
            ["a = R.sin(x)", "r = R.negative(a)", f"b = {relu_over('a')}", *LATE_READER],
            r"negative uses those bytes at line \d+, and fusion may move it after the write",
        ),
        (
            ["a = R.sin(x)", f"b = {relu_over('a')}", "out = R.add(b, R.sin(x))"],
            "a may be folded to a constant, or merged with an equal value",
        ),
    ],
    ids=["fused", "merged"],
)
def test_check_says_what_is_safe_only_as_written(lines, reason, command, tmp_path):
    path = tmp_path / "model.relax"
    path.write_text(text_of(*lines))
    message = f"relu may overwrite a only as long as nothing is fused or merged\n  {reason}"
    with pytest.warns(insitu.tvm.FusionWarning, match=message):
        assert insitu.tvm.check(path, strict=False) == 1
    with pytest.raises(insitu.UnsafeError, match=message):
        insitu.tvm.check(path)
    done = command("check", path, "--no-strict")
    assert "is safe as long as nothing is fused or merged" in done.stdout
    assert re.search(f"warning: {message}", done.stderr)
    for flags in ([], ["--strict"]):
        assert re.search(f"error: {message}", command("check", path, *flags, status=3).stderr)


def test_generated_programs():
    seen = collections.Counter()
    for seed in range(10):
        one = compare(generate(seed), thorough=seed < 3)
        assert faults(one) == [], f"seed {seed}"
        seen.update(one)
    assert seen["TVM's pass: programs wrong in the plain build"] > 0
    theirs = seen["TVM's pass: in-place calls in programs that came out right"]
    assert seen["insitu's inplace: in-place calls"] >= theirs > 0
