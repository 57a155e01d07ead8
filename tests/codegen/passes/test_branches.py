"""`ifelse` runs only the branch that it takes."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import ifelse
from forno.codegen.ir.loops import Conditional
from tests.random_graphs import argument, compare, grad, variable
from tests.support.plans import GPU, all_nests, cpu, descent, ops_of, plan_for

x, flag = argument("float32", ("n", 24)), argument("float32", (), 1)
v, w = variable("float32", (24, 24), 2), variable("float32", (24, 24), 3)
CALLS = [{"n": n} for n in range(2, 8)]  # each has another flag

backends = pytest.mark.parametrize("backend", [cpu(2), GPU], ids=["cpu", "gpu"])


@pytest.fixture(params=["cpu", "cuda-emulator"])
def device(request, monkeypatch):
    monkeypatch.setattr(forno.config, "device", request.param)


def sides(nest):
    return tuple(loop.holds for loop in nest.within if isinstance(loop, Conditional))


def matmul_sides(outputs, updates=(), backend=None):
    """For each matmul, the sides of the branches around it."""
    nests = all_nests(plan_for(outputs, updates, backend=backend))
    return sorted(sides(nest) for nest in nests for _ in range(ops_of(nest)["dot"]))


def two_networks(x):
    return ifelse(flag > 0, T.nnet.relu(x @ v) @ v, T.tanh(x @ w))


@backends
def test_each_matmul_lies_in_its_branch(backend):
    assert matmul_sides([two_networks(x)], backend=backend) == [(False,), (True,), (True,)]


@backends
def test_so_does_each_matmul_of_the_gradient(backend):
    loss = T.sin(two_networks(x)).sum()
    assert matmul_sides([loss], descent(loss, [v, w]), backend) == [(False,)] * 2 + [(True,)] * 5


def test_what_both_branches_need_is_computed_once():
    hidden = x @ v
    assert matmul_sides([ifelse(flag > 0, hidden @ w, -hidden)]) == [(), (True,)]


def test_a_matmul_and_its_epilogue_write_the_result():
    plan = plan_for([ifelse(flag > 0, T.tanh(x @ v), x)])
    [matmul] = (nest for nest in all_nests(plan) if nest.is_matmul)
    assert [access.buffer.kind for access in matmul.writes] == ["result"]


def test_a_choice_between_cheap_values_is_one_elementwise_nest():
    [nest] = all_nests(plan_for([T.exp(ifelse(flag > 0, x, -x))]))
    assert not nest.within


def nested():
    inner = ifelse((x @ v).sum() > 0, T.nnet.relu(x @ w) @ w, x)
    return T.sin(ifelse(flag > 0, inner, x * 2)).sum()


def test_the_condition_of_an_inner_choice_lies_in_the_outer_branch():
    loss = nested()
    assert set(matmul_sides([loss, grad(loss, x), grad(loss, w)])) == {(True,), (True, True)}


def in_a_loop(condition):
    def step(row, h):
        return T.tanh(ifelse(condition(row), T.tanh(h @ v + row @ w), h + row))

    states, _ = forno.scan(step, x, T.zeros((24,)))
    loss = T.sin(states).sum()
    return [loss, grad(loss, v), grad(loss, w)]


CONDITIONS = pytest.mark.parametrize("condition", [lambda row: row[0] > 0, lambda row: flag > 0], ids=["step", "call"])


@CONDITIONS
def test_no_matmul_is_moved_out_of_a_branch_in_a_loop(condition):
    assert set(matmul_sides(in_a_loop(condition))) == {(True,)}


@CONDITIONS
def test_matmuls_still_move_out_of_a_loop_past_cheap_choices(condition):
    def step(row, h):
        h = T.tanh(h + ifelse(condition(row), row * 2, row) @ v)
        return h, ifelse(condition(row), h, -h) @ w

    outputs = forno.scan(step, x, [T.zeros((24,)), None])[0]
    assert [nest.repeats for nest in all_nests(plan_for(outputs)) if nest.is_matmul] == [False, False]
    compare(outputs, calls=CALLS[:3])


def around_loops():
    first, second = (forno.map(lambda row, u=u: T.tanh(row @ u), x)[0] for u in (v, w))
    loss = T.sin(ifelse(flag > 0, first, second)).sum()
    return [loss, grad(loss, v), grad(loss, w)]


def test_a_loop_lies_in_its_branch():
    assert set(matmul_sides(around_loops())) == {(False,), (True,)}


def test_values(device):
    loss = T.sin(two_networks(x)).sum() + nested()
    compare([loss], descent(loss, [v, w]), CALLS, threads=2)


@CONDITIONS
def test_values_with_loops(condition, device):
    compare([*in_a_loop(condition), *around_loops()], calls=CALLS[:4])


@pytest.mark.parametrize(
    "read",
    [
        lambda a, i: a[i],
        lambda a, i: a[5],
        lambda a, i: a[-6],
        lambda a, i: T.set_subtensor(a[5], 1).sum(),
        lambda a, i: forno.scan(lambda total: total + a[i], outputs_info=a.sum(), n_steps=2)[0][-1],
    ],
    ids=["index", "integer", "negative integer", "write", "in a loop"],
)
def test_an_index_is_checked_only_in_the_branch_that_is_taken(read, device):
    a, i, is_taken = T.vector(), T.iscalar(), T.iscalar()
    cost = ifelse(is_taken, read(a, i) ** 2, a.sum())
    outputs = [cost, forno.grad(cost, a)]
    f = forno.function([a, i, is_taken], outputs, on_unused_input="ignore")

    def reference(*values):
        return [each.eval(dict(zip((a, i, is_taken), values, strict=True))) for each in outputs]

    for call in f, reference:
        for short in [], [1, 2, 3]:
            assert [each.tolist() for each in call(short, 5, 0)] == [sum(short), [1] * len(short)]
            with pytest.raises(IndexError, match="out of range"):
                call(short, 5, 1)
    for got, wanted in zip(f(range(6), 5, 1), reference(range(6), 5, 1), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_a_condition_may_be_a_size_or_any_constant():
    a = T.vector()
    f = forno.function([a], [ifelse(a.shape[0], a.sum(), a[9]), ifelse(7, a.sum(), a[9]), ifelse(0, a[9], a.sum())])
    assert f([1, 2]) == [3, 3, 3]


def test_an_endless_loop_in_the_other_branch_does_not_begin(device):
    start, is_taken = T.scalar(), T.iscalar()
    halved, _ = forno.scan(lambda a: (a / 2, forno.until(a < 1)), outputs_info=start, n_steps=2**40)
    f = forno.function([start, is_taken], ifelse(is_taken, halved[-1], -1.0))
    assert (f(np.inf, 0), f(4, 1)) == (-1, 0.25)


def test_a_branch_may_index_past_the_end_beside_an_op_with_several_algorithms():
    x = T.vector("x")
    second = forno.function([x], forno.ifelse(x.shape[0] > 1, T.sort(x)[1], x.sum()))
    assert second([3]) == 3
