"""The inputs and results of a compilation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from ..dsl.computation import Computation
from ..dsl.graph import Array
from ..dsl.variable import TensorVariable
from ..runtime.program import Program
from ..runtime.values.layout import Layout


@dataclass(frozen=True)
class VariableState:
    """A shared variable as a call finds it. With `layout` None, the compiler chooses one."""

    shape: tuple[int, ...]
    layout: Layout | None = None
    value: int | None = None  # of an integer scalar, on which shapes may depend


class Counters(Protocol):
    """What an instrumented program has measured."""

    def reset(self) -> None: ...

    def table(self, calls: int) -> str:
        """A row for each kernel, the slowest first, given the number of calls since the last reset."""


@dataclass(frozen=True)
class Code:
    """A compiled program. Graphs that differ only in names and float constants share one."""

    program: Program
    objects: tuple[bytes, ...]
    counters: Counters | None = None  # if it is instrumented


@dataclass(frozen=True)
class Build:
    """Code, with the constants and messages of the particular graph that it runs for."""

    code: Code
    constants: tuple[Array, ...]
    checks: tuple[str, ...]  # for each index check, the start of its message: the user's line and the variable


class DataDependentSize(Exception):
    """A shape depends on `node`, an integer in `computation` that is known only once it has been computed."""

    computation: Computation  # set by the specialiser, since its rewrites make nodes of their own

    def __init__(self, node: TensorVariable) -> None:
        super().__init__(f"{node.origin}: a shape depends on the values in a tensor")
        self.node = node

    def split(self) -> tuple[Computation, Computation]:
        """Two computations: one of the size, and one of the rest, which takes the size as its last argument."""
        return self.computation.split({self.node: self.node}, keep_inputs=True)
