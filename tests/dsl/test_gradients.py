"""What gradients promise beyond agreeing with finite differences."""

import copy
import pickle

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import gradient
from forno.dsl.graph import toposort
from forno.printing import debugprint
from forno.tensor import linalg, nnet


def slope(formula, point):
    x = T.TensorType("float64", (False,) * np.ndim(point))()
    return T.grad(formula(x).sum(), x).eval({x: point}).tolist()


@pytest.mark.parametrize(
    "formula",
    [
        lambda t: T.switch(t > 0, T.sin(t) / t, 1),
        lambda t: T.switch(t <= 0, 1, T.exp(T.log(t) * 2)),
        lambda t: T.switch(t > 0, T.switch(t < 9, T.sqrt(t), T.log(t)), 0),
        lambda t: T.switch(t[:, None] > 0, T.sqrt(t)[:, None] * T.ones((2, 3)), 0),
        lambda t: T.switch(t > 0, T.sqrt(t[:, None] * T.ones((2, 3))).sum(1), 0),
        lambda t: T.switch(t > 0, T.sqrt(t), 0) + T.switch(t < 0, T.sqrt(t), 0),
        lambda t: forno.ifelse(t[0] > 0, T.sqrt(t.reshape((2, 1))[::-1]).ravel(), t * [0, 1]),
    ],
)
def test_the_branch_not_taken_passes_back_zero(formula):
    at_zero, at_one = slope(formula, [0.0, 1.0])
    assert at_zero == 0
    assert np.isfinite(at_one) and at_one != 0
    assert slope(lambda t: T.grad(formula(t).sum(), t), [0.0, 1.0])[0] == 0


def test_a_nan_slope_that_is_taken_shows():
    assert np.isnan(slope(lambda t: T.switch(t < 1, T.sqrt(t), 0), [-1.0])).all()


def test_a_window_passes_back_its_gradient_once():
    assert slope(lambda x: nnet.pool(x, (2, 2)), np.zeros((2, 4))) == [[1, 0, 1, 0], [0, 0, 0, 0]]
    assert slope(lambda x: nnet.pool(x, (3,), 1), [1.0, 1, 2, 2, 0]) == [0, 0, 3, 0, 0]


def test_repeated_indices():
    assert slope(lambda x: x[[1, 1, 0, -2]], np.zeros(3)) == [1, 3, 0]
    assert slope(lambda y: T.set_subtensor(T.zeros(2, "float64")[[1, 0, 1]], y), np.zeros(3)) == [0, 1, 1]


def test_a_length_of_one_broadcasts_only_if_declared():
    x, row, y = T.matrix("x"), T.row(), T.matrix()
    values = np.ones((5, 2))
    assert T.grad((row * y).sum(), row).eval({row: [[1, 1]], y: values}).tolist() == [[5, 5]]
    for cost in ((x * y).sum(), (x + y).mean(), (x - y).sum(1).sum()):
        with pytest.raises(forno.ShapeError, match="not declared to broadcast"):
            T.grad(cost, x).eval({x: [[1, 1]], y: values})


def test_changing_the_gradient():
    assert slope(lambda x: gradient.grad_clip(x, -1, 2) ** 2, [-3.0, 0.25, 3]) == [-1, 0.5, 2]
    assert slope(lambda x: gradient.grad_scale(x, -2) + gradient.zero_grad(x) * x, [5.0]) == [3]
    with pytest.raises(forno.DisconnectedInputError):
        slope(gradient.disconnected_grad, [1.0])


def test_the_determinant_of_a_singular_matrix():
    singular = np.array([[0, 1, 2], [0, 3, 4], [0, 5, 7.0]])
    assert linalg.det(singular).eval() == 0
    assert [part.eval() for part in linalg.slogdet(singular)] == [0, -np.inf]
    assert np.isnan(slope(lambda x: linalg.slogdet(T.specify_shape(x, (3, 3)))[1], singular)).all()


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: T.tanh(x @ x.T),
        lambda x: nnet.softmax(x)[[1, 1, 0], ::-1].cumsum(0),
        lambda x: T.concatenate([x.max(0), T.sort(x).prod(1)]),
        lambda x: nnet.pool(nnet.conv1d(x[None], x[None, :, :2]), (2,), 1),
    ],
)
def test_jacobian_and_its_products(formula):
    rng, x = np.random.default_rng(0), T.dmatrix()
    point, way = rng.normal(size=(2, 2, 3))
    y = formula(x)
    table = T.jacobian(y, x).eval({x: point})
    moved = (y.eval({x: point + 1e-6 * way}) - y.eval({x: point - 1e-6 * way})) / 2e-6
    np.testing.assert_allclose(np.tensordot(table, way), moved, atol=1e-7)
    np.testing.assert_allclose(T.Rop(y, x, way).eval({x: point}), moved, atol=1e-7)
    np.testing.assert_allclose(T.Lop(y, x, moved).eval({x: point}), np.tensordot(moved, table, y.ndim), atol=1e-12)


def test_hessian():
    x = T.dvector()
    np.testing.assert_allclose(T.hessian(x[0] ** 3 * x[1], x).eval({x: [2, 5]}), [[60, 12], [12, 0]])


def test_verify_grad_finds_a_wrong_gradient():
    with pytest.raises(gradient.GradientError):
        gradient.verify_grad(lambda x: gradient.grad_scale(x, 1.001), [np.ones(2)])


def test_a_deep_graph():
    x = y = T.dscalar("x")
    for _ in range(3000):
        y = -y
    pair = pickle.loads(pickle.dumps((x, T.grad(y, x) + y)))
    x, result = copy.deepcopy(pair)
    assert result.eval({x: 2}) == 3
    assert len(forno.pp(y)) < 20_000
    assert debugprint(y, file="str").count("\n") == 3002


def test_a_graph_with_many_paths():
    x = y = T.dscalar()
    for _ in range(50):
        y = y + y
    result = T.grad(y, x)
    assert result.eval({x: 1}) == 2**50
    assert len(toposort([result])) < 200
    assert len(forno.pp(y)) < 5000
