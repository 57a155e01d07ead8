"""Rehearses `make gpu-check` on the mock driver."""

import os
import re
import runpy
import subprocess
import sys

from tests.support import ROOT

SCRIPT = ROOT / "scripts" / "gpu_check.py"
# Python imports this at the start of every process.
SITE = """
from forno.runtime.cuda import driver

def load():
    from tests.support.cuda.mock_driver import MockDriver

    mock = MockDriver()
    {change}
    return mock

driver._load = load
"""


def check(folder, *options, change="pass"):
    """The exit status, the outcome of each section, and the file of results."""
    (folder / "sitecustomize.py").write_text(SITE.format(change=change))
    environment = os.environ | {"PYTHONPATH": f"{folder}:{ROOT}", "PEERS_CACHE": str(folder)}
    command = [sys.executable, SCRIPT, "--tiny", "--output", folder / "results", "--seconds", "3000", *options]
    status = subprocess.run(command, env=environment, stdout=subprocess.DEVNULL).returncode
    results = (folder / "results").read_text()
    return status, dict(re.findall(r"(?m)^(\S+): (.*) \(", results.partition("== summary")[2])), results


def test_the_sections_pass_on_the_mock_driver(tmp_path):
    sections = ["self-test", "tests", "training", "host", "workloads"]  # the costs need a GPU's clock and speed
    status, outcomes, results = check(tmp_path, "--only", *reversed(sections))
    assert (status, list(outcomes.items())) == (0, [(name, "passed") for name in sections]), results
    for words in ("Mock GPU", "1 passed", "cuda: losses", "GB/s", "peer=forno"):
        assert words in results


def test_a_failure_is_written_down_and_the_next_section_runs(tmp_path):
    change = "mock._cuGraphExecKernelNodeSetParams = lambda *_: None"
    status, outcomes, results = check(tmp_path, "--only", "self-test", "training", change=change)
    assert (status, list(outcomes), outcomes["self-test"]) == (1, ["self-test", "training"], "FAILED")
    assert "graph updates" in results


def test_a_section_that_hangs_is_stopped(tmp_path):
    change = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); signal.pause()"
    status, outcomes, _ = check(tmp_path, "--only", "self-test", "--seconds", "2", change=change)
    assert (status, outcomes) == (1, {"self-test": "out of time"})


def test_the_tests_that_it_names_exist():
    script = runpy.run_path(str(SCRIPT))
    for line in script["TESTS"] + script["TESTS_THAT_NEED_SCIPY"]:
        for path, _, name in (each.partition("::") for each in line.split() if each.startswith("tests/")):
            assert f"def {name}" in (ROOT / path).read_text()
