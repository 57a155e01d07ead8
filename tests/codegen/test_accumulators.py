"""A contraction can sum in a wider dtype than its operands have, and never stores a widened operand."""

import numpy as np
import pytest
import scipy.sparse

import forno
import forno.tensor as T
from forno.codegen.target import host_families
from forno.dsl.batching import batched
from forno.dsl.evaluate import evaluate
from forno.dsl.primitives import Contract
from tests.support.onnx_runtime import inference_session

PAIRS = [("int8", "int32"), ("float32", "float64")]
DEVICES = ["cpu", "cuda-emulator"]


def matmul(a, b, accumulator):
    return Contract((0, 1), (1, 2), (0, 2), accumulator)(a, b)


def values(dtype, *shape):
    rng = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        return rng.uniform(0.5, 1, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_same(actual, expected):
    """Integers of this size must be equal, and a float32 product or sum would be a million times further off."""
    np.testing.assert_allclose(actual, expected, rtol=1e-13, strict=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "accumulator"), PAIRS)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(37, 70, 45), (5, 1, 3), (1, 300, 1), (3, 0, 2)])
def test_a_matmul_equals_numpy_on_widened_operands(device, dtype, accumulator, rows, depth, columns):
    a, b, x = values(dtype, rows, depth), values(dtype, depth, columns), T.matrix(dtype=dtype)
    f = forno.function([x], matmul(x, forno.shared(b), accumulator) + 1, device=device)
    assert_same(f(a), a.astype(accumulator) @ b.astype(accumulator) + 1)
    assert depth < 2 or "cast" not in f.explain(a)


@pytest.mark.parametrize("family", host_families())
@pytest.mark.parametrize(("dtype", "accumulator"), [*PAIRS, ("uint8", "int32"), ("int16", "int64")])
def test_register_tiles_widen_their_operands(monkeypatch, family, dtype, accumulator):
    monkeypatch.setenv("FORNO_CPU", family)
    a, b = values(dtype, 40, 90), values(dtype, 70, 90)
    x, y = T.matrix(dtype=dtype), T.matrix(dtype=dtype)
    f = forno.function([x, y], matmul(x, y.T, accumulator), device="cpu")
    assert_same(f(a, b), a.astype(accumulator) @ b.T.astype(accumulator))
    assert "register tiles of" in f.explain(a, b)
    assert "cast" not in f.explain(a, b)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "accumulator"), PAIRS)
def test_a_split_reduction_keeps_wide_partial_sums(device, dtype, accumulator):
    a, x = values(dtype, 20_000, 3), T.matrix(dtype=dtype)
    f = forno.function([x], matmul(x.T, x, accumulator), device=device)
    assert_same(f(a), a.T.astype(accumulator) @ a.astype(accumulator))
    assert "partial sum" in f.explain(a)


def test_weights_that_a_float32_matmul_has_packed_serve_a_float64_sum():
    a, b, x = values("float32", 30, 40), values("float32", 40, 75), T.fmatrix()
    w = forno.shared(b)
    forno.function([x], x @ w)(a)
    assert_same(forno.function([x], matmul(x, w, "float64"))(a), a.astype("float64") @ b.astype("float64"))


def test_a_sparse_operand_is_multiplied_wide():
    a, b, x = values("float32", 3, 50), values("float32", 50, 4), forno.sparse.csr_matrix(dtype="float32")
    f = forno.function([x], matmul(x, forno.shared(b), "float64"))
    assert_same(f(scipy.sparse.csr_matrix(a)), a.astype("float64") @ b.astype("float64"))


@pytest.mark.parametrize("both_vary", [False, True])
def test_a_sum_over_the_steps_of_a_scan_stays_wide(both_vary):
    a, w, xs = values("float32", 9, 4, 4), values("float32", 4, 4), T.ftensor3()

    def step(x, state, total):
        peak = T.maximum(state, x)
        return peak, total + matmul(peak, x if both_vary else T.constant(w), "float64")

    (peaks, totals), _ = forno.scan(step, [xs], [T.zeros((4, 4), "float32"), T.zeros((4, 4), "float64")])
    expected = np.maximum.accumulate(a).astype("float64") @ (a if both_vary else w).astype("float64")
    # The sum moves out of a loop that stores its steps anyway.
    assert_same(forno.function([xs], [peaks, totals[-1]])(a)[1], expected.sum(0))


@pytest.mark.parametrize(("dtype", "accumulator"), PAIRS)
def test_the_reference_and_batching_keep_the_accumulator(dtype, accumulator):
    a, b, x = values(dtype, 2, 3, 50), values(dtype, 50, 4), T.matrix(dtype=dtype)
    [stacked] = batched([matmul(x, T.constant(b), accumulator)], x, T.constant(a))
    assert_same(evaluate([stacked], {})[0], a.astype(accumulator) @ b.astype(accumulator))


def test_gradients_have_the_operands_dtype_and_are_summed_wide():
    x, w, g = T.fmatrix(), forno.shared(np.ones((1, 3), "float32")), np.array([[1e8, 1, -1e8]])
    to_x, to_w = forno.function([x], forno.grad((matmul(x, w, "float64") * g).sum(), [x, w]))([[2]])
    assert_same(to_x, np.float32([[1]]))
    assert_same(to_w, np.float32(2 * g))


@pytest.mark.parametrize(("dtype", "accumulator"), PAIRS)
def test_onnx_export_keeps_the_accumulator(tmp_path, dtype, accumulator):
    a, b, x = values(dtype, 3, 50), values(dtype, 50, 4), T.matrix("x", dtype)
    forno.export_onnx(forno.function([x], matmul(x, forno.shared(b), accumulator)), tmp_path / "model.onnx")
    [result] = inference_session(tmp_path / "model.onnx").run(None, {"x": a})
    assert_same(result, a.astype(accumulator) @ b.astype(accumulator))


@pytest.mark.parametrize(
    ("dtype", "accumulator"), [("float64", "float32"), ("int8", "float32"), ("int8", "uint32"), ("int8", "wide")]
)
def test_an_accumulator_must_hold_the_operands(dtype, accumulator):
    x = T.matrix(dtype=dtype)
    with pytest.raises(TypeError, match=f"test_accumulators.py.*cannot accumulate {dtype} in '{accumulator}'"):
        matmul(x, x, accumulator)
