"""Each case gives what real Theano and Lasagne gave. They run under `forno run`, which changes forno's defaults."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).resolve().parent


def recorded_cases():
    for archive in sorted(HERE.glob("expected/*.npz")):
        with np.load(archive) as entries:
            yield from dict.fromkeys(f"{archive.stem}.{entry.partition(':')[0]}" for entry in entries)


@pytest.fixture(scope="module")
def report(request):
    """The checker's output for the topics of the selected tests. One process does all, so Numba starts only once."""
    selected = [item.callspec.params["case"] for item in request.session.items if item.path == request.path]
    topics = dict.fromkeys(case.partition(".")[0] for case in selected)
    command = [sys.executable, "-m", "forno", "run", HERE / "check.py", "--verbose", *topics]
    environment = os.environ | {"THEANO_FLAGS": "", "THEANORC": os.devnull}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("case", list(recorded_cases()))
def test_case(case, report):
    line = re.search(rf"^(ok|FAIL) +{re.escape(case)}\b.*", report.stdout, re.MULTILINE)
    assert line, f"the checker ended with status {report.returncode} before this case:\n{report.stderr[-2000:]}"
    assert line[1] == "ok", line[0]
