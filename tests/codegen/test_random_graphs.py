"""A short run of the random programs, and proof that the comparison can fail."""

import pytest
from random_graphs import T, argument, compare
from random_graphs.generator import generate
from random_graphs.programs import shrunk

from forno.dsl.primitives import Identity


@pytest.mark.parametrize("seed", range(24))
def test_program(seed):
    program = generate(seed)
    print(program)
    program.run()


def test_a_small_error_is_found(monkeypatch):
    factors = iter([1 + 2**-16, 1.0])  # for the compiler, and then for the reference
    monkeypatch.setattr(Identity, "expand", lambda self, x: x * next(factors))
    with pytest.raises(AssertionError, match="output 0 differs at 15 of"):
        compare([+argument("float32", ("n", 3))])


def test_shrinking_keeps_only_the_cause():
    program = next(each for each in map(generate, range(100)) if "nnet.pool" in str(each) and each.updates)
    _, *lines, last = str(shrunk(program, lambda each: "nnet.pool" in str(each))).splitlines()
    assert len(lines) == 2
    assert "updates" not in last


def test_an_empty_part_of_one_element():
    x, y = argument("float32", ("n",)), argument("float32", ())
    compare([T.inc_subtensor(x[:-1], y), T.roll(x, 1)], calls=[{"n": 1}, {"n": 0}])
