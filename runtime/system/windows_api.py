"""Calls into Windows's own libraries."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

_ctypes: Any = ctypes  # a type checker on another system does not know the parts for Windows

# These are private, since other libraries change the prototypes on `ctypes.windll`.
_library = cache(lambda name: _ctypes.WinDLL(name, use_last_error=True))

CURRENT_PROCESS = ctypes.c_void_p(-1)


def function(name: str, result: Any = ctypes.c_int, library: str = "kernel32") -> Any:
    """One of Windows's functions. Handles must be passed as `ctypes.c_void_p`, and sizes as `ctypes.c_size_t`."""
    found = _library(library)[name]
    found.restype = result
    return found


def call(name: str, *arguments: Any, library: str = "kernel32", path: object = None) -> None:
    """Call a function that returns a BOOL, and raise OSError if it fails."""
    if not function(name, library=library)(*arguments):
        raise _last_error(path)


def handle_from(name: str, *arguments: Any, path: object = None) -> ctypes.c_void_p:
    """Call a function that returns a handle or an address, and raise OSError if it fails."""
    if (handle := function(name, ctypes.c_ssize_t)(*arguments)) in (0, -1):
        raise _last_error(path)
    return ctypes.c_void_p(handle)


def _last_error(path: object) -> OSError:
    code = _ctypes.get_last_error()
    return OSError(None, _ctypes.FormatError(code).strip(), path, code)
