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
    """Who has read and written each element. Those with numbers that are equal when divided by `size` count as one."""

    def __init__(self, length: int, size: int, who: str, where: str) -> None:
        self._readers, self._writers = self._both = np.full((2, length), NOBODY, np.int32)
        self._size, self._who, self._where, self._used = size, who, where, False

    def forget(self) -> None:
        if self._used:
            self._both[:], self._used = NOBODY, False

    def read(self, places: Array, threads: Array | int) -> None:
        users, before = self._users(threads), self._readers[places]
        self._keep_off(self._writers[places], users, "reads what another has written")
        self._readers[places] = users
        shared = (self._readers[places] != users) | ((before != NOBODY) & (before != users))
        self._readers[places[shared]] = SEVERAL

    def write(self, places: Array, threads: Array | int) -> None:
        users = self._users(threads)
        self._keep_off(self._readers[places], users, "writes what another has read")
        self._keep_off(self._writers[places], users, "writes what another has written")
        self._writers[places] = users
        self._keep_off(self._writers[places], users, "writes what another has written")

    def _users(self, threads: Array | int) -> Array:
        self._used = True
        return np.where(threads < 0, threads, threads // self._size)

    def _keep_off(self, earlier: Array, users: Array, deed: str) -> None:
        if ((earlier != NOBODY) & (earlier != users)).any():
            raise KernelFault(f"{self._who} {deed} in {self._where}")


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

    def meet(self) -> None:
        """After a barrier, what came before can race only with other blocks."""
        for users in self._users[:1]:
            users.forget()

    def locate(self, offsets: Array, rows: Array) -> Array:
        """The places in `data`. `offsets` has a first axis for `rows`, the threads' places in this run."""
        if (outside := (offsets < 0) | (offsets >= self.length)).any():
            raise KernelFault(f"element {offsets[outside][0]} is outside the {self.length} of {self.label}")
        return offsets if self._starts is None else (offsets.T + self._starts[rows]).T

    def read(self, places: Array, threads: Array | int) -> Array:
        if (self._defined[places] != self._whole).any():
            raise KernelFault(f"{self.label} is read where nothing has been written")
        for users in self._users:
            users.read(places, threads)
        return self.data[places]

    def write(self, places: Array, threads: Array | int, values: Any, lands: bool = True) -> None:
        """If it has not landed yet, the places hold nothing that may be read."""
        if not self._users:
            raise KernelFault(f"{self.label} is written, but was declared to be only read")
        for users in self._users:
            users.write(places, threads)
        self.data[places], self._defined[places] = values, self._whole if lands else 0


@dataclass(frozen=True)
class EmulatedPointer:
    region: Region
    offset: Any = 0

    def __add__(self, offset: Any) -> EmulatedPointer:
        return EmulatedPointer(self.region, self.offset + offset)

    def __sub__(self, offset: Any) -> EmulatedPointer:
        return EmulatedPointer(self.region, self.offset - offset)
