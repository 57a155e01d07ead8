"""A loop has the values and derivatives of its steps written out: as built, as rewritten, and as compiled."""

from itertools import product

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.graph.scan.optimise import optimise_loops
from forno.dsl.evaluate import evaluate
from forno.dsl.stability import stabilise
from forno.gradient import Rop, hessian, jacobian, verify_grad
from tests.dsl.scan.loop_models import MODELS, cost_of, looped, operands, unrolled
from tests.dsl.scan.random_steps import random_model
from tests.support.marks import slow_except


def derivatives(name, loop, inputs, order):
    results = latest = (MODELS[name] if name in MODELS else random_model(name))(loop, *inputs)
    for _ in range(order):
        latest = forno.grad(cost_of(latest), inputs, disconnected_inputs="ignore")
        results = results + latest
    return results


def assert_same(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        assert np.isfinite(other).all()
        np.testing.assert_allclose(one, other, rtol=1e-8, atol=1e-9, strict=True)


# A clipped gradient is no derivative, so what a second one gives depends on where its parts are added up.
@pytest.mark.parametrize(
    ("name", "order"),
    [
        pytest.param(name, order, marks=pytest.mark.slow if order == 2 else ())
        for name, order in product([*MODELS, *range(15), 184], range(3))
        if (name, order) != ("clipped", 2)
    ],
)
def test_as_built_and_as_rewritten(name, order):
    values = operands()
    wanted = evaluate(stabilise(derivatives(name, unrolled, list(values), order)), values)
    roots = stabilise(derivatives(name, looped, list(values), order))
    assert_same(evaluate(roots, values), wanted)
    assert_same(evaluate(roots := optimise_loops(roots), values), wanted)
    if order == 1:  # a function that is cut in two rewrites its loops again
        assert_same(evaluate(optimise_loops(roots), values), wanted)


@pytest.mark.parametrize(
    "name",
    slow_except(["sliced_gates"], ["sliced_gates", "softmax_head", "totals", "lookups", "swapped_states", "nested"]),
)
def test_as_compiled(name):
    values = operands()
    wanted = evaluate(stabilise(derivatives(name, unrolled, list(values), 1)), values)
    assert_same(forno.function(list(values), derivatives(name, looped, list(values), 1))(*values.values()), wanted)


@pytest.mark.parametrize(
    "derive",
    [
        lambda y, x, h, U, V, b: jacobian(y[-1], [b, h]),
        lambda y, x, h, U, V, b: hessian(cost_of([y]), [b]),
        lambda y, x, h, U, V, b: [Rop(y, [V, x], [U, x])],
    ],
    ids=["jacobian", "hessian", "Rop"],
)
def test_other_derivatives(derive):
    values = operands()
    got, wanted = (derive(*MODELS["plain"](loop, *values), *values) for loop in (looped, unrolled))
    assert_same(evaluate(optimise_loops(got), values), evaluate(wanted, values))


def test_through_taps_and_backwards():
    def function(x, start):
        def step(before, after, oldest, newest):
            return T.sin(before * oldest + after - newest)

        sequence, output = {"input": x, "taps": [-1, 1]}, {"initial": start, "taps": [-3, -1]}
        return forno.scan(step, sequence, output, go_backwards=True)[0]

    verify_grad(function, [np.linspace(-1, 1, 7), [0.1, 0.5, -0.3]])


def test_through_a_loop_that_stops():
    x, w = T.vector(), T.scalar()
    totals, _ = forno.scan(lambda x, total: (total * w + x, forno.until(total * w + x > 5)), x, T.zeros(()))
    slopes = forno.function([x, w], forno.grad(totals[-1], [x, w]))
    assert_same(slopes(np.ones(6), 2), [np.array([4.0, 2, 1, 0, 0, 0]), np.array(5.0)])
    assert_same(slopes(np.ones(2), 2), [np.array([2.0, 1]), np.array(1.0)])


@pytest.mark.parametrize(("limit", "wanted"), [(2, [0, 0, 2, 1]), (3, [8, 4, 2, 1]), (9, [8, 4, 2, 1])])
def test_a_truncated_gradient_reaches_the_start_only_through_all_steps(limit, wanted):
    x, start = T.vector(), T.scalar()
    states, _ = forno.scan(lambda x, h: 2 * h + x, x, start, truncate_gradient=limit)
    slopes = evaluate(forno.grad(states[-1], [start, x]), {x: np.ones(3), start: np.ones(())})
    np.testing.assert_array_equal(np.hstack(slopes), wanted)


def test_through_updates_and_the_noise_of_the_forward_pass():
    total, streams, x = forno.shared(1.0), forno.random.RandomStreams(1), T.vector()
    noise, updates = forno.scan(lambda x: ((draw := streams.normal(())), {total: 2 * total + draw * x}), x)
    draws, slopes, start = forno.function([x], [noise, *forno.grad(updates[total], [x, total])])(np.ones(3))
    assert_same([slopes, start], [draws * [4, 2, 1], np.array(8.0)])


def test_for_an_outer_expression_that_the_step_reads():
    x, w = T.vector(), T.scalar()
    odds = T.sigmoid(w)
    cost = forno.map(lambda x: x * T.log(odds), x)[0].sum()
    assert forno.grad(cost, odds).eval({x: [1, 2], w: 0}) == 6


def test_an_empty_loop_passes_the_gradient_to_its_start():
    values = operands()
    x, h, U, V, _ = values
    final, _ = forno.reduce(lambda x, h: T.tanh(x @ U + h @ V), x[:0], h)
    slopes = evaluate(optimise_loops(forno.grad(final.sum(), [h, U, x])), values)
    assert_same(slopes, [np.ones_like(values[h]), np.zeros_like(values[U]), np.zeros_like(values[x])])
