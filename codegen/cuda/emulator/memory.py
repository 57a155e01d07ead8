"""Arrays that notice what a GPU would let pass: a stray index, a read before any write, a race between threads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....dsl.graph import Array

NOBODY, SEVERAL = -1, -2


class KernelFault(RuntimeError):
    """A kernel did what has no defined result on a GPU. It is a fault in forno, not in the model."""


class Region:
    """Elements that a kernel can point to, with a flag for each byte that has been written.

    Shared memory and registers have `length` elements for each block or thread; `starts` says where each thread's are.
    """

    def __init__(self, label: str, data: Array, defined: Array, writable: bool, starts: Array | None = None) -> None:
        self.label, self.data, self.writable, self._starts = label, data, writable, starts
        self.length = len(data) if starts is None else len(data) // (1 + np.count_nonzero(np.diff(starts)))
        self._defined = defined.view(f"u{data.itemsize}")
        self._whole = np.ones(data.itemsize, np.uint8).view(self._defined.dtype)[0]
        self.forget()

    @staticmethod
    def blank(label: str, dtype: str, length: int, owners: Array) -> Region:
        """`length` elements for each owner, given as a number from 0 for each thread."""
        data = np.zeros(length * (owners[-1] + 1), dtype)
        return Region(label, data, np.zeros(data.nbytes, np.uint8), True, owners * length)

    def forget(self) -> None:
        """All threads have met, so nothing from now on can race with what came before."""
        self._readers, self._writers = np.full((2, len(self.data) if self.writable else 0), NOBODY, np.int32)

    def locate(self, offsets: Array, rows: Array) -> Array:
        """The places in `data`. `offsets` has a first axis for `rows`, the threads' places in this run."""
        if (outside := (offsets < 0) | (offsets >= self.length)).any():
            raise KernelFault(f"element {offsets[outside][0]} is outside the {self.length} of {self.label}")
        return offsets if self._starts is None else (offsets.T + self._starts[rows]).T

    def read(self, places: Array, threads: Array | int) -> Array:
        if (self._defined[places] != self._whole).any():
            raise KernelFault(f"{self.label} is read where nothing has been written")
        if self.writable:
            self._keep_off(self._writers[places], threads, "reads what another has written")
            before = self._readers[places]
            self._readers[places] = threads
            shared = (self._readers[places] != threads) | ((before != NOBODY) & (before != threads))
            self._readers[places[shared]] = SEVERAL
        return self.data[places]

    def write(self, places: Array, threads: Array | int, values: Any, lands: bool = True) -> None:
        """If it has not landed yet, the places hold nothing that may be read."""
        if not self.writable:
            raise KernelFault(f"{self.label} is written, but was declared to be only read")
        self._keep_off(self._readers[places], threads, "writes what another has read")
        self._keep_off(self._writers[places], threads, "writes what another has written")
        self._writers[places] = threads
        self._keep_off(self._writers[places], threads, "writes what another has written")
        self.data[places], self._defined[places] = values, self._whole if lands else 0

    def announce(self, value: Any) -> None:
        """Set the first element atomically, as any thread might."""
        self._keep_off(self._readers[:1], SEVERAL - 1, "writes what another has read")
        self.data[0], self._writers[0] = value, SEVERAL

    def _keep_off(self, users: Array, threads: Array | int, deed: str) -> None:
        if ((users != NOBODY) & (users != threads)).any():
            raise KernelFault(f"a thread {deed} in {self.label}, with no barrier between them")


@dataclass(frozen=True)
class Pointer:
    region: Region
    offset: Any = 0

    def __add__(self, offset: Any) -> Pointer:
        return Pointer(self.region, self.offset + offset)

    def __sub__(self, offset: Any) -> Pointer:
        return Pointer(self.region, self.offset - offset)
