"""What a dot-product instruction needs of layouts: the elements of a group along the reduction must be adjacent."""

from __future__ import annotations

from dataclasses import replace

from ....runtime.values.layout import Layout
from ...ir.index import Loop, as_loop, bounds, leaves, size_hint
from ...ir.loops import Access, Buffer, Nest, loads
from ...kernels.dot_products import LANE_BYTES, Microkernel, microkernel
from ...target import Target
from .lanes import Lanes, offset

FEWEST_GROUPS = 2  # along a shorter loop, a partial group wastes what the instruction gains


def microkernel_for(nest: Nest, vector_operand: int, width: int, target: Target) -> Microkernel | None:
    [reduction] = nest.reductions
    vector, broadcast = (reduction.operands[number].dtype for number in (vector_operand, 1 - vector_operand))
    return microkernel(target.isa, broadcast, vector, reduction.dtype) if width == target.lanes(LANE_BYTES) else None


def groupable_loops(nest: Nest, group: int) -> list[Loop]:
    """The reduction's loops along which groups can lie."""
    operands = list(loads(nest.reductions[0].operands))
    long = (loop for loop in nest.inner_loops if bounds(loop.extent)[1] >= FEWEST_GROUPS * group)
    return [loop for loop in long if all(loop in access.leaves for access in operands)]


def interleaved(layout: Layout, axis: int, group: int) -> Layout:
    """`layout` with a group along `axis` in the place of each element."""
    *slow, last = (each for each in layout.order if each != axis)
    order = (*slow, last, axis) if layout.is_panelled or not slow else (*slow, axis, last)
    return replace(layout, order=order, blocks=(*layout.blocks, (axis, group)))


def for_weights(layout: Layout, nest: Nest, buffer: Buffer, target: Target) -> Layout:
    """A layout in panels, interleaved if a dot-product instruction can multiply by the weights in `buffer`."""
    operands = list(loads(nest.reductions[0].operands))
    number = int(operands[1].buffer is buffer)
    if not (found := microkernel_for(nest, number, layout.tile_extent(layout.fastest_axis), target)):
        return layout
    group = found.instruction.group
    # Along a convolution's channels, unlike along its window, the image's groups do not depend on the position.
    whole = [loop for loop in groupable_loops(nest, group) if loop.index in operands[1 - number].index]
    axes = [axis for axis, index in enumerate(operands[number].index) if as_loop(index) in whole]
    return interleaved(layout, max(axes, key=lambda x: size_hint(buffer.shape[x])), group) if axes else layout


def has_groups(access: Access, layout: Layout, depth: Lanes) -> bool:
    """Whether each group along `depth` is contiguous."""
    return depth.lane not in leaves(offset(access.substituted(depth.values), layout) - depth.lane.index)


def has_vectors_of_groups(access: Access, layout: Layout, lanes: Lanes, depth: Lanes) -> bool:
    """Whether the groups of all the lanes are contiguous, and padded to a whole vector."""
    position = offset(access.substituted(lanes.values | depth.values), layout)
    rest = leaves(position - lanes.lane.index * depth.width - depth.lane.index)
    return [size for _, size in layout.blocks] == [lanes.width, depth.width] and not {lanes.lane, depth.lane} & rest
