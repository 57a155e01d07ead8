"""Ctrl-C stops a long call. Each call here would take minutes, so a test that ends has shown that it stopped."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from tests.support.signals import signalled

pytestmark = pytest.mark.cpu


def interrupt(call, *arguments):
    with signalled(), pytest.raises(KeyboardInterrupt):
        call(*arguments)


def repeated(step, first, count):
    return forno.scan(step, outputs_info=first, n_steps=count)[0][-1]


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("shape", [(), (8, 64), (200, 64)])
def test_a_long_scan_stops_and_changes_no_variable(shape, threads, monkeypatch):
    monkeypatch.setenv("FORNO_NUM_THREADS", threads)
    state, calls, count = forno.shared(np.ones(shape, "float32")), forno.shared(0), T.lscalar()
    f = forno.function([count], updates={calls: calls + 1, state: repeated(T.cos, state, count)})
    f(1)
    before = state.get_value()
    interrupt(f, 10**11)
    assert calls.get_value() == 1
    np.testing.assert_array_equal(state.get_value(), before)
    f(1)
    np.testing.assert_allclose(state.get_value(), np.cos(before), rtol=1e-6)


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("has_fixed_size", [False, True])
def test_one_long_kernel_stops(has_fixed_size, threads, monkeypatch):
    monkeypatch.setenv("FORNO_NUM_THREADS", threads)
    values, x = np.ones(2_000_000, "float32"), T.vector()
    rows = forno.shared(values) if has_fixed_size else x
    f = forno.function([x], T.tanh(rows[:, None] - x).sum(axis=1))
    f.explain(values)
    f(values[:100])
    interrupt(f, values)


def test_a_long_step_of_fit_stops():
    weight, x, count = forno.shared(np.float32(1)), T.vector(), T.lscalar()
    loss = repeated(T.cos, x * weight, count).sum()
    train = forno.function([x, count], loss, updates={weight: weight + loss})
    train.fit(np.ones(40), 1, epochs=1, progress=False)
    before = weight.get_value()
    interrupt(lambda: train.fit(np.ones(40), 10**11, progress=False))
    assert weight.get_value() == before


def test_a_handler_that_does_not_raise_lets_the_call_finish():
    total, count, seen = forno.shared(np.float64(0)), T.lscalar(), []
    f = forno.function([count], updates={total: repeated(lambda x: x + T.cos(x * 0), total, count)})
    f(1)
    with signalled(lambda *_: seen.append(total.get_value()), 0.05):
        while not seen:
            f(2 * 10**7)
    assert total.get_value() % (2 * 10**7) == seen[0] % (2 * 10**7) == 1


def test_a_long_call_gives_the_results_and_errors_of_a_short_one():
    x, index = T.vector(), T.lvector()
    f = forno.function([x, index], T.tanh(x[index][:, None] - x).sum(axis=1))
    values, places = np.linspace(0, 1, 30_000, dtype="float32"), np.arange(30_000)
    np.testing.assert_allclose(f(values, places)[::300], np.tanh(values[::300, None] - values).sum(1), atol=0.01)
    with pytest.raises(IndexError, match="index 30000 is out of range"):
        f(values, places + 1)


def test_a_variable_that_was_overwritten_before_the_stop_is_restored():
    keys, count = forno.shared(np.zeros((4, 2), "float32")), T.lscalar()
    written = T.inc_subtensor(keys[1], 1)
    f = forno.function([count], repeated(T.cos, written.sum(), count), updates={keys: written})
    f(1)
    interrupt(f, 10**11)
    assert keys.get_value().tolist() == [[0, 0], [1, 1], [0, 0], [0, 0]]
