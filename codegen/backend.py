"""What the compiler needs of a back end. `cpu/backend.py` and `cuda/backend.py` provide it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from ..runtime.values.layout import Layout
from .build import Code
from .graph.expand import Expansion
from .graph.shapes import SizeClass
from .ir.terms import TermGraph

Layouts = Mapping[int, Layout]  # those that variables already have, by the variables' numbers


class Backend[PlanT](Protocol):
    """Turns a graph of terms into a program for one kind of device: it decides in `plan`, and prints in `emit`.

    Making a back end must be cheap. It imports its passes when it is first asked to plan, since a warm start finds
    every program in the cache and needs none of them.
    """

    @property
    def description(self) -> str:
        """The device, for messages."""

    @property
    def size_classes(self) -> Sequence[SizeClass]:
        """The ranges of a varying size that each get a program of their own, in rising order."""

    @property
    def expansions(self) -> Sequence[Expansion]:
        """The algorithms that the back end may prefer to a composite op's own expansion, best first."""

    def cache_key(self, layouts: Layouts) -> str | None:
        """All that the code depends on besides the graph, or None if it must not be cached."""

    def plan(self, graph: TermGraph, layouts: Layouts) -> PlanT:
        """Every decision: loop nests, schedules, layouts and memory."""

    def emit(self, name: str, graph: TermGraph, plan: PlanT) -> Code:
        """The compiled program, whose symbols begin with `name`."""

    def source(self, plan: PlanT) -> str:
        """The kernels' source, with the model's names in it."""

    def explain(self, plan: PlanT) -> str:
        """What each kernel does, for people to read."""
