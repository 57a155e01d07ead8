"""Kernels that run only in a branch of `ifelse`, or only to undo an overwrite, on each kind of device."""

import numpy as np
import pytest

import forno
import forno.tensor as T


def test_a_kernel_tests_its_predicate(device):
    x, i, is_taken = T.matrix(), T.iscalar(), T.iscalar()
    f = forno.function([x, i, is_taken], forno.ifelse(is_taken, x[i] @ x, x.sum(0)), device=device)
    values = np.arange(9, dtype="float32").reshape(3, 3)
    np.testing.assert_array_equal(f(values, 1, 1), values[1] @ values)
    np.testing.assert_array_equal(f(values, 7, 0), values.sum(0))


def test_a_failed_step_of_fit_undoes_its_overwrite_and_no_earlier_one(device):
    counts, rows = forno.shared(np.zeros(4, "float32")), T.ivector()
    counted = T.inc_subtensor(counts[rows], 1)
    f = forno.function([rows], counted[rows * 2].sum(), updates={counts: counted}, device=device)
    with pytest.raises(IndexError, match="index 4 "):
        f.fit(np.array([0, 1, 1, 1, 2, 0, 1, 1], "int32"), batch_size=2, epochs=1, shuffle=False, progress=False)
    assert counts.get_value().tolist() == [1, 3, 0, 0]
