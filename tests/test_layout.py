"""What each folder of the source may import."""

import ast
import sys
from importlib.util import resolve_name

import pytest

from tests.support import ROOT

# The modules in which the runtime says what a program is, and how the native driver is called.
DESCRIPTION = [
    f"forno.runtime.{name}"
    for name in ("cpu.native", "cpu.records", "cpu.structs", "cuda.device", "cuda.program", "program")
]
# Beside the standard library and itself. `api/` may import anything.
ALLOWED = {
    "dsl": ["numpy", "forno.runtime.values"],
    "codegen": [
        "numpy",
        "numba",
        "llvmlite",
        "forno.dsl",
        "forno.runtime.values",
        "forno.runtime.cpu.pool",
        "forno.runtime.files",
        *DESCRIPTION,
    ],
    "runtime": ["numpy"],  # since a compiled package carries this folder and nothing else
    "runtime/values": ["numpy", "forno.runtime.system"],
}


def imports(text, package):
    """The line and full name of everything that a module of `package` imports, in functions too."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)


def forbidden(text, package, folder):
    itself = "forno." + folder.replace("/", ".")
    allowed = tuple(f"{name}." for name in (*sys.stdlib_module_names, itself, *ALLOWED[folder]))
    return [(line, name) for line, name in imports(text, package) if not f"{name}.".startswith(allowed)]


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_imports_only_what_it_may(folder):
    sources, faults = sorted((ROOT / folder).rglob("*.py")), []
    for source in sources:
        package = ".".join(["forno", *source.parent.relative_to(ROOT).parts])
        found = forbidden(source.read_text(), package, folder)
        faults += [f"{source.relative_to(ROOT)}:{line}: {name}" for line, name in found]
    assert sources
    assert faults == []


@pytest.mark.parametrize(
    "text",
    [
        "import numba",
        "from .. import dsl",
        "from ..codegen.llvm import target",
        "import forno",
        "def f(): import numba",
    ],
)
def test_the_check_sees_each_way_of_importing(text):
    assert len(forbidden(text, "forno.runtime", "runtime")) == 1


def test_one_module_imports_numba():
    """It uses Numba's private interfaces, so a new release of Numba must concern that module alone."""
    importers = {
        source.relative_to(ROOT).as_posix()
        for folder in ("api", *ALLOWED)
        for source in (ROOT / folder).rglob("*.py")
        for _, name in imports(source.read_text(), ".".join(["forno", *source.parent.relative_to(ROOT).parts]))
        if name.partition(".")[0] == "numba"
    }
    assert importers == {"codegen/kernels/numba_frontend.py"}


def test_no_folder_shadows_the_package():
    assert not (ROOT / "forno").exists()
