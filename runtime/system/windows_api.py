"""Calls into Windows's own libraries."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any

assert sys.platform == "win32"

# These are private, since other libraries change the prototypes on `ctypes.windll`.
_library = cache(lambda name: ctypes.WinDLL(name, use_last_error=True))

CURRENT_PROCESS = ctypes.c_void_p(-1)


def call(name: str, *arguments: Any, library: str = "kernel32", path: object = None) -> None:
    """Call a function that returns a BOOL, and raise OSError if it fails. Handles must be `ctypes.c_void_p`."""
    function = _library(library)[name]
    function.restype = ctypes.c_ubyte if name.startswith("Rtl") else ctypes.c_int  # those return a BOOLEAN
    if not function(*arguments):
        raise _last_error(path)


def handle_from(name: str, *arguments: Any, path: object = None) -> ctypes.c_void_p:
    """Call a function of kernel32 that returns a handle or an address, and raise OSError if it fails."""
    function = _library("kernel32")[name]
    function.restype = ctypes.c_ssize_t
    if (handle := function(*arguments)) in (0, -1):
        raise _last_error(path)
    return ctypes.c_void_p(handle)


def _last_error(path: object) -> OSError:
    code = ctypes.get_last_error()
    return OSError(None, ctypes.FormatError(code).strip(), path, code)
