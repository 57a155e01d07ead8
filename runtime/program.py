"""The description of a compiled program, and of the frame through which one for the CPU is called.

A CPU program's machine code exports two C functions that take a frame, an array of 64-bit words:

- `plan(frame)` reads the operands' shapes (and the values of integer scalars that shapes depend on). It returns 0 if
  the program accepts them, and has then filled in the results' shapes, `ARENA_BYTES`, `WORK` and its own words.
- `run(frame)` computes. It reads data pointers afresh, so it may run many times after one `plan`. It returns 0, or the
  number (from 1) of the index check that failed, or `STOPPED`. Unless it returns 0, no variable has changed.

Another thread may ask a long `run` to stop, by setting the word that `STOP` points to. `run` looks at that word between
stages, blocks and a loop's steps, until it begins to update variables.

A program may keep derived values, such as transformed filters, between runs. If its `derived_bytes` is not 0, `DERIVED`
points to so much aligned memory, which starts as zeros and which nothing else uses. `VERSION` is a positive number that
grows whenever a variable that `is_source` changes. `run` computes the values again if it has not yet seen that number.

A parallel stage calls `parallel(pool, task, frame, count)`, which must call `task(frame, number, thread)` once for each
number below `count`, with `thread` below `THREADS` and different among tasks that run at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import accumulate

from .values.layout import Layout

LONG_CALL_NANOSECONDS = 50_000_000  # of WORK; an estimate that is twenty times too low still means a second
STOPPED = -1


class FrameField(IntEnum):
    """The frame's first words. Each operand follows, as its data pointer and then its shape."""

    THREADS = 0  # set before `plan`
    ARENA_BYTES = 1
    WORK = 2  # an estimate of the nanoseconds that `run` takes on those threads
    ARENA = 3  # scratch memory, aligned, set before `run`; it keeps nothing between runs
    PARALLEL = 4
    POOL = 5
    FAULT = 6
    FAULT_INDEX = 7  # the index that was out of range
    FAULT_EXTENT = 8  # the length of the axis that it indexed
    STOP = 9  # the address of a word, or 0 if nobody can ask for a stop
    DERIVED = 10
    VERSION = 11


@dataclass(frozen=True)
class Operand:
    """A tensor that a program reads or writes. All but variables are C-contiguous."""

    dtype: str
    rank: int


@dataclass(frozen=True)
class Variable(Operand):
    """State that outlives a call. A program with `layout` None needs only its shape, and takes it in any layout."""

    layout: Layout | None
    written: bool  # in place
    is_source: bool = False  # whether the program keeps values that it has derived from this one


@dataclass(frozen=True)
class Program:
    """What an executor must know of a program on any device."""

    name: str
    arguments: tuple[Operand, ...]
    variables: tuple[Variable, ...]
    constants: tuple[Operand, ...]
    results: tuple[Operand, ...]  # the outputs, then one for each of `replaced`
    replaced: tuple[int, ...]  # variables whose update may change their shape: the executor installs the new value


@dataclass(frozen=True)
class CpuProgram(Program):
    """Its functions are the symbols `NAME_plan` and `NAME_run`, which take a frame."""

    private_words: int
    derived_bytes: int = 0

    @cached_property
    def operand_words(self) -> tuple[int, ...]:
        """The first word of each argument, variable, constant and result, and last, that of the private words."""
        operands = (*self.arguments, *self.variables, *self.constants, *self.results)
        return tuple(accumulate((1 + operand.rank for operand in operands), initial=len(FrameField)))

    @property
    def frame_words(self) -> int:
        return self.operand_words[-1] + self.private_words
