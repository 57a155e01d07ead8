"""Formulas that overflow or cancel as written give the right value and slope, in float32."""

import numpy as np
import pytest
from scipy import special

import forno
import forno.tensor as T
from forno.tensor import nnet

Z = np.float32([[-200, 0, 200], [1e-6, -1e-6, 40], [-40, -120, -95]])
sigmoid, softmax, log_softmax = special.expit, special.softmax, special.log_softmax


def softplus(z):
    return np.logaddexp(0, z)


def written_softmax(z):
    return T.exp(z) / T.exp(z).sum(1, keepdims=True)


def log_softmax_slope(z):
    return 1 - 3 * softmax(z, 1)


# Each has the formula, its value and the gradient of its sum.
FORMULAS = {
    "log sigmoid": (lambda z: T.log(T.sigmoid(z)), lambda z: -softplus(-z), lambda z: sigmoid(-z)),
    "log of a written sigmoid": (lambda z: T.log(1 / (1 + T.exp(-z))), lambda z: -softplus(-z), lambda z: sigmoid(-z)),
    "log(1 - sigmoid)": (lambda z: T.log(1 - T.sigmoid(z)), lambda z: -softplus(z), lambda z: -sigmoid(z)),
    "1 - sigmoid": (lambda z: 1.0 - T.sigmoid(z), lambda z: sigmoid(-z), lambda z: -sigmoid(z) * sigmoid(-z)),
    "exp / (1 + exp)": (lambda z: T.exp(z) / (1 + T.exp(z)), sigmoid, lambda z: sigmoid(z) * sigmoid(-z)),
    "softplus": (lambda z: T.log(T.exp(z) + 1), softplus, sigmoid),
    "log1p": (lambda z: T.log(1 + abs(z)), lambda z: np.log1p(abs(z)), lambda z: np.sign(z) / (1 + abs(z))),
    "expm1": (lambda z: T.exp(-z * z) - 1, lambda z: np.expm1(-z * z), lambda z: -2 * z * np.exp(-z * z)),
    "log(1 - exp)": (
        lambda z: T.log(1 - T.exp(-abs(z + 1e-9))),
        lambda z: np.log1p(-np.exp(-abs(z + 1e-9))),
        lambda z: np.sign(z + 1e-9) / np.expm1(abs(z + 1e-9)),
    ),
    "log softmax": (lambda z: T.log(nnet.softmax(z)), lambda z: log_softmax(z, 1), log_softmax_slope),
    "log of a written softmax": (lambda z: T.log(written_softmax(z)), lambda z: log_softmax(z, 1), log_softmax_slope),
    "through views": (
        lambda z: T.log(nnet.softmax(z).T[::-1].flatten()[np.arange(9)]),
        lambda z: log_softmax(z, 1).T[::-1].ravel(),
        log_softmax_slope,
    ),
    "through a join": (
        lambda z: T.log(T.concatenate([nnet.softmax(z[:1]), nnet.softmax(z[1:])])),
        lambda z: log_softmax(z, 1),
        log_softmax_slope,
    ),
    "through a loop": (
        lambda z: T.log(forno.scan(lambda row: nnet.softmax(row)[0], z)[0]),
        lambda z: log_softmax(z, 1),
        log_softmax_slope,
    ),
    "log-sum-exp": (lambda z: T.log(T.exp(z).sum(1)), lambda z: special.logsumexp(z, 1), lambda z: softmax(z, 1)),
    "log-add-exp": (lambda z: T.log(T.exp(z) + T.exp(-z)), lambda z: np.logaddexp(z, -z), np.tanh),
    "labels": (
        lambda z: nnet.categorical_crossentropy(nnet.softmax(z), np.arange(3)),
        lambda z: -np.diag(log_softmax(z, 1)),
        lambda z: softmax(z, 1) - np.eye(3),
    ),
    "one-hot": (
        lambda z: nnet.categorical_crossentropy(nnet.softmax(z), T.eye(3)),
        lambda z: -np.diag(log_softmax(z, 1)),
        lambda z: softmax(z, 1) - np.eye(3),
    ),
    "binary": (lambda z: nnet.binary_crossentropy(T.sigmoid(z), 0), softplus, sigmoid),
}


@pytest.mark.parametrize(("formula", "value", "slope"), FORMULAS.values(), ids=FORMULAS)
def test_formula(formula, value, slope):
    z = T.matrix()
    result = formula(z)
    assert result.dtype == "float32"
    np.testing.assert_allclose(result.eval({z: Z}), value(Z.astype(float)), rtol=1e-5, atol=1e-35)
    np.testing.assert_allclose(T.grad(result.sum(), z).eval({z: Z}), slope(Z.astype(float)), rtol=1e-5, atol=1e-6)


def test_a_node_that_grad_is_asked_about_stays():
    z = T.matrix()
    p = nnet.softmax(z)
    np.testing.assert_allclose(T.grad(T.log(p).sum(), p).eval({z: [[0, 0]]}), [[2, 2]])
    assert not T.grad(T.log(p).sum(), z, consider_constant=[p], disconnected_inputs="ignore").eval({z: [[0, 1]]}).any()


def test_a_replaced_node_is_not_bypassed():
    z = T.matrix()
    p = T.sigmoid(z)
    np.testing.assert_allclose(T.log(p).eval({p: [[0.25]]}), np.log([[0.25]]), rtol=1e-6)
    np.testing.assert_allclose(forno.clone(T.log(p), {p: z}).eval({z: [[0.25]]}), np.log([[0.25]]), rtol=1e-6)


def test_lookalikes_are_left_alone():
    z, values = T.dmatrix(), np.array([[0.5, -1], [2, 0.25]])
    for formula in (
        lambda L, z: L.exp(z) / L.exp(z).sum(1),
        lambda L, z: L.exp(z) / (1 + L.exp(z.T)),
        lambda L, z: L.log(2 + L.exp(z)),
        lambda L, z: L.log(np.ones((2, 2, 2)) + L.exp(z)),
    ):
        np.testing.assert_allclose(formula(T, z).eval({z: values}), formula(np, values), strict=True)


def test_special_functions_in_their_tails():
    x = T.dvector()
    for function, points in {
        "erfcinv": [1e-300, 1e-20, 2 - 1e-12, 0, 2, -1, 3],
        "erfinv": [1 - 1e-15, -1e-200, 1, -1, 1.5],
        "erfcx": [8.9, 9, 30, 1e150, np.inf],
    }.items():
        np.testing.assert_allclose(getattr(T, function)(x).eval({x: points}), getattr(special, function)(points), 1e-13)
    np.testing.assert_allclose(T.hypot(x, x).eval({x: [1e300, 1e-300, 0]}), np.sqrt(2) * np.array([1e300, 1e-300, 0]))


def test_a_recurrent_softmax_compiles_in_its_stable_form():
    z = T.matrix()
    (_, p), _ = forno.scan(lambda row, h: (h + row, nnet.softmax(h + row)), z, [T.zeros_like(z[0]), None])
    cost = nnet.categorical_crossentropy(p[:, 0], np.zeros(3, "int32")).sum()
    value, slope, _ = forno.function([z], [cost, T.grad(cost, z), p])(Z)
    sums = Z.astype(float).cumsum(0)
    np.testing.assert_allclose(value, -log_softmax(sums, 1)[:, 0].sum(), rtol=1e-6)
    np.testing.assert_allclose(slope, (softmax(sums, 1) - [1, 0, 0])[::-1].cumsum(0)[::-1], atol=1e-6)


def test_a_target_of_zero_ignores_a_probability_of_zero():
    z, targets = T.matrix(), np.float32([[0, 1]])
    for loss, point in [
        (nnet.categorical_crossentropy(nnet.softmax(z), targets), [[-np.inf, 0]]),
        (nnet.categorical_crossentropy(z, targets), targets),
        (nnet.binary_crossentropy(z, targets), targets),
    ]:
        assert loss.sum().eval({z: point}) == 0
        assert np.isfinite(T.grad(loss.sum(), z).eval({z: point})).all()
