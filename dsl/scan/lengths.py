"""The sizes of a step's tensors, as expressions of values outside the loop.

No step changes a shape. So a size is loop-invariant, and reading one need not make the loop store a tensor.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..primitives import Extent, Iota, Scan, TensorConstant
from ..sizes import Shape, Size, Sizes
from ..tensor.operands import as_size, never_negative
from ..variable import TensorVariable


class Lengths(Sizes):
    """Runs shape rules on expressions. It checks nothing: the nodes themselves still do."""

    def __init__(
        self, shapes: Mapping[TensorVariable, Shape], sources: Mapping[TensorVariable, TensorVariable] | None = None
    ) -> None:
        self.shapes = dict(shapes)
        self.lifted = dict(sources or {})  # each node's copy, which reads the size of no node in the step

    def learn(self, nodes: Iterable[TensorVariable]) -> None:
        """Work through `nodes`, inputs first."""
        for node in nodes:
            if not node.inputs:
                continue
            if isinstance(node.op, Extent) and not _is_check(node):
                self.lifted[node] = as_size(self.shape(node.inputs[0])[node.op.axis])
            else:
                self.lifted[node] = node.with_inputs([self.lifted.get(each, each) for each in node.inputs])
            self.shapes[node] = node.op.shape(self, *node.inputs)

    def shape(self, node: TensorVariable) -> Shape:
        if node not in self.shapes:
            self.shapes[node] = tuple(1 if one else Extent(axis)(node) for axis, one in enumerate(node.broadcastable))
        return self.shapes[node]

    def value(self, node: TensorVariable) -> Size:
        return int(node.data) if isinstance(node, TensorConstant) else self.lifted.get(node, node)

    def equal(self, first: Size, second: Size) -> bool:
        return True

    def ordered(self, low: Size, high: Size) -> bool:
        return True

    def of_body(
        self,
        nodes: Sequence[TensorVariable],
        shapes: Mapping[TensorVariable, Shape],
        sources: Mapping[TensorVariable, TensorVariable],
    ) -> Sizes:
        body = Lengths(shapes, {inner: self.lifted.get(outer, outer) for inner, outer in sources.items()})
        body.learn(nodes)
        return body


def _is_check(extent: TensorVariable) -> bool:
    """Whether this is a `checked_size`, which would check nothing without its range."""
    (source,) = extent.inputs
    return isinstance(source.op, Iota) and not never_negative(source.inputs[0])


def result_lengths(pick: TensorVariable) -> list[TensorVariable]:
    """The shape of a loop's result, in terms of the loop's inputs."""
    (handle,) = pick.inputs
    assert isinstance(handle.op, Scan)
    lengths = Lengths({})
    lengths.learn([handle, pick])
    return [as_size(length) for length in lengths.shape(pick)]
