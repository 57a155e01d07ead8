"""What a new process imports, and what it takes from the cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import sys, forno, forno.tensor as T
x = T.dvector("x")
print(forno.function([x], (x * float(sys.argv[1])).sum())([1, 2]), "numba" in sys.modules)
"""


def start(cache, factor=2.5):
    environment = os.environ | {"FORNO_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, "-c", SCRIPT, str(factor)], env=environment, stdout=subprocess.PIPE)


def finish(process):
    return process.communicate()[0].decode().strip()


@pytest.mark.slow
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
