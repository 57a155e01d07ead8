"""Which nodes a result needs for their elements, and which only for their shapes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..graph import postorder, toposort
from ..primitives import Extent, Scan
from ..variable import TensorVariable


class Need(NamedTuple):
    node: TensorVariable
    elements: bool

    def causes(self) -> list[Need]:
        """What this need asks of the node's inputs. A shape can follow from elements, as that of `x[x > 0]` does."""
        node = self.node
        if self.elements:
            return [Need(each, not isinstance(node.op, Extent)) for each in node.inputs]
        sizes = sizes_of(node)
        return [Need(each, each in sizes) for each in node.inputs]


def needs(roots: Iterable[Need]) -> list[Need]:
    """These needs, and all that follow from them."""
    return postorder(roots, Need.causes)


def sizes_of(node: TensorVariable) -> set[TensorVariable]:
    """The inputs whose values set a size or a slice bound of `node`, or of any node in its body."""
    sizes = set(node.op.size_inputs(node.inputs))
    if isinstance(node.op, Scan):
        wanted = needs(Need(size, True) for each in toposort(node.op.roots) for size in sizes_of(each))
        inner = {need.node for need in wanted if need.elements}
        sizes.update(outer for each, outer in zip(node.op.placeholders, node.inputs, strict=False) if each in inner)
    return sizes
