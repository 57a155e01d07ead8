"""Run Python 2 code as the main module. It takes what `python` takes: a script, a folder, a zip file, `-c` or `-`."""

from __future__ import annotations

import os
import runpy
import sys
import zipfile
from pathlib import Path
from types import ModuleType

from .hooks import install
from .translation import translate


def main() -> None:
    del sys.argv[0]
    install()
    first, module = sys.argv[0], ModuleType("__main__")
    if first in ("-c", "-"):
        home, path = "", "<string>" if first == "-c" else "<stdin>"
        source = os.fsencode(sys.argv.pop(1)) if first == "-c" else sys.stdin.buffer.read()
    elif os.path.isdir(first) or zipfile.is_zipfile(first):
        runpy.run_path(first, run_name="__main__")
        return
    else:
        module.__file__ = path = os.path.abspath(first)
        home, source = os.path.dirname(os.path.realpath(path)), Path(path).read_bytes()
    code = translate(source, path)
    sys.path.insert(0, home)
    sys.modules["__main__"] = module
    exec(code, vars(module))


main()
