"""The top of the pipeline: compiles one computation for the shapes of its calls, on any back end."""

from __future__ import annotations

import pickle
from collections.abc import Sequence, Set
from weakref import WeakValueDictionary

import numpy as np

from ..dsl.computation import Computation
from ..dsl.graph import Array
from . import cache
from .backend import Backend, Layouts
from .build import Build, Code, VariableState
from .graph.shapes import ANY_SIZE
from .graph.specialise import OperandState, Specialiser
from .ir.guards import ShapeGuards
from .ir.terms import Term, TermGraph

_loaded: WeakValueDictionary[str, Code] = WeakValueDictionary()


class Compiler[PlanT]:
    """The pipeline: specialise the graph for a call, look in the cache, and otherwise let the back end plan and emit.

    `varying` gives the axes of each argument whose sizes stay symbolic. By default those are the first axis and any
    that a scan steps along. Those that are declared free always do. Other sizes are compiled in as constants, until a
    call changes them.
    """

    tuned = True  # whether programs are made for size classes; if not, each varying size is either 0 or any other

    def __init__(
        self, computation: Computation, backend: Backend[PlanT], varying: Sequence[frozenset[int]] | None = None
    ) -> None:
        self.backend = backend
        self._specialiser = specialiser = Specialiser(computation, backend.expansions)
        self._varying = varying or [axes | {0} for axes in specialiser.stepped_axes]
        self.variables = specialiser.variables
        self.updated = tuple(number in specialiser.updated for number in range(len(self.variables)))
        self._seen: list[OperandState] | None = None

    def build(
        self, arguments: Sequence[Array], variables: Sequence[VariableState], variant: Backend[PlanT] | None = None
    ) -> Build:
        """Code that accepts this call and others like it. Raises the user's error if the shapes do not fit.

        `variant` is the compiler's back end with other settings, to use for this one program.
        """
        graph = self.graph(arguments, variables)
        self._seen = self._operands(arguments, variables)
        code = _code(variant or self.backend, graph, _layouts(variables))
        return Build(code, tuple(graph.constants.values()), tuple(map(_check_message, graph.checks)))

    def declare_free(self, axes: Sequence[Set[int]]) -> None:
        """From now on, programs take any size along these axes of each argument."""
        for declared, more in zip(self._specialiser.free_axes, axes, strict=True):
            declared.update(more)

    def plan(self, arguments: Sequence[Array], variables: Sequence[VariableState]) -> PlanT:
        """All that `build` would decide."""
        return self.backend.plan(self.graph(arguments, variables), _layouts(variables))

    def source(self, arguments: Sequence[Array], variables: Sequence[VariableState]) -> str:
        return self.backend.source(self.plan(arguments, variables))

    def explain(self, arguments: Sequence[Array], variables: Sequence[VariableState]) -> str:
        return self.backend.explain(self.plan(arguments, variables))

    def graph(self, arguments: Sequence[Array], variables: Sequence[VariableState]) -> TermGraph:
        """The graph for this call and others like it."""
        size_classes = self.backend.size_classes if self.tuned else [ANY_SIZE]
        return self._specialiser.specialise(self._operands(arguments, variables), size_classes)

    @property
    def guards(self) -> ShapeGuards:
        """The shape guards of the newest graph, as far as they were built before any shape error."""
        return self._specialiser.guards

    def example_arguments(self, variables: Sequence[VariableState]) -> list[Array]:
        """Arguments of plausible shapes. They are broadcast views, so they take no memory."""
        shapes = self._specialiser.infer_arguments(_variable_operands(variables))
        inputs = zip(self._specialiser.inputs, shapes, strict=True)
        return [np.broadcast_to(np.ones((), node.dtype), shape) for node, shape in inputs]

    def _operands(self, arguments: Sequence[Array], variables: Sequence[VariableState]) -> list[OperandState]:
        """The operands' shapes. A size that differs from the last compiled call's is symbolic from now on."""
        operands = [
            OperandState(x.shape, axes | free, int(x) if not x.ndim and x.dtype.kind != "f" else None)
            for x, axes, free in zip(arguments, self._varying, self._specialiser.free_axes, strict=True)
        ]
        operands += _variable_operands(variables)
        return [
            OperandState(
                new.shape, old.varying | {n for n, size in enumerate(new.shape) if size != old.shape[n]}, new.value
            )
            for new, old in zip(operands, self._seen or operands, strict=True)
        ]


def _code[PlanT](backend: Backend[PlanT], graph: TermGraph, layouts: Layouts) -> Code:
    """From this process's memory, from the disk cache, or newly compiled."""
    if (settings := backend.cache_key(layouts)) is None:
        return backend.emit("forno_uncached", graph, backend.plan(graph, layouts))
    key = cache.key("program", str(graph), settings)
    if (code := _loaded.get(key)) is None:
        if stored := cache.load(key):
            code = pickle.loads(stored)
        else:
            code = backend.emit(f"forno_{key[:24]}", graph, backend.plan(graph, layouts))
            cache.store(key, pickle.dumps(code))
        _loaded[key] = code
    return code


def _variable_operands(variables: Sequence[VariableState]) -> list[OperandState]:
    return [OperandState(each.shape, frozenset(), each.value) for each in variables]


def _layouts(variables: Sequence[VariableState]) -> Layouts:
    return {number: each.layout for number, each in enumerate(variables) if each.layout}


def _check_message(check: Term) -> str:
    """The user's line, and the nearest named tensor from which a checked index comes."""
    term = check.inputs[0]
    while not term.name and term.inputs:
        term = term.inputs[0]
    return f"{check.origin}: {term.name!r}" if term.name else str(check.origin)
