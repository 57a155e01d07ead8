"""Threads, forks and the cache."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import forno
import forno.tensor as T

SCRIPT = """
import sys, forno, forno.tensor as T
x = T.dvector("x")
print(forno.function([x], (x * float(sys.argv[1])).sum())([1, 2]), "numba" in sys.modules)
"""


@pytest.fixture
def wide(monkeypatch):
    """Two functions with enough work for two threads, on weights that are all equal between calls."""
    monkeypatch.setenv("FORNO_NUM_THREADS", "2")
    x, w = T.matrix("x"), forno.shared(np.zeros((512, 512), "float32"))
    return forno.function([], updates={w: w + 1}), forno.function([x], T.dot(x, w))


def test_concurrent_calls_see_whole_weights(wide):
    train, predict = wide

    def check(scale):
        seen = [predict(np.full((32, 512), scale, "float32")) / (512 * scale) for _ in range(150)]
        assert all(each.min() == each.max() for each in seen)
        assert sorted(firsts := [each[0, 0] for each in seen]) == firsts

    with ThreadPoolExecutor(4) as threads:
        checks = [threads.submit(check, scale) for scale in (1, 2)]
        steps = [threads.submit(lambda: [train() for _ in range(200)]) for _ in range(2)]
        for each in (*checks, *steps):
            each.result()
    assert (predict(np.ones((32, 512))) == 512 * 400).all()


@pytest.mark.cpu
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_alone(wide):
    train, predict = wide
    rows = np.ones((32, 512), "float32")

    def step():
        train()
        return predict(rows).mean() / 512

    assert step() == 1
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(int(step() + step())))
    child.start()
    child.join(60)
    child.kill()
    assert (child.exitcode, step()) == (5, 2)


def start(cache, factor=2.5):
    environment = os.environ | {"FORNO_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, "-c", SCRIPT, str(factor)], env=environment, stdout=subprocess.PIPE)


def finish(process):
    return process.communicate()[0].decode().strip()


@pytest.mark.cpu
def test_cold_starts_share_a_cache_that_heals_and_spares_later_ones_numba(tmp_path):
    assert [finish(each).split()[0] for each in [start(tmp_path) for _ in range(3)]] == ["7.5"] * 3
    assert finish(start(tmp_path, 3.5)) == "10.5 False"
    for entry in Path(tmp_path).rglob("*.forno"):
        entry.write_bytes(entry.read_bytes()[:-5])
    assert finish(start(tmp_path)) == "7.5 True"
    assert finish(start(tmp_path)) == "7.5 False"


@pytest.mark.cpu
def test_no_cache_is_needed(tmp_path):
    (tmp_path / "file").touch()
    assert finish(start(tmp_path / "file" / "cache")) == "7.5 True"


def test_building_graphs_loads_no_compiler():
    script = "import sys, forno, forno.layers; forno.function; sys.exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
