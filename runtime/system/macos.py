"""What macOS lets this process have: CPUs, caches and memory."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache


def usable_cpus() -> int:
    """The performance cores. A stage ends with its slowest thread, and an efficiency core is several times slower."""
    return _performance_cores() or os.cpu_count() or 1


def cache_bytes(level: int) -> int | None:
    """A performance core's share of the data cache of level 1 or 2, or None if the system does not tell."""
    if level == 1:
        return _number("hw.perflevel0.l1dcachesize") or None
    return _number("hw.perflevel0.l2cachesize") // max(1, _number("hw.perflevel0.cpusperl2")) or None


def has_arm_feature(auxiliary_entry: int, bit: int, sysctl: str) -> bool:
    return bool(_number(sysctl))


def memory_left() -> int | None:
    """All the machine's memory, since macOS compresses and swaps whatever else is there to make room."""
    return _number("hw.memsize") or None


def _performance_cores() -> int:
    levels = [f"hw.perflevel{number}" for number in range(_number("hw.nperflevels"))]
    return sum(_number(f"{level}.logicalcpu") for level in levels if _setting(f"{level}.name") != b"Efficiency\0")


def _number(name: str) -> int:
    return int.from_bytes(_setting(name), "little")


@cache
def _setting(name: str) -> bytes:
    """The value that `sysctl` shows, or nothing if this version of macOS lacks it."""
    value = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(value))
    return b"" if _sysctl()(name.encode(), value, ctypes.byref(size), None, 0) else value.raw[: size.value]


def _sysctl() -> Callable[..., int]:
    pointer = ctypes.c_void_p
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, pointer, pointer, pointer, ctypes.c_size_t)
    return prototype(("sysctlbyname", ctypes.CDLL(None)))
