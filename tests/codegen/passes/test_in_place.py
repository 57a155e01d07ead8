"""Variables and the states of loops that are overwritten in part, and read in the same call."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.ir.index import product, size_hint
from forno.codegen.passes.lower import lower
from tests.random_graphs import argument, compare, variable
from tests.support.plans import GPU, all_nests, cpu, graph_for, plan_for

CAPACITY = 1001  # no other size in these graphs is a multiple of it
DEVICES = ["cpu", "cuda-emulator"]

p = argument("int32", (), 1, below=90)
p.name = "p"

WRITES = {
    "an index": lambda x: x[p],
    "an index on the last axis": lambda x: x[:, :, p],
    "a slice": lambda x: x[:, p : p + 2],
    "a slice of one on the last axis": lambda x: x[..., p : p + 1],
    "an integer and an index": lambda x: x[1, :, p],
    "an integer and a slice": lambda x: x[1, p : p + 3],
    "a reversed slice": lambda x: x[5:1:-2],
    "an index for each row": lambda x: x[T.arange(2), p + T.arange(2)],
}
LONG_AXES = dict(zip(WRITES, [0, 2, 1, 2, 2, 1, 0, 1], strict=True))


def attending(name, change=T.set_subtensor):
    """The outputs and updates of a call that writes to a cache, and multiplies by the part that is filled."""
    axis = LONG_AXES[name]
    keys = variable("float32", [CAPACITY if each == axis else 2 + each for each in range(3)])
    part = WRITES[name](keys)
    written = change(part, T.tanh(argument("float32", (), 2)) + T.zeros_like(part))
    filled = T.moveaxis(written, axis, 1)[:, : p + 1]
    return [T.nnet.softmax(filled @ variable("float32", (3 if axis == 2 else 4,), 3), -1)], {keys: written}


def whole_passes(nests):
    """The nests that go over the whole capacity."""
    counts = {nest: size_hint(product(loop.extent for loop in (*nest.loops, *nest.inner_loops))) for nest in nests}
    return [nest for nest, count in counts.items() if count and count % CAPACITY == 0]


@pytest.mark.parametrize("backend", [cpu(2), GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("change", [T.set_subtensor, T.inc_subtensor])
@pytest.mark.parametrize("name", WRITES)
def test_no_nest_goes_over_the_whole_cache(name, change, backend):
    nests = all_nests(plan_for(*attending(name, change), backend=backend))
    assert not whole_passes(nests)
    assert sum(nest.can_be_undone for nest in nests) == sum(nest.undoes for nest in nests) == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", WRITES)
def test_values(name, device, monkeypatch):
    monkeypatch.setattr(forno.config, "device", device)
    change = T.inc_subtensor if len(name) % 2 else T.set_subtensor
    compare(*attending(name, change), calls=[{"n": 1}, {"n": 2}, {"n": 3, "bad": 1}])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("part", [lambda x, at: x[:, at], lambda x, at: x[:, at : at + 1]], ids=["index", "slice"])
def test_one_program_takes_all_positions(part, device):
    keys, position = forno.shared(np.zeros((2, 2000), "int32")), forno.shared(0)
    written = T.set_subtensor(part(keys, position), position + 1)
    updates = {keys: written, position: position + 1}
    f = forno.function([], written[:, : position + 1].sum(), updates=updates, device=device)
    assert [f() for _ in range(4)] == [2, 6, 12, 20]
    for start in 40, 200, 1999:
        before = keys.get_value().sum()
        position.set_value(start)
        assert f() == before + 2 * (start + 1)
    assert f.compile_count == 1


def test_a_change_that_nothing_reads_waits_for_the_end_of_the_call():
    keys = variable("float32", (3, CAPACITY))
    nests = lower(graph_for([keys[:, p]], {keys: T.set_subtensor(keys[:, p : p + 2], 1)})).nests
    assert not whole_passes(nests)
    assert [(nest.commits, nest.undoes) for nest in nests if nest.updates_in_place] == [(True, False)]


def test_a_choice_that_only_looks_like_a_change_is_left_alone():
    keys = variable("float32", (CAPACITY,))
    mask, padded, _ = T.set_subtensor(keys[2:5], 1).inputs
    other_mask = T.set_subtensor(keys[3:6], 1).inputs[0]
    assert not whole_passes(lower(graph_for([], {keys: T.switch(mask, padded, keys)})).nests)
    compare([], {keys: T.switch(other_mask, padded, keys)})


def test_a_transposed_variable_is_not_overwritten():
    square = variable("float32", (4, 4))
    compare([], {square: T.set_subtensor(square[p % 4], 1).T})


def test_a_late_reader_of_the_old_value_gets_a_copy_of_its_part():
    keys = variable("float32", (CAPACITY, 4))
    written = T.set_subtensor(keys[p], 1)
    step = [keys[p] - written[: p + 1].sum(0)], {keys: written}
    assert not whole_passes(lower(graph_for(*step)).nests)
    compare(*step)


def test_readers_of_several_versions_of_two_variables():
    a, b = variable("float32", (100, 100)), variable("float32", (100, 100), 1)
    first = T.set_subtensor(a[:, p], b[p])
    new_a, new_b = T.inc_subtensor(first[p], first[:, p]), T.inc_subtensor(b[p : p + 2], a[0])
    compare([a @ new_b, b @ new_a, first - a, a.T @ first.T], {a: new_a, b: new_b}, threads=2)


@pytest.mark.parametrize("device", DEVICES)
def test_a_bad_index_undoes_just_the_writes_before_it(device):
    keys, i, j, k = forno.shared(np.zeros((4, 2), "int32")), T.iscalar(), T.iscalar(), T.iscalar()
    first = T.set_subtensor(keys[i], 1)
    second = T.inc_subtensor(first[first.sum() + j], 2)
    f = forno.function([i, j, k], second[second.max() + k], updates={keys: second}, device=device)
    for arguments in (9, 0, 0), (1, 9, 0), (1, -1, 9), (2, 9, 0):
        with pytest.raises(IndexError):
            f(*arguments)
        assert not keys.get_value().any()
    assert f(1, -1, -2).tolist() == [3, 3]
    assert keys.get_value().tolist() == [[0, 0], [3, 3], [0, 0], [0, 0]]


def recurrence(width):
    """A loop that writes a row of its cache for each sample, and reads an earlier row."""

    def step(i, h, cache):
        cache = T.set_subtensor(cache[:, i], h)
        return T.tanh(cache[:, i // 2] + h), cache

    x = argument("float32", ("n", width))
    (states, caches), _ = forno.scan(step, T.arange(9), [x, T.zeros((x.shape[0], CAPACITY, width))])
    return [states, caches[-1]]


@pytest.mark.parametrize("backend", [cpu(2), GPU], ids=["cpu", "gpu"])
def test_no_step_of_a_loop_goes_over_its_whole_cache(backend):
    steps = [nest for nest in all_nests(plan_for(recurrence(16), backend=backend)) if nest.within]
    assert any(nest.updates_in_place for nest in steps)
    assert not whole_passes(steps)


@pytest.mark.parametrize("device", DEVICES)
def test_the_values_of_a_loop(device, monkeypatch):
    monkeypatch.setattr(forno.config, "device", device)
    compare(recurrence(16), threads=2)


@pytest.mark.cpu
def test_a_package_with_a_cache_and_a_branch():
    keys, rows = variable("float32", (100, 4)), argument("int32", (3,), 2, below=100)
    written = T.set_subtensor(keys[p], 1)
    output = forno.ifelse(p < 1000, written[rows] @ written[: p + 1].sum(0), T.zeros((3,)))
    compare([output], {keys: written}, [{"n": 1}, {"n": 2, "bad": 2}, {"n": 3}], package=True)


@pytest.mark.parametrize("waiting", ["first state", "sequence"])
def test_a_loop_that_waits_for_an_overwritten_variable_stays_between_its_first_state_and_its_readers(waiting):
    table, row = forno.shared(np.arange(12.0).reshape(3, 4)), T.lscalar()
    written = T.set_subtensor(table[row], -1)
    first, values = (written[0], T.arange(3.0)) if waiting == "first state" else (T.arange(4.0), written[:, 0])
    states, _ = forno.scan(lambda value, state: T.set_subtensor(state[1], value), values, first.astype("float64"))
    outputs = [states[-1] * 2, states.sum(0)]
    wanted = [each.eval({row: 2}) for each in outputs]
    for got, right in zip(forno.function([row], outputs, updates={table: written})(2), wanted, strict=True):
        np.testing.assert_array_equal(got, right)
