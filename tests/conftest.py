import os
import shutil
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--other-python", help="an interpreter of another version, for tests/test_python_versions.py")
    parser.addoption("--emulated", action="store_true", help="use the Pythons that scripts/foreign_python.sh has made")


def pytest_configure(config):
    """Each run has a cache of its own, which child processes share, unless FORNO_CACHE_DIR names one."""
    os.environ.setdefault("FORNO_DEBUG_IR", "verify")  # after every pass of every compile
    if not os.environ.get("FORNO_CACHE_DIR"):
        folder = os.environ["FORNO_CACHE_DIR"] = tempfile.mkdtemp(prefix="forno-cache-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test marked `cpu` runs there whatever FORNO_DEVICE says, and so do its fixtures and child processes."""
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("cpu"):
            patch.delenv("FORNO_DEVICE", raising=False)
            patch.setattr("forno.config.device", "cpu")
        return (yield)
