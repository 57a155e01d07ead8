"""Spells a kernel in the kernel language. All that matters has been decided by now."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from ..index import Loop, Size, bounds, substitute
from ..loops import Access, Nest, Total, loads, nominal_turns
from ..spelling import word_for
from ..text import KernelText, Parameter, Spelled, accumulator_dtype, applied, neutral
from .lanes import Lanes, Pattern, offset, pattern, stride
from .routing import Route
from .schedules import Sweep, Tiling, Transposition
from .scheduling import Scheduled
from .stages import Kernel
from .writer import BEGIN, END, Writer, is_far

SHORTEST_PREFETCHED_SUM = 32
SLOTS_WORTH_TWO_LOOPS = 20_000  # a smaller product gains less from a loop for whole tiles than compiling it costs


def emit(kernel: Kernel, scheduled: Scheduled, title: str, name: Callable[[Parameter], str]) -> KernelText:
    writer = Writer(scheduled.layouts, name, kernel.split)
    for buffer in kernel.on_stack:
        size = max(scheduled.layouts[buffer].size(buffer.shape), 1)
        writer.known[buffer] = Spelled(name(buffer), False)
        writer.line(f"{name(buffer)} = scratch({word_for(buffer.dtype)}, {size})")
    outermost = dict(writer.known)
    for nest in kernel.nests:
        schedule = scheduled.schedules[nest]
        writer.lanes = schedule.lanes
        spread = nest.substituted(schedule.lanes.values) if schedule.lanes else nest
        match schedule:
            case Sweep():
                _sweep(writer, spread, _by_stride(writer, nest, nest.loops), _by_stride(writer, nest, nest.inner_loops))
            case Tiling():
                _tiles(writer, nest, spread, schedule)
            case Transposition():
                _transposition(writer, spread, schedule)
        writer.known.maps[:] = [dict(outermost)]  # the next nest may load what this one stored
    return writer.finished(title)


def _by_stride(writer: Writer, nest: Nest, loops: Iterable[Loop]) -> list[Loop]:
    """Loops with the longest steps through memory first. Those whose order matters keep it."""
    distance = partial(stride, nest, lanes=writer.lanes, layouts=writer.layouts)
    ordered = (loop for loop in loops if loop in nest.ordered)
    return [next(ordered) if loop in nest.ordered else loop for loop in sorted(loops, key=distance, reverse=True)]


def _sweep(writer: Writer, nest: Nest, loops: list[Loop], inner_loops: list[Loop]) -> None:
    lanes = writer.lanes
    spread, across = [lanes] if lanes else [], lanes is not None and lanes.loop in inner_loops
    with _outer_loops(writer, nest, loops, spread):
        kinds = {total: _accumulator_dtype(total, inner_loops, lanes) for total in nest.totals}
        names = {
            total: writer.assign("total", writer.vector(Spelled(neutral(total.kind, dtype), False)))
            for total, dtype in kinds.items()
        }
        if nest.body:
            with writer.loops(inner_loops, spread, "k"):
                writer.statements(nest.body, nest.inner_stores)
                for total, name in names.items():
                    text = writer.accumulated(total, name, kinds[total])
                    if lanes and across and lanes.ragged:
                        text = f"first_lanes({writer.count(lanes)}, {text}, {name})"
                    writer.line(f"{name} = {text}")
        for total, name in names.items():
            text = f"{total.kind.replace('dot', 'sum')}_of_lanes({name})" if across else name
            text = applied(total.dtype, text) if kinds[total] != total.dtype else text
            writer.known[total] = Spelled(
                name if text == name else writer.assign("t", text), bool(lanes) and not across
            )
        writer.statements(nest.epilogue, nest.stores)


@contextmanager
def _outer_loops(writer: Writer, nest: Nest, loops: list[Loop], spread: list[Lanes]) -> Iterator[None]:
    if not isinstance(writer.split, Route):
        with writer.loops(loops, spread):
            yield
        return
    with writer.loops(loop for loop in loops if loop in nest.ordered):
        with (
            writer.block(
                f"if uint64({writer.size(writer.split.place - BEGIN.index)}) < uint64({writer.size(END.index - BEGIN.index)})"
            ),
            writer.loops((loop for loop in loops if loop not in nest.ordered), spread),
        ):
            yield


def _accumulator_dtype(total: Total, loops: list[Loop], lanes: Lanes | None) -> str:
    turns = 1
    for loop in loops:
        turns *= bounds(lanes.vector.extent if lanes and loop is lanes.loop else loop.extent)[1]
    return accumulator_dtype(total, turns)


def _tiles(writer: Writer, original: Nest, nest: Nest, tiling: Tiling) -> None:
    """A panel of the wide operand stays in the cache while all the rows that need it pass by."""
    lanes, [total] = tiling.lanes, nest.totals
    operands = list(loads(total.operands))
    wide, narrow = operands[tiling.wide], operands[1 - tiling.wide]
    row_loop = tiling.row_loop or Loop(1)
    others = _by_stride(writer, original, [loop for loop in nest.loops if loop not in (row_loop, lanes.loop)])
    first_row, first_vector = Loop(row_loop.extent), Loop(lanes.vector.extent)
    row, vector = Loop(tiling.rows), Loop(tiling.vectors)
    inside = {row_loop: first_row.index + row.index, lanes.vector: first_vector.index + vector.index}
    sums = writer.assign("sums", f"scratch({word_for(total.dtype)}, {tiling.rows * tiling.vectors * lanes.width})")
    row_limits, vector_limits = writer.limits(row_loop), writer.limits(lanes.loop, lanes)

    @contextmanager
    def each_vector(rows: str, vectors: str) -> Iterator[None]:
        with (
            writer.counting(vector, 0, 1 if tiling.vectors == 1 else vectors, stem="v"),
            writer.counting(row, 0, 1 if tiling.rows == 1 else rows, stem="r"),
        ):
            for loop in inside.keys() & {atom for access in nest.writes for atom in access.leaves}:
                writer.known[loop] = Spelled(f"({writer.size(inside[loop])})", False)
            yield

    def multiply(rows: str, vectors: str) -> None:
        with writer.loops(_by_stride(writer, original, nest.inner_loops), stem="k", clips=tiling.clips):
            left = writer.strips(narrow.buffer, _place(writer, narrow, inside), row)
            right = writer.strips(wide.buffer, _place(writer, wide, inside | {lanes.lane: 0}), vector)
            writer.line(f"add_outer({tile}, {left}, {rows}, {right}, {vectors})")

    with (
        writer.loops([loop for loop in others if loop in wide.leaves]),
        writer.counting(first_vector, *vector_limits, tiling.vectors, "column"),
    ):
        whole_vectors = lanes.vector.extent % tiling.vectors == 0
        vectors = _share(writer, "vectors", first_vector, vector_limits[1], tiling.vectors, whole_vectors)
        with (
            writer.loops([loop for loop in others if loop not in wide.leaves]),
            writer.counting(first_row, *row_limits, tiling.rows, "row"),
        ):
            whole_rows = (row_limits[1] - row_limits[0]) % tiling.rows == 0
            rows = _share(writer, "rows", first_row, row_limits[1], tiling.rows, whole_rows)
            if far := _far_accesses(nest, tiling):
                with each_vector(rows, vectors):
                    for access in far:
                        writer.prefetch(access)
            shape = f"{word_for(total.dtype)}, {tiling.rows}, {tiling.vectors}, {lanes.width}"
            tile = writer.assign("tile", f"zero_tile({shape})")
            if whole_rows or tiling.cost < SLOTS_WORTH_TWO_LOOPS:
                multiply(rows, vectors)
            else:
                with writer.block(f"if {rows} == {tiling.rows}"):
                    multiply(str(tiling.rows), vectors)
                with writer.block("else"):
                    multiply(rows, vectors)
            writer.line(f"spill({tile}, {sums})")
            with each_vector(rows, vectors):
                place = writer.size((row.index * tiling.vectors + vector.index) * lanes.width)
                writer.known[total] = Spelled(writer.assign("t", f"load({sums} + ({place}), {lanes.width})"), True)
                writer.statements(nest.epilogue, nest.stores)


def _far_accesses(nest: Nest, tiling: Tiling) -> list[Access]:
    """What the epilogue would wait for, and has time to arrive while the tile is summed."""
    if nominal_turns(nest.inner_loops) < SHORTEST_PREFETCHED_SUM or not tiling.row_loop:
        return []
    accesses = dict.fromkeys([*loads(nest.epilogue), *nest.writes])
    return [each for each in accesses if {tiling.row_loop, tiling.lanes.lane} <= each.leaves and is_far(each.buffer)]


def _share(writer: Writer, stem: str, first: Loop, stop: Size, most: int, whole: bool) -> str:
    """How many of its `most` rows or vectors a tile really has."""
    return str(most) if whole else writer.assign(stem, f"minimum({writer.size(stop - first.index)}, {most})")


def _place(writer: Writer, access: Access, values: dict[Loop, Size]) -> Size:
    return substitute(offset(access, writer.layouts[access.buffer]), values)


def _transposition(writer: Writer, nest: Nest, schedule: Transposition) -> None:
    along, across = schedule.lanes, schedule.source_lanes
    [source], [target] = (each.substituted(across.values) for each in nest.reads), nest.writes
    target = target.substituted(across.values)
    others = [loop for loop in nest.loops if loop not in (along.loop, across.loop)]
    with writer.loops([*others, along.loop, across.loop], [along, across]):
        written = writer.strips(target.buffer, _place(writer, target, {along.lane: 0}), across.lane)
        read = writer.strips(source.buffer, _place(writer, source, {across.lane: 0}), along.lane)
        masked = pattern(source, writer.layouts[source.buffer], across) is Pattern.MASKED
        mask = f", {writer.count(across)}" if masked else ""
        writer.line(f"transpose({written}, {writer.count(across)}, {read}, {writer.count(along)}{mask})")
