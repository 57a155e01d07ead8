"""The native driver: the entry point, the thread pool, the minibatch loop and the finiteness check, each cached."""

from __future__ import annotations

from importlib import import_module

from ....runtime.cpu.native import NativeDriver, Symbols
from ... import cache
from ...llvm.machine import Library, object_code
from ...target import Target, host_target

EXPORTS = {
    "entry": ("forno_api", "forno_call"),
    "pool": ("forno_parallel",),
    "fit": ("forno_api", "forno_steps", "forno_shuffle"),
    "finite": ("forno_api", "forno_check_finite"),
}


def driver_object(part: str, target: Target) -> bytes:
    """The object code of one of the parts in `EXPORTS`. It links to nothing but the C library."""
    key = cache.key("driver", part, repr(target))
    if (code := cache.load(key)) is None:
        module = import_module(f"{__name__}.{part}").build(target)  # imported late: a warm start needs no IR builder
        code = object_code(str(module), target, level=1)  # it has no hot loops that would repay a slower compile
        cache.store(key, code)
    return code


def _load(part: str) -> Symbols:
    return Library([driver_object(part, host_target())], EXPORTS[part]).address


DRIVER = NativeDriver(_load)
