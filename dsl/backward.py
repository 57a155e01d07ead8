"""The backward pass: from the gradients of some nodes to those of the nodes that they depend on.

A gradient travels with a mask that says where it holds. The slope of a branch that `where` did not take may be NaN,
and 0 * NaN is not 0, so the zeros are selected last: just before an op that mixes elements.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from . import tensor as T
from .config import config
from .graph import postorder
from .origin import attributed_to
from .primitives import (
    Broadcast,
    Contract,
    Elementwise,
    Extent,
    Gather,
    LogSoftmax,
    Loop,
    Pick,
    Reduce,
    Shuffle,
    Softmax,
)
from .primitives.softmax import counts_rows
from .scan.gradient import loop_gradients
from .stability import stable_form
from .types import KINDS, upcast
from .variable import TensorVariable


@dataclass(frozen=True, eq=False)
class _Mask:
    """`holds` is `condition` within the mask `outer`. It has the rank of the gradient, and no longer axes."""

    holds: TensorVariable
    condition: TensorVariable | None = None
    outer: _Mask | None = None

    def negated(self) -> TensorVariable | None:
        """The condition whose false branch this is, if it is one."""
        if self.condition is None or self.condition.op != Elementwise("invert"):
            return None
        return self.condition.inputs[0]


@dataclass(frozen=True)
class _Share:
    """Part of a node's gradient: `value` where `mask` holds, and 0 elsewhere."""

    value: TensorVariable
    mask: _Mask | None = None
    selected: bool = False  # whether `value` is 0 outside the mask already

    def plain(self) -> TensorVariable:
        return self.value if self.mask is None or self.selected else T.switch(self.mask.holds, self.value, 0)


def backpropagate(
    seeds: Sequence[tuple[TensorVariable, TensorVariable]],
    wrt: Sequence[TensorVariable],
    constants: Collection[TensorVariable] = (),
    known: Collection[TensorVariable] = (),
) -> list[TensorVariable | None]:
    """The gradient of each of `wrt`, given (node, gradient) pairs; None where no seed depends on it.

    Nothing passes back through `constants`. The gradient of a node in `known` is its seed alone.
    """
    wanted, stops, fixed = set(wrt), set(constants), set(known)
    kept = wanted | stops | fixed
    forms: dict[TensorVariable, TensorVariable] = {}

    def sources(node: TensorVariable) -> Sequence[TensorVariable]:
        if node in stops or not node.op.connects:
            return ()
        if node not in forms and (form := stable_form(node, kept)) is not None:
            forms[node] = form
        return (forms[node],) if node in forms else node.inputs

    edges: dict[TensorVariable, Sequence[TensorVariable]] = {}
    order = postorder([node for node, _ in seeds], lambda node: edges.setdefault(node, sources(node)))
    varying: set[TensorVariable] = set()
    for node in order:
        if node in wanted or not varying.isdisjoint(edges[node]):
            varying.add(node)

    shares: dict[TensorVariable, list[_Share]] = {}
    for node, seed in seeds:
        shares.setdefault(node, []).append(_Share(seed))
    found = {node: T.zeros_like(node, gradient_dtype(node)) for node in wanted & varying}
    picked: dict[TensorVariable, list[tuple[TensorVariable, TensorVariable]]] = {}  # a loop's results and gradients
    for node in reversed(order):
        if isinstance(node.op, Loop) and node in picked:
            with attributed_to(node.origin):
                for source, value in loop_gradients(node, picked.pop(node), varying - fixed):
                    shares.setdefault(source, []).append(_Share(value))
        if node not in shares:
            continue
        with attributed_to(node.origin):
            total = _total(node, shares.pop(node))
            if node in wanted:
                found[node] = _stretched(total.plain(), node)
            if KINDS[node.dtype] != "f" or varying.isdisjoint(edges[node]):
                continue
            if isinstance(node.op, Pick):
                picked.setdefault(node.inputs[0], []).append((node, _stretched(total.plain(), node)))
                continue
            passed = [(forms[node], total)] if node in forms else _passed_back(node, total, varying)
            for source, share in passed:
                if source not in fixed:
                    shares.setdefault(source, []).append(share)
    if config.strict:
        _widen_as_theano(found, order)
    return [found.get(node) for node in wrt]


def gradient_dtype(node: TensorVariable) -> str:
    """The dtype of a gradient of zeros."""
    return node.dtype if KINDS[node.dtype] == "f" else config.floatX


def _widen_as_theano(found: dict[TensorVariable, TensorVariable], order: Sequence[TensorVariable]) -> None:
    """Theano leaves a gradient in float64 if the variable itself was promoted to that."""
    for node in order:
        promotes = node.dtype == "float64" and len(node.inputs) == 1 and node.inputs[0].dtype == "float32"
        if promotes and (source := node.inputs[0]) in found:
            found[source] = T.cast(found[source], "float64")


def _total(node: TensorVariable, shares: Sequence[_Share]) -> _Share:
    dtype = node.dtype if KINDS[node.dtype] == "f" else upcast(*(share.value.dtype for share in shares))
    by_mask: dict[_Mask | None, _Share] = {}

    def add(share: _Share) -> None:
        if (other := by_mask.get(share.mask)) is not None:
            share = _Share(other.value + share.value, share.mask, other.selected and share.selected)
        by_mask[share.mask] = share

    for share in shares:
        add(replace(share, value=T.cast(share.value, dtype)))
    # The two branches of one condition together hold wherever the mask round them does.
    masks = [mask for mask in by_mask if mask is not None]
    branches = {(mask.outer, mask.condition): mask for mask in masks if mask.condition is not None}
    for false in masks:
        if (condition := false.negated()) is None or false not in by_mask:
            continue
        if (true := branches.get((false.outer, condition))) is not None and true in by_mask:
            add(_Share(T.switch(condition, by_mask.pop(true).value, by_mask.pop(false).value), true.outer))
    if len(by_mask) == 1:
        return next(iter(by_mask.values()))
    value = T.add(*(share.plain() for share in by_mask.values()))
    if None in by_mask:
        return _Share(value)
    return _Share(value, _Mask(T.add(*(mask.holds for mask in by_mask if mask is not None))), selected=True)


def _passed_back(
    node: TensorVariable, total: _Share, varying: Collection[TensorVariable]
) -> Iterator[tuple[TensorVariable, _Share]]:
    op, mask = node.op, total.mask
    if op.pointwise:
        g = total.value
    else:
        carried = isinstance(op, Shuffle | Reduce)
        g = _stretched(total.value if carried else total.plain(), node)
    selections, rows = list(op.selections(node)), _row_masks(node, mask)
    if rows:  # a masked row's gradient of 0 must not meet its NaN in the other factor's gradient
        factors = (T.switch(rows[place].holds, x, 0) if place in rows else x for place, x in enumerate(node.inputs))
        values = op.gradient(op(*factors), g)
    else:
        values = op.gradient(node, g)
    for position, (source, value) in enumerate(zip(node.inputs, values, strict=False)):
        if value is None or source not in varying:
            continue
        if not op.pointwise:
            before = rows.get(position) or _mask_before(node, source, mask)
            share = _Share(value, before, isinstance(op, Gather) or (total.selected and isinstance(op, Shuffle)))
        elif position < len(selections) and (condition := selections[position]) is not None:
            share = _Share(value, _Mask(condition if mask is None else mask.holds & condition, condition, mask))
        else:
            share = _Share(value, mask, total.selected and value is g)
        yield source, _summed_for(source, node, share)


def _row_masks(node: TensorVariable, mask: _Mask | None) -> dict[int, _Mask]:
    """The mask of a product, for each factor that has all the axes along which it varies."""
    if mask is None or not isinstance(op := node.op, Contract):
        return {}
    axes = {label: axis for axis, label in enumerate(op.out) if not mask.holds.broadcastable[axis]}
    return {
        place: _Mask(T.dimshuffle(mask.holds, [axes.get(label, "x") for label in labels]))
        for place, labels in enumerate((op.left, op.right))
        if axes and axes.keys() <= set(labels)
    }


def _mask_before(node: TensorVariable, source: TensorVariable, mask: _Mask | None) -> _Mask | None:
    """Where the gradient of an op that is not pointwise holds, if that is plain."""
    if mask is None:
        return None
    if isinstance(node.op, Shuffle):
        return _Mask(node.op.inverse(source.ndim)(mask.holds))
    if isinstance(node.op, Reduce):
        return _Mask(T.expand_dims(mask.holds, node.op.axes))
    if isinstance(node.op, Softmax | LogSoftmax) and mask.holds.broadcastable[node.op.axis]:
        return _Mask(mask.holds)
    if isinstance(node.op, Gather) and node.ndim == 1 and counts_rows(node.inputs[1], source):
        return _Mask(T.shape_padright(mask.holds, source.ndim - 1))
    if all(mask.holds.broadcastable):  # one condition for the whole tensor, as `ifelse` makes
        return _Mask(T.dimshuffle(mask.holds, ["x"] * source.ndim))
    return None


def _summed_for(source: TensorVariable, node: TensorVariable, share: _Share) -> _Share:
    """`share` summed over the axes along which `source` broadcasts."""
    full = (node if node.op.pointwise else share.value).broadcastable
    if not (axes := [axis for axis, single in enumerate(source.broadcastable) if single and not full[axis]]):
        return share
    value = share.plain()
    if node.op.pointwise:
        value = _stretched(value, node, axes)
    mask = None if share.mask is None else share.mask.holds
    if mask is not None and (long := [axis for axis in axes if not mask.broadcastable[axis]]):
        mask = T.any(mask, long, keepdims=True)
    return _Share(T.sum(value, axes, keepdims=True), None if mask is None else _Mask(mask), selected=True)


def _stretched(value: TensorVariable, node: TensorVariable, axes: Collection[int] | None = None) -> TensorVariable:
    """`value` with the lengths of `node` along `axes`, or along all."""
    models = [node if axes is None or axis in axes else value for axis in range(node.ndim)]
    pattern = tuple(model.broadcastable[axis] for axis, model in enumerate(models))
    if pattern == value.broadcastable:
        return value
    return Broadcast(pattern)(value, *(Extent(axis)(model) for axis, model in enumerate(models)))
