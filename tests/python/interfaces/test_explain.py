"""What `explain` says: figures, decisions with their witnesses, and the page."""

import itertools
import json
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import pytest
from memory_support import module
from onnx import TensorProto, helper

import insitu

CASES = Path(__file__).parents[2] / "cases"


def explain_case(name, **options):
    return json.loads(insitu.explain(CASES / f"{name}.relax", opt_level=0, **options).json())


def explain_text(text, **options):
    return json.loads(insitu.explain(text, threads=2, **options).json())


def test_two_views():
    values = explain_case("two_views_then_concat")["values"]
    for name in ("lv", "lv1"):
        assert (values[name]["view_of"], values[name]["storage"]) == ("x", "x")
        assert values[name]["why"].startswith("a view of x")
    why = values["lv2"]["why"]
    assert "multiply may not overwrite lv:" in why
    assert "multiply may not overwrite lv1:" in why
    assert "the input x, which is not donated" in why
    assert values["lv2"]["placed_in"] == "gv"
    assert values["lv2"]["strides"][0] == 8


@pytest.mark.parametrize(
    "case, value, witness",
    [
        (
            "two_views_of_a_donated_input",
            "lv2",
            "lv shares bytes [0, 16) of x with lv1, which concat reads at line 11",
        ),
        ("reinterpreted_bytes", "r", "a shares bytes [16, 48) of a with bits, which greater reads"),
        ("transposed_operand", "b", "with t, which add itself reads at other elements"),
        ("view_of_a_constant", "s", "may not overwrite v: its bytes belong to a constant"),
        ("live_tuple", "b", "bytes [0, 132) of a, which concat reads at line 10"),
    ],
)
def test_a_refusal_has_its_witness(case, value, witness):
    donate = ["x"] if "donated" in case else []
    assert witness in explain_case(case, donate=donate)["values"][value]["why"]


def test_an_unknown_call_pins_its_argument_and_result_but_no_other_operand():
    body = """
        a = R.tanh(x)
        u = R.call_pure_packed("opaque", a, ty_args=R.Tensor((64,), dtype="float32"))
        b = R.nn.relu(a)
        c = R.add(u, b)
        return R.max(c)
    """
    values = explain_text(module(body, x=(64,)), opt_level=0)["values"]
    assert "overwrites" not in values["b"]
    assert "whose body is not" in values["b"]["why"]
    assert values["c"]["overwrites"] == "b"


def test_figures_follow_the_sizes():
    for n, m in [(1, 16), (250, 128), (4000, 3000)]:
        report = explain_case("reuse_symbolic", at={"n": n, "m": m})
        tensor = 4 * n * m
        assert report["sizes"] == {"n": n, "m": m}
        assert report["arena_bytes"] == report["lower_bound_bytes"] == tensor
        assert report["no_reuse_bytes"] == 5 * tensor
        assert report["values"]["g"]["strides"] == [4 * n, 4]


def test_a_witness_is_given_at_the_size_asked_for():
    text = module("a = R.tanh(x)\nb = R.exp(a)\nreturn R.max(R.add(a, b))", x=("n",))
    assert (
        "bytes [0, 28) of a" in explain_text(text, opt_level=0, at={"n": 7})["values"]["b"]["why"]
    )


def test_an_unknown_or_impossible_size_is_an_error():
    with pytest.raises(insitu.Error, match="no symbolic size 'k'"):
        explain_case("reuse_symbolic", at={"k": 1})
    with pytest.raises(insitu.Error, match="over its bound of 8"):
        explain_case("reuse_symbolic", at={"n": 9}, max_dims={"n": 8})


def test_reordering_lowers_the_peak():
    tall = [f"t{i} = R.matmul(x, R.matmul(w, w{i}))" for i in range(4)]
    small = [f"s{i} = R.matmul(R.permute_dims(t{i}), t{i})" for i in range(4)]
    body = "\n".join([*tall, *small, "return (s0, s1, s2, s3)"])
    text = module(body, x=(4096, 8), w=(8, 8), **{f"w{i}": (8, 8) for i in range(4)})
    tensor = 4096 * 8 * 4
    assert explain_text(text, opt_level=0)["arena_bytes"] >= 4 * tensor
    assert explain_text(text, passes=[])["arena_bytes"] < 3 * tensor


def test_an_output_is_working_space_before_it_is_written():
    text = module("a = R.tanh(x)\nb = R.max(a, axis=[0])\nreturn R.subtract(x, b)", x=(64, 64))
    report = explain_text(text, opt_level=0)
    assert report["values"]["a"]["storage"] == "output0"
    assert report["arena_bytes"] == 64 * 4


def test_an_output_that_is_a_slice_does_not_keep_its_base_alive():
    body = """
        a = R.tanh(x)
        row = R.strided_slice(a, axes=[0], begin=[0], end=[1])
        b = R.subtract(x, R.max(a))
        return (row, R.max(b))
    """
    assert explain_text(module(body, x=(64, 64)), opt_level=0)["arena_bytes"] < 1.1 * 64 * 64 * 4


class TestCarriedState:
    @staticmethod
    def explain(body, **options):
        text = module(body, past=(2, "p", 8), x=(2, 1, 8))
        return explain_text(text, carry={"past": "output0"}, **options)

    @pytest.mark.parametrize("opt_level", [0, 2])
    def test_only_the_new_rows_are_written(self, opt_level):
        body = """
            present = R.concat((past, R.tanh(x)), axis=1)
            return (present, R.matmul(x, R.permute_dims(present, axes=[0, 2, 1])))
        """
        report = self.explain(body, max_dims={"p": 1000}, at={"p": 900}, opt_level=opt_level)
        present = report["values"]["present"]
        assert (present["storage"], present["strides"]) == ("past", [32000, 32, 4])
        assert report["arena_bytes"] < 2 * 900 * 8 * 4

    @pytest.mark.parametrize("parts", ["x, past", "R.flip(past, axis=1), x"])
    def test_rows_that_move_or_change_are_refused(self, parts):
        with pytest.raises(insitu.Error, match="cannot be carried in place.*old positions"):
            self.explain(f"return R.concat(({parts}), axis=1)", max_dims={"p": 9})

    def test_growth_needs_a_bound(self):
        with pytest.raises(insitu.Error, match="p needs a bound"):
            self.explain("return R.concat((past, x), axis=1)")


HOSTILE = '</script><img src=x onerror="document.title=1"><!--\u2028&amp;'


def hostile_model(count):
    """A chain of products, whose names would be markup if they were not kept as text."""
    names = ["x", *(f"{HOSTILE}{i}" for i in range(count)), "y"]
    steps = itertools.pairwise(names)
    nodes = [helper.make_node("MatMul", [a, a], [b], name=b) for a, b in steps]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, (8, 8))] for name in "xy"]
    return helper.make_model(helper.make_graph(nodes, HOSTILE, *ports))


def test_the_page_is_self_contained_and_names_cannot_end_its_data():
    page = insitu.explain(hostile_model(3), opt_level=0).html(HOSTILE)
    assert "<img" not in page
    assert not re.search(r"https?:|<link|<script src", page)
    data = re.search(r'type="application/json">(.*?)</script>', page, re.DOTALL).group(1)
    assert f"{HOSTILE}0" in json.loads(data)["values"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.uninstrumented
def test_the_page_in_a_browser(tmp_path):
    explanation = insitu.explain(hostile_model(2000), opt_level=0)
    point = """<script>
        document.querySelectorAll("rect")[7].dispatchEvent(new PointerEvent("pointerenter"));
        document.getElementById("report").remove();
    </script>"""
    path = tmp_path / "plan.html"
    path.write_text(explanation.html(HOSTILE) + point)
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    words = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    report = json.loads(explanation.json())
    buffers = [storage["name"] for storage in report["storages"] if storage["kind"] == "arena"]
    assert dom.count("<rect") == len(buffers) >= 1000
    assert 'id="bound"' in dom
    assert 'id="peak"' in dom
    assert "<img" not in dom
    details = unescape(re.search(r"<aside.*?</aside>", dom, re.DOTALL).group(0))
    (name,) = (name for name, value in report["values"].items() if value["storage"] == buffers[7])
    assert f"<b>{name}</b>" in details
    assert "may not overwrite" in details
