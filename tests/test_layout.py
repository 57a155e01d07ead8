"""What each folder of the source may import, and that no imports form a cycle."""

import ast
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.support import ROOT

# The modules in which the runtime says what a program is, and how the native driver is called.
DESCRIPTION = [
    f"forno.runtime.{name}"
    for name in ("cpu.native", "cpu.records", "cpu.structs", "cuda.card", "cuda.device", "cuda.program", "program")
]
# Beside the standard library and itself. `api/` may import anything.
ALLOWED = {
    "dsl": ["numpy", "forno.runtime.system", "forno.runtime.values"],
    "codegen": [
        "numpy",
        "numba",
        "llvmlite",
        "forno.dsl",
        "forno.runtime.values",
        "forno.runtime.cache_folder",
        "forno.runtime.cpu.pool",
        "forno.runtime.files",
        "forno.runtime.system",
        *DESCRIPTION,
    ],
    "runtime": ["numpy"],  # since a compiled package carries this folder and nothing else
    "runtime/values": ["numpy", "forno.runtime.system"],
}
# The other folders of `codegen/` that each one may import.
CODEGEN_LAYERS = {
    "ir": [],
    "llvm": [],
    "kernels": ["ir", "llvm"],
    "graph": ["ir"],
    "passes": ["ir", "graph", "kernels"],
    "cpu": ["ir", "graph", "passes", "kernels", "llvm"],
    "cuda": ["ir", "graph", "passes", "kernels", "llvm"],
}


def executed_nodes(tree):
    """Like `ast.walk`, but without what only a type checker reads."""
    yield tree
    is_for_types = isinstance(tree, ast.If) and ast.unparse(tree.test) == "TYPE_CHECKING"
    for child in tree.orelse if is_for_types else ast.iter_child_nodes(tree):
        yield from executed_nodes(child)


def imports(text, package, walk=ast.walk):
    """The line and full name of everything that a module of `package` imports, in functions too."""
    for node in walk(ast.parse(text)):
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


def texts_of(*folders):
    """The text of each module, by dotted path. That of a package ends in `__init__`."""
    return {
        "forno." + ".".join(source.relative_to(ROOT).with_suffix("").parts).removeprefix("api."): source.read_text()
        for folder in folders
        for source in sorted((ROOT / folder).rglob("*.py"))
    }


def test_the_folders_of_codegen_are_layered():
    texts = texts_of("codegen")
    assert {path.split(".")[2] for path in texts if path.count(".") > 2} == CODEGEN_LAYERS.keys()
    faults = [
        f"{path}:{line}: {name}"
        for folder, below in CODEGEN_LAYERS.items()
        for path, text in texts_of(f"codegen/{folder}").items()
        for line, name in imports(text, path.rpartition(".")[0])
        if name.startswith("forno.codegen.") and name.split(".")[2] in CODEGEN_LAYERS.keys() - {folder, *below}
    ]
    assert faults == []


def prefixes(name):
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def import_cycle(texts):
    """The modules of one cycle, or none. An import also runs each package on its way that the importer is not in."""
    graph = {path.removesuffix(".__init__"): set() for path in texts}
    for path, text in texts.items():
        module = path.removesuffix(".__init__")
        for _, name in imports(text, path.rpartition(".")[0], executed_nodes):
            if loaded := [each for each in prefixes(name) if each in graph]:
                graph[module] |= {loaded[-1], *(set(loaded) - set(prefixes(module)))}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_no_imports_form_a_cycle():
    assert import_cycle(texts_of("api", "codegen", "dsl", "runtime")) == []


def test_the_check_finds_a_cycle_that_is_added_to_the_source():
    texts = texts_of("dsl")
    texts["forno.dsl.primitives.views"] += "def gradient(): from .. import tensor"
    assert "forno.dsl.primitives.views" in import_cycle(texts)


@pytest.mark.parametrize(
    ("text", "is_cycle"),
    [
        ("from ..user import name", True),
        ("from .. import user", True),
        ("import top.user", True),
        ("def f(): from ..user import name", True),
        ("from . import name", True),
        ("from ..other.leaf import name", True),
        ("if TYPE_CHECKING: pass\nelse: from ..user import name", True),
        ("if TYPE_CHECKING: from ..user import name", False),
        ("from . import sibling", False),
        ("import numpy", False),
    ],
)
def test_the_check_sees_each_kind_of_cycle(text, is_cycle):
    texts = {
        "top.__init__": "",
        "top.user": "from .library import name",
        "top.library.__init__": "from .part import name",
        "top.library.part": text,
        "top.library.sibling": "",
        "top.other.__init__": "from .. import user",
        "top.other.leaf": "",
    }
    assert bool(import_cycle(texts)) == is_cycle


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
