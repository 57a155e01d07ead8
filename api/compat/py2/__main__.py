"""Run a Python 2 script as the main module, and translate what it imports from its own folders."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType

from .surroundings import BUILTINS, restore_libraries
from .translation import translate


class Loader(SourceFileLoader):
    """Neither reads nor writes bytecode files, which Python 3 would take for its own."""

    def get_code(self, fullname: str) -> CodeType:
        return translate(decode_source(self.get_data(self.path)), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = BUILTINS
        exec(self.get_code(module.__name__), vars(module))


class Finder:
    """Claims the modules in the script's folder, and in the folders that the script adds to the path."""

    def __init__(self, home: str) -> None:
        self.installed = {os.path.realpath(folder) for folder in sys.path} - {home}
        self.local: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (spec := PathFinder.find_spec(name, path, target)) is None:
            return None
        if path is None and (place := next(iter(spec.submodule_search_locations or ()), spec.origin)):
            folder = os.path.realpath(os.path.dirname(place))
            if folder not in self.installed and "site-packages" not in folder:
                self.local.add(name)
        if name.partition(".")[0] not in self.local or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = Loader(name, spec.loader.path)
        return spec


def main() -> None:
    del sys.argv[0]
    script = os.path.abspath(sys.argv[0])
    home = os.path.dirname(os.path.realpath(script))
    restore_libraries()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder(home))
    sys.path.insert(0, home)
    sys.modules["__main__"] = module = ModuleType("__main__")
    module.__file__ = script
    Loader("__main__", script).exec_module(module)


main()
