"""A multithreaded function, called from several threads and from a forked child."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import forno
import forno.tensor as T
from tests.support.marks import needs_posix


@pytest.fixture
def wide(monkeypatch):
    """Two functions with enough work for two threads, on weights that are all equal between calls."""
    monkeypatch.setenv("FORNO_NUM_THREADS", "2")
    x, w = T.matrix("x"), forno.shared(np.zeros((512, 512), "float32"))
    return forno.function([], updates={w: w + 1}), forno.function([x], T.dot(x, w))


def test_concurrent_calls_see_whole_weights(wide):
    train, predict = wide

    def check(scale):
        seen = [predict(np.full((32, 512), scale, "float32")) / (512 * scale) for _ in range(150)]
        assert all(each.min() == each.max() for each in seen)
        assert sorted(firsts := [each[0, 0] for each in seen]) == firsts

    with ThreadPoolExecutor(4) as threads:
        checks = [threads.submit(check, scale) for scale in (1, 2)]
        steps = [threads.submit(lambda: [train() for _ in range(200)]) for _ in range(2)]
        for each in (*checks, *steps):
            each.result()
    assert (predict(np.ones((32, 512))) == 512 * 400).all()


@needs_posix
@pytest.mark.cpu
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_alone(wide):
    train, predict = wide
    rows = np.ones((32, 512), "float32")

    def step():
        train()
        return predict(rows).mean() / 512

    assert step() == 1
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(int(step() + step())))
    child.start()
    child.join(60)
    child.kill()
    assert (child.exitcode, step()) == (5, 2)
