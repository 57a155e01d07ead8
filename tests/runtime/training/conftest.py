import pytest

import forno


@pytest.fixture(autouse=True)
def usual_settings(monkeypatch):
    """One thread, as in the processes that these tests start, so that all share their programs and their bits."""
    monkeypatch.setenv("FORNO_NUM_THREADS", "1")
    monkeypatch.setattr(forno.config, "floatX", "float32")
