"""Each case gives what real Theano and Lasagne gave. They run under `forno run`, which changes forno's defaults."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support.marks import slow_except

HERE = Path(__file__).resolve().parent


def recorded_cases():
    for archive in sorted(HERE.glob("expected/*.npz")):
        with np.load(archive) as entries:
            yield from dict.fromkeys(f"{archive.stem}.{entry.partition(':')[0]}" for entry in entries)


CASES = list(recorded_cases())
QUICK = {case for case in CASES if case.startswith(("function_semantics.", "init.", "objectives.", "tutorials."))}


@pytest.fixture(scope="module")
def report(request):
    """The checker's output for the topics of the selected tests. Two processes share them, one for each core."""
    selected = [item.callspec.params["case"] for item in request.session.items if item.path == request.path]
    topics = list(dict.fromkeys(case.partition(".")[0] for case in selected))
    command = [sys.executable, "-m", "forno", "run", HERE / "check.py", "--verbose"]
    environment = os.environ | {"THEANO_FLAGS": "", "THEANORC": os.devnull}

    def check(share):
        return subprocess.run([*command, *share], env=environment, capture_output=True, text=True)

    with ThreadPoolExecutor() as pool:
        processes = list(pool.map(check, filter(None, [topics[::2], topics[1::2]])))
    endings = [f"status {process.returncode}: {process.stderr[-2000:]}" for process in processes]
    return "".join(process.stdout for process in processes), "\n".join(endings)


@pytest.mark.parametrize("case", slow_except(QUICK, CASES))
def test_case(case, report):
    output, endings = report
    line = re.search(rf"^(ok|FAIL) +{re.escape(case)}\b.*", output, re.MULTILINE)
    assert line, f"a checker ended before this case:\n{endings}"
    assert line[1] == "ok", line[0]
