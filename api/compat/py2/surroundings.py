"""What Python 2 code expects to find: its built-in functions, and libraries as they were."""

from __future__ import annotations
import __future__

import ast
import builtins
import functools
import importlib
import io
import math
import multiprocessing
import operator
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from ..removed_names import restore_removed_names
from .translation import translate


def _divide(a: Any, b: Any, in_place: bool = False) -> Any:
    if hasattr(type(a), "__div__") and not hasattr(type(a), "__truediv__"):
        return a.__div__(b)
    name = "floordiv" if _is_whole(a) and _is_whole(b) else "truediv"
    return getattr(operator, "i" * in_place + name)(a, b)


def _is_whole(x: Any) -> bool:
    return isinstance(x, int) or str(getattr(x, "dtype", "")).startswith(("int", "uint", "bool"))


def _round(number: float, ndigits: int = 0) -> float:
    """Always a float, and a half goes away from zero."""
    number = float(number)
    return round(math.nextafter(number, number * 2) if (number * 2 ** (ndigits + 1)) % 1 == 0 else number, ndigits)


def _compiled(source: Any, path: str, mode: str, caller: FrameType | None) -> Any:
    """Text is translated with the `__future__` imports of its caller, as Python 2 compiled it."""
    if isinstance(source, io.IOBase):
        source = source.read()
    if not isinstance(source, str | bytes):
        return source
    names = __future__.all_feature_names
    futures = frozenset(name for name in names if caller and caller.f_globals.get(name) is getattr(__future__, name))
    return translate(source.lstrip() if mode == "eval" else source, path, mode, futures)


def _run(source: Any, path: str, mode: str, globals: Any, locals: Any) -> Any:
    caller = sys._getframe(2)
    if globals is None:
        globals, locals = caller.f_globals, caller.f_locals if locals is None else locals
    return eval(_compiled(source, path, mode, caller), globals, locals)


def _eval(source: Any, globals: Any = None, locals: Any = None) -> Any:
    return _run(source, "<string>", "eval", globals, locals)


def _exec(source: Any, globals: Any = None, locals: Any = None) -> None:
    _run(source, "<string>", "exec", globals, locals)


def _execfile(path: str, globals: Any = None, locals: Any = None) -> None:
    _run(Path(path).read_bytes(), os.fspath(path), "exec", globals, locals)


def _compile(source: Any, filename: str, mode: str, flags: int = 0, dont_inherit: bool = False) -> Any:
    if flags & ast.PyCF_ONLY_AST or isinstance(source, ast.AST):
        return compile(source, filename, mode, flags, True)
    return _compiled(source, os.fspath(filename), mode, None if dont_inherit else sys._getframe(1))


def _as_it_was(value: Any) -> Any:
    """Python 2's version of a built-in function that has changed. Anything else is the user's, and stays."""
    changed: dict[str, Callable[..., Any]] = {"compile": _compile, "eval": _eval, "exec": _exec, "round": _round}
    return next((old for name, old in changed.items() if value is getattr(builtins, name)), value)


def add_builtins() -> None:
    """Add the names that translated code uses. Libraries see no change in those that exist."""
    vars(builtins).update(
        __as_it_was__=_as_it_was,
        __divide__=_divide,
        __open__=open,
        cmp=lambda a, b: int(a > b) - int(a < b),
        execfile=_execfile,
        intern=sys.intern,
        reduce=functools.reduce,
        reload=importlib.reload,
    )


def restore_libraries() -> None:
    """Change this process's libraries so that they read old pickles and have the names that were since removed."""
    load, dump = pickle.load, pickle.dump
    # Latin-1 is how NumPy recovers an array's bytes from a Python 2 string.
    vars(pickle).update(
        load=lambda file, **options: load(_binary(file), **{"encoding": "latin1"} | options),
        loads=functools.partial(pickle.loads, encoding="latin1"),
        dump=lambda obj, file, *arguments, **options: dump(obj, _binary(file), *arguments, **options),
    )
    vars(np).update(load=functools.partial(np.load, allow_pickle=True, encoding="latin1"))
    restore_removed_names()
    # Python 2 forked where it could, so its scripts do not guard their top level against running again in a child.
    if "fork" in multiprocessing.get_all_start_methods():
        multiprocessing.set_start_method("fork", force=True)


def _binary(file: Any) -> Any:
    """Python 2 code opens pickles in text mode."""
    return file.buffer if isinstance(file, io.TextIOWrapper) else file
