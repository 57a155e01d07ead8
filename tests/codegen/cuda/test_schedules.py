"""Schedules follow the real size of the work, and the card."""

from dataclasses import replace

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers, updates
from forno.codegen.cuda.hardware import occupancy, shared_bytes_per_block
from forno.codegen.cuda.schedule.tiling import BlockTiling
from forno.codegen.ir.index import Quotient, evaluate
from forno.runtime.cuda.card import A100, H100, Card
from tests.support.plans import GPU, plan_of, schedules_of

RTX_4090 = Card((8, 9), 128, 1536, 100 << 10)


def outline(*shape):
    return np.broadcast_to(np.float32(0), shape)


def blocks(plan, group, rows):
    def value(atom):
        return evaluate(atom.parts[0], value) // evaluate(atom.parts[1], value) if isinstance(atom, Quotient) else rows

    return evaluate(plan.emitted(group).blocks, value)


@pytest.mark.parametrize("rows", [10**5, 10**6, 10**8])
def test_a_long_sum_fills_the_card(rows):
    x = T.fvector()
    plan = plan_of(forno.function([x], x.sum()), outline(rows), backend=GPU)
    assert blocks(plan, plan.groups[0], rows) >= 2 * H100.multiprocessors


def test_every_kernel_that_reads_a_large_batch_fills_the_card():
    x, y, weights = T.fmatrix(), T.fvector(), forno.shared(np.zeros(20, "float32"))
    loss = T.sqr(x @ weights - y).mean()
    step = forno.function([x, y], loss, updates=updates.sgd(loss, [weights], 0.1))
    plan = plan_of(step, outline(10**6, 20), outline(10**6), backend=GPU)
    for group in plan.groups:
        if any(not isinstance(size, int) for buffer in group.uses.read for size in buffer.shape):
            assert blocks(plan, group, 10**6) >= H100.multiprocessors


def tiling_on(card, m, n, k):
    a, b = (forno.shared(outline(*shape)) for shape in ((m, k), (k, n)))
    plan = plan_of(forno.function([], a @ b), backend=replace(GPU, card=card))
    [tiling] = schedules_of(plan, BlockTiling)
    return tiling, plan.emitted(plan.groups[0])


@pytest.mark.parametrize(("card", "method"), [(A100, "tf32x3"), (H100, "tf32x3"), (RTX_4090, "fma")])
def test_a_large_matmul_uses_the_faster_units_of_the_card(card, method):
    tiling, kernel = tiling_on(card, 2048, 2048, 2048)
    assert tiling.method == method
    assert kernel.shared_bytes <= shared_bytes_per_block(card)


@pytest.mark.parametrize("card", [A100, H100])
def test_a_matmul_leaves_no_nearly_empty_second_wave(card):
    _, kernel = tiling_on(card, 512, 512, 784)
    waves = kernel.blocks / card.multiprocessors
    assert waves / np.ceil(waves) > 0.7


def test_registers_and_shared_memory_limit_the_occupancy():
    assert [occupancy(H100, 256, *each) for each in ((32, 0), (158, 0), (32, 96 << 10))] == [8, 1, 2]


def recurrent_step(layer, units, device="cpu"):
    forno.seed(0)
    x = T.ftensor3()
    net = layer(layers.InputLayer((None, None, 8), x), units, only_return_final=True)
    loss, params = T.sqr(layers.get_output(net)).sum(), layers.get_all_params(net, trainable=True)
    return forno.function([x], [loss, *forno.grad(loss, params)], device=device)


@pytest.mark.parametrize("card", [A100, H100, RTX_4090])
def test_an_lstm_runs_as_two_persistent_kernels(card):
    plan = plan_of(recurrent_step(layers.LSTMLayer, 128), outline(32, 64, 8), backend=replace(GPU, card=card))
    forward, backward = (group for group in plan.groups if group.within)
    for group in forward, backward:
        [gates] = (phase for phase in group.phases if phase.nest.is_matmul)
        assert group.loop and len(gates.nest.reductions) == 4
        assert len(gates.resident) == (3 if card is RTX_4090 else 4)
        assert plan.emitted(group).shared_bytes <= shared_bytes_per_block(card)


def test_a_recurrence_whose_weights_do_not_fit_shares_each_step_among_blocks():
    plan = plan_of(recurrent_step(layers.LSTMLayer, 1024), outline(32, 64, 8), backend=GPU)
    assert not any(group.loop for group in plan.groups)


@pytest.mark.parametrize(("layer", "units"), [(layers.LSTMLayer, 120), (layers.GRULayer, 70)])
def test_resident_weights_give_the_numbers_of_the_cpu(layer, units, device):
    x, step = np.random.default_rng(0).normal(size=(2, 3, 8)).astype("float32"), recurrent_step(layer, units, device)
    plan = plan_of(step, x, backend=GPU)
    residences = {each for group in plan.groups for phase in group.phases for each in phase.resident.values()}
    assert "registers" in residences and ("shared memory" in residences or layer is layers.GRULayer)
    for got, wanted in zip(step(x), recurrent_step(layer, units)(x), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 2e-6 * abs(wanted).max())
