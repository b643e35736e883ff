"""TVM as the judge of what insitu reads from it and prints for it."""

import numpy as np
import pytest
import tvm
from compare_with_tvm import CASES, agree, count_calls, run_in_insitu, run_in_tvm
from onnx import TensorProto, helper, numpy_helper
from tvm import relax

import insitu

PARAMETERS = (
    'x: R.Tensor(("n", 6), "float32"), image: R.Tensor((1, 2, 5, 7), "float32"), '
    'i: R.Tensor((3, 6), "int64")'
)
NUMBERS = np.random.default_rng(0)
INPUTS = {
    "x": NUMBERS.uniform(-2, 2, (3, 6)).astype(np.float32),
    "image": NUMBERS.uniform(-2, 2, (1, 2, 5, 7)).astype(np.float32),
    "i": np.array([NUMBERS.permutation(6) for _ in range(3)]),
}
ROW = 'R.const([1, -2, 0.5, 3, 4, -1], "float32")'
# Each stands for a form of loop that LegalizeOps emits.
EXPRESSIONS = [
    "R.argmax(x, axis=1)",
    "R.variance(x, axis=[0])",
    f"R.nn.layer_norm(x, {ROW}, {ROW}, axes=[1])",
    "R.nn.gelu(R.flatten(x))",
    "R.concat((x, R.exp(x)), axis=0)",
    "R.tril(x)",
    "R.split(x, [1, 4], axis=1)[1]",
    'R.floor_mod(i - R.const(3, "int64"), R.const(4, "int64"))',
    "R.take(image, i, axis=3)",
    "R.scatter_elements(R.astype(i, 'float32'), i, R.astype(i * i, 'float32'), axis=1)",
    "R.slice_scatter(image, R.strided_slice(image, [3], [0], [2]), 1, 5, 2, axis=3)",
    "R.nn.conv2d(image, R.strided_slice(image, [2, 3], [0, 0], [3, 3]), padding=1, strides=2)",
    "R.nn.max_pool2d(image, pool_size=2, strides=2, padding=1)",
    "R.nn.adaptive_avg_pool2d(image, output_size=(2, 3))",
    "R.isnan(R.log(x))",
    "R.layout_transform(image, lambda b, c, h, w: (b, w // 4, h, c % 4, w % 4), pad_value=2.0)",
]


def module_of(expressions):
    lines = "".join(f"            v{k} = {each}\n" for k, each in enumerate(expressions))
    names = ", ".join(f"v{k}" for k in range(len(expressions)))
    return tvm.script.from_source(
        f"@I.ir_module\nclass Module:\n    @R.function\n    def main({PARAMETERS}):\n"
        f"        with R.dataflow():\n{lines}            R.output({names})\n"
        f"        return ({names},)"
    )


@pytest.fixture(scope="module")
def varied():
    mod = module_of(EXPRESSIONS)
    return mod, run_in_tvm(mod, INPUTS)


def test_what_legalize_ops_and_fuse_tir_emit_is_read(varied):
    mod, expected = varied
    steps = relax.transform
    fuse = [steps.AnnotateTIROpPattern(), steps.FuseOps(), steps.FuseTIR()]
    fused = tvm.transform.Sequential([steps.LegalizeOps(), *fuse])(mod)
    assert "def fused_" in fused.script()
    assert agree(run_in_insitu(fused, INPUTS), expected)


def test_tvm_builds_what_legalize_prints(varied):
    mod, expected = varied
    legalized = insitu.tvm.rewrite(mod, ["legalize"])
    calls = [each.value for each in legalized["main"].body.blocks[0].bindings]
    assert {call.op.name for call in calls if isinstance(call, tvm.ir.Call)} == {"relax.call_tir"}
    assert agree(run_in_tvm(legalized, INPUTS), expected)


def test_safe_inplace_fits_in_a_sequential_and_keeps_the_rest():
    mod = module_of([f"R.nn.relu(x + {ROW})"]).with_attr("origin", "test")
    mod["main"] = mod["main"].with_attr("params", [tvm.runtime.tensor(INPUTS["x"])])
    steps = [relax.transform.LegalizeOps(), insitu.tvm.SafeInplace(donate=["x"])]
    rewritten = tvm.transform.Sequential(steps)(mod)
    assert count_calls(rewritten) == 2
    assert count_calls(insitu.tvm.SafeInplace()(mod)) == 1
    assert rewritten.attrs["origin"] == "test"
    assert "params" in rewritten["main"].attrs
    assert agree(run_in_tvm(rewritten, INPUTS, donate=["x"]), run_in_insitu(mod, INPUTS))
    assert insitu.tvm.check(rewritten, donate=["x"]) == 2
    with pytest.raises(insitu.UnsafeError, match="not donated"):
        insitu.tvm.check(rewritten)


def test_what_tvm_may_merge_or_fold_is_not_overwritten():
    mod = module_of(["R.exp(R.tanh(x))", "R.sigmoid(R.tanh(x))", f"R.abs(R.negative({ROW}))"])
    assert count_calls(insitu.tvm.SafeInplace()(mod)) == 0


def test_a_written_call_empty_tensors_and_a_tensor_called_cls(command, tmp_path):
    path = tmp_path / "model.relax"
    text = (CASES / "tir" / "safe_fresh_destination.relax").read_text()
    twin = (
        "cls = R.add(lv1, lv1); none = R.exp(R.strided_slice(cls, [0], [0], [0]))\n            gv ="
    )
    text = text.replace("cls = Module", "").replace("cls.", "Module.").replace("gv =", twin)
    path.write_text(text.replace("(lv2, lv1), axis=1", "(lv2, cls, none), axis=0"))
    mod = tvm.script.from_source(command("opt", path, "--passes=legalize,inplace").stdout)
    result = run_in_tvm(mod, {"x": np.array([1, 2, 3, 4], np.float32)})
    assert result[0].ravel().tolist() == [2, 8, 18, 32, 2, 4, 6, 8]


def test_a_size_that_a_tensor_hides_is_never_spelt(command, tmp_path):
    path = tmp_path / "model.relax"
    path.write_text(
        f"@R.function\ndef main({PARAMETERS}):\n    n = R.tanh(x)\n    return R.exp(R.flatten(n))\n"
    )
    printed = command("opt", path, "--passes=legalize,inplace").stdout
    assert agree(run_in_insitu(printed, INPUTS), [np.exp(np.tanh(INPUTS["x"])).ravel()])


def test_older_spellings_are_printed_for_the_current_tvm(command, tmp_path):
    text = (CASES / "tir" / "safe_fresh_destination.relax").read_text()
    path = tmp_path / "older.relax"
    path.write_text(text.replace("T.sblock", "T.block").replace("out_ty", "out_sinfo"))
    mod = tvm.script.from_source(command("opt", path, "--emit=relax").stdout)
    result = run_in_tvm(mod, {"x": np.array([1, 2, 3, 4], np.float32)})
    assert result[0].tolist() == [[2, 1], [8, 2], [18, 3], [32, 4]]


def test_an_onnx_model_is_printed_as_relax(command, tmp_path):
    nodes = [
        helper.make_node("MatMul", ["input:0", "layer/w"], ["class"]),
        helper.make_node("Add", ["class", "other"], ["1"]),
        helper.make_node("Softmax", ["1"], ["y"]),
    ]
    inputs = {"input:0": INPUTS["x"], "other": INPUTS["x"][:, :3].copy()}
    shapes = {"input:0": ["batch size", 6], "other": ["rows", 3], "y": [None, 3]}
    *given, result = (
        helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in shapes.items()
    )
    weight = numpy_helper.from_array(INPUTS["x"].T.copy(), "layer/w")
    path = tmp_path / "model.onnx"
    path.write_bytes(
        helper.make_model(
            helper.make_graph(nodes, "g", given, [result], [weight])
        ).SerializeToString()
    )
    text = command("opt", path, "--passes=legalize,inplace", "--emit=relax").stdout
    mod, expected = tvm.script.from_source(text), run_in_insitu(path, inputs)
    assert count_calls(mod) > 0
    assert agree(run_in_tvm(mod, inputs), expected)
    assert agree(
        run_in_insitu(text, {"input_0": inputs["input:0"], "other": inputs["other"]}), expected
    )
