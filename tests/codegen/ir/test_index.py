"""The index algebra against Python's integers, on seeded random formulas."""

import operator
import random

import pytest

from forno.codegen.ir.index import (
    AxisRole,
    Loop,
    Quotient,
    Symbol,
    as_loop,
    axis_role,
    bounds,
    ceiling,
    evaluate,
    floor_divide,
    never_above,
    print_size,
    size_hint,
    split_multiples,
    substitute,
)

SEEDS = range(4)
FORMULAS, POINTS = 150, 8

N, M, OFFSET = Symbol("n", 1, 12, 8), Symbol("m", 2, 5, 3), Symbol("offset", -6, 6)
LOOPS = Loop(N.index), Loop(M.index), Loop(4), Loop(6)
ATOMS = (N, M, OFFSET, *LOOPS)
n, m, (i, j, k, _) = N.index, M.index, (loop.index for loop in LOOPS)


def formula(rng, depth=3):
    """A function that takes a value for each atom, be it a polynomial or an integer."""
    if depth == 0 or rng.random() < 0.15:
        atom, constant = rng.choice(ATOMS), rng.randint(-4, 9)
        return (lambda values: values[atom]) if rng.random() < 0.75 else (lambda values: constant)
    op = rng.choice([operator.add, operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, ceiling])
    left, right = formula(rng, depth - 1), formula(rng, depth - 1)
    if op in (operator.floordiv, operator.mod, ceiling):
        return divided(op, left, rng.choice([1, 2, 3, 4, 6, 8, 12]), rng.choice([None, None, N, M]), rng.random() < 0.1)
    factor = rng.choice([1, 1, 2, 4, 6])
    return lambda values: op(factor * left(values), right(values))


def divided(op, numerator, factor, symbol, is_sum):
    return lambda values: op(numerator(values), factor * values.get(symbol, 1) + is_sum)


def point(rng):
    """Values within the atoms' ranges, and often at their ends."""

    def between(low, high):
        return rng.choice([low, high, rng.randint(low, high)])

    values = {symbol: between(symbol.low, symbol.high) for symbol in (N, M, OFFSET)}
    return values | {loop: between(0, value(loop.extent, values) - 1) for loop in LOOPS}


def value(size, values):
    def of(atom):
        return (
            operator.floordiv(*(value(x, values) for x in atom.parts)) if isinstance(atom, Quotient) else values[atom]
        )

    return evaluate(size, of)


def samples(seed):
    """Polynomials, each with some points and what Python's integers give there."""
    rng = random.Random(seed)
    for _ in range(FORMULAS):
        compute = formula(rng)
        points = [point(rng) for _ in range(POINTS)]
        yield compute({atom: atom.index for atom in ATOMS}), [(values, compute(values)) for values in points]


@pytest.mark.parametrize("seed", SEEDS)
def test_simplified_formulas_keep_their_values_and_stay_within_their_bounds(seed):
    for size, points in samples(seed):
        low, high = bounds(size)
        for values, wanted in points:
            assert value(size, values) == wanted, size
            assert low <= wanted <= high, size


@pytest.mark.parametrize("seed", SEEDS)
def test_substituting_in_two_steps_gives_the_value(seed):
    for size, [(values, wanted), *_] in samples(seed):
        counters = {loop: values[loop] for loop in LOOPS}
        assert substitute(substitute(size, counters), values) == wanted, size


@pytest.mark.parametrize("seed", SEEDS)
def test_the_text_is_python_for_the_value(seed):
    for size, [(values, wanted), *_] in samples(seed):
        assert eval(print_size(size, repr), {repr(atom): values[atom] for atom in ATOMS}) == wanted, size


@pytest.mark.parametrize("seed", SEEDS)
def test_a_proved_inequality_holds(seed):
    proved = 0
    for size, points in samples(seed):
        for limit in (0, 5, n - 1, n * m - 1, 4 * n, i, j + k):
            for low, high in (size, limit), (limit, size):
                if never_above(low, high):
                    proved += 1
                    assert all(value(low, values) <= value(high, values) for values, _ in points), (low, high)
    assert proved > FORMULAS


@pytest.mark.parametrize("seed", SEEDS)
def test_multiples_and_the_rest_make_the_whole(seed):
    for size, _ in samples(seed):
        for divisor in (2, n, 3 * m, n + 1):
            whole, rest = split_multiples(size, divisor)
            assert whole * divisor + rest == size


def test_equal_polynomials_are_one_key():
    assert {(n + 1) * (n - 1): "found"}[n * n - 1] == "found"
    assert (i + 1) // 3 == (1 + i) // 3
    assert type(n + 2 - n) is int


def test_taking_an_index_apart_and_putting_it_together_cancels():
    assert i // 5 * 5 + i % 5 == i
    assert ((i * m + j) // m, (i * m + j) % m) == (i, j)
    assert (i * 4 + k) // 12 == i // 3
    assert i // 2 // 3 == i // 6


def test_a_counter_is_below_its_own_extent_only():
    assert never_above(i, n - 1)
    assert never_above(i * m + j, n * m - 1)
    assert not never_above(i, n - 2)
    assert not never_above(i, m - 1)


def test_dividing_by_the_extent_of_an_empty_loop_gives_zero():
    assert floor_divide(i, 0) == substitute(i // m, {M: 0}) == 0


def test_hints_take_symbols_at_their_usual_values_and_counters_at_zero():
    assert size_hint(ceiling(n * m, 5) + i) == 5


def test_only_a_bare_counter_is_a_loop():
    assert [as_loop(size) for size in (i, i + 1, 2 * i, n, 0)] == [LOOPS[0], None, None, None, None]


def test_a_formula_of_sizes_with_roles_counts_as_a_batch():
    steps = Symbol("steps", 0, role=AxisRole.SEQUENCE).index
    assert [axis_role(size) for size in (steps, steps * 4, n, 4)] == [AxisRole.SEQUENCE, AxisRole.BATCH, None, None]
