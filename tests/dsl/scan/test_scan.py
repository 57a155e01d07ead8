"""What `scan` takes and gives, and what it refuses."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno import ShapeError, scan, until
from tests.support import ROOT


def test_the_manual_runs(capsys):
    page = (ROOT / "docs/scan.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out.startswith("(8, 8)\n1.41421356237")


def test_a_jacobian_row_by_row_through_another_loop():
    x = T.vector()
    y, _ = scan(lambda x, product: product * x, x, T.ones(()))
    rows, _ = scan(lambda i, y, x: forno.grad(y[i], x), T.arange(y.shape[0]), non_sequences=[y, x])
    assert_array_equal(forno.function([x], rows)([2, 3, 5]), [[1, 0, 0], [3, 2, 0], [15, 10, 6]])


def test_an_index_is_checked_at_each_step_that_runs_and_a_fault_changes_nothing():
    x, places, count = T.vector(), T.lvector(), forno.shared(0)
    seen, updates = scan(lambda place: (x[place], {count: count + 1}, until(x[place] > 1)), places)
    last = forno.function([x, places], seen[-1], updates=updates)
    assert last([1, 2], [0, 1, 99]) == 2
    with pytest.raises(IndexError, match="index 99 is out of range"):
        last([1, 2], [0, 99, 1])
    assert count.get_value() == 2


def test_the_length_changes_without_a_compile():
    x = T.matrix()
    sums = forno.function([x], scan(lambda row, total: total + row, x, T.zeros(x.shape[1:]))[0])
    for length in (5, 2, 19):
        rows = np.arange(length * 3.0).reshape(length, 3)
        assert_array_equal(sums(rows), rows.cumsum(0))
    assert sums.compile_count == 1
    assert sums(np.zeros((0, 3))).shape == (0, 3)


def test_taps_give_fibonacci():
    numbers, _ = scan(lambda a, b: a + b, outputs_info={"initial": np.array([0, 1]), "taps": [-2, -1]}, n_steps=6)
    assert_array_equal(numbers.eval(), [1, 2, 3, 5, 8, 13])


@pytest.mark.parametrize(
    ("taps", "backwards", "wanted"),
    [([-2], False, [[0, 1, 2]]), (1, False, [[1, 2, 3, 4]]), ([-1, 0], True, [[3, 2, 1, 0], [4, 3, 2, 1]])],
)
def test_taps_of_a_sequence(taps, backwards, wanted):
    seen, _ = scan(lambda *rows: rows, {"input": np.arange(5), "taps": taps}, go_backwards=backwards, return_list=True)
    assert_array_equal([each.eval() for each in seen], wanted)


@pytest.mark.parametrize(
    "returned",
    [
        lambda out, n: (out, {n: n + 1}, until(n >= 2)),
        lambda out, n: ([out], [(n, n + 1)], until(n >= 2)),
        lambda out, n: ({n: n + 1}, [out], until(n >= 2)),
    ],
)
def test_the_forms_of_a_result(returned):
    count = forno.shared(0)
    doubled, updates = scan(lambda: returned(count * 2, count), n_steps=10)
    assert_array_equal(doubled.eval(), [0, 2, 4])
    assert updates[count].eval() == 3


def test_a_step_with_updates_alone():
    count = forno.shared(1)
    nothing, updates = scan(lambda: {count: count * 2}, n_steps=10)
    forno.function([], [], updates=updates)()
    assert nothing is None
    assert count.get_value() == 1024


def test_newton_runs_until_it_has_converged():
    def improve(x, square):
        better = (x + square / x) / 2
        return better, until(abs(better - x) < 1e-12)

    def root(square):
        return scan(improve, None, square, square, n_steps=10**12)[0][-1]

    squares = T.vector()
    first, each = forno.function([squares], [root(squares[0]), forno.map(root, squares)[0]])([2, 1e6])
    assert_allclose([first, *each], [2**0.5, 2**0.5, 1000])


def test_draws_in_the_step_are_new_for_each_step_and_call_and_those_outside_stay():
    streams = forno.random.RandomStreams(0)
    outside = streams.uniform((3,))
    (inner, outer), _ = scan(lambda: [streams.uniform((3,)), outside], n_steps=4)
    draw = forno.function([], [inner, outer])
    inner, outer = np.stack([draw(), draw()], 1)
    assert len(np.unique(inner)) == inner.size
    assert len(np.unique(outer)) == 6
    assert_array_equal(outer[:, 0], outer[:, 3])


def test_draws_in_a_nested_step():
    streams = forno.random.RandomStreams(0)
    draws, _ = scan(lambda: scan(lambda: streams.uniform(()), n_steps=3)[0], n_steps=4)
    assert len(np.unique([draws.eval(), draws.eval()])) == 24


def test_batch_normalisation_in_a_step_gathers_statistics_at_each():
    norm = forno.layers.BatchNormLayer((None, 1), alpha=0.5)
    x = T.TensorType("float64", (False, False, True))()
    forno.map(norm.get_output_for, x)[0].eval({x: np.full((3, 16, 1), 8.0)})
    assert_array_equal(norm.mean.get_value(), [7])


def test_formulas_in_a_step_are_stable():
    logs, _ = forno.map(lambda x: T.log(T.ones_like(x) - T.sigmoid(x)), np.full((2, 2), 1000.0))
    assert_array_equal(logs.eval(), -1000)


def test_folds():
    digits = T.lvector()
    folds = [fold(lambda digit, n: 10 * n + digit, digits, np.int64(7))[0] for fold in (forno.foldl, forno.foldr)]
    assert [fold.eval({digits: [1, 2, 3]}) for fold in folds] == [7123, 7321]
    assert folds[0].eval({digits: np.zeros(0, "int64")}) == 7


def test_givens_and_pickles():
    x, scale = T.vector(), forno.shared(2.0)
    totals, _ = scan(lambda x, total: total * scale + x, x, T.zeros(()))
    function = forno.function([x], [totals, forno.grad(totals.sum(), x)], givens={scale: x[0]})
    assert_array_equal(pickle.loads(pickle.dumps(function))([3, 1]), [[3, 10], [4, 1]])


def test_a_loop_prints_briefly():
    x = T.vector("x")
    assert forno.pp(forno.map(T.exp, x)[0]) == "stack(scan(x, steps=x.shape[0]), index=0)"


def test_a_narrower_result_takes_the_dtype_of_its_state():
    states, _ = scan(lambda x, h: x, np.arange(3, dtype="int8"), np.float32(0))
    assert_array_equal(states.eval(), np.arange(3, dtype="float32"), strict=True)


X = T.dmatrix("x")


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: scan(lambda x, h: h + x, X, T.zeros(2, "float32")), ValueError, "is float64 after a step and float32"),
        (lambda: scan(lambda x, h: h + x, X, T.zeros(())), ValueError, "has 1 dimensions after a step and 0"),
        (lambda: scan(lambda x, h: [h, x], X, X[0]), ValueError, "outputs_info has 1 entries, but the step gives 2"),
        (lambda: scan(lambda h: h, outputs_info=X), ValueError, "needs sequences or n_steps"),
        (lambda: scan(lambda h: h, outputs_info=X, n_steps=2.5), ValueError, "n_steps must be an integer"),
        (lambda: scan(lambda h: h, outputs_info=X, n_steps=-1), ShapeError, "negative number of steps"),
        (lambda: scan(lambda x: x, X.sum()), TypeError, "a sequence needs an axis"),
        (lambda: scan(lambda x: x, {"inputs": X}), ValueError, "not 'inputs'"),
        (lambda: scan(lambda x, h: h, X, {"initial": X, "taps": [0]}), ValueError, "must be negative"),
        (lambda: scan(lambda x, h: h, X, {"taps": [-1]}), ValueError, "needs an initial value"),
        (lambda: scan(lambda x: x, X, truncate_gradient=0), ValueError, "or -1 for all, not 0"),
        (lambda: scan(lambda x: (x, until(x > 0)), X), TypeError, "until takes a scalar"),
        (lambda: scan(lambda x: (until(x[0] > 0), x), X), ValueError, "and last any until"),
        (lambda: scan(lambda x: (x, {X: X}), X), TypeError, "only a shared variable"),
        (lambda: scan(lambda x: x * forno.shared(1, "w"), X, strict=True), forno.MissingInputError, "reads w"),
    ],
)
def test_a_mistake_is_named_at_its_line(build, error, message):
    with pytest.raises(error, match=rf"test_scan\.py:\d+: .*{message}"):
        build()


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (
            lambda: scan(lambda h: T.concatenate([h, h]), None, X[0], n_steps=2),
            ShapeError,
            "2 before a step and 4 after",
        ),
        (lambda: scan(lambda x, h: h + x, X, T.zeros(1)), ShapeError, "a state must keep its shape"),
        (
            lambda: scan(lambda x, h: h + x, X, X[0], n_steps=4),
            ShapeError,
            "4 steps need more than a sequence of length 3",
        ),
        (lambda: scan(lambda x, h: h * h, X, X[0], n_steps=4), ShapeError, "more than a sequence has"),
        (lambda: scan(lambda x, h: T.tanh(x), X, X[0, 1:]), ShapeError, "change a state's shape"),
        (lambda: [scan(T.tanh, X, n_steps=4)[0].shape[0]], ShapeError, "a row of each sequence"),
        (lambda: scan(lambda x, y: y, [X[1:], X], n_steps=3), ShapeError, "a row for each step"),
        (lambda: scan(lambda x: T.topk(x, 3), X), ShapeError, "must not exceed the size of the axis"),
        (lambda: scan(lambda x: T.pad(x, (1 - x.shape[0], 1)), X), ShapeError, "no negative width"),
        (lambda: scan(lambda x: x @ X.T, X, n_steps=4), ShapeError, "a row for each step"),
        (lambda: scan(lambda h: h, None, {"initial": X, "taps": [-4]}, n_steps=1), IndexError, "with 4 rows"),
        (lambda: [scan(lambda x, h: h + x, X[:0], X[0])[0][-1]], IndexError, "out of range"),
        (lambda: scan(lambda i: X[:i].sum(), T.arange(3)), NotImplementedError, "can change from step to step"),
        (
            lambda: [forno.grad(scan(lambda x: x[x > 0].sum() * x, X)[0][-1].sum(), X)],
            NotImplementedError,
            "can change from step to step",
        ),
        (
            lambda: scan(lambda i: scan(lambda x: x[:i].sum(), X)[0], T.arange(3)),
            NotImplementedError,
            "can change from step to step",
        ),
    ],
)
def test_a_mistake_that_only_a_compile_shows(build, error, message):
    with pytest.raises(error, match=rf"test_scan\.py:\d+: .*{message}"):
        forno.function([X], build()[0])(np.ones((3, 2)))
