"""Relax text: how it may be written, and what a fault in it gives."""

import base64
import json
import re
import struct
import textwrap
from pathlib import Path

import numpy as np
import pytest

import insitu

CLEAN = """\
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((4,), dtype="float32")):
        with R.dataflow():
            lv = R.expand_dims(x, axis=[1])
            gv = R.concat((R.multiply(lv, lv), lv), axis=1)
            R.output(gv)
        return gv
"""
X = np.array([1, -2, 3, -4], np.float32)
AROUND = '''\
"""A docstring that holds @I.ir_module and an open bracket: ("""
import os, sys
from tvm.script import ir as I, relax as Rx
squares = {n: n**2 for n in range(3) if (m := n)}
def helper(*args, **kwargs):
    raise SystemExit(f"never run: {args!r}")
helper()
%s
if __name__ == "__main__":
    print(lambda: Module.script())
'''

SPELLINGS = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": CLEAN.encode("utf-16-be"),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "overall indent": textwrap.indent(CLEAN, "      ").encode(),
    "comments": CLEAN.replace("\n", "  # it's (\n\n# caf\xe9\n").encode("latin-1"),
    "single quotes": CLEAN.replace('"', "'").encode(),
    "trailing commas": CLEAN.replace("=1)", "=1,)").replace('"))', '",),)').encode(),
    "continued lines": CLEAN.replace("lv = ", "lv = \\\n").replace(", axis", ",\n axis").encode(),
    "non-ascii names": CLEAN.replace("lv", "größe_𝑥").encode("utf-16"),
    "no last newline": CLEAN.rstrip().encode(),
    "python around it": (AROUND % CLEAN.replace("R.", "Rx.")).encode(),
    "no class": textwrap.dedent(CLEAN.split("\n", 2)[2]).encode(),
    "keywords": CLEAN.replace("(lv, lv)", "(x2=lv, x1=lv)").encode(),
    "operators": CLEAN.replace("R.multiply(lv, lv)", "-(lv * -lv)").encode(),
}


def module(body, parameters='x: R.Tensor((4,), "float32")', others=""):
    function = f"@R.function\ndef main({parameters}):\n{textwrap.indent(body, '    ')}\n"
    return "@I.ir_module\nclass Module:\n" + textwrap.indent(function + others, "    ")


def results(source, **inputs):
    return [value.tolist() for value in insitu.interpret(source, inputs or {"x": X}).values()]


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_gives_the_clean_result(name, tmp_path):
    path = tmp_path / "model.relax"
    path.write_bytes(SPELLINGS[name])
    assert results(path) == [[[1, 1], [4, -2], [9, 3], [16, -4]]]


def test_printed_text_parses_back_to_itself(command, tmp_path):
    body = """\
        n = T.int64()
        a = x - (x - x * (x + x)) / -(x ** R.const(2, "float32"))
        t = (R.reshape(a, R.shape([(n + 1) * 2 - n - 2])),)
        if R.greater(R.sum(x), R.const(-1e30)):
            b = t[0].astype('float64')
        else:
            b = R.astype(x, "float64")
        return b, t
    """
    text = module(textwrap.dedent(body), 'x: R.Tensor(("n",), "float32")')
    first, second = tmp_path / "first.relax", tmp_path / "second.relax"
    first.write_text(text)
    second.write_text(command("opt", first, "--emit=relax").stdout)
    assert command("opt", second, "--emit=relax").stdout == second.read_text()
    assert results(second) == results(text)


def test_calls_are_inlined_at_each_size():
    halves = """
@R.function(private=True)
def halves(p: R.Tensor(("k",), "float32"), unused):
    k = T.int64()
    return R.split(p, [k // 2])
"""
    body = "a, b = Module.halves(x, x)\ncls = Module\nreturn cls.halves(unused=a, p=b), a"
    assert results(module(body, others=halves)) == [[3], [-4], [1, -2]]


def test_sizes_come_from_tuples_shapes_and_casts():
    pair = 'R.Tuple(R.Tensor(("n * 2",), "float32"), R.Tensor(dtype="int8", ndim=1))'
    parameters = f't: {pair}, s: R.Shape(["n"])'
    body = """\
n, m = T.int64(), T.int64()
cast = R.match_cast(t[1], R.Tensor((m,), "int8"))
return R.reshape(t[0], (n, -1)), R.shape([m + n]), R.shape_of(cast)"""
    inputs = {"t.0": X, "t.1": np.zeros(3, np.int8), "s": np.array([2])}
    assert results(module(body, parameters), **inputs) == [[[1, -2], [3, -4]], [5], [3]]
    with pytest.raises(insitu.Error, match="should have"):
        results(module(body, parameters), **{**inputs, "s": np.array([1])})


def test_constants_keep_their_values():
    body = """return (R.const([18446744073709551615, 0x10], "uint64"), R.const([[True], [False]]),
        R.const([-float("inf"), 1_0.5], dtype="float16"), R.const(-9223372036854775808, "int64"))"""
    expected = [[2**64 - 1, 16], [[True], [False]], [-np.inf, 10.5], -(2**63)]
    assert results(module(body)) == expected


def test_the_metadata_table_is_read():
    header = struct.pack("<QQiiiBBHqq", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 2, 32, 1, 4, 16)
    nodes = [
        {"type_key": ""},
        {"type_key": "Map", "keys": ["relax.expr.Constant"], "data": [2]},
        {"type_key": "Array", "data": [3]},
        {"type_key": "relax.expr.Constant", "attrs": {"data": "0"}},
    ]
    table = {
        "root": 1,
        "nodes": nodes,
        "b64ndarrays": [base64.b64encode(header + X.tobytes()).decode()],
    }
    text = module('return x * metadata["relax.expr.Constant"][0]')
    assert results(f'metadata = tvm.ir.load_json("""{json.dumps(table)}""")\n{text}') == [
        [1, 4, 9, 16]
    ]


def test_each_binding_keeps_its_name():
    body = "a = R.exp(R.tanh(x))\nt = (a, x)\nb = t[0]\nc = R.match_cast(b, R.Tensor((4,)))"
    body += "\nreturn R.sum(c)"
    values = insitu.explain(module(body), opt_level=0).values
    assert values["a"]["storage"] == values["b"]["storage"] == values["c"]["storage"]


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).resolve().parents[3] / "docs" / "relax.md").read_text()
    listed = re.findall(r"`([\w.]+)`", manual.split("under `R.`:")[1].split("\n\n")[1])
    assert [f"R.{name}" for name in listed] == insitu._core.relax_operators()


def doubling_calls(depth):
    function = "@R.function(private=True)\ndef f{}(p):\n    return {}\n"
    steps = [function.format(i, f"Module.f{i + 1}(Module.f{i + 1}(p))") for i in range(depth)]
    return module("return Module.f0(x)", others="".join(steps) + function.format(depth, "p"))


FAULTS = [
    (module("a = R.exp(x\nreturn a"), r"5:18: .*'\(' is never closed"),
    (module("a = R.exp(x) x\nreturn a"), "5:22: .*expected the end of the line, found 'x'"),
    (module("a = x\n  b = x\nreturn a"), "6:11: .*found an indent"),
    (module("é = $x"), r"5:13: .*unexpected character '\$'"),
    (
        module("return R.nn.rellu(x)"),
        "5:16: .*unknown operator R.nn.rellu; did you mean 'R.nn.relu'",
    ),
    (module("return R.sum(x, axes=[0])"), "no argument 'axes'; did you mean 'axis'"),
    (module("return R.add(x)"), "x2 is missing"),
    (module("return R.add(x, x, x)"), "takes at most 2"),
    (module("return R.add(x, 1)"), "x2 must be a tensor, but is 1"),
    (module('return x + R.zeros((3,), "float32")'), r"5:18: .*add: .*4.*3"),
    (module("value = x\nreturn valeu"), "6:16: .*did you mean 'value'"),
    (
        module('a: R.Tensor((5,), "float32") = x\nreturn a'),
        r"has the shape \[4\], but should have \[5\]",
    ),
    (module("with R.dataflow():\n    a = R.exp(x)\nreturn a"), "list it in R.output"),
    (module("return (x, x)[2]"), "has no item 2"),
    (module("return Module.main(x)"), "recursion is not supported"),
    (
        module("@R.function\ndef inner(y):\n    return x\nreturn inner(x)"),
        "closures are not supported",
    ),
    (module("if R.sum(x):\n    a = x\nreturn a"), "needs an else"),
    (module("if R.sum(x):\n    a = x\nelse:\n    a = R.less(x, x)\nreturn a"), "different types"),
    (module("a = x"), "must end with a return"),
    (module("return x", "x"), "4:14: .*the input x needs a dtype and a shape"),
    (module("return x", 'x: R.Tensor((4,), "float8")'), '"float8" is not supported'),
    (module("return R.reshape(x, R.shape([k]))"), "k is not defined"),
    (module('return R.const([[1], [2, 3]], "int8")'), "rows of a constant"),
    (module('return R.const(300, "int8")'), "300 does not fit in int8"),
    (module("return R.const(np.random.rand(3))"), "insitu runs no Python"),
    (module('return metadata["ir.GenericConst"][0]'), "leaves out this constant's values"),
    (module("return " + "(" * 5000 + "x" + ")" * 5000), "nested more than 256"),
    (module("return x" + " + x" * 5000), "nested more than 256"),
    (module("t = (x, x)\n" + "t = (t, t)\n" * 40 + "return t"), "a tuple holds more than"),
    (
        module(
            "n = T.int64()\nk = n + 1\n" + "k = k * k\n" * 40 + "return x",
            'x: R.Tensor(("n",), "float32")',
        ),
        "more than 1000 parts",
    ),
    (doubling_calls(40), "more than 100000 calls"),
    (CLEAN.replace("Module", "Before") + CLEAN.replace("Module", "After"), "both Before and After"),
    ("import tvm\nprint('hello')\n", "no Relax module"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_named_with_its_place(text, message):
    with pytest.raises(insitu.Error, match=message) as raised:
        results(text)
    assert not isinstance(raised.value, insitu.InternalError)


def test_text_cut_short_anywhere_is_an_ordinary_error():
    for length in range(14, CLEAN.index("return")):
        with pytest.raises(insitu.Error) as raised:
            results(CLEAN[:length])
        assert not isinstance(raised.value, insitu.InternalError)
