"""What Python 2 code expects to find: its built-in functions, and libraries as they were."""

from __future__ import annotations

import builtins
import functools
import importlib
import io
import math
import multiprocessing
import operator
import pickle
import sys
from typing import Any

import numpy as np

from ..removed_names import restore_removed_names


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


BUILTINS = vars(builtins) | {
    "__divide__": _divide,
    "cmp": lambda a, b: int(a > b) - int(a < b),
    "file": open,
    "intern": sys.intern,
    "reduce": functools.reduce,
    "reload": importlib.reload,
    "round": _round,
}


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
    # A child that is spawned would read the script again, untranslated.
    multiprocessing.set_start_method("fork")


def _binary(file: Any) -> Any:
    """Python 2 code opens pickles in text mode."""
    return file.buffer if isinstance(file, io.TextIOWrapper) else file
