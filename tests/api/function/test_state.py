"""Shared variables under compiled functions: updates, new values, copies and pickles."""

import copy
import gc
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno.codegen.llvm import machine
from tests.api.function.perceptron import X, Y, expected_scores, perceptron, state


def test_outputs_and_updates_see_the_old_values():
    first, second = np.arange(9.0).reshape(3, 3), np.ones((3, 3))
    a, b, c = forno.shared(first), forno.shared(second), forno.shared(first)
    f = forno.function([], a, updates={a: b, b: a, c: T.dot(c, a) + c.T})
    assert_array_equal(f(), first)
    assert_array_equal([a.get_value(), b.get_value(), c.get_value()], [second, first, first @ first + first.T])
    assert_array_equal(f(), second)


def test_functions_see_each_others_updates_and_new_values():
    model = perceptron()
    model.predict(X[:20])
    for _ in range(2):
        model.train(X[:20], Y[:20])
        assert_allclose(model.predict(X[:20]), expected_scores(model, X[:20]), rtol=1e-5)
        model.params[0].set_value(np.full((7, 17), 0.1))
    model.params[2].get_value(borrow=True)[:, 0] = 0.5
    assert_allclose(model.predict(X[:20]), expected_scores(model, X[:20]), rtol=1e-5)
    assert (model.params[2].get_value()[:, 0] == 0.5).all()
    assert model.predict.compile_count == model.train.compile_count == 1


def test_a_new_value_may_have_another_shape():
    x, w = T.dmatrix("x"), forno.shared(np.ones((2, 3)), "w")
    f = forno.function([x], T.dot(x, w))
    for shape in [(2, 3), (5, 19), (2, 3)]:
        weights, rows = np.arange(np.prod(shape), dtype="float64").reshape(shape), np.ones((4, shape[0]))
        w.set_value(weights)
        assert_array_equal(f(rows), rows @ weights)
    with pytest.raises(forno.ShapeError):
        f(np.ones((4, 5)))


def test_an_update_may_keep_growing_a_variable():
    log, x = forno.shared(np.zeros(2)), T.dvector("x")
    append = forno.function([x], updates={log: T.concatenate([log, x])})
    for number in range(20):
        append([number, number])
    append.fit(np.arange(6.0), batch_size=2, epochs=1, shuffle=False, progress=False)
    assert log.get_value().tolist() == [0, 0, *np.repeat(range(20), 2), *range(6)]
    assert append.compile_count <= 4


def test_a_schedule_compiles_nothing():
    rate = forno.shared(np.float32(0.1))
    train = perceptron(rate).train
    for step in range(30):
        rate.set_value(0.1 / (1 + step))
        train(X[:20], Y[:20])
    assert train.compile_count == 1


def test_equal_models_share_their_code_and_leave_nothing_behind(monkeypatch):
    def train_some(count):
        for number in range(count):
            perceptron(rate=0.011 * (1 + number)).train(X[:20], Y[:20])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    train_some(1)
    monkeypatch.setattr(machine.Library, "__init__", lambda *_: pytest.fail("more code was loaded"))
    tracemalloc.start()
    try:
        before, after = train_some(5), train_some(15)
    finally:
        tracemalloc.stop()
    assert after - before < 100_000


@pytest.mark.cpu
def test_denormal_state_is_flushed_and_the_callers_mode_is_kept():
    moment = forno.shared(np.full(40, 2e-38, "float32"))
    forno.function([], updates={moment: moment * 0.25})()
    assert not moment.get_value().view("int32").any()
    assert (np.float32(2e-38) * np.float32(0.25)).view("int32") > 0


@pytest.mark.parametrize("duplicate", [lambda each: pickle.loads(pickle.dumps(each)), copy.deepcopy])
def test_a_pickle_goes_on_exactly_and_apart(duplicate):
    model = perceptron()
    model.train(X[:20], Y[:20])
    twin = duplicate(model)
    before = state(model.train)
    losses = [twin.train(X[:20], Y[:20]) for _ in range(3)]
    assert_array_equal(state(model.train), before)
    assert losses == [model.train(X[:20], Y[:20]) for _ in range(3)]
    assert_array_equal(twin.predict(X[:20]), model.predict(X[:20]))
    assert b"\x7fELF" not in pickle.dumps(model)


def test_copies_share_variables_unless_told_to_swap():
    count, other, x = forno.shared(0), forno.shared(100), T.lscalar("x")
    f = forno.function([x], count, updates={count: count + x})
    twins = [f, copy.copy(f), f.copy(delete_updates=True), f.copy(swap={count: other})]
    assert [each(1) for each in twins] == [0, 1, 2, 100]
    assert (count.get_value(), other.get_value()) == (2, 101)
    with pytest.raises(ValueError, match="not a shared variable of this function"):
        f.copy(swap={other: count})
