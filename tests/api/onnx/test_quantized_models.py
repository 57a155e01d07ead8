"""Quantised ONNX models give ONNX's results, on kernels that read their weights as bytes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import forno
from tests.support.onnx_models import normal, onnx_model
from tests.support.plans import cpu, nests_of, plan_of

pytestmark = pytest.mark.cpu

QUANTIZED_INPUT = "q = QuantizeLinear(x, step, zero) a = DequantizeLinear(q, step, zero)"
MODELS = {  # the nodes, the shapes of x and the weights, the weights' channel axis, and the dtype of the sum
    "matmul": (f"{QUANTIZED_INPUT} y = MatMul(a, w)", (2, 5, 70), (70, 40), 1, "int32"),
    "gemm": (f"{QUANTIZED_INPUT} y = Gemm<transB=1>(a, w, scale)", (5, 70), (40, 70), 0, "int32"),
    "weights alone": ("y = MatMul(x, w)", (5, 70), (70, 40), 1, "float32"),
    "convolution": (f"{QUANTIZED_INPUT} y = Conv<pads=[1,1,1,1]>(a, w)", (2, 16, 5, 5), (40, 16, 3, 3), 0, "int32"),
    "dynamic": (
        "q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, bytes, z, zeros) f = Cast<to=1>(i) y = Mul(f, s)",
        *((2, 5, 70), (70, 40), 1, "int32"),
    ),
}


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_a_quantised_layer(name, symmetric):
    nodes, shape, weights, axis, sum_dtype = MODELS[name]
    rng, sizes = np.random.default_rng(0), ", ".join(["n", *map(str, shape[1:])])
    model = onnx_model(
        f"(float[{sizes}] x) => (float[] y) {{ w = DequantizeLinear<axis={axis}>(bytes, scale, zeros) {nodes} }}",
        bytes=rng.integers(-128, 128, weights, np.int8),
        scale=rng.uniform(0.01, 0.02, 40).astype("float32"),
        zeros=rng.integers(-9, 9, 40, np.int8) * np.int8(not symmetric),
        step=np.float32(1 / 32),
        zero=np.uint8(120),
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    imported = forno.import_onnx(model)
    function, x = forno.function(imported.inputs, imported.outputs[0]), normal(*shape)
    [expected] = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(function(x), expected, atol=1e-6 * abs(expected).max(), strict=True)
    [dot] = [nest.reductions[0] for nest in nests_of(plan_of(function, x, backend=cpu())) if nest.is_matmul]
    assert dot.dtype == sum_dtype
    assert not symmetric or "int8" in {operand.dtype for operand in dot.operands}
