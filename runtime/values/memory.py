"""Refuses what memory cannot hold. Linux grants almost any request, and kills the process once the pages are written.

Checking the free memory takes tens of microseconds, so each check grants an allowance, which later requests draw on.
"""

from __future__ import annotations

import numpy as np

from ..system import memory_left

LARGEST_ALLOWANCE = 64 << 20  # bytes: writing them takes a hundred times as long as a check
COUNTED_BYTES = 1 << 20  # a smaller request is always granted

allowance = np.zeros(1, np.int64)
"""The bytes that may be taken before the next check. The native entry draws on it too."""


def require(size: int, purpose: str) -> None:
    """Raise MemoryError unless `size` more bytes can be written."""
    if size >= COUNTED_BYTES:
        if size > allowance.item():
            grant(size, purpose)
        allowance[0] -= size


def grant(size: int, purpose: str) -> None:
    """Check the free memory, and make the allowance cover `size` bytes or else raise MemoryError."""
    left = memory_left()
    if left is not None and size > left:
        allowance[0] = 0
        raise MemoryError(f"{purpose} would take {shown(size)} of memory, but only {shown(left)} is left")
    allowance[0] = size + (LARGEST_ALLOWANCE if left is None else min(LARGEST_ALLOWANCE, (left - size) // 2))


def shown(size: int) -> str:
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    unit, scale = next((each for each in units if size >= each[1]), ("bytes", 1))
    return f"{size / scale:.4g} {unit}"
