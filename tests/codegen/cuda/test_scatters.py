"""Scatters sort their entries, whatever the runs that this makes."""

import numpy as np
import pytest
import scipy.sparse

import forno
import forno.tensor as T
from forno.codegen.cuda.emulator import intrinsics
from forno.codegen.cuda.schedule.sorting import lengths
from tests.support.plans import GPU, plan_of

rng = np.random.default_rng(0)


def whole(*shape):
    """Numbers whose sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype("float32")


def test_runs_of_any_length_are_added_and_the_last_entry_is_stored():
    rows, values, base = T.lvector(), T.matrix(), T.matrix()
    added, stored = (forno.shared(whole(40, 3)) for _ in range(2))
    updates = {added: T.inc_subtensor(added[rows], values), stored: T.set_subtensor(stored[rows], values)}
    scatter = forno.function(
        [rows, values, base], T.inc_subtensor(base[rows], values), None, updates, device="cuda-emulator"
    )
    edges = np.repeat([0, 1, 2, 3, 5, 39], [64, 1, 63, 129, 63, 200])
    for given in (edges, rng.permutation(edges), np.full(257, 7), rng.integers(-40, 40, 256), edges[:33], edges[:0]):
        terms, wanted, last = whole(len(given), 3), added.get_value(), stored.get_value()
        result = scatter(given, terms, wanted)
        np.add.at(wanted, given, terms)
        last[given] = terms
        np.testing.assert_array_equal([result, added.get_value(), stored.get_value()], [wanted, wanted, last])
    with pytest.raises(IndexError, match="index 40 "):
        scatter([0] * 99 + [40], whole(100, 3), wanted)
    np.testing.assert_array_equal([added.get_value(), stored.get_value()], [wanted, last])


def test_entries_that_all_add_one_number_are_counted():
    rows, given = T.lvector(), rng.integers(3, size=300)
    count = forno.function([rows], T.inc_subtensor(T.zeros(3, "int32")[rows], 2), device="cuda-emulator")
    np.testing.assert_array_equal(count(given), 2 * np.bincount(given))


def test_the_update_of_a_sparse_layer_joins_its_gradient_and_reads_grow_with_the_job(monkeypatch):
    reads, read = [], intrinsics.Blocks.read

    def counted(self, pointer, mask=True):
        reads.append(len(self._active(mask)))
        return read(self, pointer, mask)

    monkeypatch.setattr(intrinsics.Blocks, "read", counted)
    counts = []
    for size in (64, 256):
        x, weights = forno.sparse.csr_matrix(), forno.shared(start := whole(8 * size, 4), "weights")
        slope = forno.grad(T.sqr(x @ weights).sum(), weights)
        train = forno.function([x], updates={weights: weights - slope}, device="cuda-emulator")
        data = scipy.sparse.csr_array(
            (whole(8 * size), rng.integers(8 * size, size=8 * size), 8 * np.arange(size + 1)), (size, 8 * size)
        )
        reads.clear()
        train(data)
        counts.append(sum(reads))
        np.testing.assert_array_equal(weights.get_value(), start - 2 * data.T @ (data @ start))
        update = plan_of(train, data, backend=GPU).groups[-1].phases[-1].nest
        assert update.commits
        assert lengths(update.inner_loops), "the update sums each row's entries itself"
    assert counts[1] < 6 * counts[0]  # four times the entries, the rows and the table


def test_a_crowded_row_of_a_large_table_keeps_its_digits():
    rows, values = T.lvector(), T.fmatrix()
    add = forno.function([rows, values], T.inc_subtensor(T.zeros((4000, 17))[rows], values), device="cuda-emulator")
    given, terms = np.minimum(rng.zipf(2, 30_000) - 1, 3999), rng.random((30_000, 17), "float32") + 1
    terms[np.flatnonzero(given == 0)[[0, 700, -1]], [0, 1, 2]] = np.inf, np.nan, -np.inf
    exact = np.zeros((4000, 17))
    np.add.at(exact, given, terms)
    np.testing.assert_allclose(add(given, terms), exact, rtol=5e-7)
