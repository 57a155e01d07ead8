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
