"""Free sizes need few programs, and `prepare` compiles them ahead."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers


def pooled(declared=False, device=None):
    tokens, mask = T.ftensor3("tokens"), T.fmatrix("mask")
    if declared:
        layers.InputLayer((None, None, 3), tokens), layers.InputLayer((None, None), mask)
    return forno.function([tokens, mask], (tokens * mask[:, :, None]).sum(1), device=device)


def check(function, batch, length):
    rng = np.random.default_rng(0)
    tokens, mask = (rng.integers(9, size=shape).astype("f") for shape in ((batch, length, 3), (batch, length)))
    np.testing.assert_array_equal(function(tokens, mask), (tokens * mask[:, :, None]).sum(1))


@pytest.mark.cpu
def test_one_program_takes_all_the_lengths_of_a_batch():
    function = pooled(declared=True)
    for length in 7, 1, 2, 64, 300, 5000:
        check(function, 4, length)
    assert function.compile_count == 1


@pytest.mark.cpu
def test_a_size_that_follows_from_a_length_needs_no_programs_of_its_own():
    x, positions = layers.InputLayer((None, None)).input_var, np.arange(512.0)
    function = forno.function([x], x + forno.shared(positions)[: x.shape[1]])
    for length in 7, 2, 300, 512:
        np.testing.assert_array_equal(function(np.zeros((3, length)))[2], positions[:length])
    assert function.compile_count == 1


@pytest.mark.cpu
def test_two_programs_take_all_the_lengths_of_one_sample():
    function = pooled(declared=True)
    for length in 7, 2, 30, 300, 5000:
        check(function, 1, length)
    assert function.compile_count == 2


@pytest.mark.parametrize("device", [None, "cuda-emulator"])
def test_no_call_within_the_ranges_compiles(device):
    function, batches, lengths = pooled(device=device), range(1, 9), range(2, 20)
    function.prepare((batches, lengths, 3), mask=(batches, lengths))
    assert (count := function.compile_count) == 2
    function.prepare((batches, lengths, 3), (batches, lengths))
    for batch, length in [(1, 2), (1, 19), (2, 2), (8, 19)]:
        check(function, batch, length)
    assert function.compile_count == count


def test_a_program_for_one_shape_does_not_count_for_a_range():
    function = pooled()
    check(function, 4, 5)
    function.prepare((4, range(2, 9), 3), (4, range(2, 9)))
    count = function.compile_count
    check(function, 4, 6)
    assert function.compile_count == count == 2


def test_ranges_too_large_to_list_are_sampled():
    function, sizes = pooled(), range(2, 10**7)
    function.prepare((sizes, sizes, 3), (sizes, sizes))
    count = function.compile_count
    for batch, length in [(2, 2), (3, 1000), (70, 2), (2000, 9)]:
        check(function, batch, length)
    assert function.compile_count == count


def test_integers_are_covered_and_nothing_is_updated():
    x, stop, rate, calls = T.vector("x"), T.lscalar("stop"), T.scalar("rate"), forno.shared(0)
    function = forno.function([x, stop, forno.In(rate, value=2)], x[:stop].sum() * rate, updates={calls: calls + 1})
    function.prepare((20,), range(21))
    count = function.compile_count
    assert calls.get_value() == 0
    assert [function(np.ones(20), each) for each in range(21)] == list(range(0, 42, 2))
    assert function.compile_count == count


def test_sizes_that_the_graph_refuses_are_passed_over():
    x = T.ftensor3("x")
    function = forno.function([x], T.nnet.convolve(x, np.ones((1, 1, 5), "f")))
    function.prepare((1, 1, range(1, 12)))
    count = function.compile_count
    assert [function(np.ones((1, 1, length))).shape[2] for length in range(5, 12)] == list(range(1, 8))
    assert function.compile_count == count


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ([(2, 3), (2, 3)], TypeError, "'tokens' must be a tuple of 3"),
        ([(2, None, 3), (2, 3)], TypeError, "an integer or a range, not None"),
        ([(2, range(0), 3), (2, 3)], ValueError, "must lie between"),
        ([(2, -1, 3), (2, 3)], ValueError, "must lie between"),
        ([(2, 3, 3)], TypeError, "no value for"),
        ([(range(2, 5), 3, 3), (range(6, 9), 3)], forno.ShapeError, "no call fits"),
        ([(2, 3, 3), (2, 4)], forno.ShapeError, "3.*4"),
    ],
)
def test_bad_ranges_are_refused(shapes, error, message):
    function = pooled()
    with pytest.raises(error, match=message):
        function.prepare(*shapes)
    assert function.compile_count == 0


def test_a_shape_that_depends_on_values_is_refused():
    x = T.vector("x")
    with pytest.raises(ValueError, match="depends on a tensor's values"):
        forno.function([x], x[x > 0]).prepare((range(1, 9),))
