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
    """The first node that holds NaN or infinity on the way to a result. Print it for the whole story."""

    node: TensorVariable
    value: Array
    operands: tuple[Array, ...]
    steps: tuple[int, ...] = ()  # of the loops round the node, from 0, outermost first
    result: str = ""

    def __str__(self) -> str:
        node, bad = self.node, _bad(self.value)
        place = tuple(np.argwhere(bad)[0].tolist())
        found = f"{self.value[place]}" + (f" at {list(place)} ({bad.sum()} of {bad.size} elements)" if place else "")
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
        if _bad(values[root]).any():
            return replace(_cause(root, values), result=name)
    return None


def _all_values(roots: Sequence[TensorVariable], given: Values) -> Values:
    nodes = toposort(roots)
    return dict(zip(nodes, evaluate(nodes, given), strict=True))


def _cause(node: TensorVariable, values: Values) -> Finding:
    """Going back from a result passes by what never reaches it, such as the branch that a `switch` does not take."""
    while True:
        if isinstance(node.op, Pick):
            source = _cause_in_loop(node, values)
            if isinstance(source, Finding):
                return source
        else:
            source = _bad_operand(node, values)
        if source is None:
            return Finding(node, values[node], tuple(values[each] for each in node.inputs))
        node = source


def _bad_operand(node: TensorVariable, values: Values) -> TensorVariable | None:
    """One that holds NaN goes before one that holds an infinity, which may be there on purpose."""
    places: list[Any] = [_bad(values[node]) if node.op.pointwise else np.True_] * len(node.inputs)
    if node.op == Elementwise("where"):
        taken = values[node.inputs[0]].astype(bool)
        places = [np.False_, places[1] & taken, places[2] & ~taken]
    for test in np.isnan, np.isinf:
        for operand, place in zip(node.inputs, places, strict=True):
            if values[operand].dtype.kind == "f" and (test(values[operand]) & place).any():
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
        if spoilt := [root for root in loop.roots if _bad(inner[root]).any()]:
            found = _cause(spoilt[0], inner)
            return outside[found.node] if found.node in outside else replace(found, steps=(step, *found.steps))
        states = [inner[each] for each in loop.next_states]
    return _bad_operand(handle, values)


def _bad(array: Array) -> Array:
    return np.asarray(~np.isfinite(array))


def _range(array: Array) -> str:
    low, high = float(array.min()), float(array.max())
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
