"""The sorting algorithms against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import forno
import forno.tensor as T
from tests.support.marks import slow_except
from tests.support.plans import cpu, plan_of

DTYPES = ["float32", "float64", "int8", "uint16", "int32", "int64", "uint64", "bool"]


def entries(dtype, shape):
    """Any bits but those of denormal numbers, with ties and the type's extremes."""
    rng = np.random.default_rng(0)
    values = rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), "uint8")
    if dtype == "bool":
        return values[..., 0] > 99
    values = values.view(dtype)[..., 0]
    if values.dtype.kind == "f":
        values[abs(values) < np.finfo(dtype).tiny] = 0
        special = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, np.finfo(dtype).max, 1, -1]
    else:
        special = [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.where(rng.random(shape) < 0.3, rng.choice(np.array(special, dtype), shape), values)


def assert_sorts(function, values, axis):
    rising, falling = function(values)
    ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)
    assert_array_equal(rising, np.argsort(ranks, axis, kind="stable"), strict=True)
    assert_array_equal(falling, np.argsort(-ranks, axis, kind="stable"), strict=True)


def sorter(dtype, ndim, axis):
    x = T.TensorType(dtype, [False] * ndim)("x")
    return forno.function([x], [T.argsort(x, axis), T.argsort(x, axis, descending=True)])


def uses_radix(function, shape):
    plan = plan_of(function, np.zeros(shape, "float32"), backend=cpu())
    return not any(nest.repeats for nest in plan.scheduled.schedules)


@pytest.mark.parametrize("dtype", slow_except(["float32", "int64"], DTYPES))
def test_a_long_vector_of_each_dtype(dtype):
    function = sorter(dtype, 1, 0)
    for length in 3001, 70:
        assert_sorts(function, entries(dtype, (length,)), 0)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((70, 301), 1), ((301, 19), 0), ((3, 257, 9), 1), ((70, 50), 1)])
def test_each_axis(shape, axis):
    assert_sorts(sorter("float32", len(shape), axis), entries("float32", shape), axis)


def test_short_rows_go_through_the_network():
    assert uses_radix(sorter("float32", 2, 1), (1000, 300))
    assert not uses_radix(sorter("float32", 2, 1), (1000, 50))


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis", "k"), [((5, 1003), 1, 7), ((2, 6400, 3), 1, 70)])
def test_selection_gives_the_start_of_the_order(shape, axis, k):
    x = T.TensorType("float32", [False] * len(shape))("x")
    function = forno.function([x], [T.argtopk(x, -k, axis), T.argtopk(x, k, axis)])
    rng = np.random.default_rng(0)
    for odds in [0.2] * 5, [0.003, 0, 0, 0.003, 0.994], [0.994, 0.003, 0, 0, 0.003], [0, 0, 0, 0, 1], [1, 0, 0, 0, 0]:
        values = rng.choice(np.array([-np.inf, 0, 1, np.inf, np.nan], "float32"), shape, p=odds)
        values = np.where(values == 1, rng.integers(-999, 999, shape), values).astype("float32")
        ranks = np.unique(values, return_inverse=True)[1].reshape(shape)
        for got, keys in zip(function(values), (ranks, -ranks), strict=True):
            assert_array_equal(got, np.argsort(keys, axis, kind="stable").take(range(k), axis), strict=True)


@pytest.mark.parametrize("lengths", [(30, 19), (300, 99)])
def test_a_later_call_may_be_too_short_for_k(lengths):
    x, k = T.fvector("x"), lengths[1] + 1
    function = forno.function([x], T.topk(x, k))
    assert len(function(np.arange(lengths[0]))) == k
    with pytest.raises(forno.ShapeError, match="kth must not exceed"):
        function(np.arange(lengths[1]))
