"""What each rewrite of terms does, and what it must leave alone."""

from collections import Counter

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.ir.terms import Known, Source
from forno.dsl import primitives as ops
from tests.random_graphs import argument, variable
from tests.support.plans import graph_for

x, y, v = argument("float32", ("n", 4)), argument("float32", ("n", 4), 1), variable("float32", (4,), 2)
labels = argument("int64", ("n",), 3, below=4)


def terms_of(graph, kind):
    return [term for term in graph.terms if isinstance(term.op, kind)]


def work(*outputs, n=5):
    """The ops that are left, apart from operands and views that only add or move axes."""
    terms = graph_for(list(outputs), n=n).terms
    found = (term.op for term in terms if not isinstance(term.op, Source | Known | ops.Shuffle | ops.Broadcast))
    return Counter(getattr(op, "name", type(op).__name__) for op in found)


@pytest.mark.parametrize(
    "same",
    [x * 1, 1 * x, x / 1, x + 0, x - 0, x**1, x.T.T, x.reshape(x.shape), x[::1], T.switch(1, x, T.exp(x))],
)
def test_an_op_that_changes_nothing_goes(same):
    graph = graph_for([same])
    assert graph.outputs == graph.arguments


@pytest.mark.parametrize(
    ("output", "left"),
    [(x * 0, "mul"), (x - x, "sub"), (x / x, "div"), (0 - x, "sub"), (1 / x, "div"), (x**5, "pow"), (x**y, "pow")],
)
def test_no_rewrite_loses_a_nan_or_a_rounding(output, left):
    assert work(output) == {left: 1}


def test_equal_terms_are_merged_in_either_order_only_if_the_op_commutes():
    assert work(T.exp(x + y), T.exp(y + x), x - y, y - x) == {"add": 1, "exp": 1, "sub": 2}


@pytest.mark.parametrize(("exponent", "left"), [(2, {"mul": 1}), (3, {"mul": 2}), (0.5, {"sqrt": 1}), (-1, {"div": 1})])
def test_a_small_power_needs_no_pow(exponent, left):
    assert work(x**exponent) == left


def test_an_integer_s_square_is_one_product():
    assert work(argument("int32", ("n",)) ** 2) == {"mul": 1}


def test_a_broadcast_value_is_computed_once():
    [term] = terms_of(graph_for([T.exp(T.alloc(v, 7, 4))]), ops.Elementwise)
    assert term.shape == (1, 4)


def test_integers_are_folded():
    [output] = graph_for([T.constant(6) * T.constant(7) + v.shape[0]]).outputs
    assert output.op == Known(46)


def test_the_value_of_a_float_constant_does_not_shape_the_program():
    assert str(graph_for([x * 0.1])) == str(graph_for([x * 0.3])) != str(graph_for([x * 3]))


def test_a_reduction_over_one_element_is_no_reduction():
    column, row = argument("float32", ("n", 1)), variable("float32", (1, 4), 1)
    assert work(column.sum(1), column @ row) == {"mul": 1}


def test_only_indices_that_may_be_out_of_range_are_checked():
    assert len(graph_for([x[T.arange(x.shape[0]), labels]]).checks) == 1
    assert len(graph_for([v[T.arange(4)]]).checks) == 0
    assert len(graph_for([v[T.arange(x.shape[0])]], n=3).checks) == 1


def test_a_scatter_of_one_entry_to_each_row_is_a_selection():
    left = work(T.inc_subtensor(x[T.arange(x.shape[0]), labels], np.float32(2)))
    assert (left["Scatter"], left["where"]) == (0, 1)


def test_the_gradients_of_slices_that_fill_an_axis_are_concatenated():
    filled = work(forno.grad((T.tanh(x[:, :2]) * T.exp(x[:, 2:])).sum(), x))
    assert (filled["Concatenate"], filled["Unslice"]) == (1, 0)
    with_gap = work(forno.grad((T.tanh(x[:, :1]) * T.exp(x[:, 3:])).sum(), x))
    assert (with_gap["Concatenate"], with_gap["Unslice"]) == (0, 2)


def test_the_gradient_of_a_reversal_is_a_view():
    assert work(forno.grad((x[:, ::-1] * y).sum(), x))["Unslice"] == 0


@pytest.mark.parametrize(("width", "is_hoisted"), [(64, True), (8, False)])
def test_a_scan_s_single_rows_meet_a_large_matrix_all_at_once(width, is_hoisted):
    rows, w = variable("float32", (6, width)), variable("float32", (width, width), 1)
    states, _ = forno.scan(lambda row, h: T.tanh(row @ w + h), [rows], [T.zeros(width, "float32")])
    graph = graph_for([states[-1]])
    [matmul] = terms_of(graph, ops.Contract)
    assert (not graph.counters[matmul]) == is_hoisted
