"""Arrays that notice what a GPU would let pass: a stray index, a read before any write, a race between threads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....dsl.graph import Array

NOBODY, SEVERAL, ATOMICALLY = -1, -2, -3  # in place of a thread


class KernelFault(RuntimeError):
    """A kernel did what has no defined result on a GPU. It is a fault in forno, not in the model."""


class _Users:
    """Which threads have read and written each element. Each `size` consecutive threads count as one user."""

    def __init__(self, length: int, size: int, who: str, where: str) -> None:
        self._readers, self._writers = self._both = np.full((2, length), NOBODY, np.int32)
        self._size, self._who, self._where, self._used = size, who, where, False

    def forget(self) -> None:
        if self._used:
            self._both[:], self._used = NOBODY, False

    def read(self, indices: Array, threads: Array | int) -> None:
        users, before = self._users(threads), self._readers[indices]
        self._check_race(self._writers[indices], users, "reads what another has written")
        self._readers[indices] = users
        shared = (self._readers[indices] != users) | ((before != NOBODY) & (before != users))
        self._readers[indices[shared]] = SEVERAL

    def write(self, indices: Array, threads: Array | int) -> None:
        users = self._users(threads)
        self._check_race(self._readers[indices], users, "writes what another has read")
        self._check_race(self._writers[indices], users, "writes what another has written")
        self._writers[indices] = users
        self._check_race(self._writers[indices], users, "writes what another has written")

    def _users(self, threads: Array | int) -> Array:
        self._used = True
        return np.where(threads < 0, threads, threads // self._size)

    def _check_race(self, earlier: Array, users: Array, access: str) -> None:
        if ((earlier != NOBODY) & (earlier != users)).any():
            raise KernelFault(f"{self._who} {access} in {self._where}")


class Region:
    """Elements that a kernel can point to, with a flag for each byte that has been written.

    Shared memory and registers have `length` elements for each block or thread; `starts` says where each thread's are.
    """

    def __init__(self, label: str, data: Array, defined: Array, writable: bool, starts: Array | None = None) -> None:
        self.label, self.data, self._starts = label, data, starts
        self.length = len(data) if starts is None else len(data) - starts[-1]
        self._defined = defined.view(f"u{data.itemsize}")
        self._whole = np.ones(data.itemsize, np.uint8).view(self._defined.dtype)[0]
        self._users = [_Users(len(data), 1, "a thread", f"{label}, with no barrier between")] if writable else []

    @staticmethod
    def blank(label: str, dtype: str, length: int, owners: Array) -> Region:
        """`length` elements for each owner, given as a number from 0 for each thread."""
        data = np.zeros(length * (owners[-1] + 1), dtype)
        return Region(label, data, np.zeros(data.nbytes, np.uint8), True, owners * length)

    def share_among_blocks(self, threads: int) -> None:
        if self._users:
            self._users.append(_Users(len(self.data), threads, "a block", self.label))

    def synchronise(self) -> None:
        """After a barrier, what came before can race only with other blocks."""
        for users in self._users[:1]:
            users.forget()

    def locate(self, offsets: Array, rows: Array) -> Array:
        """Indices into `data`. The first axis of `offsets` follows `rows`, the threads' numbers within this run."""
        if (outside := (offsets < 0) | (offsets >= self.length)).any():
            raise KernelFault(f"element {offsets[outside][0]} is outside the {self.length} of {self.label}")
        return offsets if self._starts is None else (offsets.T + self._starts[rows]).T

    def read(self, indices: Array, threads: Array | int) -> Array:
        if (self._defined[indices] != self._whole).any():
            raise KernelFault(f"{self.label} is read where nothing has been written")
        for users in self._users:
            users.read(indices, threads)
        return self.data[indices]

    def write(self, indices: Array, threads: Array | int, values: Any, lands: bool = True) -> None:
        """With `lands` false, this starts an asynchronous copy, and the elements may not be read until it completes."""
        if not self._users:
            raise KernelFault(f"{self.label} is written, but was declared to be only read")
        for users in self._users:
            users.write(indices, threads)
        self.data[indices], self._defined[indices] = values, self._whole if lands else 0


@dataclass(frozen=True)
class EmulatedPointer:
    region: Region
    offset: Any = 0

    def __add__(self, offset: Any) -> EmulatedPointer:
        return EmulatedPointer(self.region, self.offset + offset)

    def __sub__(self, offset: Any) -> EmulatedPointer:
        return EmulatedPointer(self.region, self.offset - offset)
