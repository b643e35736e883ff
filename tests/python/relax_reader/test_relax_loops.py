"""Loop-level functions written by hand, and the check of in-place calls."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

import insitu

CASES = Path(__file__).resolve().parents[2] / "cases" / "tir"
SQUARE = 'R.Tensor((4, 4), "float32")'
X = np.arange(-7, 9, dtype=np.float32).reshape(4, 4)


def program(loops, body=f"return R.call_tir(cls.f, (x,), {SQUARE})", buffers="ab"):
    parameters = ", ".join(f'{name}: T.Buffer((4, 4), "float32")' for name in buffers)
    return f"""\
@I.ir_module
class Module:
    @T.prim_func
    def f({parameters}):
{textwrap.indent(loops, " " * 8)}
    @R.function
    def main(x: {SQUARE}, c: R.Tensor((), "bool")):
        cls = Module
{textwrap.indent(body, " " * 8)}
"""


def grid(*lines):
    return "for i, j in T.grid(4, 4):\n" + textwrap.indent("\n".join(lines), "    ")


def interpreted(text, **options):
    return list(insitu.interpret(text, {"x": X, "c": np.array(True)}, **options).values())


LOOPS = {
    "older spelling": (
        grid(
            'with T.block("b"):',
            '    vi, vj = T.axis.remap("SS", [i, j])',
            "    b[vi, vj] = a[vj, vi] * 2",
        ),
        X.T * 2,
    ),
    "imperfect nest": (
        grid("b[i, j] = 1.0", "for k in range(4):", "    b[i, j] += a[i, k] * a[k, j]"),
        X @ X + 1,
    ),
    "running sum": (
        grid("b[i, j] = a[i, j] + T.if_then_else(j > 0, b[i, j - 1], 0.0)"),
        X.cumsum(1),
    ),
    "triangular loop": (
        grid("b[i, j] = 0", "for k in range(j + 1):", "    b[i, j] += a[i, k]"),
        X.cumsum(1),
    ),
    "fused loop": ("for f in range(16):\n    b[f // 4, f % 4] = -a[f // 4, f % 4]", -X),
    "branches": (
        grid("if i <= j:", "    b[i, j] = a[i, j]", "else:", "    b[i, j] = T.abs(a[j, i])"),
        np.triu(X) + np.tril(abs(X.T), -1),
    ),
    "guarded store": (
        grid("b[i, j] = 9") + "\n" + grid("if j < 3:", "    b[i, j + 1] = a[i, j]"),
        np.c_[np.full(4, 9), X[:, :3]],
    ),
    "local buffer": (
        "t = T.alloc_buffer((4,))\n"
        + grid("t[i] = T.max(T.Select(j == 0, a[i, 0], t[i]), a[i, j])")
        + "\n"
        + grid("b[i, j] = t[j]"),
        np.tile(X.max(1), (4, 1)),
    ),
    "one scratch element": (
        "t = T.alloc_buffer((1,))\n" + grid("t[0] = a[j, i]", "b[i, j] = t[0]"),
        X.T,
    ),
    "index from data": (
        grid('b[i, j] = a[0, T.Cast("int32", a[i, j]) % 4]'),
        X[0][X.astype(int) % 4],
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_loops_compute_what_they_say(name):
    loops, expected = LOOPS[name]
    np.testing.assert_array_equal(interpreted(program(loops))[0], expected)


def test_handles_and_size_arguments_in_the_older_spelling():
    text = """
@I.ir_module
class Module:
    @T.prim_func
    def head(source: T.handle, target: T.handle, k: T.int64):
        T.func_attr({"tir.noalias": T.bool(True)})
        n = T.int64()
        a = T.match_buffer(source, (n,))
        b = T.match_buffer(target, (k * 2,), dtype="float32")
        for i in T.serial(0, k * 2):
            with T.block("b"):
                vi = T.axis.spatial(k * 2, i)
                b[vi] = a[vi]
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        return R.call_tir(Module.head, (x,), out_sinfo=R.Tensor((n // 2 * 2,), "float32"),
                          tir_vars=R.shape([n // 2]))
"""
    assert insitu.interpret(text, {"x": X.ravel()[:5]})["output0"].tolist() == [-7, -6, -5, -4]


def test_a_reshape_written_as_loops_is_a_view():
    text = program(
        grid("b[i, j] = a[(i * 4 + j) // 4, j % 4]"),
        f"v = R.call_tir(cls.f, (x,), {SQUARE})\nreturn R.exp(v)",
    )
    values = insitu.explain(text, opt_level=0).values
    assert values["v"]["storage"] == values["x"]["storage"]


REFUSED = [
    (
        'for i in T.thread_binding(4, thread="threadIdx.x"):\n    b[i, 0] = a[i, 0]',
        "T.thread_binding is not supported",
    ),
    ("for i in T.vectorized(4):\n    b[0, i] = a[0, i]", "T.vectorized is not supported"),
    ('t = T.alloc_buffer((4,), scope="shared")', 'scope "shared" is not supported'),
    ("b[0, 0:4] = a[0, 0:4]", "vector loads and stores"),
    (grid('b[i, j] = T.call_extern("float32", "f", a[i, j])'), "T.call_extern is not supported"),
    (grid("b[i, j] = a[i, j + 1]"), "6:23: .*index 4 is outside dimension 1 of a"),
    (grid('b[i, j] = a[i, T.Cast("int32", a[i, j])]'), "range|outside"),
    ("t = T.alloc_buffer((1,))\n" + grid("b[i, j] = t[0]", "t[0] = b[j, i] + 1"), "interleaved"),
    ("T.evaluate(0)", "never writes its result b"),
]


@pytest.mark.parametrize(("loops", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_is_outside_the_subset_is_refused_by_name(loops, message):
    with pytest.raises(insitu.Error, match=message) as raised:
        interpreted(program(loops))
    assert not isinstance(raised.value, insitu.InternalError)


@pytest.mark.parametrize("path", sorted(CASES.glob("*.relax")), ids=lambda path: path.stem)
def test_each_case_gives_its_stated_status(path, command):
    text = path.read_text()
    status = int(re.search(r"^# check: (\d)", text, re.MULTILINE)[1])
    donate = ["--donate=x"] if "# donate: x" in text else []
    message = command("check", path, *donate, status=status).stderr
    if status == 0:
        result = insitu.compile(path).run({"x": np.array([1, 2, 3, 4], np.float32)})
        assert result["output0"].tolist() == [[2, 1], [8, 2], [18, 3], [32, 4]]
    else:
        assert "scale_by may not overwrite lv\n" in message
        assert "lv shares bytes [0, 16) of x with lv1, which concat reads at line 27" in message
        assert command("run", path, "--random-inputs", *donate, status=3).stderr == message


ADD = grid("a[i, j] = a[i, j] + b[i, j]")
TOP_ROW = "for j in range(4):\n    a[0, j] = b[0, j]"
EXTERNAL = f'R.call_pure_packed("external", t, ty_args={SQUARE})'


OMITTED = 'metadata["ir.GenericConst"][0]'


def write(destination, other="x"):
    return f"w = R.call_tir_inplace(cls.f, ({destination}, {other}), [0], {SQUARE})"


def rows(value, begin, step):
    return f"R.strided_slice({value}, [0], [{begin}], [8], [{step}])"


# The loops, what follows `t = R.tanh(x)`, and the objection, if there is one.
REQUESTS = {
    "a dying temporary": (ADD, [write("t"), "return w"], None),
    "itself twice": (ADD, [write("t", "t"), "return w"], None),
    "read before": (ADD, ["e = R.exp(t)", write("t"), "return w, e"], None),
    "read after": (
        ADD,
        [write("t"), "return w, R.exp(t)"],
        "damages t, which exp reads at line 12",
    ),
    "returned": (ADD, [write("t"), "return w, t"], "which the function returns"),
    "in a live tuple": (ADD, ["p = (t, x)", write("t"), "return w, R.concat(p)"], "concat reads"),
    "an input": (ADD, [write("x"), "return w"], "x is an input that was not donated"),
    "a view of an input": (
        ADD,
        ["v = R.flip(x, 0)", write("v", "t"), "return w"],
        "may be a view of x",
    ),
    "a product with 1": (
        ADD,
        ['v = x * R.const(1, "float32")', write("v"), "return w"],
        "may be a view of x",
    ),
    "a product with 2": (ADD, ['v = x * R.const(2, "float32")', write("v"), "return w"], None),
    "a constant": (
        ADD,
        [f"v = R.reshape(R.const({[1.0] * 16}), (4, 4))", write("v"), "return w"],
        "a constant",
    ),
    "a broadcast": (
        ADD,
        ["v = R.broadcast_to(R.sum(t, [0]), (4, 4))", write("v"), "return w"],
        "would share bytes",
    ),
    "its own transpose": (
        ADD,
        [write("t", "R.permute_dims(t)"), "return w"],
        "overwritten already",
    ),
    "a transposing kernel": (
        grid("a[i, j] = a[j, i]"),
        [write("t"), "return w"],
        "overwritten already",
    ),
    "an earlier store of its loop": (
        "s = T.alloc_buffer((4, 4))\n" + grid("s[i, j] = b[j, i]", "a[i, j] = s[i, j]"),
        [write("t", "t"), "return w"],
        "which f reads",
    ),
    "a constant with no values": (ADD, [write(OMITTED), "return w"], "a constant"),
    "a second loop": (ADD + "\n" + ADD, [write("t", "t"), "return w"], "which f reads"),
    "other bytes' type": (
        ADD,
        ['v = R.memory.view(t, (2,), "int32", 8)', write("t"), "return w, v"],
        r"\[8, 16\) of t with v",
    ),
    "even and odd rows": (
        ADD,
        [
            "u = R.concat((t, x))",
            write(rows("u", 0, 2), rows("u", 1, 2)),
            f"return w, {rows('u', 1, 2)}",
        ],
        None,
    ),
    "rows that meet": (
        ADD,
        ["u = R.concat((t, x))", write(rows("u", 0, 2)), f"return w, {rows('u', 5, 1)}"],
        "shares bytes",
    ),
    "one row only": (TOP_ROW, [f"v = {rows('t', 1, 1)}", write("t"), "return w, v"], None),
    "a reshaped transpose": (
        ADD,
        ["p = R.permute_dims(t)", "v = R.reshape(R.flatten(p), (4, 4))", write("v"), "return w, p"],
        "of p with p",
    ),
    "the other branch reads": (
        ADD,
        ["if c:", "    " + write("t"), "else:", "    w = R.exp(t)", "return w"],
        None,
    ),
    "read after the branch": (
        ADD,
        ["if c:", "    " + write("t"), "else:", "    w = x", "return w, t"],
        "damages t",
    ),
    "a branch's view": (
        ADD,
        ["if c:", "    v = R.exp(t)", "else:", "    v = t", write("v"), "return w, t"],
        "with t",
    ),
    "an external result": (ADD, [f"v = {EXTERNAL}", write("v"), "return w"], "external call"),
    "an external argument": (ADD, [f"v = {EXTERNAL}", write("t"), "return w"], "external call"),
    "an external write": (
        ADD,
        [
            f'w = R.call_inplace_packed("g", t, inplace_indices=[0], ty_args={SQUARE})',
            "return w, t",
        ],
        "g may not overwrite t",
    ),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_each_request_is_judged(name):
    loops, lines, objection = REQUESTS[name]
    text = program(loops, "\n".join(["t = R.tanh(x)", *lines]))
    if objection:
        with pytest.raises(insitu.UnsafeError, match=objection):
            insitu.compile(text)
        return
    got = insitu.compile(text, opt_level=0).run({"x": X, "c": np.array(True)})
    for value, expected in zip(got.values(), interpreted(text), strict=True):
        np.testing.assert_allclose(value, expected, atol=1e-5)


def test_a_constant_with_no_values_is_checked_but_not_run(command, tmp_path):
    path = tmp_path / "model.relax"
    path.write_text(program(ADD, f"k: {SQUARE} = {OMITTED}\n{write('R.tanh(x)', 'k')}\nreturn w"))
    command("check", path)
    message = command("run", path, "--random-inputs", status=1).stderr
    assert "leaves out this constant's values" in message


def test_a_swap_of_two_arguments():
    loops = grid("held = a[i, j]", "a[i, j] = b[i, j]", "b[i, j] = held")
    body = f"return R.call_tir_inplace(cls.f, (x, R.negative(x)), [0, 1], [{SQUARE}, {SQUARE}])"
    model = insitu.compile(program(loops, body), donate=["x"])
    np.testing.assert_array_equal(
        list(model.run({"x": X.copy(), "c": np.array(True)}).values()), [-X, X]
    )


@pytest.mark.parametrize(
    "call",
    [EXTERNAL, f'R.call_dps_packed("external", (t,), out_sinfo={SQUARE})'],
    ids=["pure", "destination-passing"],
)
def test_an_external_call_is_checked_but_not_run(call, command, tmp_path):
    path = tmp_path / "model.relax"
    path.write_text(program(ADD, f"t = R.tanh(x)\nreturn {call}"))
    command("check", path)
    assert "external" in command("run", path, "--random-inputs", status=1).stderr
