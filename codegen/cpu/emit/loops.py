"""Prints a kernel in the kernel language. The plan has made all the decisions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ...ir.index import Loop, bounds, ceiling
from ...ir.loops import Nest, Reduction
from ...kernels.names import COMBINERS, intrinsic_name
from ...kernels.printer import KernelText, Parameter, Printed, accumulator_dtype, applied, neutral
from ..parallel.kernels import Kernel
from ..parallel.routing import TESTED_AT_ONCE, Route
from ..parallel.scatters import CROWDED, CountedScatter
from ..plan import Plan
from ..schedule.lanes import Lanes, Pattern, fitting_width, pattern
from ..schedule.schedules import Interleaving, Tiling, Transposition, VectorLoop
from ..schedule.zeros import ZeroSkipping
from .chunks import LONGEST_UNCUT_MATMUL, MATMUL_CHUNK, Ranges, nested_chunks
from .printer import BEGIN, END, CpuPrinter
from .tiles import Tiles
from .zeros import SkippingZeros

LONGEST_FLOAT32_SUM = 64  # terms; rounding error grows with a sum's length, so a longer one gets a float64 total
FLOAT32_CHUNK = 8  # terms of a longer sum that are added in float32 before they join a float64 total


def emit(kernel: Kernel, plan: Plan, title: str, name: Callable[[Parameter], str]) -> KernelText:
    scheduled = plan.scheduled
    printer = CpuPrinter(scheduled.layouts, name, kernel.split, kernel.ranges)
    for buffer in kernel.on_stack:
        size = max(scheduled.layouts[buffer].size(buffer.shape), 1)
        printer.known[buffer] = Printed(name(buffer))
        printer.line(f"{name(buffer)} = scratch({intrinsic_name(buffer.dtype)}, {size})")
    outermost = dict(printer.known)
    for nest in kernel.nests:
        schedule = scheduled.schedules[nest]
        printer.lanes = schedule.lanes
        match schedule:
            case VectorLoop():
                _vector_loop(printer, nest, plan.longest_ranges[kernel])
            case ZeroSkipping():
                skipping = SkippingZeros(printer, nest, schedule)
                with printer.block(f"if {skipping.pays()}"):
                    skipping.write()
                with printer.block("else"):
                    Tiles(printer, nest, schedule, plan.longest_ranges[kernel]).write()
            case Tiling():
                Tiles(printer, nest, schedule, plan.longest_ranges[kernel]).write()
            case Interleaving():
                _interleaving(printer, nest, schedule)
            case Transposition():
                _transposition(printer, nest, schedule)
        printer.known.maps[:] = [dict(outermost)]  # the next nest may load what this one stored
    return printer.finished(title)


def _vector_loop(printer: CpuPrinter, nest: Nest, longest_range: int | None) -> None:
    lanes, loops, inner_loops = (
        printer.lanes,
        printer.by_stride(nest, nest.loops),
        printer.by_stride(nest, nest.inner_loops),
    )
    nest = nest.substituted(lanes.values) if lanes else nest
    across = lanes is not None and lanes.loop in inner_loops

    def largest_trip_count(loop: Loop) -> int:
        length = longest_range if loop is printer.split and longest_range else loop.extent
        return bounds(ceiling(length, lanes.width if lanes and loop is lanes.loop else 1))[1]

    for variant in _outer_loops(printer, nest, loops):
        sums = _sums(printer, nest, {loop: largest_trip_count(loop) for loop in inner_loops})
        for reduction, (name, dtype) in sums.items():
            text = f"{COMBINERS[reduction.kind]}_lanes({name})" if across else name
            text = applied(reduction.dtype, text) if dtype != reduction.dtype else text
            printer.known[reduction] = Printed(
                name if text == name else printer.assign("t", text), bool(lanes) and not across
            )
        printer.statements(variant.epilogue, variant.stores)


def _sums(
    printer: CpuPrinter, nest: Nest, trip_counts: dict[Loop, int], ranges: Ranges | None = None
) -> dict[Reduction, tuple[str, str]]:
    """Print the inner loops, given their largest trip counts. Returns each reduction's accumulator and its dtype."""
    lanes, vectorised = printer.lanes, [printer.lanes] if printer.lanes else []
    dtypes = {
        reduction: _accumulator_dtype(reduction, math.prod(trip_counts.values())) for reduction in nest.reductions
    }
    names = {x: printer.assign("total", printer.vector(Printed(neutral(x.kind, dtype)))) for x, dtype in dtypes.items()}
    if kinds := {reduction.kind for reduction, dtype in dtypes.items() if reduction.dtype != dtype}:
        with nested_chunks(printer, trip_counts, FLOAT32_CHUNK if "sum" in kinds else MATMUL_CHUNK) as (inside, ranges):
            for reduction, (chunk_sum, _) in _sums(printer, nest, inside, ranges).items():
                widened = applied(dtypes[reduction], chunk_sum)
                printer.line(f"{names[reduction]} = {applied(COMBINERS[reduction.kind], names[reduction], widened)}")
    elif nest.body:
        with printer.loops(trip_counts, vectorised, "k", ranges):
            printer.statements(nest.body, nest.inner_stores)
            for reduction, name in names.items():
                text = printer.accumulated(reduction, name, reduction.dtype)
                if lanes and lanes.loop in nest.inner_loops and lanes.has_tail:
                    text = f"first_lanes({printer.count(lanes)}, {text}, {name})"
                printer.line(f"{name} = {text}")
    return {reduction: (names[reduction], dtypes[reduction]) for reduction in nest.reductions}


def _accumulator_dtype(reduction: Reduction, most_terms: int) -> str:
    if (reduction.kind, reduction.dtype) == ("dot", "float32") and most_terms > LONGEST_UNCUT_MATMUL:
        return "float64"
    return accumulator_dtype(reduction, most_terms, LONGEST_FLOAT32_SUM)


def _outer_loops(printer: CpuPrinter, nest: Nest, loops: list[Loop]) -> Iterator[Nest]:
    """Open the loops, and yield the nest to print inside. A counted scatter yields one for each of two branches."""
    vectorised = [printer.lanes] if printer.lanes else []
    with ExitStack() as stack:
        if isinstance(printer.split, Route):
            stack.enter_context(_routed(printer, printer.split, [loop for loop in loops if loop in nest.ordered]))
            loops = [loop for loop in loops if loop not in nest.ordered]
        if not isinstance(nest, CountedScatter):
            stack.enter_context(printer.loops(loops, vectorised))
            yield nest
            return
        cut = max((position for position, loop in enumerate(loops, 1) if loop in nest.entries), default=0)
        stack.enter_context(printer.loops(loops[:cut], vectorised))
        for header, variant in (
            (f"if {printer.load(nest.row_count).text} < {CROWDED}", nest),
            ("else", nest.crowded()),
        ):
            with printer.block(header), printer.loops(loops[cut:], vectorised):
                yield variant


@contextmanager
def _routed(printer: CpuPrinter, route: Route, entries: list[Loop]) -> Iterator[None]:
    """Loops over the entries that land in the block of rows. Most do not, so they are tested a vector at a time."""
    *outer, last = entries
    tested, along_row = Lanes(last, fitting_width(last.extent, TESTED_AT_ONCE)), printer.lanes
    with printer.loops([*outer, last], [tested]):
        printer.lanes = tested
        rows = printer.vector(printer.load(route.indices.substituted(tested.values)))
        inside = f"uint64({rows} - {printer.size(BEGIN.index)}) < uint64({printer.size(END.index - BEGIN.index)})"
        hits = printer.assign("hits", f"lane_bits({inside}{printer.masking()})")
        printer.lanes = along_row
        with printer.block(f"while {hits} != 0"):
            printer.known[last] = Printed(printer.assign("i", f"{printer.size(tested.first)} + trailing_zeros({hits})"))
            printer.line(f"{hits} = and_({hits}, {hits} - 1)")
            yield


def _transposition(printer: CpuPrinter, nest: Nest, schedule: Transposition) -> None:
    along, across = schedule.lanes, schedule.source_lanes
    source, target = (each.substituted(along.values | across.values) for each in (*nest.reads, *nest.writes))
    others = [loop for loop in nest.loops if loop not in (along.loop, across.loop)]
    with printer.loops([*others, along.loop, across.loop], [along, across]):
        strip, group = Loop(along.width), across.width // along.width
        first = printer.offset_at(target, {along.lane: 0, across.lane: strip.index * group})
        written = printer.strips(target.buffer, first, strip)
        read = printer.strips(source.buffer, printer.offset_at(source, {across.lane: 0}), along.lane)
        masked = pattern(source, printer.layouts[source.buffer], across) is Pattern.MASKED
        mask = f", {printer.count(across)}" if masked else ""
        strips = f"({printer.count(across)} + {group - 1}) // {group}" if group > 1 else printer.count(across)
        printer.line(f"transpose({written}, {strips}, {read}, {printer.count(along)}, {group}{mask})")


def _interleaving(printer: CpuPrinter, nest: Nest, schedule: Interleaving) -> None:
    along, depth = schedule.lanes, schedule.source_lanes
    source, target = (each.substituted(along.values | depth.values) for each in (*nest.reads, *nest.writes))
    others = [loop for loop in nest.loops if loop not in (along.loop, depth.loop)]
    with printer.loops([*others, depth.loop, along.loop], [along, depth]):
        written = printer.pointer(target.buffer, printer.offset_at(target, {along.lane: 0, depth.lane: 0}))
        read = printer.strips(source.buffer, printer.offset_at(source, {along.lane: 0}), depth.lane)
        masked = pattern(source, printer.layouts[source.buffer], along) is Pattern.MASKED
        mask = f", {printer.count(along)}" if masked else ""
        printer.line(f"interleave({written}, {read}, {printer.count(depth)}, {along.width}{mask})")
