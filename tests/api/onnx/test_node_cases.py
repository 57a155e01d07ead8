"""ONNX's own tests of single ops, loaded from the installed package. Each must pass, or be refused at import."""

import functools
import random
import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import forno
from forno.onnx import backend
from forno.onnx.importer.dtypes import dtype_of
from tests.support.onnx_models import normal, onnx_model

pytestmark = pytest.mark.cpu

RANDOM = re.compile("bernoulli|training_dropout(?!_zero_ratio)")
# These expect the rounding errors of another computation, so they are held to a float64 transform and to one unit of
# float16 instead.
EXACT_RESULTS = dict.fromkeys(
    ["test_dft_inverse", "test_dft_inverse_opset19"],
    lambda x, *_: np.fft.ifft(x.astype("float64").view("complex128"), axis=1).copy().view("float64").astype("float32"),
)
ROUNDED_AT_EVERY_STEP = {"test_attention_4d_causal_fp16_expanded"}


def is_numeric(info):
    try:
        return info.type.HasField("tensor_type") and bool(dtype_of(info.type.tensor_type.elem_type))
    except NotImplementedError:
        return False


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    numeric = [case for case in found if all(map(is_numeric, [*case.model.graph.input, *case.model.graph.output]))]
    return [case for case in numeric if not RANDOM.search(case.name)]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case, model, compiled):
    for inputs, outputs in case.data_sets:
        inputs = [as_array(each) for each in inputs]
        try:
            results = backend.prepare(model, compiled=compiled).run(inputs)
        except NotImplementedError:
            return "refused"
        outputs = [EXACT_RESULTS[case.name](*inputs)] if case.name in EXACT_RESULTS else map(as_array, outputs)
        for got, expected in zip(results, outputs, strict=True):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case.name
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(got, expected, case.name)
                continue
            rtol = 2**-6 if expected.dtype.name == "bfloat16" else case.rtol  # as in ONNX's own runner
            atol = np.spacing(expected).max() if case.name in ROUNDED_AT_EVERY_STEP else case.atol
            np.testing.assert_allclose(got.astype("float64"), expected.astype("float64"), rtol, atol, err_msg=case.name)
    return "passed"


def with_free_sizes(model):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in (each.type.tensor_type for each in copy.graph.input):
        for size in tensor.shape.dim if len(tensor.shape.dim) > 1 else ():
            if size.dim_value:
                size.Clear()
    return copy


def test_a_sample_compiled():
    outcomes = Counter(outcome(case, case.model, True) for case in random.Random(0).sample(cases(), 12))
    assert outcomes["passed"] >= 10


@pytest.mark.slow
def test_a_larger_sample_compiled():
    outcomes = Counter(outcome(case, case.model, True) for case in random.Random(1).sample(cases(), 100))
    assert outcomes["passed"] >= 85


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "least"), [(lambda model: model, 0.95), (with_free_sizes, 0.9)], ids=["fixed", "free"]
)
def test_all_on_the_reference_evaluator(change, least):
    outcomes = Counter(outcome(case, change(case.model), False) for case in cases())
    print(outcomes)
    assert outcomes["passed"] >= least * len(cases())


def test_the_backend_imports_again_for_each_value_of_an_input_that_decides_a_rank():
    model = onnx_model("(float[2, 3] x, int64[1] axes) => (float[n] y) { y = ReduceSum<keepdims=0>(x, axes) }")
    prepared, x = backend.prepare(model, compiled=False), normal(2, 3)
    for axis in (0, 1, 0):
        np.testing.assert_allclose(prepared.run({"x": x, "axes": np.array([axis])})["y"], x.sum(axis), rtol=1e-6)
    assert prepared.constant_inputs == {"axes"}
    with pytest.raises(TypeError, match=r"takes the inputs \['x', 'axes'\]"):
        prepared.run([x])


def test_the_rest_of_the_interface():
    (y,) = backend.run_node(onnx.helper.make_node("Sub", ["a", "b"], ["y"]), [np.float32([3, 5]), np.float32(1)])
    assert y.tolist() == [2, 4]
    exported = forno.export_onnx(forno.function([x := forno.tensor.vector("x")], 2 * x))
    assert backend.is_compatible(exported)
    assert backend.run_model(exported, np.float32([1, 2]), compiled=False)[0].tolist() == [2, 4]
    assert not backend.is_compatible(onnx_model("(float[2] x) => (float[2] y) { y = local.Mystery(x) }"))
    assert (backend.supports_device("CPU"), backend.supports_device("CUDA:0")) == (True, False)
