"""Blocks of attention skip the keys that a mask removes, and that changes no result."""

import re

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers
from forno.codegen.cpu.backend import CpuBackend
from forno.codegen.passes.blocking import cut
from forno.tensor import nnet
from tests.random_graphs import argument, compare
from tests.random_graphs.comparison import with_cache_of
from tests.support.plans import cpu, nests_of, plan_for, plan_of, written

pytestmark = pytest.mark.cpu

LENGTH = 200
POSITIONS = T.arange(LENGTH)
IS_PAST = POSITIONS[None] <= POSITIONS[:, None]
MASKS = {
    "where": lambda scores: T.where(IS_PAST, scores * 0.25, -np.inf),
    "added": lambda scores: scores / 4 + T.where(IS_PAST, 0, np.finfo("float32").min).astype("float32"),
    "table": lambda scores: scores + np.triu(np.full((LENGTH, LENGTH), -1e4, "float32"), 1),
}
q, k, v = (argument("float32", ("n", 2, LENGTH, 8), seed) for seed in range(3))


def attention(mask):
    result = nnet.softmax(mask(q @ k.mT), -1) @ v
    return [result, *forno.grad(T.sqr(result - result.mean()).sum(), [q, k, v])]


def skipping_loops(plan):
    return sum(buffer.kind == "size" for nest in nests_of(plan) for buffer in written(nest))


@pytest.mark.parametrize("mask", MASKS)
def test_both_passes_skip(mask):
    with with_cache_of(4096):
        assert skipping_loops(plan_for(attention(MASKS[mask]), n=2, backend=cpu(2, ""))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("mask", ["where", "table"])
def test_results_are_the_reference_s(mask):
    compare(attention(MASKS[mask]), calls=[{"n": 2}], threads=2, cache=4096, fence=True)


def test_a_causal_layer_skips():
    net = layers.MultiHeadAttentionLayer(layers.InputLayer((None, None, 32)), 2, causal=True)
    x, loss = net.input_layers[0].input_var, T.sqr(layers.get_output(net)).sum()
    step = forno.function([x], loss, updates=forno.updates.sgd(loss, layers.get_all_params(net), 0.1))
    assert skipping_loops(plan_of(step, np.zeros((2, 9, 32), "float32"), backend=cpu(2))) == 2


def test_nothing_is_skipped_without_a_mask_or_if_the_weights_are_a_result():
    weights = nnet.softmax(MASKS["where"](q @ k.mT), -1)
    for outputs in attention(lambda scores: scores), [weights, weights @ v], [(weights + 1) @ v]:
        with with_cache_of(4096):
            assert not skipping_loops(plan_for(outputs, n=2, backend=cpu(2, "")))


def operands():
    return [np.random.default_rng(seed).normal(size=(2, 2, LENGTH, 8)).astype("float32") for seed in range(3)]


def test_a_causal_mask_saves_almost_half_of_the_products():
    function = forno.function([q, k, v], attention(MASKS["where"])[0])
    with with_cache_of(4096):
        table = function.profile(*operands(), seconds=0.01)
    rows = re.findall(r"^ +\d+ +([\d.]+) +[\d.]+% +([\d.]+) ", table, re.MULTILINE)
    flops = sum(float(microseconds) * float(rate) * 1e3 for microseconds, rate in rows)
    assert 0.5 < flops / (2 * 2 * 4 * LENGTH * LENGTH * 8) < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("mask", ["where", "added"])
def test_values_that_are_not_finite_spread_as_far_as_they_would(mask, monkeypatch):
    monkeypatch.setattr(CpuBackend, "cache_key", lambda *_: None)
    result = attention(MASKS[mask])[0]
    outputs = [result, *forno.grad((result * T.tanh(result).sum(-1, keepdims=True)).sum(), [q, k, v])]
    skipping, whole = (forno.function([q, k, v], outputs) for _ in range(2))
    with with_cache_of(4096):
        skipping(*operands())
        monkeypatch.setattr(cut, "with_masked_keys_skipped", lambda nests, *_: nests)
        for which, step, value in np.ndindex(3, 2, 4):
            arrays = operands()
            arrays[which][0, 1, (5, -1)[step], 3] = (np.nan, np.inf, -3e38, 1e10)[value]
            for found, wanted in zip(skipping(*arrays), whole(*arrays), strict=True):
                np.testing.assert_array_equal(np.isnan(found), np.isnan(wanted))
                np.testing.assert_allclose(found[1], wanted[1], rtol=1e-4, atol=1e-4)
