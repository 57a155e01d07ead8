"""Gradient masks, and how they propagate backwards through each op.

Outside its mask a gradient is 0, because the cost does not read those elements. The elements themselves may be NaN.
A mask is a conjunction of conditions. Dropping a condition, or making it true for more elements, changes no finite
gradient and hides no NaN. So each condition is propagated separately, and one that is not worth its cost is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from . import primitives as ops
from . import tensor as T
from .graph import postorder
from .primitives.views import FirstInput
from .variable import TensorVariable

AxisMap = Sequence[int | None]

# Ops whose gradient only moves and adds up the gradient of their result, and so keeps its zeros.
MOVES = (
    ops.Broadcast, ops.Concatenate, ops.Declare, FirstInput, ops.Gather, ops.Pool, ops.Reshape, ops.Scatter, ops.Slice,
    ops.Unslice,
)  # fmt: skip


class Effort(IntEnum):
    """How much work it is worth to propagate a condition through an op."""

    NONE = 0  # dropout, or an `Opaque` condition, which is a step of an algorithm
    MOVE = 1  # an activation or a fixed pattern: it is rearranged as the gradient is
    SEARCH = 2  # missing data: a reduction may find whole rows in which it is false


@dataclass(frozen=True)
class Condition:
    """A bool tensor, or its negation, with its axes in `order`. It is constant along an axis whose entry is None.

    Where a `lenient` condition is false, only NaN and infinity are replaced by 0; see `Masked`.
    """

    source: TensorVariable = field(compare=False)
    source_id: int
    order: tuple[int | None, ...]
    negated: bool
    lenient: bool
    effort: Effort = field(compare=False)

    @staticmethod
    def of(x: TensorVariable, lenient: bool, effort: Effort) -> Condition:
        """The condition that `x` is true. All transposes and negations of one tensor share its `source`."""
        order, negated = [None if single else axis for axis, single in enumerate(x.broadcastable)], False
        while isinstance(x.op, ops.Shuffle) or x.op == ops.Elementwise("invert"):
            if isinstance(x.op, ops.Shuffle):
                order = [None if axis is None else x.op.order[axis] for axis in order]
            else:
                negated = not negated
            x = x.inputs[0]
        return Condition(x, id(x), tuple(order), negated, lenient, effort)

    @property
    def tensor(self) -> TensorVariable:
        x = self.source if self.order == tuple(range(self.source.ndim)) else ops.Shuffle(self.order)(self.source)
        return ~x if self.negated else x

    @property
    def axes(self) -> set[int]:
        """The axes along which it varies."""
        return {axis for axis, entry in enumerate(self.order) if entry is not None}

    def fills(self, node: TensorVariable) -> bool:
        """Whether it varies along every axis of `node`."""
        return all(single or axis in self.axes for axis, single in enumerate(node.broadcastable))

    def marks_rows(self, node: TensorVariable) -> bool:
        """Whether it may leave out whole rows of `node`."""
        return self.effort is Effort.SEARCH or (self.effort is Effort.MOVE and not self.fills(node))

    def follows(self, axis_map: AxisMap) -> bool:
        return all(axis_map[axis] is not None for axis in self.axes)

    def moved(self, axis_map: AxisMap, rank: int) -> Condition:
        entries = {axis_map[axis]: self.order[axis] for axis in self.axes}
        return replace(self, order=tuple(entries.get(axis) for axis in range(rank)))

    def anywhere(self, axes: Collection[int]) -> Condition:
        """Whether it is true anywhere along `axes`."""
        if not (long := sorted(self.axes.intersection(axes))):
            return self
        return Condition.of(T.any(self.tensor, long, keepdims=True), self.lenient, self.effort)


Mask = tuple[Condition, ...]  # with no condition, a gradient holds everywhere


@dataclass(frozen=True, eq=False)
class MaskedGradient:
    """A contribution to a node's gradient: `value` where `mask` holds, and 0 elsewhere."""

    value: TensorVariable
    mask: Mask = ()
    selected: bool = False  # whether `value` is 0 outside the mask already

    def plain(self) -> TensorVariable:
        return self.value if self.selected else selected(self.value, self.mask)


def narrowed(mask: Mask, node: TensorVariable, selection: TensorVariable, varying: Collection[TensorVariable]) -> Mask:
    """`mask`, and the `selection` that `node` makes. `varying` has the nodes that are being differentiated."""
    condition = Condition.of(selection, isinstance(node.op, ops.Masked), Effort.NONE)
    condition = replace(condition, effort=_effort(condition.source, varying))
    return mask if condition in mask else (*mask, condition)


def _effort(selection: TensorVariable, varying: Collection[TensorVariable]) -> Effort:
    if isinstance(selection.op, ops.Opaque):
        return Effort.NONE
    tests = postorder([selection], lambda node: node.inputs if node.dtype == "bool" else ())
    if any(node.op == ops.Elementwise("isnan") for node in tests):
        return Effort.SEARCH
    if selection not in varying:
        causes = postorder([selection], lambda node: () if isinstance(node.op, ops.Extent) else node.inputs)
        if tensors := [node for node in causes if node.ndim and not node.inputs]:
            is_drawn = all((node.name, node.dtype) == ("random_state", "uint32") for node in tensors)
            return Effort.NONE if is_drawn else Effort.SEARCH
    return Effort.SEARCH if selection.broadcastable.count(False) < 2 else Effort.MOVE


def conjunction(mask: Sequence[Condition]) -> TensorVariable:
    return T.mul(*(condition.tensor for condition in mask))


def selected(x: TensorVariable, mask: Mask) -> TensorVariable:
    """`x` where `mask` holds, and 0 elsewhere."""
    if lenient := [condition for condition in mask if condition.lenient]:
        x = ops.Masked()(x, conjunction(lenient))
    if strict := [condition for condition in mask if not condition.lenient]:
        x = T.switch(conjunction(strict), x, 0)
    return x


def union(masks: Sequence[Mask], node: TensorVariable) -> Mask:
    """A mask that holds wherever one of `masks` does."""
    common = tuple(condition for condition in masks[0] if all(condition in mask for mask in masks))
    exact = [[condition for condition in mask if condition not in common] for mask in masks]
    # An activation's condition would hide the rows that the others leave out, so those are joined without it too.
    coarse = [[condition for condition in mask if condition.marks_rows(node)] for mask in exact]

    def either(parts: list[list[Condition]], pick: Callable[[list[Effort]], Effort]) -> Mask:
        if not all(parts):
            return ()
        conditions = [condition for part in parts for condition in part]
        lenient, effort = any(each.lenient for each in conditions), pick([each.effort for each in conditions])
        return (Condition.of(T.add(*map(conjunction, parts)), lenient, effort),)

    return common + either(coarse, max) + (() if coarse == exact else either(exact, min))


def rows_read(mask: Mask) -> TensorVariable | None:
    """The conditions of `mask` that mark missing data, as one bool tensor that a loop can carry."""
    conditions = [condition for condition in mask if condition.effort is Effort.SEARCH]
    return conjunction(conditions) if conditions else None


def read_where(rows: TensorVariable) -> Mask:
    """The inverse of `rows_read`: turns its tensor back into a mask, on the other side of a loop's boundary."""
    return (Condition.of(rows, lenient=True, effort=Effort.SEARCH),)


def has_padding_cleared(x: TensorVariable, varying: Collection[TensorVariable]) -> bool:
    """Whether `x` is a view of a tensor in which missing data has been replaced by zeros."""
    while isinstance(x.op, ops.Shuffle | ops.Declare | ops.Slice):
        x = x.inputs[0]
    return _selects_zeros(x) and _effort(x.inputs[0], varying) is Effort.SEARCH


def mask_before(node: TensorVariable, position: int, mask: Mask) -> Mask:
    """Where the gradient of an input holds, given the mask of `node`, whose op is not pointwise."""
    if not mask:
        return ()
    axis_map, rank = _axis_map(node, position), node.inputs[position].ndim
    # An integer index reads one entry of an axis. Other entries may be read under other conditions.
    picks_one = isinstance(node.op, ops.Slice) and not node.op.pattern
    found = []
    for condition in mask:
        if condition.effort is Effort.NONE and not isinstance(node.op, ops.Shuffle | ops.Reduce):
            continue
        if condition.follows(axis_map) and not (picks_one and condition.axes):
            found.append(condition.moved(axis_map, rank))
        elif (traced := _traced(node, position, condition, axis_map)) is not None:
            found.append(traced)
    return tuple(dict.fromkeys(found))


def without_unread_factors(node: TensorVariable, mask: Mask) -> TensorVariable:
    """`node`, or for a matmul or convolution, a copy whose operands are zeroed outside their own masks.

    Each operand's gradient is a sum over the other operand's elements, so masking it afterwards would not remove a NaN.
    """
    if not mask or not isinstance(node.op, ops.Contract | ops.Convolution):
        return node
    factors = list(node.inputs)
    for position in 0, 1:
        summed = tuple(condition for condition in mask if not condition.follows(_axis_map(node, 1 - position)))
        factor = factors[position]
        if own := tuple(each for each in mask_before(node, position, summed) if not _is_zero_outside(factor, each)):
            factors[position] = T.patternbroadcast(selected(factor, own), factor.broadcastable)
    return node.with_inputs(factors)


def _selects_zeros(x: TensorVariable) -> bool:
    return x.op == ops.Elementwise("where") and T.operands.literal(x.inputs[2]) == 0


def _is_zero_outside(x: TensorVariable, condition: Condition) -> bool:
    return _selects_zeros(x) and Condition.of(x.inputs[0], condition.lenient, condition.effort) == condition


def _axis_map(node: TensorVariable, position: int) -> AxisMap:
    """For each axis of `node`, the axis of an input that has the same index. None if the op mixes or moves it."""
    op, rank, source = node.op, node.ndim, node.inputs[position]
    axes: list[int | None] = [*range(rank)]

    def around(leading: int, trailing: int) -> AxisMap:
        return [*range(leading), *[None] * (rank - leading - trailing), *range(source.ndim - trailing, source.ndim)]

    match op:
        case _ if op.pointwise:
            return axes
        case ops.Broadcast() | ops.Declare() | ops.Scatter() | FirstInput() if not position:
            return axes
        case ops.Shuffle():
            return op.order
        case ops.Reduce():
            return [axis for axis in range(source.ndim) if axis not in op.axes]
        case ops.Contract():
            labels = (op.left, op.right)[position]
            return [labels.index(label) if label in labels else None for label in op.out]
        case ops.Slice():
            return around(op.axis, source.ndim - op.axis - 1)
        case ops.Unslice() | ops.Concatenate():
            return around(op.axis, rank - op.axis - 1)
        case ops.Pool():
            return around(rank - len(op.window), 0)
        case ops.Convolution():
            return around(int(_has_batch(op, position)), 0)
        case ops.Scatter():
            return around(0, rank - len(node.inputs[2:]))
        case ops.Gather():
            rows = node.inputs[1]
            counts_rows = isinstance(rows.op, ops.Iota) and _size_key(rows, 0) == _size_key(source, 0)
            return around(int(counts_rows), rank - rows.ndim)
        case ops.Reshape():
            most = min(rank, source.ndim)
            leading = next((i for i in range(most) if _size_key(node, i) != _size_key(source, i)), most)
            ends = range(most - leading)
            differing = (i for i in ends if _size_key(node, rank - 1 - i) != _size_key(source, source.ndim - 1 - i))
            return around(leading, next(differing, len(ends)))
    mixed = op.mixed_axes()
    return [None if mixed is None or axis in mixed else axis for axis in axes]


def _has_batch(op: ops.Convolution, position: int) -> bool:
    """Whether the result and this input are the image and the output."""
    return (op.result, position) in (("output", 0), ("image", 1))


def _size_key(node: TensorVariable, axis: int) -> Hashable:
    """A key for the size of an axis. Axes with equal keys have equal sizes."""
    while (known := node.type.extents[axis]) is None:
        if isinstance(node.op, ops.Reshape | ops.Broadcast | ops.Iota):
            size = node.op.size_inputs(node.inputs)[axis]
            if not isinstance(size.op, ops.Extent):
                return "size", id(size)
            node, axis = size.inputs[0], size.op.axis
        elif (earlier := next(_same_axes(node, axis), None)) is not None:
            node, axis = earlier
        else:
            return id(node), axis
    return known


def _same_axes(node: TensorVariable, axis: int) -> Iterator[tuple[TensorVariable, int]]:
    if node.op.mixed_axes() is not None:
        yield node.inputs[0], axis
    operands = node.inputs[: None if node.op.pointwise else 1 + isinstance(node.op, ops.Contract)]
    for position, source in enumerate(operands):
        if (other := _axis_map(node, position)[axis]) is not None and not source.broadcastable[other]:
            yield source, other


def _traced(node: TensorVariable, position: int, condition: Condition, axis_map: AxisMap) -> Condition | None:
    """The condition for an input, from one that varies along an axis that the op mixes or moves."""
    op, source = node.op, node.inputs[position]
    changed = [axis for axis, other in enumerate(axis_map) if other is None]
    marks_rows = condition.marks_rows(node)
    if isinstance(op, ops.Convolution):
        if not marks_rows or not _has_batch(op, position):
            return None
        condition = condition.anywhere([1])
        if condition.follows(axis_map):
            return condition
        kernel = T.ones((1, 1, *node.inputs[4::4]), node.dtype)
        ones = _indicator(condition, node, changed[1:])
        back = replace(op, result="output" if position else "image", groups=1)
        counts = back(*((ones, kernel) if position else (kernel, ones)), *node.inputs[2:])
        counts = T.patternbroadcast(counts, [ones.broadcastable[0], True, *counts.broadcastable[2:]])
    elif isinstance(op, MOVES):
        if isinstance(op, ops.Pool) and not marks_rows:
            return None
        constant = {axis_map[axis] for axis in range(node.ndim) if axis not in condition.axes}
        shape = [1 if axis in constant else length for axis, length in enumerate(T.extents(source))]
        counts = _moved_back(node, position, _indicator(condition, node, changed), shape)
    else:
        # Attention's masks vary along axes that matmuls and softmax mix. They are not searched, as they broadcast.
        is_cheap = condition.fills(node) or not isinstance(op, ops.Contract | ops.Softmax)
        if not (condition.effort is Effort.SEARCH and is_cheap) or isinstance(source.op, ops.Shared):
            return None
        found = condition.anywhere(changed)
        return found.moved(axis_map, source.ndim) if found.axes else None
    return Condition.of(counts > 0, condition.lenient, Effort.SEARCH if marks_rows else condition.effort)


def _indicator(condition: Condition, node: TensorVariable, axes: Collection[int]) -> TensorVariable:
    """1 where the condition is true, with the sizes of `node` along `axes`."""
    return stretched(T.cast(condition.tensor, node.dtype), node, axes)


def _moved_back(
    node: TensorVariable, position: int, ones: TensorVariable, shape: Sequence[int | TensorVariable]
) -> TensorVariable:
    """How many of `ones` read each element of an input: its gradient, in a `shape` that leaves out constant axes."""
    op = node.op
    if isinstance(op, ops.Reshape):
        return T.reshape(ones, shape)
    if isinstance(op, ops.Gather):
        node = op(T.zeros(shape, ones.dtype), *node.inputs[1:])
    elif isinstance(op, ops.Pool):
        op = replace(op, kind="sum")
    counts = op.gradient(node, ones)[position]
    assert counts is not None
    return counts


def stretched(value: TensorVariable, node: TensorVariable, axes: Collection[int] | None = None) -> TensorVariable:
    """`value` with the sizes of `node` along `axes`, or along all."""
    models = [node if axes is None or axis in axes else value for axis in range(node.ndim)]
    pattern = tuple(model.broadcastable[axis] for axis, model in enumerate(models))
    if pattern == value.broadcastable:
        return value
    return ops.Broadcast(pattern)(value, *(ops.Extent(axis)(model) for axis, model in enumerate(models)))
