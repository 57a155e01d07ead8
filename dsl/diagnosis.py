"""Finds where a NaN or an infinity comes from, by the reference evaluator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .computation import Computation
from .evaluate import evaluate
from .graph import Array, toposort
from .primitives import Elementwise, Input, Pick, Scan, TensorConstant
from .stability import stabilise
from .variable import TensorVariable

Values = Mapping[TensorVariable, Array]


@dataclass(frozen=True)
class Finding:
    """The first node that holds NaN or infinity on the way to a result. Printing it gives a full description."""

    node: TensorVariable
    value: Array
    operands: tuple[Array, ...]
    steps: tuple[int, ...] = ()  # of the loops around the node, from 0, outermost first
    result: str = ""

    def __str__(self) -> str:
        node, bad = self.node, _is_non_finite(self.value)
        index = tuple(np.argwhere(bad)[0].tolist())
        found = f"{self.value[index]}" + (f" at {list(index)} ({bad.sum()} of {bad.size} elements)" if index else "")
        steps = "".join(f", in step {step} of a scan" for step in reversed(self.steps))
        if not node.inputs:
            kind = "argument" if isinstance(node.op, Input) else "variable"
            subject = "a constant" if isinstance(node, TensorConstant) else f"the {kind} {node}"
            return f"{node.origin}: {subject} holds {found}, which reaches {self.result}"
        name = node.op.label if node.name is None else f"{node.name} = {node.op.label}"
        ranges = "; ".join(_range(each) for each in self.operands if each.size)
        return f"{node.origin}: {name}({ranges}) gives {found}{steps}, which reaches {self.result}"


def find_nan(computation: Computation, arguments: Sequence[Array], labels: Sequence[str]) -> Finding | None:
    """The cause of the first output, or else update, that is not finite. No variable changes."""
    roots = stabilise(computation.roots)
    names = [*map(repr, labels), *(f"the update of {target}" for target, _ in computation.updates)]
    values = _all_values(roots, dict(zip(computation.inputs, arguments, strict=True)))
    for root, name in zip(roots, names, strict=True):
        if _is_non_finite(values[root]).any():
            return replace(_cause(root, values), result=name)
    return None


def _all_values(roots: Sequence[TensorVariable], given: Values) -> Values:
    nodes = toposort(roots)
    return dict(zip(nodes, evaluate(nodes, given), strict=True))


def _cause(node: TensorVariable, values: Values) -> Finding:
    """Trace back from a result. This skips values that never reach it, such as the branch that a `switch` drops."""
    while True:
        if isinstance(node.op, Pick):
            source = _cause_in_loop(node, values)
            if isinstance(source, Finding):
                return source
        else:
            source = _non_finite_operand(node, values)
        if source is None:
            return Finding(node, values[node], tuple(values[each] for each in node.inputs))
        node = source


def _non_finite_operand(node: TensorVariable, values: Values) -> TensorVariable | None:
    """An operand that is not finite. NaN takes priority over infinity, which may be there on purpose."""
    elements_read: list[Any] = [_is_non_finite(values[node]) if node.op.pointwise else np.True_] * len(node.inputs)
    if node.op == Elementwise("where"):
        taken = values[node.inputs[0]].astype(bool)
        elements_read = [np.False_, elements_read[1] & taken, elements_read[2] & ~taken]
    for test in np.isnan, np.isinf:
        for operand, is_read in zip(node.inputs, elements_read, strict=True):
            if values[operand].dtype.kind == "f" and (test(values[operand]) & is_read).any():
                return operand
    return None


def _cause_in_loop(pick: TensorVariable, values: Values) -> Finding | TensorVariable | None:
    """A node of the first step whose results are not finite, or the loop's operand that is to blame."""
    [handle] = pick.inputs
    loop = handle.op
    assert isinstance(loop, Scan)
    sequences, states, invariants = loop.split([values[each] for each in handle.inputs])
    outside = dict(zip(loop.placeholders, handle.inputs, strict=False))
    for step in range(int(values[handle.inputs[-1]])):
        given = dict(zip(loop.placeholders, [*(each[step] for each in sequences), *states, *invariants], strict=True))
        inner = _all_values(loop.roots, given)
        if non_finite := [root for root in loop.roots if _is_non_finite(inner[root]).any()]:
            found = _cause(non_finite[0], inner)
            return outside[found.node] if found.node in outside else replace(found, steps=(step, *found.steps))
        states = [inner[each] for each in loop.next_states]
    return _non_finite_operand(handle, values)


def _is_non_finite(array: Array) -> Array:
    return np.asarray(~np.isfinite(array))


def _range(array: Array) -> str:
    low, high = float(array.min()), float(array.max())
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
