"""Compiles a computation for GPUs, and for the shapes that its calls bring."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...dsl.graph import Array
from ...runtime.cuda.program import CudaBuild, Feeding
from .. import cache
from ..build import VariableState
from ..compiler import Front, complaint
from ..graph.shapes import LARGEST_EXTENT, Read
from ..ir.terms import TermGraph

if TYPE_CHECKING:
    from .plan import CudaPlan

FEW_ROWS = 32
# Beyond those: the most rows of each size class, and the number that its schedules assume.
SIZE_CLASSES = ((160, 128), (1024, 512), (LARGEST_EXTENT, 8192))


def compiled(
    front: Front,
    arguments: Sequence[Array],
    variables: Sequence[VariableState],
    feeding: Feeding | None,
    precision: str,
) -> CudaBuild:
    """A program that serves this call and others like it. Raises the user's error if the shapes do not fit."""
    graph = _graph(front, arguments, variables)
    front.remember(arguments, variables)
    key = cache.key("cuda program", str(graph), repr(feeding), precision)
    if stored := cache.load(key):
        program = pickle.loads(stored)
    else:
        program = _backend(graph, feeding, precision).program(f"forno_{key[:24]}")
        cache.store(key, pickle.dumps(program))
    return CudaBuild(program, tuple(graph.constants.values()), tuple(map(complaint, graph.checks)))


def decisions(front: Front, arguments: Sequence[Array], variables: Sequence[VariableState], precision: str) -> CudaPlan:
    """All that `compiled` would decide for a call."""
    return _backend(_graph(front, arguments, variables), None, precision)


def _backend(graph: TermGraph, feeding: Feeding | None, precision: str) -> CudaPlan:
    from .plan import CudaPlan  # only when the cache lacks a program, which keeps a warm start short

    return CudaPlan(graph, feeding, precision)


def _graph(front: Front, arguments: Sequence[Array], variables: Sequence[VariableState]) -> TermGraph:
    """A GPU's schedules depend on the batch far more than a CPU's, so the class of many rows is cut finer."""
    graph = front.graph(arguments, variables, FEW_ROWS)
    shapes = [x.shape for x in arguments] + [x.shape for x in variables]
    for symbol, definition in graph.guards.symbols.items():
        if isinstance(definition, Read) and definition.axis is not None and symbol.low > FEW_ROWS:
            for most, usual in SIZE_CLASSES:
                if shapes[definition.operand][definition.axis] <= most:
                    symbol.high, symbol.size_hint = most, usual
                    break
                symbol.low = most + 1
            graph.guards.not_negative |= {symbol.index - symbol.low: None, symbol.high - symbol.index: None}
    return graph
