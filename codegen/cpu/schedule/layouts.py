"""Chooses layouts: the fixed ones of operands and weights, and those that a nest prefers for its temporaries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from ....dsl.graph import postorder
from ....runtime.values.dtypes import is_float, itemsize_of
from ....runtime.values.layout import Layout
from ...ir.batch import batch_loop, counts_samples
from ...ir.index import Index, Loop, as_loop, leaves, product, size_hint
from ...ir.loops import Access, Buffer, LoopProgram, Nest, loads
from ...passes.derived import invariant_nests
from ...passes.transforms import TransformNest, transformed_variables
from ...target import KIB, Target
from .groups import for_weights
from .lanes import fitting_width

SHORTEST_PADDED_ROW = 100  # elements; an updated matrix's rows are padded to whole vectors only if that wastes little
FEWEST_INNER_CHANNELS = 16
LARGEST_PADDED_VECTOR = 1 << 16  # a longer variable gains nothing from padding, and may be data that is only borrowed


def fixed_layouts(loop_program: LoopProgram, given: Mapping[Buffer, Layout], target: Target) -> dict[Buffer, Layout]:
    """The layouts of all operands, and of the temporaries that are combined elementwise with a packed variable.

    None depends on the batch or the threads, so that all the functions of a model agree on its weights' layouts.
    """
    layouts = {each: Layout.plain(len(each.shape)) for each in loop_program.operands if each.kind != "variable"}
    layouts |= given
    written = {access.buffer for nest in loop_program.nests for access in nest.writes}
    derived = {access.buffer for nest in invariant_nests(loop_program) for access in nest.writes}
    derived |= transformed_variables(loop_program) | _rounded_variables(loop_program)
    grouped = {}
    for nest in loop_program.nests:
        if nest.is_matmul and (weights := matmul_weights(nest, written) or matmul_weights(nest, written, derived)):
            buffer, axis = weights
            sum_size = itemsize_of(nest.reductions[0].dtype)  # a panel is as wide as a vector of sums
            width = fitting_width(buffer.shape[axis], target.lanes(max(sum_size, 4)))
            if buffer not in layouts:
                layouts[buffer] = _with_fastest(buffer, axis, width, panelled=True)
                grouped[buffer] = for_weights(layouts[buffer], nest, buffer, target)
    _extend_panels(loop_program, layouts)
    alike = siblings(loop_program)
    for buffer in [each for each, layout in layouts.items() if layout.is_panelled]:
        for sibling in postorder([buffer], lambda each: [other for other in alike[each] if other not in layouts]):
            layouts.setdefault(sibling, layouts[buffer])
    _extend_panels(loop_program, layouts)
    layouts |= grouped  # only now, since the float32 source of a narrow copy may serve float32 matmuls too
    for nest in (each for each in loop_program.nests if isinstance(each, TransformNest)):
        access = nest.writes[0]  # its channels come last, for the matmul that follows
        if access.index and (loop := as_loop(access.index[-1])) and access.buffer not in layouts:
            width = fitting_width(loop.extent, target.lanes(4))
            layouts[access.buffer] = _along(access, loop, width) or Layout.plain(len(access.index))
    layouts = dict(_depthwise_images(loop_program, target)) | layouts
    for buffer in loop_program.variables:
        padded = len(buffer.shape) == 1 and size_hint(buffer.shape[0]) <= LARGEST_PADDED_VECTOR
        padded |= len(buffer.shape) > 1 and buffer in written and size_hint(buffer.shape[-1]) >= SHORTEST_PADDED_ROW
        width = fitting_width(buffer.shape[-1], target.lanes(4)) if padded and is_float(buffer.dtype) else 1
        layouts.setdefault(buffer, Layout.padded(range(len(buffer.shape)), width))
    return layouts


def _extend_panels(loop_program: LoopProgram, layouts: dict[Buffer, Layout]) -> None:
    """Follow panels back through transforms: from transformed filters to the filters, and on to their gradient."""
    transformed = {nest.writes[0].buffer for nest in loop_program.nests if isinstance(nest, TransformNest)}
    writers = {access.buffer: (nest, access) for nest in loop_program.nests for access in nest.writes}
    waiting = [buffer for buffer, layout in layouts.items() if layout.is_panelled and transformed]
    for buffer in (each for each in waiting if each in writers):  # the list grows meanwhile
        (nest, target), fastest = writers[buffer], layouts[buffer].fastest_axis
        for source in nest.reads:
            is_linked = buffer in transformed or source.buffer in transformed
            if is_linked and source.buffer not in layouts and not nest.inner_loops and as_loop(target.index[fastest]):
                for axis in (n for n, position in enumerate(source.index) if position == target.index[fastest]):
                    width = layouts[buffer].tile_extent(fastest)
                    layouts[source.buffer] = _with_fastest(source.buffer, axis, width, panelled=True)
                    waiting.append(source.buffer)


def _depthwise_images(loop_program: LoopProgram, target: Target) -> Iterator[tuple[Buffer, Layout]]:
    """A depthwise convolution's padded image has its channels last, or else each window would be packed by itself."""
    for nest in (each for each in loop_program.nests if each.is_matmul):
        image, *others = loads(nest.reductions[0].operands)
        channels = as_loop(image.index[1]) if len(image.index) > 2 and image.buffer.support else None
        if channels and isinstance(channels.extent, int) and channels.extent >= target.lanes(4):
            layout = wanted_layout(image, channels, target.lanes(image.buffer.itemsize), batch_loop(nest))
            if layout and all(channels in each.leaves for each in others):
                yield image.buffer, layout


def _rounded_variables(loop_program: LoopProgram) -> set[Buffer]:
    """Copies of variables in wide bfloat16. Those for a bfloat16 instruction need packing into groups anyway."""
    stores = (store for nest in loop_program.nests for store in nest.stores if store.value.dtype == "wide_bfloat16")
    return {x.access.buffer for x in stores if any(each.buffer.kind == "variable" for each in loads(x.value.operands))}


def wanted_layout(access: Access, loop: Loop, width: int, samples: Loop | None) -> Layout | None:
    """The layout of a temporary in which `loop` walks through consecutive elements, if the access depends on it.

    Each iteration of `samples` is contiguous, so that threads keep to their own memory.
    """
    layout = _along(access, loop, width)
    if layout is None or samples is None:
        return layout
    fastest = layout.fastest_axis
    slow = sorted((x for x in layout.order if x != fastest), key=lambda axis: access.index[axis] != samples.index)
    return replace(layout, order=(fastest, *slow) if layout.is_panelled else (*slow, fastest))


def _along(access: Access, loop: Loop, width: int) -> Layout | None:
    buffer = access.buffer
    axis = next((axis for axis in reversed(range(len(buffer.shape))) if loop in leaves(access.index[axis])), None)
    if axis is None:
        return None
    extent = buffer.shape[axis]
    if as_loop(access.index[axis]) is not loop:
        return _with_fastest(buffer, axis, 1, panelled=False)
    if isinstance(extent, Index):  # no padding can be chosen for a size that varies
        # A vectorised batch axis is stored in panels, so that a block of samples stays contiguous.
        is_batch = counts_samples(extent) and not any(map(counts_samples, buffer.shape[:axis]))
        return _with_fastest(buffer, axis, width, panelled=is_batch and product(buffer.shape) != extent)
    padded = -(-extent // width) * width
    if padded * buffer.itemsize % KIB == 0 and product(buffer.shape) != extent:
        width = padded + max(width, 64 // buffer.itemsize)  # rows a power of two apart would share few cache sets
    return _with_fastest(buffer, axis, width, panelled=False)


def _with_fastest(buffer: Buffer, axis: int, width: int, panelled: bool) -> Layout:
    others = [each for each in range(len(buffer.shape)) if each != axis]
    if panelled and buffer.kind == "variable" and len(others) > 2:
        # A convolution's innermost loop runs along the filters' channels, unless they are very few.
        others.sort(key=lambda each: size_hint(buffer.shape[each]) >= FEWEST_INNER_CHANNELS)
    order = (*others, axis)
    return Layout.panels(order, width) if panelled else Layout.padded(order, width)


def matmul_weights(nest: Nest, written: set[Buffer], derived: Container[Buffer] = ()) -> tuple[Buffer, int] | None:
    """The variable or derived value that a matmul multiplies by, and its longest axis that the other operand lacks."""
    first, second = loads(nest.reductions[0].operands)
    found = []
    for position, (access, other) in enumerate(((first, second), (second, first))):
        buffer = access.buffer
        if (buffer.kind == "variable" or buffer in derived) and len(buffer.shape) > 1 and covers(access):
            for axis, index in enumerate(access.index):
                if (loop := as_loop(index)) in nest.loops and loop not in other.leaves:
                    found.append(((buffer in written, position, size_hint(buffer.shape[axis]), axis), buffer, axis))
    return max(found, key=lambda each: each[0])[1:] if found else None


def covers(access: Access) -> bool:
    """Whether an access runs over all of its buffer, and not a slice such as a batch of a data set."""
    return product(loop.extent for loop in access.loops) == product(access.buffer.shape)


def siblings(loop_program: LoopProgram) -> defaultdict[Buffer, list[Buffer]]:
    """For each buffer, others of its shape that some nest touches at the same index."""
    found: defaultdict[Buffer, list[Buffer]] = defaultdict(list)
    for nest in loop_program.nests:
        together = defaultdict(list)
        for access in (*nest.reads, *nest.writes):
            together[access.buffer.shape, access.index].append(access.buffer)
        for buffers in together.values():
            for buffer in buffers:
                found[buffer] += buffers
    return found
