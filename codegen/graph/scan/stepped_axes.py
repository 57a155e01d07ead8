"""Which axes of a function's arguments its loops step along. Their lengths are likely to change from call to call."""

from __future__ import annotations

from collections import defaultdict

from ....dsl.computation import Computation
from ....dsl.graph import postorder, toposort
from ....dsl.primitives import Extent, Scan
from ....dsl.scan.lengths import Lengths
from ....dsl.sizes import Size
from ....dsl.variable import TensorVariable

Axis = tuple[TensorVariable, int]


def stepped_axes(computation: Computation) -> list[frozenset[int]]:
    """For each input, those axes and any that must be as long, unless an InputLayer has fixed their length."""
    nodes = toposort(computation.roots)
    if not (counts := [node.inputs[-1] for node in nodes if isinstance(node.op, Scan)]):
        return [frozenset()] * len(computation.inputs)
    lengths = _EqualLengths()
    lengths.learn(nodes)
    counted = [axis for node in toposort(lengths.lifted.get(each, each) for each in counts) for axis in _axis_of(node)]
    found = postorder(counted, lengths.partners.__getitem__)
    return [
        frozenset(axis for owner, axis in found if owner is node and not _is_fixed(node, axis))
        for node in computation.inputs
    ]


class _EqualLengths(Lengths):
    def __init__(self) -> None:
        super().__init__({})
        self.partners: dict[Axis, list[Axis]] = defaultdict(list)

    def equal(self, first: Size, second: Size) -> bool:
        for axis in (axes := _axis_of(first) + _axis_of(second)):
            self.partners[axis] += axes
        return True

    def ordered(self, low: Size, high: Size) -> bool:
        return self.equal(low, high)  # a sequence is at least as long as its loop, and usually just as long


def _axis_of(size: Size) -> list[Axis]:
    is_extent = isinstance(size, TensorVariable) and isinstance(size.op, Extent)
    return [(size.inputs[0], size.op.axis)] if is_extent else []


def _is_fixed(node: TensorVariable, axis: int) -> bool:
    return getattr(node.tag, "expected_shape", [None] * node.ndim)[axis] is not None
