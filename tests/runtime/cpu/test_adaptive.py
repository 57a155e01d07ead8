"""The choice of how many threads run a short call. The times are made up, so no test depends on a clock."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import forno
import forno.tensor as T
from forno.codegen.cpu.driver import driver_object
from forno.codegen.cpu.driver.adaptive import History
from forno.codegen.llvm.machine import Library
from forno.codegen.target import host_target
from forno.runtime.cpu.pool import pool
from forno.runtime.cpu.records import PoolRecord


@pytest.fixture(scope="module")
def choices():
    """Simulates calls whose nanoseconds are `time(threads, number)`, and gives the threads that each one had."""
    library = Library([driver_object("pool", host_target())], ["forno_learn"])

    def simulate(time, most, count=100_000):
        learn = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)(library.address("forno_learn"))
        history, chosen = np.zeros(len(History), np.int64), []
        history[History.THREADS] = most
        while len(chosen) < count:
            chosen += [threads := int(history[History.THREADS])] * (1 + int(history[History.COUNTDOWN]))
            history[History.COUNTDOWN] = 0
            learn(history.ctypes.data, int(time(threads, len(chosen))), 20_000, most)
        return np.array(chosen[:count])

    return simulate


@pytest.mark.parametrize(("most", "best"), [(2, 1), (2, 2), (3, 1), (12, 12), (64, 8), (64, 1)])
def test_calls_settle_on_the_fastest_number(choices, most, best):
    chosen = choices(lambda threads, _: 20_000 * (threads / best + best / threads), most)
    assert (chosen == best).mean() > 0.995
    assert ((chosen >= 1) & (chosen <= most)).all()


def test_the_choice_follows_a_change(choices):
    chosen = choices(lambda threads, number: 40_000 if threads == 1 else 160_000 if number < 50_000 else 20_000, 2)
    assert (chosen[:50_000] == 1).mean() > 0.99
    assert (chosen[70_000:] == 2).mean() > 0.99


def test_interruptions_change_nothing(choices):
    rng = np.random.default_rng(0)
    chosen = choices(lambda threads, _: 40_000 / threads + 1e6 * (rng.random() < 0.1), 2)
    assert (chosen == 2).mean() > 0.99


@pytest.mark.cpu
def test_results_have_the_same_bits_on_fewer_threads(monkeypatch):
    monkeypatch.setenv("FORNO_NUM_THREADS", "3")
    x, values = T.fmatrix("x"), np.random.default_rng(0).standard_normal((3000, 64), "float32")
    function = forno.function([x], T.tanh(x).sum(axis=0))
    wanted, words = function(values), (ctypes.c_int64 * len(PoolRecord)).from_address(pool(3))
    assert words[PoolRecord.RUN]
    active = set()
    for _ in range(100):
        assert_array_equal(function(values), wanted)
        active.add(words[PoolRecord.ACTIVE])
    assert {2, 3} <= active
