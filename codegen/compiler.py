"""Compiles one computation for the shapes that its calls bring."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np

from ..dsl.computation import Computation
from ..dsl.graph import Array
from ..runtime.values.layout import Layout
from . import cache
from .build import Build, Code, VariableState
from .graph.shapes import ShapeGuards
from .graph.specialise import OperandState, Specialiser
from .ir.terms import Term, TermGraph
from .target import Target, host_target

if TYPE_CHECKING:
    from .cpu.plan import Plan

FEW_ROWS_PER_THREAD = 32  # threads share a smaller batch by columns, and a larger one by rows

_loaded: WeakValueDictionary[str, Code] = WeakValueDictionary()


class Front:
    """What compilers for all devices share.

    An argument's first axis and those that loops step along, or else those that `varying` gives for it, may have any
    length. Other extents are built in until a call changes them.
    """

    tuned = True  # whether programs are made for size classes; if not, each open extent is either 0 or any other length

    def __init__(
        self, computation: Computation, varying: Sequence[frozenset[int]] | None = None, dense: bool = False
    ) -> None:
        self._specialiser = specialiser = Specialiser(computation, dense)
        self._varying = varying or [axes | {0} for axes in specialiser.stepped_axes]
        self.variables = specialiser.variables
        self.updated = tuple(number in specialiser.updates for number in range(len(self.variables)))
        updates = tuple((self.variables[number], value) for number, value in specialiser.updates.items())
        self.stable_computation = Computation(computation.inputs, tuple(specialiser.outputs), updates)
        self._seen: list[OperandState] | None = None

    def example_arguments(self, variables: Sequence[VariableState]) -> list[Array]:
        """Arrays of shapes that fit, which take no memory."""
        shapes = self._specialiser.infer_arguments(
            [OperandState(each.shape, frozenset(), each.value) for each in variables]
        )
        inputs = zip(self._specialiser.inputs, shapes, strict=True)
        return [np.broadcast_to(np.ones((), node.dtype), shape) for node, shape in inputs]

    def graph(self, arguments: Sequence[Array], variables: Sequence[VariableState], few: int) -> TermGraph:
        """The graph for this call and others like it. Raises the user's error if the shapes do not fit."""
        return self._specialiser.specialise(self._operands(arguments, variables), few if self.tuned else None)

    @property
    def guards(self) -> ShapeGuards:
        """The tests of sizes in the newest graph, or in as much of it as fitted its call."""
        return self._specialiser.guards

    def remember(self, arguments: Sequence[Array], variables: Sequence[VariableState]) -> None:
        """Note a call that has been compiled for, so that extents that differ from its own are left open."""
        self._seen = self._operands(arguments, variables)

    def _operands(self, arguments: Sequence[Array], variables: Sequence[VariableState]) -> list[OperandState]:
        operands = [
            OperandState(each.shape, axes, int(each) if not each.ndim and each.dtype.kind != "f" else None)
            for each, axes in zip(arguments, self._varying, strict=True)
        ]
        operands += [OperandState(each.shape, frozenset(), each.value) for each in variables]
        return [
            OperandState(
                new.shape, old.varying | {n for n, extent in enumerate(new.shape) if extent != old.shape[n]}, new.value
            )
            for new, old in zip(operands, self._seen or operands, strict=True)
        ]


class Compiler(Front):
    """For a CPU. The later stages are imported only when the cache lacks a program, which keeps a warm start short."""

    def __init__(
        self,
        computation: Computation,
        target: Target | None = None,
        varying: Sequence[frozenset[int]] | None = None,
        dense: bool = False,
    ) -> None:
        self.target = target or host_target()
        super().__init__(computation, varying, dense)

    def build(self, arguments: Sequence[Array], variables: Sequence[VariableState], threads: int) -> Build:
        """Code that serves this call and others like it. Raises the user's error if the shapes do not fit."""
        graph = self.graph(arguments, variables, FEW_ROWS_PER_THREAD * threads)
        self.remember(arguments, variables)
        code = self._code(graph, variables, threads)
        return Build(code, tuple(graph.constants.values()), tuple(map(complaint, graph.checks)))

    def _code(self, graph: TermGraph, variables: Sequence[VariableState], threads: int) -> Code:
        key = cache.key("program", str(graph), repr((_layouts(variables), self.target, threads)))
        if (code := _loaded.get(key)) is None:
            if stored := cache.load(key):
                code = pickle.loads(stored)
            else:
                from .cpu.backend import make_code

                code = make_code(f"forno_{key[:24]}", graph, self._plan(graph, variables, threads), self.target)
                cache.store(key, pickle.dumps(code))
            _loaded[key] = code
        return code

    def source(self, arguments: Sequence[Array], variables: Sequence[VariableState], threads: int) -> str:
        from .cpu.report import source

        return source(self.plan(arguments, variables, threads))

    def explain(self, arguments: Sequence[Array], variables: Sequence[VariableState], threads: int) -> str:
        from .cpu.report import explain

        return explain(self.plan(arguments, variables, threads))

    def plan(self, arguments: Sequence[Array], variables: Sequence[VariableState], threads: int) -> Plan:
        """All that `build` would decide."""
        graph = self.graph(arguments, variables, FEW_ROWS_PER_THREAD * threads)
        return self._plan(graph, variables, threads)

    def _plan(self, graph: TermGraph, variables: Sequence[VariableState], threads: int) -> Plan:
        from .cpu.plan import make_plan
        from .cpu.schedule.costs import CostModel

        return make_plan(graph, _layouts(variables), CostModel(self.target, threads, FEW_ROWS_PER_THREAD * threads))


def _layouts(variables: Sequence[VariableState]) -> dict[int, Layout]:
    return {number: each.layout for number, each in enumerate(variables) if each.layout}


def complaint(check: Term) -> str:
    """The user's line, and the nearest named tensor from which a checked index comes."""
    term = check.inputs[0]
    while not term.name and term.inputs:
        term = term.inputs[0]
    return f"{check.origin}: {term.name!r}" if term.name else str(check.origin)
