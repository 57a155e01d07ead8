"""Puts the translator in each of the ways by which Python turns a file into code."""

from __future__ import annotations
import __future__

import builtins
import functools
import operator
import os
import sys
import traceback
import zipimport
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from .children import pass_on_to_subprocesses
from .ownership import is_own
from .surroundings import add_builtins, restore_libraries
from .translation import translate

_FUTURE_FLAGS = functools.reduce(
    operator.or_,
    (getattr(__future__, name).compiler_flag for name in __future__.all_feature_names if name != "nested_scopes"),
)


@functools.cache
def install() -> None:
    """From now on, this process and those that it starts translate the user's files."""
    is_own(__file__)  # this imports all that it needs, which must not happen within a hook
    add_builtins()
    restore_libraries()
    pass_on_to_subprocesses()
    _hook_source_files()
    _hook_zip_files()
    _hook_compile()


def _module_code(source: bytes | str, path: str, name: str) -> CodeType:
    return translate(source, path, in_package="." in name or os.path.basename(path) == "__init__.py")


def _hook_source_files() -> None:
    """Covers `import`, `importlib` and `runpy.run_module`, whichever finder found the file."""
    plain = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        if not is_own(path := os.fspath(self.path)):
            return plain(self, fullname)
        # Bytecode files are neither read nor written: those are Python 3's.
        return _module_code(self.get_data(path), path, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]


def _hook_zip_files() -> None:
    """A zip importer compiles a module even to find it, so no public method comes early enough."""
    plain = vars(zipimport)["_get_module_code"]

    def get_module_code(importer: zipimport.zipimporter, name: str, **options: Any) -> Any:
        is_package = importer.is_package(name)
        stem = os.path.join(importer.archive, importer.prefix, name.rpartition(".")[2])
        path = os.path.join(stem, "__init__.py") if is_package else f"{stem}.py"
        if not is_own(path) or importer.get_source(name) is None:
            return plain(importer, name, **options)
        return _module_code(importer.get_data(path), path, name), is_package, path

    vars(zipimport)["_get_module_code"] = get_module_code


def _hook_compile() -> None:
    """Covers whatever reads a file and compiles it, as `runpy.run_path`, a spawned process and a profiler do."""
    plain = builtins.compile

    @functools.wraps(plain)
    def compile(
        source: Any, filename: Any, mode: str, flags: int = 0, dont_inherit: bool = False, *more: Any, **options: Any
    ) -> Any:
        path, is_module = os.fsdecode(filename), mode == "exec" and not flags & ~_FUTURE_FLAGS
        if is_module and _is_own_text(source, path) and not _is_writing_bytecode():
            return translate(source, path)
        inherited = 0 if dont_inherit else sys._getframe(1).f_code.co_flags & _FUTURE_FLAGS
        return plain(source, filename, mode, flags | inherited, True, *more, **options)

    vars(builtins)["compile"] = compile


def _is_writing_bytecode() -> bool:
    """Translated code must reach no bytecode file, which Python 3 would take for its own."""
    return any(frame.f_globals.get("__name__") == "py_compile" for frame, _ in traceback.walk_stack(sys._getframe()))


def _is_own_text(source: Any, path: str) -> bool:
    """A library may also compile Python 3 that it made from the user's file, such as a template, under that name."""
    if not isinstance(source, str | bytes) or not os.path.isfile(path) or not is_own(path):
        return False
    with open(path, "rb") as file:
        return file.read().split() == (source.encode() if isinstance(source, str) else source).split()
