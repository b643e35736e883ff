"""The ways in which compilers get memory wrong, one class for each, with fusion on and off.

Every run has values of both signs, an arena and outputs that start as NaN, and three calls after
which the inputs must be unchanged. test_views.py tries each operator that can be a view.
"""

import gc

import numpy as np
import pytest
from memory_support import MODES, assert_close, check, check_calls, module
from onnx import TensorProto, helper, numpy_helper

import insitu

pytestmark = pytest.mark.parametrize("mode", ["fused", "unfused-sanitized"])

BOOL = ((), "bool")


def signed(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(np.float32)


def compile_in(mode, source, **options):
    return insitu.compile(source, threads=2, poison=True, **MODES[mode], **options)


def check_against_interpreter(text, mode, inputs):
    model = compile_in(mode, text)
    expected = list(insitu.interpret(text, inputs).values())
    for _ in range(2):
        outputs = list(model.run(inputs).values())
        assert not any(np.isnan(output).any() for output in outputs)
        assert_close(outputs, expected)


class TestHiddenAlias:
    def test_match_cast(self, mode):
        body = """
            a = R.tanh(x)
            b = R.match_cast(a, R.Tensor((9,), dtype="float32"))
            return R.subtract(R.nn.relu(b), a)
        """
        x = signed(9)
        result = compile_in(mode, module(body, x=(9,))).run({"x": x})["output0"]
        assert_close([result], [np.maximum(np.tanh(x), 0) - np.tanh(x)])

    def test_a_view_outlives_its_base(self, mode):
        body = """
            v = R.flip(R.tanh(x), axis=0)
            b = R.exp(x)
            c = R.matmul(b, b)
            return R.sum(R.add(R.matmul(c, b), v), axis=[0])
        """
        check(module(body, x=(9, 9)), mode)

    def test_a_nested_tuple_carries_a_view(self, mode):
        body = """
            a = R.tanh(x)
            t = (x, (R.flatten(a), x))
            b = R.nn.relu(a)
            return (b, R.negative(t[1][0]))
        """
        check(module(body, x=(3, 5)), mode)


@pytest.mark.parametrize("size", [3, 300], ids=["small", "threaded"])
class TestAKernelOverwritesWhatItHasYetToRead:
    def test_transposed_operand(self, mode, size):
        body = "a = R.tanh(x)\nreturn R.max(R.add(a, R.permute_dims(a)), axis=[0])"
        check(module(body, x=(size, size)), mode, donate=["x"])

    @pytest.mark.parametrize("source, target", [(0, 1), (1, 0)])
    def test_shifted_update(self, mode, size, source, target):
        body = f"""
            part = R.strided_slice(x, axes=[0], begin=[{source}], end=[{size - 1 + source}])
            u = R.slice_scatter(x, part, {target}, {size - 1 + target}, 1, axis=0)
            return R.sum(u, axis=[1])
        """
        check(module(body, x=(size, size)), mode, donate=["x"])

    def test_a_convolution_whose_residual_is_its_input(self, mode, size):
        body = """
            a = R.tanh(x)
            b = R.add(R.nn.conv2d(a, w, padding=[1, 1]), a)
            return R.max(b, axis=[1])
        """
        shapes = {"x": (1, 4, size, 9), "w": (4, 4, 3, 3)}
        inputs = {name: signed(*shape) for name, shape in shapes.items()}
        check_against_interpreter(module(body, **shapes), mode, inputs)


class TestALaterPassUndoesWhatMadeAWriteSafe:
    def test_a_reader_defined_before_a_partial_write(self, mode):
        body = """
            a = R.tanh(x)
            before = R.negative(a)
            u = R.slice_scatter(a, y, 2, 5, 1, axis=0)
            return R.multiply(u, before)
        """
        check(module(body, x=(8,), y=(3,)), mode)

    def test_two_equal_zeros_each_updated(self, mode):
        body = """
            p = R.slice_scatter(R.zeros(R.shape([8]), "float32"), y, 0, 3, 1, axis=0)
            q = R.slice_scatter(R.zeros(R.shape([8]), "float32"), y, 4, 7, 1, axis=0)
            return (p, q)
        """
        check(module(body, y=(3,)), mode)

    def test_a_stage_that_overwrites_another_in_scratch(self, mode):
        body = "a = R.nn.softmax(x)\nreturn R.nn.softmax(R.subtract(a, R.multiply(a, a)))"
        check(module(body, x=(12,)), mode)

    def test_a_read_through_a_view_of_another_dtype(self, mode):
        body = """
            a = R.negative(x)
            octets = R.memory.view(a, R.shape([30]), R.dtype("uint8"), R.prim_value(1))
            r = R.nn.relu(a)
            return (R.max(r), R.astype(octets, dtype="int32"))
        """
        check(module(body, x=(8,)), mode)


class TestAWriteToWhatTheProgramDoesNotOwn:
    def test_a_fused_add_into_a_constant_or_an_input(self, mode):
        body = f"""
            w = R.const({signed(6, 6, seed=9).tolist()}, "float32")
            return (R.max(R.add(R.matmul(x, x), w)), R.max(R.add(R.matmul(w, w), y)))
        """
        check(module(body, x=(6, 6), y=(6, 6)), mode)

    def test_a_small_output_is_no_scratch_for_a_large_temporary(self, mode):
        text = module("a = R.exp(x)\nreturn R.max(R.matmul(a, a), axis=[0])", x=("n", "n"))
        model = compile_in(mode, text)
        for n in (1, 40):
            check_calls(model, text, dims={"n": n})


class TestOutputsThatShareStorage:
    def test_outputs_that_equal_an_input_a_constant_or_each_other(self, mode):
        body = """
            w = R.const([1.0, -2.0], "float32")
            a = R.tanh(x)
            return (R.multiply(x, R.const(1, "float32")), R.reshape(x, R.shape([6])), w, a, a, w)
        """
        check(module(body, x=(2, 3)), mode)

    def test_donated_inputs_in_another_order(self, mode):
        check(module("return (y, R.negative(x), x)", x=(5,), y=(5,)), mode, donate=["x", "y"])


def onnx_loop(nodes, carried, results):
    """A model that computes a = -x and b = exp(x), and loops over them as `carried`."""

    def tensor(name, dtype=TensorProto.FLOAT, shape=(5,)):
        return helper.make_tensor_value_info(name, dtype, shape)

    trip, more = tensor("trip", TensorProto.INT64, ()), tensor("more", TensorProto.BOOL, ())
    body = helper.make_graph(
        nodes, "body", [trip, more, tensor("p"), tensor("q")], [more, *map(tensor, results)]
    )
    steps = [
        helper.make_node("Neg", ["x"], ["a"]),
        helper.make_node("Exp", ["x"], ["b"]),
        helper.make_node("Loop", ["trips", "", *carried], ["first", "second"], body=body),
    ]
    inputs = [tensor("x"), tensor("trips", TensorProto.INT64, ())]
    graph = helper.make_graph(steps, "main", inputs, [tensor("first"), tensor("second")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


class TestControlFlow:
    def test_a_result_outlives_the_next_branch(self, mode):
        body = """
            if c:
                p = R.matmul(R.exp(x), x)
            else:
                p = R.tanh(x)
            if c:
                q = R.matmul(R.tanh(x), R.negative(x))
            else:
                q = R.permute_dims(p)
            return R.sum(R.subtract(p, q), axis=[0])
        """
        check(module(body, c=BOOL, x=(7, 7)), mode)

    def test_a_loop_reads_a_value_from_before_it(self, mode):
        nodes = [
            helper.make_node("Relu", ["a"], ["r"]),
            helper.make_node("Sub", ["p", "r"], ["next_p"]),
            helper.make_node("Add", ["q", "a"], ["next_q"]),
        ]
        model = compile_in(mode, onnx_loop(nodes, ["a", "b"], ["next_p", "next_q"]))
        x = signed(5)
        for trips in range(4):
            outputs = model.run({"x": x, "trips": np.array(trips)})
            expected = [-x - trips * np.maximum(-x, 0), np.exp(x) - trips * x]
            assert_close(list(outputs.values()), expected)

    def test_two_carried_values_swap(self, mode):
        nodes = [helper.make_node("Identity", [name], [f"old_{name}"]) for name in "pq"]
        model = compile_in(mode, onnx_loop(nodes, ["a", "b"], ["old_q", "old_p"]))
        x = signed(5)
        for trips in range(4):
            outputs = model.run({"x": x, "trips": np.array(trips)})
            assert_close(list(outputs.values()), [-x, np.exp(x)][:: (-1) ** trips])


class TestFreedTooEarly:
    def test_one_of_several_results_is_unread(self, mode):
        body = """
            parts = R.split(R.tanh(x), indices_or_sections=3, axis=1)
            other = R.matmul(R.exp(x), R.permute_dims(x))
            return R.sum(R.add(parts[2], R.max(other)), axis=[0])
        """
        check(module(body, x=(4, 9)), mode)

    def test_a_view_of_a_weight_outlives_the_model_s_bytes(self, mode):
        weight, x = signed(300, 400), signed(400, 300, seed=1)
        nodes = [
            helper.make_node("Transpose", ["w"], ["t"]),
            helper.make_node("Add", ["x", "t"], ["y"]),
        ]
        ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in "xy"]
        graph = helper.make_graph(nodes, "main", *ports, [numpy_helper.from_array(weight, "w")])
        model = compile_in(mode, helper.make_model(graph).SerializeToString())
        gc.collect()
        # These take the memory that the bytes had.
        litter = [bytes([0xFF]) * weight.nbytes for _ in range(4)]
        np.testing.assert_array_equal(model.run({"x": x})["y"], x + weight.T)
        del litter


class TestWrongSizeOrOffset:
    def test_booleans(self, mode):
        body = """
            flags = R.concat((R.greater(x, y), R.greater(y, x), R.greater(x, R.negative(y))))
            tail = R.strided_slice(flags, axes=[0], begin=[3], end=[22])
            return (R.where(tail, x, y), flags)
        """
        check(module(body, x=(19,), y=(19,)), mode)

    def test_a_slice_of_a_slice_off_the_vector_alignment(self, mode):
        body = """
            a = R.tanh(x)
            b = R.strided_slice(a, axes=[0, 1], begin=[1, 3], end=[7, 70], strides=[2, 1])
            c = R.strided_slice(b, axes=[0, 1], begin=[1, 2], end=[3, 65])
            first = R.strided_slice(b, axes=[0, 1], begin=[0, 0], end=[2, 1])
            d = R.concat((first, R.exp(c)), axis=1)
            return (R.sum(d, axis=[0]), R.negative(b))
        """
        check(module(body, x=(7, 71)), mode)

    def test_sizes_large_small_large_at_the_bound_and_past_it(self, mode):
        body = """
            a = R.tanh(x)
            b = R.concat((R.exp(x), R.matmul(R.matmul(a, R.permute_dims(x)), x)), axis=0)
            return R.max(b, axis=[0])
        """
        text = module(body, x=("n", 5))
        model = compile_in(mode, text, max_dims={"n": 150})
        for n in (140, 1, 3, 150):
            check_calls(model, text, dims={"n": n}, calls=1)
        with pytest.raises(insitu.Error, match="151"):
            model.run({"x": signed(151, 5)})
        check_calls(model, text, dims={"n": 2}, calls=1)


class TestOldBytesShowThrough:
    def test_pad(self, mode):
        text = module("return R.negative(R.nn.pad(R.tanh(x), [1, 2, 3, 0]))", x=(3, 5))
        check_against_interpreter(text, mode, {"x": signed(3, 5)})

    def test_scatter(self, mode):
        body = """
            blank = R.zeros(R.shape([5, 3]), "float32")
            return R.scatter_elements(blank, R.const([[4, 0, 2]], "int64"), R.tanh(x), axis=0)
        """
        check_against_interpreter(module(body, x=(1, 3)), mode, {"x": signed(1, 3)})

    def test_masked_attention(self, mode):
        body = 'return R.nn.attention(x, x, R.tanh(x), causal_mask="TopLeft")'
        check_against_interpreter(module(body, x=(1, 19, 2, 8)), mode, {"x": signed(1, 19, 2, 8)})

    def test_matmul_with_an_inner_size_of_zero(self, mode):
        text = module("return R.matmul(R.tanh(x), y)", x=(3, "k"), y=("k", 17))
        check(text, mode, dims={"k": 0})
        check(module("return R.matmul(R.tanh(x), y)", x=(3, 0), y=(0, 17)), mode)
