"""Buffers share a slot of the arena only if they are never alive together."""

import itertools
import random

import pytest

from forno.codegen.ir.index import Symbol
from forno.codegen.ir.loops import Buffer, SequentialLoop
from forno.codegen.passes.memory import lifetimes, plan_arena

a, b, c, d = BUFFERS = [Buffer(name, "float32", (16,)) for name in "abcd"]
SIZES = dict.fromkeys(BUFFERS, 64)
CHAIN = [[a], [a, b], [b, c], [c, d]]


def scan():
    return SequentialLoop(Symbol("step", 0), 3, None)


def test_a_chain_alternates_between_two_slots():
    assert plan_arena(CHAIN, SIZES).slots == {a: 0, b: 1, c: 0, d: 1}


def test_a_slot_serves_only_its_own_size():
    n = Symbol("n", 1).index
    assert plan_arena([[a], [b], [c]], {a: 4 * n, b: 8 * n, c: n * 4}).slot_bytes == (4 * n, 8 * n)


def test_operands_get_no_slot():
    assert plan_arena(CHAIN, {b: 64}).slots == {b: 0}


def test_what_a_scan_touches_lives_for_all_of_it_and_no_longer():
    outer, inner, following = scan(), scan(), scan()
    uses = [((outer,), [a]), ((outer, inner), [b]), ((outer,), [c]), ((following,), [d])]
    slots = plan_arena(lifetimes(uses), SIZES).slots
    assert {slots[a], slots[b], slots[c]} == {0, 1, 2} >= {slots[d]}


@pytest.mark.parametrize("seed", range(5))
def test_random_lifetimes_never_overlap_in_a_slot_and_waste_none(seed):
    rng = random.Random(seed)
    sizes = {Buffer("t", "int8", ()): rng.choice([8, 16, 24]) for _ in range(60)}
    steps = [rng.choices(list(sizes)[start : start + 9], k=3) for start in range(55)]
    arena = plan_arena(steps, sizes)
    alive = [set().union(*steps[: now + 1]) & set().union(*steps[now:]) for now in range(len(steps))]
    for buffers in alive:
        assert all(arena.slots[one] != arena.slots[other] for one, other in itertools.combinations(buffers, 2))
        assert all(arena.slot_bytes[arena.slots[each]] == sizes[each] for each in buffers)
    for size in set(sizes.values()):
        assert arena.slot_bytes.count(size) == max(sum(sizes[x] == size for x in buffers) for buffers in alive)
