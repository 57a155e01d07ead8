"""Matmuls, dot products and einsum. All are built on the contraction primitive."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Any

from ...runtime.values.origin import demanding, located
from ..primitives import Contract, Extent
from ..variable import TensorVariable
from .joining import diagonal, roll
from .operands import Operand, as_tensor_variable, axis_indices, cast, promoted
from .reductions import sum
from .shaping import dimshuffle, flatten, specify_shape

__all__ = [
    "batched_dot",
    "batched_tensordot",
    "cross",
    "dot",
    "einsum",
    "inner",
    "matmul",
    "outer",
    "tensordot",
    "vecdot",
]

Labels = Sequence[Hashable]


def _contract(a: TensorVariable, left: Labels, b: TensorVariable, right: Labels, out: Labels) -> TensorVariable:
    a, b = promoted(a, b)
    if a.dtype == "bool":
        return _contract(cast(a, "int64"), left, b, right, out) > 0
    numbers = {label: number for number, label in enumerate(dict.fromkeys([*left, *right]))}
    first, second, result = (tuple(numbers[label] for label in labels) for labels in (left, right, out))
    return Contract(first, second, result)(a, b)


def _paired(a: Operand, b: Operand, axes: Any, batched: bool) -> TensorVariable:
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    if not isinstance(axes, Sequence):
        axes = range(a.ndim - axes, a.ndim), range(batched, batched + axes)
    summed, partners = axis_indices(axes[0], a.ndim), axis_indices(axes[1], b.ndim)
    if len(summed) != len(partners) or (batched and (0 in summed + partners or not a.ndim or not b.ndim)):
        raise ValueError(located(f"cannot pair the axes {summed} of {a} with the axes {partners} of {b}"))
    shared = dict(zip(partners, summed, strict=True)) | ({0: 0} if batched else {})
    left, right = range(a.ndim), [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return _contract(a, left, b, right, [label for label in dict.fromkeys([*left, *right]) if label not in summed])


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> TensorVariable:
    """The sum of products over the last `axes` of `a` and the first of `b`, or over two lists of axes."""
    return _paired(a, b, axes, batched=False)


def batched_tensordot(x: Operand, y: Operand, axes: Any = 2) -> TensorVariable:
    """`tensordot` for each pair of entries along the first axes."""
    return _paired(x, y, axes, batched=True)


def dot(a: Operand, b: Operand) -> TensorVariable:
    """NumPy's dot: over the last axis of `a` and the second to last, or only, axis of `b`. A scalar multiplies."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    product: TensorVariable = tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b
    return product


def batched_dot(a: Operand, b: Operand) -> TensorVariable:
    """`dot` for each pair of entries along the first axes."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    return batched_tensordot(a, b, (-1, max(b.ndim - 2, 1)) if a.ndim > 1 and b.ndim > 1 else 0)


def inner(a: Operand, b: Operand) -> TensorVariable:
    """The sum of products over the last axis of each. A scalar multiplies."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


def cross(a: Operand, b: Operand) -> TensorVariable:
    """The cross product of the vectors of three along the last axis."""
    with demanding("cross takes vectors of three"):
        first, second = (specify_shape(x, [None] * (x.ndim - 1) + [3]) for x in promoted(a, b))
    return roll(first * roll(second, -1, -1) - roll(first, -1, -1) * second, -1, -1)


def outer(x: Operand, y: Operand) -> TensorVariable:
    """The product of each element of `x` with each of `y`, as a matrix."""
    return dimshuffle(flatten(x), (0, "x")) * flatten(y)


def _without_stretched(
    operands: Sequence[tuple[TensorVariable, Labels]], fixed: Labels = ()
) -> list[tuple[TensorVariable, list[Hashable]]]:
    """Drop each axis that broadcasts against a longer one of the same label, unless that label is `fixed`."""
    axes = [list(zip(labels, x.broadcastable, strict=True)) for x, labels in operands]
    long = {label for each in axes for label, broadcasts in each if not broadcasts} - set(fixed)
    kept = [[axis for axis, (label, single) in enumerate(each) if not (single and label in long)] for each in axes]
    return [
        (dimshuffle(x, own), [labels[axis] for axis in own]) for (x, labels), own in zip(operands, kept, strict=True)
    ]


def _broadcast_matmul(a: TensorVariable, left: str, b: TensorVariable, right: str) -> TensorVariable:
    """Sum over the label "k" of the trailing axes, and broadcast the leading ones."""
    if not a.ndim or not b.ndim:
        raise ValueError(located("a matmul cannot take a scalar; use *"))
    leading = range(len(left) - a.ndim, 0), range(len(right) - b.ndim, 0)
    (a, first), (b, second) = _without_stretched([(a, [*leading[0], *left]), (b, [*leading[1], *right])], "k")
    return _contract(a, first, b, second, [*max(leading, key=len), *(left + right).replace("k", "")])


def matmul(x1: Operand, x2: Operand) -> TensorVariable:
    """x1 @ x2: matrix products over the last two axes, broadcast over the others."""
    a, b = as_tensor_variable(x1), as_tensor_variable(x2)
    return _broadcast_matmul(a, "ik" if a.ndim > 1 else "k", b, "kj" if b.ndim > 1 else "k")


def vecdot(x1: Operand, x2: Operand) -> TensorVariable:
    """Inner products over the last axis, broadcast over the others."""
    return _broadcast_matmul(as_tensor_variable(x1), "k", as_tensor_variable(x2), "k")


def _term_labels(term: str, rank: int) -> list[Hashable]:
    """Letters label themselves. The axes of an ellipsis count back from -1, so that they align at the right."""
    before, dots, after = term.partition("...")
    spare = rank - len(before) - len(after)
    if not re.fullmatch("[a-zA-Z]*", before + after) or spare < 0 or (spare and not dots):
        raise ValueError(located(f"the subscripts {term!r} do not fit {rank} dimensions"))
    return [*before, *range(-spare, 0), *after]


def _parse(subscripts: str, operands: Sequence[TensorVariable]) -> tuple[list[list[Hashable]], list[Hashable]]:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(operands):
        raise ValueError(located(f"{subscripts!r} is for {len(terms)} operands, not {len(operands)}"))
    inputs = [_term_labels(term, x.ndim) for term, x in zip(terms, operands, strict=True)]
    used = {label for labels in inputs for label in labels}
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    out = _term_labels(wanted, len(wanted.replace("...", "")) + len([each for each in used if isinstance(each, int)]))
    if len(set(out)) != len(out) or not used.issuperset(out):
        raise ValueError(located(f"each result subscript in {subscripts!r} must occur once, and in an operand"))
    return inputs, out


def _simplified(x: TensorVariable, labels: list[Hashable], needed: set[Hashable]) -> tuple[TensorVariable, Labels]:
    """One operand with no label twice, and summed over those that nothing else has."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        square = specify_shape(x, [Extent(first)(x) if axis == second else None for axis in range(x.ndim)])
        x = diagonal(square, 0, first, second)
        labels = [label for axis, label in enumerate(labels) if axis not in (first, second)] + [repeated[0]]
    unneeded = [axis for axis, label in enumerate(labels) if label not in needed]
    return sum(x, unneeded, x.dtype) if unneeded else x, [label for label in labels if label in needed]


def einsum(subscripts: str, *operands: Operand) -> TensorVariable:
    """NumPy's einsum. Operands are multiplied from the left, taking next the first that shares a subscript."""
    variables = promoted(*operands)
    inputs, out = _parse(subscripts, variables)
    pending = _without_stretched(list(zip(variables, inputs, strict=True)))

    def needed() -> set[Hashable]:
        return set(out).union(*(labels for _, labels in pending))

    result, labels = _simplified(*pending.pop(0), needed())
    while pending:
        position = next((position for position, (_, others) in enumerate(pending) if set(others) & set(labels)), 0)
        factor, others = _simplified(*pending.pop(position), needed() | set(labels))
        kept = [label for label in dict.fromkeys([*labels, *others]) if label in needed()] if pending else out
        result, labels = _contract(result, labels, factor, others, kept), kept
    return dimshuffle(result, [labels.index(label) for label in out])
