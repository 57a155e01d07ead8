"""Data-parallel training, on two processes of this machine."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import forno
from tests.support import EXAMPLES, ROOT

SCRIPT = "tests.api.distributed.ranks_script"
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
HANG_SECONDS = 600

pytestmark = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs mpi4py and mpiexec")


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("FORNO_NUM_THREADS", "1")


def on_two_ranks(*arguments):
    command = [MPIEXEC, "-n", "2", sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=HANG_SECONDS
    )


@pytest.mark.parametrize("device", [forno.config.device, pytest.param("cuda-emulator", marks=pytest.mark.slow)])
def test_two_ranks_match_one_process_at_twice_the_batch(tmp_path, monkeypatch, device):
    monkeypatch.setenv("FORNO_DEVICE", device)
    result = on_two_ranks("-m", SCRIPT, "train", tmp_path)
    assert (result.returncode, result.stdout.count("passed")) == (0, 2), result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "message"), [("raise", "ZeroDivisionError"), ("exit", "rank 1 has left the job"), ("kill", "(?i)killed")]
)
def test_a_rank_that_dies_ends_the_job_with_an_error(way, message):
    result = on_two_ranks("-m", SCRIPT, "die", way)
    assert result.returncode
    assert re.search(message, result.stdout + result.stderr)


@pytest.mark.slow
def test_the_example():
    result = on_two_ranks(EXAMPLES / "distributed.py", "--epochs", "1")
    assert float(re.fullmatch(r"Ranks: 2\. Test accuracy: (.*)%\n", result.stdout)[1]) > 75, result.stderr
