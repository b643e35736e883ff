"""Mixtures of experts, compared with ONNX Runtime."""

import numpy as np
import pytest
from mixtures import SWIGLU, mixture, tokens_for
from onnx_models import assert_as_onnx_runtime, assert_close, from_onnx_runtime, interpreted

import insitu

GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
COMPILED = {
    "float": GPT_OSS | {"normalize_routing_weights": 1},
    "nibbles": SWIGLU | {"bits": 4, "block": 32, "zeros": True},
}
FORMS = COMPILED | {
    "relu": {"k": 1},
    "gelu": {"activation_type": "gelu", "k": 6},
    "silu": {"activation_type": "silu", "experts": 1, "k": 1},
    "identity": {"activation_type": "identity", "experts": 40, "k": 7},
    "columns": SWIGLU | {"bits": 4},
    "bytes": SWIGLU | {"bits": 8, "zeros": True},
    "two bits": SWIGLU | {"bits": 2, "block": 16, "zeros": True},
    "shares": SWIGLU | {"bits": 4, "has_shares": True},
    "normalised shares": SWIGLU | {"bits": 4, "has_shares": True, "normalize_routing_weights": 1},
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_read_as_onnx_runtime_reads_it(name):
    model = mixture(**FORMS[name])
    inputs = tokens_for(model, 5)
    inputs["x1"][0] = 0  # A tie.
    assert_close(interpreted(model, inputs), from_onnx_runtime(model, inputs), atol=1e-4)


@pytest.mark.parametrize("name", COMPILED)
def test_one_compile_serves_any_tokens_and_any_choices(name):
    model = mixture(**COMPILED[name])
    calls = [tokens_for(model, count) for count in (1, 2, 37, 130)]
    calls[2]["x1"][:, 3] += 50  # Every token chooses this one.
    assert_as_onnx_runtime(model, *calls, atol=1e-4)
    assert insitu.compile(model).run(tokens_for(model, 0))["y0"].shape == (0, 64)


@pytest.mark.parametrize("options", [{"dims": {"tokens": 1}}, {"reuse": False}, {"opt_level": 0}])
def test_rounding_the_data_stays_close(options):
    model = mixture(bits=4, block=32, accuracy_level=4, **SWIGLU)
    inputs = tokens_for(model, 1 if "dims" in options else 20)
    exact = from_onnx_runtime(mixture(bits=4, block=32, **SWIGLU), inputs)
    results = list(insitu.compile(model, poison=True, **options).run(inputs).values())
    assert_close(results, interpreted(model, inputs), atol=2e-3)
    assert_close(results, exact, atol=0.05)


@pytest.mark.parametrize("form", [{"block": 32, "zeros": True}, {"block": 64}, {}])
def test_a_single_token_keeps_the_precision_of_floats(form):
    model = mixture(hidden=64, bits=4, **SWIGLU, **form)
    inputs = tokens_for(model, 1)
    inputs["x0"][0, 5] = 300
    result = insitu.compile(model, dims={"tokens": 1}, poison=True).run(inputs)["y0"]
    (expected,) = from_onnx_runtime(model, inputs)
    assert np.linalg.norm(result - expected) < 2e-6 * np.linalg.norm(expected)


def test_half_width_floats():
    model = mixture(dtype=np.float16, **SWIGLU)
    assert_as_onnx_runtime(model, tokens_for(model, 9), atol=1e-2, rtol=1e-2)


def test_a_token_has_the_same_bits_in_any_company():
    model = mixture(k=3, **SWIGLU)
    inputs, program = tokens_for(model, 50), insitu.compile(model)
    few = program.run({name: array[7:10] for name, array in inputs.items()})["y0"]
    np.testing.assert_array_equal(few, program.run(inputs)["y0"][7:10])


@pytest.mark.parametrize("form", [{}, {"bits": 4, "block": 32, "accuracy_level": 4}])
def test_working_memory_does_not_grow_with_the_experts(form):
    """It would, if any expert's weights were copied or any product were taken for all of them."""
    few, many = (
        insitu.compile(mixture(experts, 256, 256, **SWIGLU, **form), dims={"tokens": 1}).explain()
        for experts in (4, 32)
    )
    assert many.arena_bytes <= few.arena_bytes + 1024


def test_the_weights_of_experts_can_be_rounded():
    model = mixture(**SWIGLU)
    plain, rounded = insitu.compile(model), insitu.compile(model, weights="int8")
    assert rounded.explain().weight_bytes < 0.4 * plain.explain().weight_bytes
    inputs = tokens_for(model, 9)
    assert_close([rounded.run(inputs)["y0"]], [plain.run(inputs)["y0"]], atol=0.05)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ({"activation_type": "swiglu", "swiglu_fusion": 2}, "swiglu_fusion of 1"),
        ({"k": 7}, "k exceeds"),
        ({"bits": 4, "quant_type": "fp4"}, "quant_type"),
        ({"bits": 4, "weights_prepacked": 1}, "packed for a GPU"),
        ({"bits": 4, "block": 24}, "do not divide"),
    ],
)
def test_what_is_not_supported_is_named(form, message):
    with pytest.raises(insitu.Error, match=message):
        insitu.compile(mixture(**form))
