"""The backward pass: from the gradients of some nodes to those of the nodes that they depend on.

Each gradient carries a mask of the elements at which it is valid; elsewhere it is 0. The derivative of a branch that
`where` did not take may be NaN, and 0 * NaN is not 0. So the mask is applied as late as possible: just before an op
that mixes elements. `masks.py` propagates the mask through that op.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ..runtime.values.config import config
from ..runtime.values.dtypes import is_float
from ..runtime.values.origin import attributed_to
from . import tensor as T
from .branches import Branches, enclosing_branches, only_in, operand_branches
from .graph import postorder
from .masks import (
    MOVES,
    Condition,
    Mask,
    MaskedGradient,
    mask_before,
    narrowed,
    stretched,
    union,
    without_unread_factors,
)
from .primitives import Extent, Pick, Predicate, Reduce, Scan, Shuffle
from .scan.gradient import loop_gradients
from .stability import stable_form
from .types import upcast
from .variable import TensorVariable


def backpropagate(
    seeds: Sequence[tuple[TensorVariable, TensorVariable]],
    wrt: Sequence[TensorVariable],
    constants: Collection[TensorVariable] = (),
    known: Collection[TensorVariable] = (),
) -> list[TensorVariable | None]:
    """The gradient of each of `wrt`, given (node, gradient) pairs; None where no seed depends on it.

    Nothing passes back through `constants`. The gradient of a node in `known` is its seed alone.
    """
    found = masked_gradients([(node, MaskedGradient(seed)) for node, seed in seeds], wrt, constants, known)
    for leaf in (node for node in found if not node.inputs):
        leaf.tag.has_gradient = True  # by which a build tells weights from other state
    return [found[node].value if node in found else None for node in wrt]


def masked_gradients(
    seeds: Sequence[tuple[TensorVariable, MaskedGradient]],
    wrt: Sequence[TensorVariable],
    constants: Collection[TensorVariable] = (),
    known: Collection[TensorVariable] = (),
) -> dict[TensorVariable, MaskedGradient]:
    """What `backpropagate` gives, with masks. Each gradient has the shape of its node, and is 0 outside its mask."""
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

    exits = _BranchExits([node for node, _ in seeds], edges, forms)
    contributions: dict[TensorVariable, list[MaskedGradient]] = {}
    for node, seed in seeds:
        contributions.setdefault(node, []).append(seed)
    found = {node: T.zeros_like(node, gradient_dtype(node)) for node in wanted & varying}
    masks: dict[TensorVariable, Mask] = {}
    picked: dict[TensorVariable, list[tuple[TensorVariable, MaskedGradient]]] = {}  # a loop's results and gradients
    for node in reversed(order):
        if isinstance(node.op, Scan) and node in picked:
            with attributed_to(node.origin):
                for source, contribution in loop_gradients(node, picked.pop(node), varying - fixed, masked_gradients):
                    contributions.setdefault(source, []).append(exits.passed(contribution, node, source))
        if node not in contributions:
            continue
        with attributed_to(node.origin):
            total = _accumulate(node, contributions.pop(node))
            if node in wanted:
                result = exits.passed(replace(total, value=stretched(total.plain(), node)), node, None)
                found[node], masks[node] = result.value, result.mask
            if not is_float(node.dtype) or varying.isdisjoint(edges[node]):
                continue
            if isinstance(node.op, Pick):
                whole = MaskedGradient(stretched(total.plain(), node), total.mask, selected=True)
                picked.setdefault(node.inputs[0], []).append((node, whole))
                continue
            passed = [(forms[node], total)] if node in forms else _input_gradients(node, total, varying)
            for source, contribution in passed:
                if source not in fixed:
                    contributions.setdefault(source, []).append(exits.passed(contribution, node, source))
    if config.strict:
        _widen_as_theano(found, order)
    return {node: MaskedGradient(value, masks.get(node, ()), selected=True) for node, value in found.items()}


class _BranchExits:
    """Marks the gradients that leave a branch of `ifelse`, so that they are computed only if it is taken."""

    def __init__(
        self,
        roots: Sequence[TensorVariable],
        edges: Mapping[TensorVariable, Sequence[TensorVariable]],
        rewritten: Collection[TensorVariable],
    ) -> None:
        self._branches: dict[TensorVariable, Branches] = {}
        if any(isinstance(node.op, Predicate) for node in edges):
            self._branches = enclosing_branches(
                roots,
                lambda node: () if isinstance(node.op, Extent) else edges[node],
                lambda node: {} if node in rewritten else operand_branches(node),
            )
        self._marked: dict[tuple[int, Branches], TensorVariable] = {}

    def passed(self, g: MaskedGradient, node: TensorVariable, source: TensorVariable | None) -> MaskedGradient:
        """`g` on its way from `node` to `source`, or with None out of all branches."""
        staying = () if source is None else self._branches.get(source, ())
        left = tuple(branch for branch in self._branches.get(node, ()) if branch not in staying)
        if not left:
            return g
        return MaskedGradient(only_in(g.value, left), tuple(self._condition(x, left) for x in g.mask), g.selected)

    def _condition(self, condition: Condition, left: Branches) -> Condition:
        """A condition that is computed within a branch must not be needed outside it."""
        key = condition.source_id, left
        if key not in self._marked:
            causes = postorder([condition.source], lambda node: () if node in self._branches else node.inputs)
            within = {branch for node in causes for branch in self._branches.get(node, ())}
            self._marked[key] = only_in(condition.source, tuple(branch for branch in left if branch in within))
        return replace(condition, source=self._marked[key], source_id=id(self._marked[key]))


def gradient_dtype(node: TensorVariable) -> str:
    """The dtype of a gradient of zeros."""
    return node.dtype if is_float(node.dtype) else config.floatX


def _widen_as_theano(found: dict[TensorVariable, TensorVariable], order: Sequence[TensorVariable]) -> None:
    """Theano leaves a gradient in float64 if the variable itself was promoted to that."""
    for node in order:
        promotes = node.dtype == "float64" and len(node.inputs) == 1 and node.inputs[0].dtype == "float32"
        if promotes and (source := node.inputs[0]) in found:
            found[source] = T.cast(found[source], "float64")


def _accumulate(node: TensorVariable, contributions: Sequence[MaskedGradient]) -> MaskedGradient:
    dtype = (
        node.dtype if is_float(node.dtype) else upcast(*(contribution.value.dtype for contribution in contributions))
    )
    by_mask: dict[frozenset[Condition], MaskedGradient] = {}

    def add(contribution: MaskedGradient) -> None:
        if (other := by_mask.get(key := frozenset(contribution.mask))) is not None:
            contribution = MaskedGradient(
                other.value + contribution.value, contribution.mask, other.selected and contribution.selected
            )
        by_mask[key] = contribution

    for contribution in contributions:
        add(replace(contribution, value=T.cast(contribution.value, dtype)))
    # Gradients from the two branches of one condition merge into one, whose mask no longer has that condition.
    for key, contribution in list(by_mask.items()):
        for condition in contribution.mask:
            opposite = key - {condition} | {replace(condition, negated=True)}
            if not condition.negated and not condition.lenient and key in by_mask and opposite in by_mask:
                value = T.switch(condition.tensor, by_mask.pop(key).value, by_mask.pop(opposite).value)
                add(MaskedGradient(value, tuple(other for other in contribution.mask if other != condition)))
    if len(terms := list(by_mask.values())) == 1:
        return terms[0]
    value = T.add(*(term.plain() for term in terms))
    return MaskedGradient(value, union([term.mask for term in terms], node), selected=True)


def _input_gradients(
    node: TensorVariable, total: MaskedGradient, varying: Collection[TensorVariable]
) -> Iterator[tuple[TensorVariable, MaskedGradient]]:
    op, mask = node.op, total.mask
    if op.pointwise:
        g, selections = total.value, dict(enumerate(op.selections(node)))
        for position, (source, value) in enumerate(zip(node.inputs, op.gradient(node, g), strict=False)):
            if value is None or source not in varying:
                continue
            if (selection := selections.get(position)) is None:
                contribution = MaskedGradient(value, mask, total.selected and value is g)
            else:
                contribution = MaskedGradient(value, narrowed(mask, node, selection, varying))
            yield source, _unbroadcast(source, node, contribution)
        return
    carried = isinstance(op, Shuffle | Reduce)  # they preserve every condition, so masking can wait
    g = stretched(total.value if carried else total.plain(), node)
    keeps_zeros = isinstance(op, MOVES) or (total.selected and isinstance(op, Shuffle))
    values = op.gradient(without_unread_factors(node, mask), g)
    for position, (source, value) in enumerate(zip(node.inputs, values, strict=False)):
        if value is not None and source in varying:
            yield (
                source,
                _unbroadcast(source, node, MaskedGradient(value, mask_before(node, position, mask), keeps_zeros)),
            )


def _unbroadcast(source: TensorVariable, node: TensorVariable, contribution: MaskedGradient) -> MaskedGradient:
    """`contribution` summed over the axes along which `source` broadcasts."""
    full = (node if node.op.pointwise else contribution.value).broadcastable
    masked = {axis for condition in contribution.mask for axis in condition.axes}
    axes = [axis for axis, single in enumerate(source.broadcastable) if single and (not full[axis] or axis in masked)]
    if not axes:
        return contribution
    value = contribution.plain()
    if node.op.pointwise:
        value = stretched(value, node, axes)
    mask = tuple(condition.anywhere(axes) for condition in contribution.mask)
    return MaskedGradient(T.sum(value, axes, keepdims=True), mask, selected=True)
