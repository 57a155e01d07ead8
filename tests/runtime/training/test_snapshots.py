"""`fit` notices a variable that is not finite, and restores the last finite values."""

import numpy as np
import pytest

import forno
import forno.tensor as T


def test_a_large_model_goes_back_to_finite_values():
    """Its snapshot is taken and checked on several threads."""
    x = T.vector("x")
    tables = [forno.shared(np.ones(3_000_000, "float32")) for _ in range(2)]
    train = forno.function([x], x.sum(), updates={tables[0]: tables[0] + 1, tables[1]: tables[1] * x.max()})
    with pytest.raises(FloatingPointError):
        train.fit(np.full(2, 1e30, "float32"), batch_size=2, epochs=3, progress=False)
    np.testing.assert_array_equal(tables[0].get_value(), 2)
    np.testing.assert_array_equal(tables[1].get_value(), np.float32(1e30))


@pytest.mark.parametrize("size", [7, 70_001])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_guard_finds_one_bad_number_anywhere_in_a_variable(dtype, size):
    x, place = T.vector("x", dtype=dtype), T.lscalar("place")
    extremes = np.resize([np.finfo(dtype).max, np.finfo(dtype).min, 0.0, -1.0, 2.0], size).astype(dtype)
    table = forno.shared(extremes)
    train = forno.function([x, place], [], updates={table: T.switch(T.eq(T.arange(size), place), x[0], table)})
    for where, bad in zip(
        [0, 1, size // 2, size - 2, size - 1], [np.nan, np.inf, -np.inf, np.inf, np.nan], strict=True
    ):
        with pytest.raises(FloatingPointError, match="NaN or infinity"):
            train.fit(np.array([bad], dtype), where, epochs=1, progress=False)
        np.testing.assert_array_equal(table.get_value(), extremes)
    train.fit(np.array([5], dtype), 3, epochs=2, progress=False)
    assert table.get_value()[3] == 5
