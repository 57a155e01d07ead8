"""The array of 64-bit words through which native code sees a variable's storage."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Any

# What a call adds to the counts of a variable's users: readers fill the low half of the word, writers the high half.
READER, WRITER = 1, 1 << 32
ANY_LAYOUT, NO_LAYOUT = 0, -1  # layouts themselves are numbered from 1


class Fields(IntEnum):
    """An enumeration that counts from 0."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> int:
        return count


class StorageRecord(Fields):
    """The words of a variable's record."""

    RUNNING = auto()  # counts the calls that have released the GIL
    LOCKED = auto()  # counts the Python code that holds its lock, or waits for it
    VERSION = auto()  # it grows whenever the value may have changed
    LAYOUT = auto()
    OWNED = auto()  # whether it may be written in place: no user can see its memory
    EXPOSED = auto()  # whether a user may have edited it since the last call
    DATA = auto()
    EXTENTS = auto()  # the first word of the shape
