import warnings

import pytest
from sklearn.exceptions import ConvergenceWarning

import forno


@pytest.fixture(autouse=True)
def usual_settings(monkeypatch):
    """One thread, as in a search's workers, so that all share their programs."""
    monkeypatch.setenv("FORNO_NUM_THREADS", "1")
    monkeypatch.setattr(forno.config, "floatX", "float32")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield
