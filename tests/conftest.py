import os
import shutil
import tempfile


def pytest_configure(config):
    """Each run has a cache of its own, which child processes share, unless FORNO_CACHE_DIR names one."""
    if not os.environ.get("FORNO_CACHE_DIR"):
        folder = os.environ["FORNO_CACHE_DIR"] = tempfile.mkdtemp(prefix="forno-cache-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
