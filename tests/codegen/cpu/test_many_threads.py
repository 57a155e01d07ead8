"""Plans for 16 and 64 threads keep them busy, and give the reference's results."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers
from forno.codegen.cpu.backend import CpuBackend
from forno.codegen.cpu.host import guards
from forno.codegen.cpu.parallel import grids
from forno.tensor import nnet
from tests.random_graphs import argument, compare, variable
from tests.random_graphs.generator import generate
from tests.support.marks import slow_except
from tests.support.plans import cpu, descent, plan_for

pytestmark = pytest.mark.cpu

Call = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "scaling.py"))["Call"]


def transformer():
    net = layers.InputLayer((None, None, 512))
    net = layers.ElemwiseSumLayer([net, layers.MultiHeadAttentionLayer(layers.LayerNormLayer(net), 8)])
    hidden = layers.DenseLayer(layers.LayerNormLayer(net), 2048, num_leading_axes=2)
    net = layers.ElemwiseSumLayer([net, layers.DenseLayer(hidden, 512, num_leading_axes=2, nonlinearity=None)])
    return net, (500, 512)


def convnet():
    net = layers.InputLayer((None, 3, 224, 224))
    for filters, stride in (64, 2), (64, 1), (128, 2), (256, 2), (256, 1):
        net = layers.batch_norm(layers.Conv2DLayer(net, filters, 3, stride, pad=1))
    return layers.DenseLayer(layers.GlobalPoolLayer(net), 10), (3, 224, 224)


def shares(model, trains, batch, threads):
    net, shape = model()
    x, output = layers.get_all_layers(net)[0].input_var, layers.get_output(net, deterministic=not trains)
    if trains:
        loss = T.sqr(output).mean()
        function = forno.function(
            [x], loss, updates=forno.updates.adam(loss, layers.get_all_params(net, trainable=True))
        )
    else:
        function = forno.function([x], output)
    return Call(function, [np.broadcast_to(np.float32(0), (batch, *shape))], threads, "avx512").shares()


@pytest.mark.parametrize("threads", slow_except([64], [16, 64]))
@pytest.mark.parametrize(("trains", "batch"), [(False, 5), pytest.param(True, 24, marks=pytest.mark.slow)])
@pytest.mark.parametrize("model", [transformer, convnet])
def test_under_a_twentieth_of_the_threads_time_is_idle(model, trains, batch, threads):
    assert shares(model, trains, batch, threads).idle < 0.05


def test_without_grids_most_threads_would_wait(monkeypatch):
    monkeypatch.setattr(grids, "FEWEST_THREADS", 65)
    assert shares(convnet, False, 5, 64).idle > 0.5


def test_a_large_batch_and_two_threads_need_no_grid():
    outputs = [nnet.conv2d(argument("float32", ("n", 8, 40, 40)), variable("float32", (32, 8, 1, 1)))]
    for n, threads, has_grid in (5, 16, True), (5, 2, False), (1000, 16, False):
        assert any(kernel.grid for kernel in plan_for(outputs, n=n, backend=cpu(threads)).kernels) == has_grid


@pytest.fixture
def spreading_all(monkeypatch):
    """Work of any size is worth spreading, and worth all the threads."""
    monkeypatch.setattr(grids, "COST_WORTH_THREADS", 0)
    monkeypatch.setattr(guards, "COST_WORTH_THREADS", 0)
    monkeypatch.setattr(CpuBackend, "cache_key", lambda *_: None)


@pytest.mark.parametrize("threads", slow_except([16], [16, 64]))
def test_a_training_step_that_some_calls_spread(threads, spreading_all):
    x, filters = argument("float32", ("n", 3, 11, 13)), variable("float32", (37, 3, 2, 2), 1)
    weights = variable("float32", (37, 19), 2)
    hidden = nnet.conv2d(x, filters)
    loss = T.sqr(T.tanh(hidden - hidden.mean((0, 2, 3), keepdims=True)).mean((2, 3)) @ weights).mean()
    updates = descent(loss, [filters, weights])
    compare([loss], updates, [{"n": n} for n in (3, threads, threads + 1)], threads, fence=threads == 16)
    stages = plan_for([loss], updates, backend=cpu(threads, "")).stages
    assert any(stage.local and any(x.nests[0].split and len(x.grid) > 1 for x in stage.kernels) for stage in stages)


@pytest.mark.parametrize("seed", slow_except([200], range(200, 204)))
def test_a_random_program(seed, spreading_all):
    program = generate(seed)
    program.options["threads"] = (16, 64)[seed % 2]
    program.options.pop("package", None)
    print(program)
    program.run()
