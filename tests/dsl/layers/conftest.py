import pytest

import forno


@pytest.fixture(autouse=True)
def seeded():
    forno.seed(0)
    yield
    forno.seed(None)
