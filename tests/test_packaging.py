"""The wheel holds the whole source, and works away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile

import pytest

from tests.support import ROOT

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = SETTINGS["tool"]["setuptools"]["package-dir"]

SCRIPT = """
import forno, theano, theano.tensor as T
x = T.dvector("x")
print(forno.__file__)
print(theano.function([x], T.grad((T.tanh(x) + x * x).sum(), x))([0.0, 100.0]).tolist())
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, so that nothing is left in the checkout and no earlier build's files slip in."""
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True)
    (path,) = (copy / "dist").glob("*-py3-none-any.whl")
    return path


def test_the_wheel_holds_every_source_and_the_mark_of_types(wheel):
    expected = {
        "/".join([*package.split("."), *source.relative_to(ROOT / folder).parts])
        for package, folder in FOLDERS.items()
        for source in (ROOT / folder).rglob("*")
        if source.suffix in (".py", ".c", ".h", ".cmake", ".js", ".ts")
    }
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == expected | {"forno/py.typed"}


def test_nothing_says_to_install_forno_by_name():
    """It is not on PyPI, so the name could fetch a stranger's package."""
    by_name = re.compile(r"""\bforno\[|\b(pipx?3? install|uv add|conda install)( +-\S+)* +["']?forno(?![\w/-])""")
    files = [file for file in ROOT.iterdir() if file.is_file() and not file.name.startswith(".")]
    for folder in (*FOLDERS.values(), "benchmarks", "docs", "examples", "scripts"):
        files += [
            file for file in (ROOT / folder).rglob("*") if file.suffix in (".c", ".h", ".ipynb", ".md", ".py", ".txt")
        ]
    assert [file for file in files if by_name.search(file.read_text(errors="replace"))] == []


def test_the_wheel_does_not_require_its_own_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (metadata,) = (archive.read(name).decode() for name in archive.namelist() if name.endswith("/METADATA"))
    required = re.findall(r"(?m)^Requires-Dist: ([\w.-]+)", metadata)
    assert "numba" in required
    assert "forno" not in required


def test_the_tests_install_what_each_extra_does():
    extras = SETTINGS["project"]["optional-dependencies"]
    assert {each for name in extras.keys() - {"lint"} for each in extras[name]} == set(extras["test"])


def test_the_installed_command_compiles_with_no_checkout_and_no_c_compiler(wheel, tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site]
    subprocess.run([*install, wheel], check=True)
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {
        "PATH": "",
        "PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]),
        "FORNO_CACHE_DIR": str(tmp_path / "cache"),
    }
    # -S leaves out the .pth file through which an editable install would find the checkout.
    command = [sys.executable, "-S", site / "bin" / "forno", "run", "script.py"]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output.splitlines() == [str(site / "forno" / "__init__.py"), "[1.0, 200.0]"]
