"""What the whole process holds, what `explain` predicts of it, and the limit on working memory."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import normal, parse
from small_models import dense_layer, onnx_model

import insitu

MIB = 2**20
MEASURE = """
import json, sys
import numpy as np, insitu
def status(name):
    return next(int(l.split()[1]) for l in open("/proc/self/status") if l.startswith(name)) << 10
before = status("VmRSS")
model = insitu.compile(sys.argv[1], cache=sys.argv[2], threads=2, mmap="mmap" in sys.argv)
y = model.run({"x": np.ones((1, model.inputs[0].shape[1]), np.float32)})["y"]
print(json.dumps({"peak": status("VmHWM") - before, "own": status("RssAnon"), "y": float(y.sum()),
                  "has_llvm": "insitu_backend" in open("/proc/self/maps").read()}))
"""


def in_fresh_process(*arguments):
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, *arguments]))


def expect_right(model, inputs, **options):
    """Runs it with and without reuse, and gives the first's explanation."""
    (want,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for reuse in (False, True):
        chosen = options if reuse else {}
        compiled = insitu.compile(model, threads=2, poison=True, reuse=reuse, **chosen)
        (got,) = compiled.run(inputs).values()
        np.testing.assert_allclose(got, want, atol=2e-4 * np.abs(want).max())
    return compiled.explain(inputs=inputs)


@pytest.mark.uninstrumented
def test_weights_are_held_once_and_a_cached_model_loads_no_compiler(tmp_path):
    weight = np.ones((8192, 8200), np.float32)  # Its last panel is short on every CPU.
    onnx.save(dense_layer(weight), tmp_path / "large.onnx", save_as_external_data=True)
    cold, cached = (in_fresh_process(tmp_path / "large.onnx", tmp_path / "cache") for _ in "12")
    assert cold["y"] == cached["y"] == weight.size
    assert cold["has_llvm"]
    assert cold["peak"] < 1.6 * weight.nbytes
    assert not cached["has_llvm"]
    assert cached["peak"] < 1.1 * weight.nbytes
    assert (
        in_fresh_process(tmp_path / "large.onnx", tmp_path / "cache", "mmap")["own"]
        < weight.nbytes / 2
    )


def repeated_rows(layers):
    """Data decides how many rows the chain of products has."""
    nodes = [
        ("Range", ["zero", "count", "one"], ["rows"]),
        ("Unsqueeze", ["rows", "last"], ["column"]),
    ]
    nodes += [("Mul", ["column", "row"], ["x0"])]
    for i in range(layers):
        nodes += [
            ("CumSum", [f"x{i}", "axis"], [f"c{i}"]),
            ("MatMul", [f"c{i}", "w"], [f"x{i + 1}"]),
        ]
    nodes.append(("ReduceMax", [f"x{layers}"], ["y"]))
    weights = {"w": normal(256, 256) / 400, "last": np.array([1]), "axis": np.array(0)}
    weights |= {"zero": np.array(0, np.float32), "one": np.array(1, np.float32)}
    return onnx_model(
        nodes, {"row": ("float32", [1, 256]), "count": ("float32", [])}, ["y"], weights
    )


def test_what_follows_a_size_that_data_decides_is_packed_and_counted():
    plan = expect_right(
        repeated_rows(8), {"row": normal(1, 256), "count": np.array(1000, np.float32)}
    )
    (late,) = plan.late_arenas
    assert plan.data_sizes[late.after] == 1000
    assert late.after in late.formula
    assert 1000 * 1024 <= plan.late_bytes <= 3 * 1000 * 1024
    assert plan.call_bytes == plan.arena_bytes + plan.late_bytes + plan.output_bytes
    assert plan.total_bytes == plan.call_bytes + plan.weight_bytes + plan.code_bytes
    assert re.search(r"late arena .* once \S+ is known", str(plan))


def convolution(source, weight, result):
    return ("Conv", [source, weight], [result], {"pads": [1] * 4})


def skip_connection(side=192):
    """A cheap, large value waits for the end, while another as large must exist whole."""
    nodes = [convolution("x", "first", "skip"), ("ReduceMax", ["skip"], ["top"])]
    nodes += [("Div", ["x", "top"], ["scaled"]), convolution("scaled", "second", "a")]
    nodes += [
        convolution("a", "w", "b"),
        ("ReduceMean", ["b"], ["mean"]),
        ("Sub", ["b", "mean"], ["c"]),
    ]
    nodes += [convolution("c", "last", "gate"), ("Mul", ["gate", "skip"], ["d"])]
    nodes += [convolution("d", "last", "y")]
    weights = {"first": normal(64, 1, 3, 3), "w": normal(64, 64, 3, 3) / 24}
    weights |= {"second": normal(64, 1, 3, 3) ** 2, "last": normal(1, 64, 3, 3)}
    return onnx_model(nodes, {"x": ("float32", [1, 1, side, side])}, ["y"], weights)


def test_a_cheap_value_is_computed_again():
    plan = expect_right(skip_connection(), {"x": normal(1, 1, 192, 192)})
    assert plan.arena_bytes < 1.5 * 64 * 192 * 192 * 4


def test_a_wide_hidden_layer_is_computed_half_at_a_time():
    nodes = [("MatMul", ["x", "up"], ["wide"]), ("Relu", ["wide"], ["hidden"])]
    nodes += [("MatMul", ["hidden", "down"], ["y"])]
    weights = {"up": normal(768, 4096), "down": normal(4096, 768)}
    model = onnx_model(nodes, {"x": ("float32", [192, 768])}, ["y"], weights)
    assert expect_right(model, {"x": normal(192, 768)}).arena_bytes < 0.8 * 192 * 4096 * 4


def test_a_limit_is_kept_or_the_least_is_named():
    model, inputs = skip_connection(40), {"x": normal(1, 1, 40, 40)}
    with pytest.raises(insitu.Error, match="the peak is at step") as refusal:
        insitu.compile(model, threads=2, max_memory=1000)
    least = int(re.search(r"the least that would do is (\d+)", str(refusal.value))[1])
    assert expect_right(model, inputs, max_memory=least).arena_bytes <= least
    usual = insitu.explain(model, threads=2).arena_bytes
    assert least < usual == insitu.explain(model, threads=2, max_memory=usual).arena_bytes


def test_a_limit_needs_bounded_sizes():
    chain = parse(
        'g (float[n, 64] x) => (y) { a = Softmax<axis = 0>(x) y = Einsum<equation = "ij,kj->ik">(a, a) }'
    )
    with pytest.raises(insitu.Error, match="--max-dim n=N"):
        insitu.explain(chain, max_memory=MIB)
    plan = insitu.explain(chain, {"n": 500}, max_memory=MIB, max_dims={"n": 500}, threads=2)
    assert 0 < plan.arena_bytes <= MIB
    with pytest.raises(insitu.Error, match="data decides the size"):
        insitu.explain(repeated_rows(2), max_memory=MIB)


def test_the_flag_takes_units(command, tmp_path):
    onnx.save(skip_connection(40), tmp_path / "model.onnx")
    command("explain", tmp_path / "model.onnx", "--threads=2", "--max-memory=4.5MiB")
    refusal = command("explain", tmp_path / "model.onnx", "--max-memory=2KiB", status=1)
    assert "no plan fits in 2048 bytes" in refusal.stderr
    assert "4.5MiB" in command("explain", "model.onnx", "--max-memory=lots", status=2).stderr


def test_each_crop_of_a_symbolic_size_mentions_it_once():
    nodes = [("Slice", [f"x{i}", "start", "end"], [f"x{i + 1}"]) for i in range(12)]
    weights = {"start": np.array([1]), "end": np.array([-1])}
    model = insitu.compile(onnx_model(nodes, {"x0": ("float32", ["k"])}, ["x12"], weights))
    assert model.outputs[0].shape[0].count("k") == 1
    for length in (0, 5, 24, 25, 40):
        np.testing.assert_array_equal(
            model.run({"x0": normal(length)})["x12"], normal(length)[12:-12]
        )


def test_the_code_of_a_concat_grows_with_its_parts(command, tmp_path):
    def lines_for(parts):
        nodes = [("Mul", ["x", f"w{i}"], [f"p{i}"]) for i in range(parts)]
        nodes.append(("Concat", [f"p{i}" for i in range(parts)], ["y"], {"axis": 1}))
        weights = {f"w{i}": normal(8) + i for i in range(parts)}
        onnx.save(
            onnx_model(nodes, {"x": ("float32", ["n", 8])}, ["y"], weights), tmp_path / "m.onnx"
        )
        return command("opt", tmp_path / "m.onnx", "--emit=loops").stdout.count("\n")

    assert lines_for(100) < 5.5 * lines_for(20)


SHORT_OF_MEMORY = """
import resource, sys
import insitu
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (int(sys.argv[2]) << 20),) * 2)
try:
    insitu.compile(sys.argv[1], threads=1)
except (insitu.Error, MemoryError) as error:
    print(type(error).__name__, error)
"""


@pytest.mark.uninstrumented
@pytest.mark.parametrize("spare_mib", [2, 100, 260])
def test_a_compile_that_runs_out_of_memory_raises(spare_mib, tmp_path):
    onnx.save(skip_connection(40), tmp_path / "model.onnx")
    words = [sys.executable, "-c", SHORT_OF_MEMORY, tmp_path / "model.onnx", str(spare_mib)]
    said = subprocess.check_output(words, text=True)
    assert "memory" in said.lower() or (spare_mib > 256 and not said)
