"""The devices that the CUDA tests run on."""

from functools import cache

import pytest

from forno.jit import cuda
from forno.runtime.cuda import driver, gpu
from tests.support.cuda.mock_driver import MockDriver, has_gpu


@pytest.fixture(params=["emulator", "mock", "gpu"])
def device(request):
    """A test that takes `device` runs on the emulator, on the mock driver and, where there is one, on a GPU."""
    if request.param == "mock":
        request.getfixturevalue("mock")
    elif request.param == "gpu" and not has_gpu():
        pytest.skip("there is no GPU")
    return "cuda-emulator" if request.param == "emulator" else "cuda"


@pytest.fixture
def mock(monkeypatch):
    """Makes "cuda" a new GPU behind a mock driver. It skips the self-test, whose calls would disturb the counts."""
    made = MockDriver()
    monkeypatch.setattr(gpu, "verify", lambda *_: None)
    monkeypatch.setattr(driver, "_load", lambda: made)
    monkeypatch.setattr(cuda, "_gpu", cache(cuda._gpu.__wrapped__))
    yield made
    assert not made.complaints, made.complaints[0]
