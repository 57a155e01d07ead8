"""NaN in rows that a mask leaves out reaches no gradient."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives
from forno.dsl.evaluate import evaluate

RNG = np.random.default_rng(0)
X, PRESENT = T.dtensor3("x"), T.dmatrix("present")
W, U = (forno.shared(RNG.normal(size=(4, 4))) for _ in range(2))


def stepped():
    def step(x, present, h):
        return T.switch(present[:, None], T.tanh(x @ W + h @ U), h)

    return forno.scan(step, [X, PRESENT], T.zeros((X.shape[1], 4), "float64"))[0].sum()


def weighted():
    hidden = layers.DenseLayer(layers.InputLayer((None, 4), X[0]), 4, W=W, b=None, nonlinearity=T.tanh)
    scores = layers.get_output(layers.DenseLayer(hidden, 4, W=U, b=None, nonlinearity=nonlinearities.softmax))
    return objectives.aggregate(objectives.categorical_crossentropy(scores, T.arange(3)), PRESENT[0], "normalized_sum")


@pytest.mark.parametrize(
    "cost",
    [
        stepped,
        weighted,
        lambda: T.switch(PRESENT, (T.tanh(X @ W) @ U).sum(-1), 0).sum(),
        lambda: T.switch(PRESENT, T.einsum("ij,tbj->tbi", U, T.sin(T.einsum("ij,tbj->tbi", W, X))).max(-1), 0).sum(),
    ],
)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_gradients_are_those_of_clean_rows(cost, bad):
    x, present = RNG.normal(size=(5, 3, 4)), np.resize([1.0, 0, 1, 1], (5, 3))
    cost, weights = cost(), {each: each.get_value() for each in (W, U)}
    found = evaluate(forno.grad(cost, [W, U]), weights | {X: np.where(present[..., None], x, bad), PRESENT: present})
    for variable, gradient in zip((W, U), found, strict=True):
        direction = RNG.normal(size=(4, 4))
        ends = [
            evaluate([cost], weights | {variable: weights[variable] + step * direction, X: x, PRESENT: present})[0]
            for step in (1e-6, -1e-6)
        ]
        np.testing.assert_allclose((gradient * direction).sum(), (ends[0] - ends[1]) / 2e-6, rtol=1e-5)
