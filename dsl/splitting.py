"""A computation on a whole data set, split at its reductions over rows into passes that see one batch at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ..runtime.values.dtypes import is_float
from . import primitives as ops
from . import tensor as T
from .collective import Average
from .computation import Computation
from .graph import Composite, postorder, rewrite, toposort
from .rows import BatchReduction, Kind, Role, RowAnalysis, Rows
from .stability import stabilise
from .variable import TensorVariable

_KEPT_WHOLE = (ops.Convolution, ops.Identity, ops.LogSoftmax, ops.Pool, ops.Predicate, ops.Softmax)


@dataclass(frozen=True)
class PassGraph:
    """`operands` index its inputs among the function's arguments, followed by the results of the earlier passes.

    `rules` say how each output's values on the batches combine, and along which axis if they are joined.
    """

    computation: Computation
    operands: list[int]
    rules: list[tuple[str, int]]


@dataclass(frozen=True)
class Split:
    """`method` is one of:

    - "mean": the mean of the function's own outputs over the batches, weighted by rows, is the answer.
    - "passes": all `passes` but the last go over the batches. The last makes each output's mean from their results.
    - "whole": the function needs all rows in one call.

    `fixed_rows` and `addresses_rows` are those of `RowAnalysis`.
    """

    method: str
    passes: Sequence[PassGraph] = ()
    fixed_rows: Sequence[int] = ()
    addresses_rows: bool = False


def split(computation: Computation, inputs: Mapping[TensorVariable, Role]) -> Split:
    """How to get the mean of each output's elements on a whole set, given the role of each input."""
    outputs = rewrite(stabilise(computation.outputs), _expanded)
    roots = [T.mean(T.cast(output, "float64")) for output in outputs]
    analysis = RowAnalysis(roots, inputs)
    if any(isinstance(role, Rows) and node.broadcastable[role.axis] for node, role in analysis.roles.items()):
        return Split("mean")  # it takes one row at a time
    results = [analysis.whole[root] for root in roots]
    levels = _levels(results, analysis.reductions)
    indexed = Kind.CALL in inputs.values()
    if not all(analysis.reductions[each].rule for each in levels):
        return Split("mean" if indexed else "whole", addresses_rows=analysis.addresses_rows)
    fixed_rows = sorted(analysis.fixed_rows)
    is_joined = any(analysis.reductions[each].rule == "join" for each in levels)
    if not levels or not (indexed or is_joined or max(levels.values()) or not _are_means(roots, analysis)):
        return Split("mean", fixed_rows=fixed_rows)
    known, passes = list(computation.inputs), []
    for level in range(max(levels.values()) + 1):
        placeholders = [each for each in levels if levels[each] == level]
        reductions = [analysis.reductions[each] for each in placeholders]
        passes.append(
            _pass([each.partial for each in reductions], known, [(each.rule or "", each.axis) for each in reductions])
        )
        known += placeholders
    return Split("passes", [*passes, _pass(results, known, [])], fixed_rows, analysis.addresses_rows)


def _expanded(node: TensorVariable) -> TensorVariable | None:
    if isinstance(node.op, Composite) and (isinstance(node.op, Average) or not isinstance(node.op, _KEPT_WHOLE)):
        return node.op.expand(*node.inputs)
    return None


def _levels(
    results: Sequence[TensorVariable], reductions: Mapping[TensorVariable, BatchReduction]
) -> dict[TensorVariable, int]:
    """The reductions that the results need, each with the number of passes that must come before its own."""
    depths: dict[TensorVariable, int] = {}
    for node in postorder(results, lambda node: [reductions[node].partial] if node in reductions else node.inputs):
        below = [reductions[node].partial] if node in reductions else node.inputs
        depths[node] = max((depths[each] for each in below), default=0) + (node in reductions)
    return {node: depth - 1 for node, depth in depths.items() if node in reductions}


def _pass(
    outputs: Sequence[TensorVariable], known: Sequence[TensorVariable], rules: list[tuple[str, int]]
) -> PassGraph:
    read = set(toposort(outputs))
    operands = [position for position, node in enumerate(known) if node in read]
    return PassGraph(Computation(tuple(known[position] for position in operands), tuple(outputs), ()), operands, rules)


class _RowDependence(Enum):
    CONSTANT = auto()
    COUNT = auto()  # proportional to the number of rows
    SUM = auto()  # over rows
    MEAN = auto()  # over rows


def _are_means(roots: Sequence[TensorVariable], analysis: RowAnalysis) -> bool:
    """Whether each root is a plain mean over rows, as most losses are. Those need no program of their own."""
    forms: dict[TensorVariable, _RowDependence | None] = {}
    for node in toposort(roots):
        if analysis.roles[node] in (Kind.FIXED, Kind.COMMON):
            forms[node] = _RowDependence.CONSTANT
        elif node in analysis.sums:
            forms[node] = _RowDependence.COUNT if analysis.roles[node] is Kind.COUNT else _RowDependence.SUM
        elif isinstance(node.op, ops.Extent) and node.known_value is not None:
            forms[node] = _RowDependence.CONSTANT
        else:
            forms[node] = _form(node, [forms[each] for each in node.inputs]) if is_float(node.dtype) else None
    return all(forms[root] in (_RowDependence.CONSTANT, _RowDependence.MEAN) for root in roots)


def _form(node: TensorVariable, operands: list[_RowDependence | None]) -> _RowDependence | None:
    if operands and set(operands) == {_RowDependence.CONSTANT}:
        return _RowDependence.CONSTANT
    match "cast" if isinstance(node.op, ops.Cast) else node.op.label, operands:
        case "cast" | "shuffle" | "sum" | "neg", [form]:
            return form
        case ("mul" | "div", [form, _RowDependence.CONSTANT]) | ("mul", [_RowDependence.CONSTANT, form]):
            return form
        case "div", [_RowDependence.SUM, _RowDependence.COUNT]:
            return _RowDependence.MEAN
        case "add" | "sub", [_RowDependence.SUM, _RowDependence.SUM]:
            return _RowDependence.SUM
        case "add" | "sub", [
            _RowDependence.MEAN | _RowDependence.CONSTANT,
            _RowDependence.MEAN | _RowDependence.CONSTANT,
        ]:
            return _RowDependence.MEAN
    return None
