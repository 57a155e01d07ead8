"""What goes into a compile, and what comes out."""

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
    """Code, with what binds it to one graph."""

    code: Code
    constants: tuple[Array, ...]
    checks: tuple[str, ...]  # for each index check, the start of its message: the user's line and the variable


class DataDependentSize(Exception):
    """A shape depends on an integer that only computing `node`, a node of `computation`, tells."""

    computation: Computation  # set by the specialiser, since its rewrites make nodes of their own

    def __init__(self, node: TensorVariable) -> None:
        super().__init__(f"{node.origin}: a shape depends on the values in a tensor")
        self.node = node

    def split(self) -> tuple[Computation, Computation]:
        """A computation of the size, and one that does the rest, given that as a last argument."""
        return self.computation.split({self.node: self.node}, keep_inputs=True)
