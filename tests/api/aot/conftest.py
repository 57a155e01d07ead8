import pytest

from tests.support.packages import BEST


@pytest.fixture(autouse=True, scope="module")
def as_in_packages():
    """Just in time, compile for the CPU family and the threads that packages get, so that bits can be compared."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORNO_CPU", BEST)
        patch.setenv("FORNO_NUM_THREADS", "2")
        yield
