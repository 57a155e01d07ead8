"""Each case of the table against NumPy and against finite differences."""

import numpy as np
import pytest

import forno.tensor as T
from forno.dsl import primitives
from forno.dsl.evaluate import evaluate
from forno.dsl.graph import Op, toposort
from forno.dsl.stability import stabilise
from forno.gradient import grad, verify_grad
from tests.support.cases import CASES
from tests.support.expansion import expanded


def is_float(x):
    return np.dtype(x.dtype).kind == "f"


@pytest.mark.parametrize("case", CASES, ids=str)
def test_value(case):
    for floats, tolerance in (("float64", 1e-12), ("float32", 2e-5)):
        result, values = case.graph(floats)
        with np.errstate(all="ignore"):
            wanted = np.asarray(case.numpy(*values.values()))
        if is_float(wanted) and any(map(is_float, values)):
            wanted = wanted.astype(floats)
        assert result.dtype == wanted.dtype
        assert all(known in (None, size) for known, size in zip(result.type.extents, wanted.shape, strict=True))
        for got in evaluate([result, *expanded(stabilise([result]))], values):
            if is_float(wanted):
                np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 10, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)


SMOOTH = [case for case in CASES if case.smooth and any(map(is_float, case.arguments)) and is_float(case.graph()[0])]


def undeclared(variables):
    return [T.unbroadcast(x, *range(x.ndim)) for x in variables]


@pytest.mark.parametrize("case", SMOOTH, ids=str)
def test_gradient(case):
    verify_grad(lambda *xs: case.build(*undeclared(xs)), case.arguments, n_tests=1)


@pytest.mark.slow
@pytest.mark.parametrize("case", SMOOTH, ids=str)
def test_second_gradient(case):
    """Along one random direction, which takes two evaluations instead of two for each element."""
    result, values = case.graph()
    floats, rng = [x for x in values if is_float(x)], np.random.default_rng(0)
    slopes = grad(T.sin(result).sum(), floats, disconnected_inputs="ignore")
    way = {x: rng.normal(size=values[x].shape) for x in floats}
    along = sum((slope * way[x]).sum() for slope, x in zip(slopes, floats, strict=True))
    curves = evaluate(grad(along, floats, disconnected_inputs="ignore"), values)
    ahead, behind = (evaluate(slopes, values | {x: values[x] + step * way[x] for x in way}) for step in (1e-7, -1e-7))
    for curve, high, low in zip(curves, ahead, behind, strict=True):
        np.testing.assert_allclose(curve, (high - low) / 2e-7, rtol=1e-5, atol=1e-5)


def test_no_primitive_is_left_out():
    ops = {node.op for node in toposort(stabilise([case.graph()[0] for case in CASES]))}
    assert {op.name for op in ops if isinstance(op, primitives.Elementwise)} == set(primitives.SCALAR_OPS)
    classes = {each for each in vars(primitives).values() if isinstance(each, type) and issubclass(each, Op)}
    assert classes - set(map(type, ops)) == {primitives.Shared}
