"""The cost model chooses among schedules, and must matter to speed alone. Here chance chooses."""

import random

import pytest

import forno.tensor as T
from forno.codegen.cpu.backend import CpuBackend
from forno.codegen.cpu.schedule import search
from tests.random_graphs import argument, compare, variable
from tests.random_graphs.generator import generate
from tests.support.marks import slow_except
from tests.support.plans import descent, plan_for

pytestmark = pytest.mark.cpu


def choose_at_random(patch, seed):
    """Each nest gets any of its options, and samples may or may not lie along the lanes."""
    rng, options = random.Random(seed), search._Scheduler._options

    def one_option(scheduler, nest):
        return [rng.choice(list(options(scheduler, nest)))]

    patch.setattr(search._Scheduler, "_options", one_option)
    patch.setattr(search, "BATCH_LANES_PENALTY", rng.choice([1e-9, 1e9]))
    patch.setattr(CpuBackend, "cache_key", lambda *_: None)


def training_step():
    x, filters = argument("float32", ("n", 3, 7, 6)), variable("float32", (9, 3, 3, 2), 1)
    weights = variable("float32", (315, 19), 2)
    loss = T.sqr(T.tanh(T.nnet.conv2d(x, filters, border_mode=(1, 0))).flatten(2) @ weights).mean()
    return [loss], descent(loss, [filters, weights])


def test_chance_does_choose():
    found = set()
    for seed in range(4):
        with pytest.MonkeyPatch.context() as patch:
            choose_at_random(patch, seed)
            found.add(tuple(map(str, plan_for(*training_step()).scheduled.schedules.values())))
    assert len(found) == 4


@pytest.mark.parametrize(("seed", "rows"), [(0, 5), (1, 71)])
def test_a_training_step(seed, rows, monkeypatch):
    choose_at_random(monkeypatch, seed)
    compare(*training_step(), [{"n": rows}], threads=2, fence=True)


@pytest.mark.parametrize("seed", slow_except([100], range(100, 112)))
def test_a_random_program(seed, monkeypatch):
    choose_at_random(monkeypatch, seed)
    print(program := generate(seed))
    program.run()
