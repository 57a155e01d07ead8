"""Programs of the kinds that people published for Theano run under `forno run`. Each one checks its own results."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.marks import slow_except

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))
QUICK = [path for path in PROGRAMS if path.stem in ("listed_names", "logistic_regression", "old_names")]


@pytest.mark.parametrize("program", slow_except(QUICK, PROGRAMS), ids=lambda path: path.stem)
def test_program(program):
    environment = os.environ | {"THEANO_FLAGS": "", "THEANORC": os.devnull, "PYTHONOPTIMIZE": ""}
    command = [sys.executable, "-m", "forno", "run", program]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
