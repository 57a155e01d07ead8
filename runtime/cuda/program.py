"""The description of a program for a GPU: kernels, and Python source that says how a call launches them.

That source defines `plan(shapes, values)`, which takes the shape of each argument and variable, and the values of the
integer scalars in `CudaProgram.sized_by`. It returns None if the program does not accept them, and else a `LaunchPlan`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from ..program import Program
from ..training.dataset import Feed as Feed
from ..values.arrays import Array
from ..values.storage import VariableStorage

ENTRY = "kernel"  # the name of the one function in a kernel's source, and in its module
ALIGNMENT = 16  # bytes; kernels assume it of every buffer, for their widest `cp.async`
HALTED = -1  # in place of a check's number: `fit` has seen its first output turn NaN or infinite


class Role(IntEnum):
    """What a kernel does with a parameter."""

    NUMBER = auto()
    READ = auto()
    UPDATE = auto()
    CREATE = auto()  # it writes, and does not need the old contents


class Report(IntEnum):
    """The 64-bit fields that the first index check to fail fills in."""

    CHECK = 0
    INDEX = 1
    EXTENT = 2


@dataclass(frozen=True)
class CudaKernel:
    """Every parameter is 64 bits: a pointer if it has a dtype, else a number."""

    source: str
    dtypes: tuple[str | None, ...]
    roles: tuple[Role, ...]
    threads: int
    shared_bytes: int


class Span(NamedTuple):
    """A range of memory that kernels can access."""

    address: int
    size: int


class Launch(NamedTuple):
    kernel: CudaKernel
    blocks: int
    arguments: tuple[Span | int, ...]


Shape = tuple[int, ...]


class LaunchPlan(NamedTuple):
    """`launches(kernels, operands, slots, stopped)` yields the fields of each `Launch`.

    The operands are the arguments, variables, constants and results, then a flag that is not 0 once a check has
    failed, and a `Report`. A program for `fit` takes whole data sets as arguments and has no results; it takes three
    more operands: the order of the rows, the position in it, and each output's sum. `slots` are the scratch buffers.
    `stopped(span)` must run all that has been yielded, and return the bool in that span.

    A launch must hold the very `Span` objects of `operands`: that is how the runtime finds an argument's readers.
    """

    results: Sequence[Shape]
    slot_bytes: Sequence[int]
    launches: Callable[..., Iterable[tuple[CudaKernel, int, tuple[Span | int, ...]]]]


Planner = Callable[[Sequence[Shape], Mapping[int, int]], LaunchPlan | None]


class Feeding(NamedTuple):
    """How a step of `fit` takes each argument, and whether it halts once its first output is not finite."""

    feeds: tuple[Feed, ...]
    watched: bool


@dataclass(frozen=True)
class CudaProgram(Program):
    """Its variables are in C order, or have no layout if no kernel touches them."""

    feeding: Feeding | None  # None for calls
    sized_by: tuple[int, ...]  # the integer scalars that shapes depend on; arguments are numbered before variables
    staged: tuple[bool, ...]  # for each argument, whether it is read only once, and so can stay in the host's memory
    kernels: tuple[CudaKernel, ...]
    host: str  # the source that defines `plan`

    @property
    def planner(self) -> Planner:
        return _planner(self.host)


@lru_cache(1024)  # not tuned
def _planner(text: str) -> Planner:
    namespace: dict[str, Any] = {"Plan": LaunchPlan}
    exec(compile(text, "<plan>", "exec"), namespace)
    planner: Planner = namespace["plan"]
    return planner


def sizing_values(
    program: CudaProgram, arguments: Sequence[Array], storages: Sequence[VariableStorage]
) -> dict[int, int]:
    """The integer scalars that shapes depend on. Reading a variable fetches it from the device."""
    count = len(arguments)
    return {n: int(arguments[n] if n < count else storages[n - count].contents.array) for n in program.sized_by}


def planned(
    program: CudaProgram,
    arguments: Sequence[Array],
    storages: Sequence[VariableStorage],
    values: Mapping[int, int] | None = None,
) -> LaunchPlan | None:
    """The plan for these shapes, or None if the program does not accept them."""
    shapes = [each.shape for each in arguments] + [each.shape for each in storages]
    return program.planner(shapes, sizing_values(program, arguments, storages) if values is None else values)


@dataclass(frozen=True, eq=False)
class CudaBuild:
    """A program, with the constants and messages of one graph."""

    program: CudaProgram
    constants: tuple[Array, ...]
    checks: tuple[str, ...]

    def accepts(self, arguments: Sequence[Array], storages: Sequence[VariableStorage]) -> bool:
        return planned(self.program, arguments, storages) is not None
