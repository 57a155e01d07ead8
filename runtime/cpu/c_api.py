"""The functions of CPython's C API that the runtime calls."""

import ctypes
from collections.abc import Callable
from typing import Any


def _c_function(name: str, result: Any, *arguments: Any) -> Any:
    """A function of CPython, with a private prototype, since other libraries share those on `ctypes.pythonapi`."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_builtin = _c_function("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)

capsule_pointer = _c_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)

keep_forever: Callable[[object], None] = _c_function("Py_IncRef", None, ctypes.py_object)
"""Keep an object from being freed, even at exit, when other threads may still be using its memory."""
