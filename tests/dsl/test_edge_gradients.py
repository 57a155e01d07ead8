"""Gradients at zeros, ties and the ends of the floats' range."""

import math
from fractions import Fraction

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers, updates, utils
from forno.runtime.values.config import config


def slope(formula, point, dtype="float64"):
    point = np.asarray(point, dtype)
    x = T.TensorType(dtype, [False] * point.ndim)()
    return forno.grad(formula(x).sum(), x).eval({x: point})


NORMS = {
    **{f"order {order}": lambda x, order=order: T.norm(x, order, 1) for order in (2, 1, 3, 1.5, 0.5, -1, -2, np.inf)},
    "frobenius": T.linalg.norm,
    "std": lambda x: (x + 3).std(1),
    "hypot": lambda x: T.hypot(x[0], x[1]),
    "units": utils.compute_norms,
    "joint": lambda x: updates.total_norm_constraint([x], 1, return_norm=True)[1],
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_is_flat_at_zero(name):
    np.testing.assert_array_equal(slope(NORMS[name], np.zeros((2, 3))), 0)
    assert np.isfinite(slope(lambda x: forno.grad(NORMS[name](x).sum(), x), np.zeros((2, 3)))).all()
    forno.gradient.verify_grad(NORMS[name], [[[1.0, -2, 3], [0.5, 4, -1]]], n_tests=1)


@pytest.mark.parametrize("order", [3, 1.5, 0.5, -1, -2])
def test_a_norm_with_some_zeros(order):
    point = np.array([[0, 3.0, -4], [1, 2, 3]])
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(T.norm(point, order, 1).eval(), np.linalg.norm(point, order, 1))
    found = slope(lambda x: T.norm(x, order, 1), point)[0]
    np.testing.assert_allclose(found, [0, *slope(lambda x: T.norm(x, order), point[0, 1:]) * (order > 0)])


def test_constraints_have_a_gradient_at_zero():
    for constrain in (lambda x: updates.norm_constraint(x, 1), lambda x: updates.total_norm_constraint([x], 1)[0]):
        assert np.isfinite(slope(constrain, np.zeros((2, 3)))).all()


def exact_product(factors):
    product = math.prod(map(Fraction, map(float, factors)))
    return float(product) if abs(product) < 1e308 else math.inf * (1 if product > 0 else -1)


@pytest.mark.parametrize(("dtype", "power"), [("float32", 1), ("float64", 10)])
@pytest.mark.parametrize(
    "point",
    [[1e-30, -1e-20], [1e30, 1e20], [1e-30, 1e-20, 3], [1e30, 1e20, 0], [1e-30, 0, 1e-5], [0, 2, 0], [1e-21, 1e-21]],
)
def test_products_near_the_ends_of_the_range(point, dtype, power):
    point = (np.sign(point) * np.abs(point) ** power).astype(dtype)
    close = {"rtol": 1e-6 if dtype == "float32" else 1e-12, "atol": np.finfo(dtype).tiny, "equal_nan": False}
    places = range(len(point))
    whole = [exact_product(np.delete(point, i)) for i in places]
    running = [sum(exact_product(np.delete(point[: j + 1], i)) for j in places[i:]) for i in places]
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(slope(T.prod, point, dtype), np.array(whole).astype(dtype), **close)
        np.testing.assert_allclose(slope(T.cumprod, point, dtype), np.array(running).astype(dtype), **close)


def test_a_long_running_product_that_underflows():
    point = np.full(100, 0.01, "float32")
    expected = [sum(0.01**j for j in range(i, 100)) for i in range(100)]
    np.testing.assert_allclose(slope(T.cumprod, point, "float32"), expected, rtol=1e-5, atol=1e-37)


def test_a_product_with_an_infinite_factor():
    np.testing.assert_array_equal(slope(T.prod, [np.inf, -2, 3]), [-6, np.inf, -np.inf])
    assert np.isnan(slope(T.prod, [np.nan, 0, 3])).all()


def test_second_derivatives_of_a_product_that_underflows():
    x = T.dvector()
    found = forno.gradient.hessian(x.prod(), x).eval({x: [1e-200, 1e-200, 2]})
    np.testing.assert_allclose([found[0, 1], found[0, 2], found[1, 2]], [2, 1e-200, 1e-200], rtol=1e-12)


def test_logsumexp_keeps_terms_that_are_tiny_beside_the_largest():
    x = np.float32([[0, -20, -20], [0, 0, -20]])
    np.testing.assert_allclose(T.logsumexp(x, 1).eval(), [2 * np.exp(-20), np.log(2)], rtol=1e-6)


@pytest.mark.parametrize(
    "inner", [lambda z: T.logsumexp(z, 1), lambda z: T.log(T.exp(z).sum(1)), lambda z: T.logaddexp(z[:, 0], z[:, 1])]
)
def test_an_impossible_row_has_no_gradient(inner):
    point = np.array([[-np.inf, -np.inf], [0, 0], [-np.inf, math.log(2)]])
    np.testing.assert_allclose(inner(T.constant(point)).eval(), [-np.inf, math.log(2), math.log(2)])
    np.testing.assert_allclose(slope(lambda z: T.logsumexp(inner(z)), point), [[0, 0], [0.25, 0.25], [0, 0.5]])
    curvature = slope(lambda z: forno.grad(T.logsumexp(inner(z)), z)[1, 0], point)
    np.testing.assert_allclose(curvature, [[0, 0], [3 / 16, -1 / 16], [0, -1 / 8]])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x: x.max(-1), [0, 0.5, 0.5, 0]),
        (T.min, [0.5, 0, 0, 0.5]),
        (T.ptp, [-0.5, 0.5, 0.5, -0.5]),
        (lambda x: T.norm(x, np.inf), [0, 0.5, 0.5, 0]),
        (lambda x: layers.GlobalPoolLayer((1, 1, 4), T.max).get_output_for(x[None, None]), [0, 1, 0, 0]),
        (lambda x: layers.FeaturePoolLayer((1, 4), 4).get_output_for(x[None]), [0, 1, 0, 0]),
        (lambda x: T.maximum(x[1], x[2]), [0, 1, 0, 0]),
    ],
)
def test_ties_share_one_gradient(formula, expected):
    np.testing.assert_array_equal(slope(formula, [1, 3, 3, 1]), expected)


def test_theano_gives_each_tie_the_whole_gradient(monkeypatch):
    monkeypatch.setattr(config, "strict", True)
    np.testing.assert_array_equal(slope(T.max, [1, 3, 3, 1]), [0, 1, 1, 0])


def test_a_maximum_hides_no_nan():
    assert np.isnan(slope(lambda x: T.sqr(x).max(), [1, np.nan, 2])[1])


@pytest.mark.parametrize(
    "matrix", [[[0.0]], [[1.0, 2], [2, 4]], [[1.0, 2, 3], [2, 4, 6], [1, 0, 5]], [[0.0, 1, 2], [0, 3, 4], [0, 5, 7]]]
)
def test_the_determinant_has_a_gradient_at_a_singular_matrix(matrix):
    def determinants(x):
        return T.linalg.det(T.specify_shape(x, (2, len(matrix), len(matrix))))

    both = np.stack([matrix, matrix + np.eye(len(matrix))])
    assert determinants(T.constant(both)).eval()[0] == 0
    forno.gradient.verify_grad(determinants, [both], n_tests=1)
