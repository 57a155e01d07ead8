"""The table of cases, compiled. Each group and its gradients make one function, which keeps the compiling short."""

from functools import cache

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.dsl.evaluate import evaluate
from forno.dsl.stability import stabilise
from tests.support.cases import CASES

TOLERANCES = {"float32": 2e-5, "float64": 1e-12}
BOTH_WIDTHS = {"maths", "nan", "reductions", "products", "nnet"}  # the random programs take the rest to float64
QUICK = {"maths", "integers", "reductions", "products", "views", "indexing", "inc", "data_unique"}


def with_gradients(case, floats):
    result, values = case.graph(floats)
    wrt = [x for x in values if x.dtype == floats]
    if not (case.smooth and result.dtype == floats):
        return [result], values
    return [result, *forno.grad(T.sin(result).sum(), wrt, disconnected_inputs="ignore")], values


@cache
def compiled(group, floats):
    """For each case of the group, what the compiled function gives and what the reference evaluator does."""
    graphs = {str(case): with_gradients(case, floats) for case in CASES if case.group == group}
    values = {x: array for _, each in graphs.values() for x, array in each.items()}
    outputs = [output for each, _ in graphs.values() for output in each]
    got = forno.function(list(values), outputs, on_unused_input="ignore")(*values.values())
    pairs = zip(got, evaluate(stabilise(outputs), values), strict=True)
    return {name: [next(pairs) for _ in each] for name, (each, _) in graphs.items()}


@pytest.mark.parametrize(
    ("case", "floats"),
    [pytest.param(case, "float32", marks=() if case.group in QUICK else pytest.mark.slow) for case in CASES]
    + [pytest.param(case, "float64", marks=pytest.mark.slow) for case in CASES if case.group in BOTH_WIDTHS],
    ids=str,
)
def test_case(case, floats):
    for got, wanted in compiled(case.group, floats)[str(case)]:
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, TOLERANCES[floats], TOLERANCES[floats] * scale, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def test_sorting_and_searching_at_many_lengths():
    x, rng = T.vector(), np.random.default_rng(0)
    function = forno.function([x], [T.argsort(x), T.argsort(x, descending=True), T.searchsorted(T.sort(x), x, "right")])
    for length in [*range(20), 31, 33, 1000, 50_001]:
        values = rng.integers(0, length // 2 + 1, length).astype("float32")
        rising, falling, counts = function(values)
        np.testing.assert_array_equal(rising, np.argsort(values, kind="stable"))
        np.testing.assert_array_equal(falling, np.argsort(-values, kind="stable"))
        np.testing.assert_array_equal(counts, np.searchsorted(np.sort(values), values, "right"))
