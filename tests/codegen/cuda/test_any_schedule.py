"""Estimates choose among schedules, and must matter to speed alone. Here chance chooses."""

import random
from dataclasses import replace

import pytest

import forno
from forno.codegen import cache
from forno.codegen.cuda.schedule import threads, tiling
from tests.random_graphs.generator import generate
from tests.support.marks import slow_except


def choose_at_random(patch, seed):
    rng = random.Random(seed)

    def shuffled(schedules, most):
        def bearable(*arguments):
            found = list(schedules(*arguments))
            slowest = 20 * min((each.cycles for each in found), default=0)
            return [replace(each, cycles=rng.uniform(0, most)) for each in found if each.cycles <= slowest]

        return bearable

    patch.setattr(threads, "mappings", shuffled(threads.mappings, rng.choice([1e3, 1e5])))
    patch.setattr(tiling, "tilings", shuffled(tiling.tilings, 1))
    patch.setattr(cache, "load", lambda key: None)
    patch.setattr(cache, "store", lambda key, data: None)


# Seed 15 makes a program for blocking that takes minutes on the emulator; seed 7 is a quicker one.
@pytest.mark.parametrize("seed", slow_except(range(1, 7), [*range(15), *range(16, 20)]))
def test_a_random_program(seed, monkeypatch):
    monkeypatch.setattr(forno.config, "device", "cuda-emulator")
    choose_at_random(monkeypatch, seed)
    print(program := generate(seed))
    program.run()
