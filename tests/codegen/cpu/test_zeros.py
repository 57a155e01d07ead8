"""Matmuls that skip the zeros of an operand, and the gradients of large weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import forno
import forno.tensor as T
from forno.codegen.cpu.emit import zeros as emitter
from forno.codegen.cpu.schedule.zeros import ZeroSkipping
from tests.random_graphs import argument, compare, nnet, variable
from tests.random_graphs.comparison import with_cache_of
from tests.support.marks import slow_except
from tests.support.plans import cpu, plan_for, plan_of

pytestmark = pytest.mark.cpu
TINY_CACHE = 4096


def skipping(plan):
    return sum(isinstance(each, ZeroSkipping) for each in plan.scheduled.schedules.values())


def test_only_large_matmuls_of_what_may_be_zero_get_a_second_form():
    def count(activation, width):
        x, first, second = argument("float32", ("n", width)), *(variable("float32", (width, width), n) for n in (1, 2))
        loss = T.sqr(activation(x @ first) @ second).sum()
        return skipping(plan_for([], {w: w - forno.grad(loss, w) for w in (first, second)}, n=500, backend=cpu(2)))

    assert count(nnet.relu, 512) == 2  # the second layer, and the gradient of its weights
    assert count(T.tanh, 512) == count(nnet.relu, 64) == 0


@pytest.mark.parametrize("seed", slow_except([0], [0, 1, 5]))
def test_random_shapes_with_guard_pages(seed):
    rng = np.random.default_rng(seed)
    dtype, (depth, width) = "float64" if seed == 1 else "float32", rng.integers(130, 300, 2).tolist()
    if seed % 3 == 2:
        x = nnet.conv2d(argument(dtype, ("n", 3, 9, 7)), variable(dtype, (depth, 3, 1, 1), seed=1))
        w = variable(dtype, (width, depth, 1 + seed % 2, 1))
        output, batches = nnet.conv2d(nnet.relu(x - 0.5), w), (1, 3)
    else:
        x, w = argument(dtype, ("n", depth)), variable(dtype, (depth, width))
        output, batches = nnet.relu(x - 0.5) @ w, (int(rng.integers(100, 400)), 131)
    updates = {w: w - forno.grad(T.sqr(output).sum(), w) / 1000} if seed % 3 < 2 else {}
    with with_cache_of(TINY_CACHE):
        assert skipping(plan_for([T.tanh(output)], updates, batches[0], cpu(family="")))
    compare([T.tanh(output)], updates, [{"n": n} for n in batches], 1 + seed % 2, fence=True, cache=TINY_CACHE)


def test_zero_times_infinity_is_still_nan():
    rng, left, right = np.random.default_rng(0), T.fmatrix(), T.fmatrix()
    x, w = rng.random((200, 150), "float32") - 0.8, rng.standard_normal((150, 256), "float32")
    w[149, 3], w[0, 255], x[7, 70] = np.inf, np.nan, np.nan
    with np.errstate(invalid="ignore"):
        wanted = (np.maximum(x, 0)[:, :, None] * w.astype("float64")).sum(axis=1)
    assert np.isinf(wanted[:, 3]).any()
    with with_cache_of(TINY_CACHE):
        function = forno.function([left, right], T.maximum(left, 0) @ right)
        assert skipping(plan_of(function, x, w, backend=cpu(family="")))
        assert_allclose(function(x, w), wanted, atol=1e-5)


def test_the_share_of_zeros_chooses_the_form(monkeypatch, tmp_path):
    def zeros_for_products(self, *arguments):
        """A form that is told apart by its results."""

    monkeypatch.setenv("FORNO_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(emitter.SkippingZeros, "_multiply", zeros_for_products)
    x, w = T.fmatrix("x"), forno.shared(np.ones((129, 256), "float32"))
    values = np.random.default_rng(0).random((300, 129), "float32")
    with with_cache_of(TINY_CACHE):
        function = forno.function([x], nnet.relu(x) @ w)
        assert function(values - 0.1).all()
        assert not function(values - 0.7).any()


def test_the_gradient_of_large_weights_packs_both_operands_and_takes_blocks_of_rows():
    x, w = argument("float32", ("n", 301)), variable("float32", (301, 290))
    updates = {w: w - forno.grad(T.tanh(x @ w).sum(), w) / 100}
    with with_cache_of(TINY_CACHE):
        schedules = plan_for([], updates, 140, cpu(2, family="")).scheduled.schedules
    [(nest, tiling)] = [(nest, each) for nest, each in schedules.items() if nest.commits]
    assert tiling.row_block
    assert sum(access.buffer.name.startswith("packed") for access in nest.reads) == 2
    compare([], updates, [{"n": 140}], 2, fence=True, cache=TINY_CACHE)
