import pytest

import forno


@pytest.fixture(autouse=True)
def seeded_doubles(monkeypatch):
    monkeypatch.setattr(forno.config, "floatX", "float64")
    forno.seed(0)
    yield
    forno.seed(None)
