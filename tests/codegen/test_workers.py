"""Kernels compiled by other processes."""

import sys
import time
from dataclasses import replace
from functools import partial

import pytest

from forno.codegen import cache, workers
from forno.codegen.cpu import objects
from forno.codegen.target import host_target

pytestmark = pytest.mark.cpu

SOURCE = objects.KernelSource("def kernel(p):\n    store(p, float32(3))\n", ("float32",), False, host_target())


@pytest.fixture(autouse=True)
def two_threads_and_an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FORNO_NUM_THREADS", "2")
    monkeypatch.setenv("FORNO_CACHE_DIR", str(tmp_path / "cache"))


def test_another_process_stores_the_bytes_that_this_one_would_make(tmp_path, monkeypatch):
    with workers.run_aside([SOURCE.object], 1):
        give_up = time.monotonic() + 120
        while not (stored := cache.load(SOURCE.key)) and time.monotonic() < give_up:
            time.sleep(0.05)
    monkeypatch.setenv("FORNO_CACHE_DIR", str(tmp_path / "another"))
    assert stored == SOURCE.object()


def test_no_process_outlives_a_compile_that_is_interrupted(monkeypatch):
    started, start = [], workers._started
    monkeypatch.setattr(workers, "_started", lambda jobs: started.append(start(jobs)) or started[-1])
    with pytest.raises(KeyboardInterrupt), workers.run_aside([partial(time.sleep, 600)], 3):
        raise KeyboardInterrupt
    [process] = started
    assert process.returncode  # it was killed, and waited for


@pytest.mark.parametrize("executable", ["/nowhere/python", "/usr/bin/uwsgi", None])
def test_kernels_compile_where_no_python_can_be_started(executable, monkeypatch):
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr(objects, "LINES_PER_PROCESS", 1)
    sources = [replace(SOURCE, text=SOURCE.text + "\n"), SOURCE, SOURCE]
    first, second = objects.object_files(sources)
    assert sources[0].symbol.encode() in first
    assert sources[1].symbol.encode() in second
