"""`fit` on compiled functions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import forno
import forno.tensor as T
from tests.api.function.perceptron import X, Y, perceptron, state
from tests.support.signals import signalled


def test_fit_is_the_plain_loop():
    looped, fitted = perceptron(), perceptron()
    batches = [slice(start, start + 20) for start in range(0, 101, 20)]
    losses = [[float(looped.train(X[each], Y[each])) for each in batches] for _ in range(4)]
    history = [loss for _ in range(2) for loss in fitted.train.fit(X, Y, epochs=2, shuffle=False, progress=False)]
    assert history == pytest.approx(np.average(losses, axis=1, weights=[20, 20, 20, 20, 20, 1]), rel=1e-12)
    assert_array_equal(state(fitted.train), state(looped.train))


def test_the_global_seed_fixes_the_shuffling():
    def history(seed):
        train = perceptron(0.02).train
        forno.seed(seed)
        return train.fit(X.astype("float64"), Y.tolist(), progress=False)

    assert history(1) == history(1) != history(2)
    assert history(1)[-1] < history(1)[0] / 2


def test_single_samples_are_fed_row_by_row_and_scalars_whole():
    x, y, rate, w = T.dvector("x"), T.dscalar("y"), T.dscalar("rate"), forno.shared(np.zeros(7))
    loss = (T.dot(x, w) - y) ** 2
    train = forno.function([x, y, rate], {"loss": loss}, updates={w: w - rate * T.grad(loss, w)})
    history = train.fit(X, X @ np.arange(7.0), 0.02, batch_size=1, epochs=20, seed=0, progress=False)
    assert history[-1]["loss"] < 1e-12
    assert w.get_value() == pytest.approx(np.arange(7), abs=1e-6)


def test_rows_may_be_indices_into_shared_data():
    data, index = forno.shared(np.arange(10.0)), T.lscalar("index")
    total = forno.function([index], data[4 * index : 4 * index + 4].sum())
    assert total.fit(range(3), epochs=2, progress=False) == [15, 15]


def test_data_that_does_not_fit_changes_nothing():
    train = perceptron().train
    before = state(train)
    for x, y in [(X[:, :6], Y), (X, Y[:100]), (X, Y + 0.5), (X[0], Y[:7])]:
        with pytest.raises((TypeError, ValueError)):
            train.fit(x, y, progress=False)
    assert_array_equal(state(train), before)


def test_ctrl_c_lands_between_steps():
    x, counts = T.dvector("x"), [forno.shared(np.zeros(size)) for size in (5000, 3)]
    step = forno.function([x], updates={count: count + x.sum() for count in counts})
    step([0, 0])
    with signalled(), pytest.raises(KeyboardInterrupt):
        step.fit(np.ones(2_000_000), batch_size=2, epochs=10**6, shuffle=False, progress=False)
    (steps,) = set(state(step))
    step([1, 1])
    assert set(state(step)) == {steps + 2}
