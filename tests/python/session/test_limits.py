"""Past each limit of docs/limits.md comes a refusal, under a cap on memory and on CPU time."""

import json
import resource

import pytest
from onnx import TensorProto, helper
from onnx_models import parse
from small_models import onnx_model, relax

pytestmark = pytest.mark.uninstrumented
VECTOR = ((4,), "float32")


def cap_memory_and_time():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def nested_functions(depth, body):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    texts = [f"{header} F{i} (x) => (y) {{ {body.format(i + 1)} }}" for i in range(depth)]
    last = f"{header} F{depth} (x) => (y) {{ y = Neg(x) }}"
    return parse("g (float[3] x) => (y) { y = local.F0(x) }" + "".join(texts) + last)


def field(number, payload):
    length, size = b"", len(payload)
    while size >= 128:
        length, size = length + bytes([size % 128 + 128]), size // 128
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def nested_branches(depth):
    """Written by hand, because protobuf refuses to nest so deep."""
    graph = b""
    for _ in range(depth):
        attribute = field(1, b"then_branch") + field(6, graph)
        graph = field(1, field(4, b"If") + field(5, attribute))
    return helper.make_model(helper.make_graph([], "g", [], [])).SerializeToString() + field(
        7, graph
    )


def sparse_weight(*shape):
    model = parse("g (float[1] x) => (y) { y = Add(x, w) }")
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, shape))
    return model


def negation(*shape):
    return onnx_model([("Neg", ["x"], ["y"])], {"x": ("float32", shape)}, ["y"])


def doubling_relax_calls(depth):
    text = relax("Module.f0(x)", x=VECTOR)
    for i in range(depth + 1):
        result = f"Module.f{i + 1}(Module.f{i + 1}(x))" if i < depth else "x"
        text += f"    @R.function\n    def f{i}(x):\n        return {result}\n"
    return text


PAST_A_LIMIT = {
    "rank.onnx": (lambda: negation(*[1] * 33), "rank 33"),
    "bytes.onnx": (lambda: negation(2**31, 2**31), "too large"),
    "sparse.onnx": (lambda: sparse_weight(2**20, 2**20), "2147483648 bytes"),
    "branches.onnx": (lambda: nested_branches(5000), "64"),
    "functions.onnx": (lambda: nested_functions(65, "y = local.F{0}(x)"), "64"),
    "nodes.onnx": (
        lambda: nested_functions(40, "t = local.F{0}(x)  y = local.F{0}(t)"),
        "1000000 nodes",
    ),
    "rank.relax": (lambda: relax("x", x=((1,) * 65, "float32")), "rank 65"),
    "bytes.relax": (lambda: relax("R.exp(x)", x=((2**31, 2**31), "float32")), "too large"),
    "nesting.relax": (lambda: relax("-" * 100_000 + "x", x=VECTOR), "256"),
    "calls.relax": (lambda: doubling_relax_calls(40), "100000 calls"),
    "results.relax": (
        lambda: relax("R.split(x, 10**9)", x=((10**9,), "float32")),
        "1000000000 parts",
    ),
}


def write(path, model):
    contents = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_past_a_limit(command, tmp_path, name):
    make, expected = PAST_A_LIMIT[name]
    path = write(tmp_path / name, make())
    message = command("explain", path, status=1, preexec_fn=cap_memory_and_time).stderr
    place, cause = message.split("error:")
    assert name in place and expected in cause


OVER_THE_BUDGET = {
    "bytes.relax": relax('R.sum(R.cumsum(R.ones((2**32,), "float32"))) + x', x=VECTOR),
    "steps.relax": relax('R.sum(R.sin(R.arange(0, 2**40, 1, "float32"))) + x', x=VECTOR),
    "bytes.onnx": parse("""g (float[4] x) => (y) <int64[2] s = {65536, 65536}, int64 a = {0}> {
        c = ConstantOfShape(s)  r = CumSum(c, a)  t = ReduceSum(r)  y = Add(x, t) }"""),
}


@pytest.mark.parametrize("name", OVER_THE_BUDGET)
def test_folding_leaves_to_the_call_what_is_over_its_budget(command, tmp_path, name):
    path = write(tmp_path / name, OVER_THE_BUDGET[name])
    done = command("explain", path, "--json", preexec_fn=cap_memory_and_time)
    assert json.loads(done.stdout)["weight_bytes"] < 1 << 20
