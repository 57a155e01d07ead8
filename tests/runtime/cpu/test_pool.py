import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from forno.codegen.cpu.driver import EXPORTS, driver_object
from forno.codegen.target import named_target
from forno.runtime.cpu import pool
from tests.support import ROOT
from tests.support.handmade import census
from tests.support.marks import needs_posix


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_every_task_runs_once(size):
    run = census(size)
    for count in np.random.default_rng(0).integers(0, 40, 2000):
        runs, used, _ = run(np.zeros(count))
        assert (runs == 1).all()
        assert ((used >= 0) & (used < size)).all()


def test_threads_start_on_their_own_shares():
    _, used, _ = census(3)([100_000, 0, 100_000, 0, 100_000, 0])
    assert used[::2].tolist() == [0, 1, 2]


def test_an_idle_thread_steals():
    _, used, _ = census(2)([50_000, 0, 0, 200_000, 0, 0])
    assert used.tolist() == [0, 0, 0, 1, 0, 0]


def test_calls_that_find_the_pool_held_run_by_themselves():
    run = census(2)
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda _: run(np.full(8, 100)), range(100)))
    assert all((runs == 1).all() for runs, _, _ in results)


def test_denormals_are_flushed_inside_only():
    tiny = np.finfo(np.float64).smallest_normal
    _, used, halves = census(2)([50_000, 50_000], tiny)
    assert used.tolist() == [0, 1]
    assert halves.view(np.int64).tolist() == [0, 0]
    assert (tiny * 0.5).view(np.int64) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep_and_wake():
    def running():
        states = [path.read_text().rpartition(")")[2].split()[0] for path in Path("/proc/self/task").glob("*/stat")]
        return states.count("R")

    run = census(4)
    run(np.zeros(8))
    deadline = time.monotonic() + 10
    while running() > 1:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert run([100_000] * 4)[1].tolist() == [0, 1, 2, 3]


@needs_posix
def test_a_forked_child_has_workers_of_its_own_and_both_exit():
    script = """
import os, sys
from tests.support.handmade import census
from tests.support.marks import needs_posix
run = census(2)
run([0, 0])
child = os.fork()
assert run([100_000] * 2)[1].tolist() == [0, 1]
if child:
    assert os.waitpid(child, 0)[1] == 0
run([0, 0])
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=60)


@pytest.mark.parametrize("part", EXPORTS)
def test_the_driver_builds_for_arm(part):
    code = driver_object(part, named_target("neon"))
    assert all(name.encode() in code for name in EXPORTS[part])


@pytest.fixture
def big_machine(monkeypatch):
    monkeypatch.setattr(pool, "usable_cpus", lambda: 64)
    for name in ("FORNO_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


def test_thread_count(big_machine, monkeypatch):
    assert pool.thread_count() == 64
    monkeypatch.setattr(pool, "usable_cpus", lambda: 8)
    assert pool.thread_count() == 8
    for value, expected in {"4,2": 4, "100": 8, "many": 8, "0": 8, "1": 1}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert pool.thread_count() == expected
    monkeypatch.setenv("FORNO_NUM_THREADS", "12")
    assert pool.thread_count() == 12
    for value in ("0", "-1", "two"):
        monkeypatch.setenv("FORNO_NUM_THREADS", value)
        with pytest.raises(ValueError, match="FORNO_NUM_THREADS"):
            pool.thread_count()
