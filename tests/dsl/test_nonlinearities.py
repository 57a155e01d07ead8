"""Activation functions, where the conformance cases do not reach."""

import numpy as np
import pytest

import forno.tensor as T
from forno import nonlinearities


def test_gelu_and_silu():
    special = pytest.importorskip("scipy.special")
    x = np.array([-30, -3, -0.5, 0, 0.5, 3, 30.0])
    np.testing.assert_allclose(nonlinearities.gelu(T.constant(x)).eval(), x * special.ndtr(x), rtol=1e-11)
    np.testing.assert_allclose(nonlinearities.silu(T.constant(x)).eval(), x * special.expit(x), rtol=1e-12)
